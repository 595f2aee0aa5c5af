"""The settings of agents and harnesses, from code and from a file, and what a mistake in them says."""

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
        (lambda: agent_of(sandbox=hame.LocalSandbox(secrets={"TOKEN": "a.com"})), "secrets=.*name with its hosts"),
        (lambda: agent_of(mcps={"a": hame.LocalMCP("npx -y a")}), r"\['npx', '-y', 'a'\]"),
        (lambda: agent_of(mcps={"a": hame.LocalMCP(["a"], env={"KEY": "value"})}), "env=.*os.environ"),
        (lambda: hame.Subagent("helper", "Helps.", tools=[ping]), "takes names of tools"),
        (lambda: hame.Image("cat.png"), "file's bytes"),
        (lambda: hame.Image(b"<svg/>"), "give its media_type"),
        (lambda: agent_of(instructions=lambda: "Hi."), r"instructions must take \(ctx\)"),
        (lambda: agent_of(permission_policy=lambda call: "allow"), r"must take \(ctx, call\), and takes \(call\)"),
        (lambda: agent_of(on_approval=lambda pending: True), r"must take \(ctx, pending\)"),
        (lambda: hame.run_sync(agent_of().create_session(7)), "id is a string, not int"),
        (lambda: hame.run_sync(agent_of().create_session()).approve([]), "one hame.PendingCall"),
        (lambda: hame.run_sync(agent_of().create_session()).deny(reason=None), "reason is a string"),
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
        (lambda: agent_of(temperature=float("nan")), "temperature=.*finite"),
        (lambda: agent_of(mcps={"a": None}), "mcps takes a dict"),
        (lambda: agent_of(response_format=hame.Usage()), "response_format: JSON cannot"),
        (lambda: agent_of().run_sync("go", context=float("nan")), "no room for the number"),
        (lambda: hame.run_sync(agent_of().create_session()).approve(for_session="no"), "True or False"),
        (lambda: agent_of(limits=hame.Limits(cost_usd=1)).check(), "needs a price"),
        (lambda: agent_of().run({"role": "user"}), "a prompt is a string"),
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
    with pytest.raises(AttributeError, match="make another"):
        agent.harness.tools = ()
    with pytest.raises(AttributeError, match="workspace"):
        agent.harness.sandbox.workspace = "there"
    harness = "Harness(sandbox=LocalSandbox(workspace='here', network='open'), tools=(Tool(ping(), risk='write'),))"
    assert repr(agent) == f"Agent(name='desk', model=ScriptedModel(), harness={harness})"


def test_a_subclass_of_agent_can_change_what_is_its_own():
    class Counting(hame.Agent):
        def __init__(self):
            self.runs = 0
            super().__init__(hame.ScriptedModel(hame.Reply("Hi.")))

        def run(self, prompt, **options):
            self.runs += 1
            return super().run(prompt, **options)

    agent = Counting()
    assert (agent.run_sync("go").text, agent.runs) == ("Hi.", 1)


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


async def test_a_tilde_is_the_home_folder_as_in_a_file(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    Path("triage").mkdir()
    Path("triage/SKILL.md").write_text("---\nname: triage\ndescription: Sorts bugs.\n---\nSort by age.")
    Path("greet.sh").write_text("echo hello")
    Path("project").mkdir()
    Path("project/kept").write_text("as it was")
    Path("hame.toml").write_text('[sandbox]\nworkspace = "project"\n')
    model = hame.ScriptedModel(
        [call("greet").and_call("skill", name="triage"), call("bash", command="echo > kept"), "."]
    )
    harness = hame.Harness.from_file(
        "~/hame.toml",
        tools=[hame.CommandTool("greet", "Greets.", ["sh", "~/greet.sh"], on_host=True)],
        skills=[hame.LocalSkillBundle("~/triage")],
        protect=["~/project/kept"],
    )
    await hame.Agent(model, harness=harness).run("go")
    greeted, skill, _ = model.requests[-1].results
    assert (greeted.strip(), Path("project/kept").read_text()) == ("hello", "as it was") and "Sort by age." in skill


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
