"""The settings of agents and harnesses, from code and from a file, and what a mistake in them says."""

import ast
import json
from pathlib import Path

import pytest
from scenes import agent_of, call, results_of

import hame


def ping() -> str:
    return "pong"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: hame.MistralSandbox(), "LocalSandbox.*ContainerSandbox"),
        (lambda: agent_of(sandbox=hame.LocalSandbox), r"did you mean LocalSandbox\(\)"),
        (lambda: agent_of(sandbox=hame.LocalSandbox(network="example.com")), r"network=.*\['example.com'\]"),
        (lambda: agent_of(sandbox=hame.LocalSandbox(access="all")), 'access=.*"full", "files"'),
        (lambda: agent_of(sandbox=hame.LocalSandbox(memory_mb=-1)), "memory_mb="),
        (lambda: agent_of(tools=ping), "tools takes a list"),
        (lambda: agent_of(tools=["ping"]), "tools takes a hame.Tool"),
        (lambda: agent_of(tools=[ping, ping]).check(), "two tools"),
        (lambda: agent_of(tools=[hame.tool(ping, risk="safe")]), "risk=.*irreversible"),
        (lambda: agent_of(tools=[hame.tool(ping, seconds=float("nan"))]), "seconds="),
        (lambda: agent_of(hooks=[print]), "hooks takes a hame.Hook"),
        (lambda: agent_of(permissions=hame.Permissions(deny="bash")), "deny=.*takes a list"),
        (lambda: agent_of(permission_mode="yolo"), '"risk", "allow"'),
        (lambda: agent_of(permission_policy="ask"), "must be a function"),
        (lambda: agent_of(temperature="hot"), "temperature="),
        (lambda: agent_of(limits=hame.Limits(cost_usd=1)).check(), "needs a price"),
        (lambda: agent_of().run(["hello"]), "a prompt is a string"),
        (lambda: agent_of().run_sync(" "), "empty"),
        (lambda: agent_of().run("go", context={"db": object()}), "as deps"),
        (lambda: hame.Agent("mistral-medium-3-5").run_sync("go"), "MISTRAL_API_KEY"),
        (lambda: hame.Harness.from_file("absent.toml"), "absent.toml"),
    ],
)
def test_a_mistake_names_the_setting_and_the_remedy(make, words):
    with pytest.raises(hame.ConfigError, match=words):
        make()


def test_an_agent_cannot_be_changed_and_shows_what_it_is():
    agent = agent_of(name="desk", tools=[ping], sandbox=hame.LocalSandbox("here", network="open"))
    with pytest.raises(AttributeError, match="make another"):
        agent.instructions = "Be quiet."
    harness = "Harness(sandbox=LocalSandbox(workspace='here', network='open'), tools=(Tool(ping(), risk='write'),))"
    assert repr(agent) == f"Agent(name='desk', model=ScriptedModel(), harness={harness})"


async def test_code_adds_to_a_files_harness_and_keeps_its_rules():
    Path("hame.toml").write_text('[sandbox]\n[permissions]\ndeny = ["bash"]\n')
    harness = hame.Harness.from_file("hame.toml", tools=[ping], permissions=hame.Permissions(ask=["ping"]))
    agent = hame.Agent(hame.ScriptedModel(), harness=harness, permission_mode="allow")
    verdicts = {tool.name: tool.verdict for tool in await agent.tools()}
    assert (verdicts.get("bash", "deny"), verdicts["ping"], verdicts["read_file"]) == ("deny", "ask", "allow")


async def test_an_agent_from_a_file_has_its_model_limits_and_schema(server):
    Path("answer.json").write_text(json.dumps({"type": "object"}))
    Path("hame.toml").write_text('model = "mistral/m"\noutput_schema = "answer.json"\n[limits]\ntokens = 5\n')
    server.script = lambda request: '{"a": 1}' if request["messages"][-1]["content"] == "answer" else ("ping", {})
    agent = hame.Agent.from_file("hame.toml", tools=[ping], max_iterations=9, temperature=0.5)
    assert ((await agent.run("answer")).output, agent.model) == ({"a": 1}, "mistral/m")
    assert (await agent.run("loop")).steps == 1 and server.requests[0]["temperature"] == 0.5


async def test_a_server_gets_each_sessions_own_headers(server):
    remote = hame.RemoteMCP(f"{server.url}/mcp", headers=lambda ctx: {"X-User": ctx.context})
    agent = agent_of(call("desk__whoami"), "Done.", call("desk__whoami"), mcps={"desk": remote})
    await agent.run("go", context="first")
    await agent.run("go", context="second")
    assert [request.results for request in agent.model.requests[1::2]] == [["FIRST"], ["SECOND"]]


async def test_connectors_skills_and_optional_servers_reach_the_harness(server):
    Path("triage").mkdir()
    Path("triage/SKILL.md").write_text("---\nname: triage\ndescription: Sorts bugs.\n---\nSort by age.")
    who, skill = await results_of(
        call("wiki__whoami").and_call("skill", name="triage"),
        connectors=[hame.connector("wiki")],
        skills=[hame.LocalSkillBundle.from_directory("triage")],
        mcps={"absent": hame.LocalMCP([Path("./absent")], optional=True)},
    )
    assert who == "NOBODY" and "Sort by age." in skill


def test_type_checkers_and_programs_see_the_same_names():
    block = next(it for it in ast.parse(Path(hame.__file__).read_text()).body if isinstance(it, ast.If))
    assert sorted(name.asname for line in block.body for name in line.names) == hame.__all__
    assert all(getattr(hame, name).__doc__ for name in hame.__all__)
