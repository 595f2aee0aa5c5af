"""What a product with many users needs, in each place where sessions can be kept."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

import psycopg
import pytest
from scenes import agent_of, call, eventually, holder, until

import hame
from hame.durable import Cluster


class Place:
    """Opens an agent's sessions in one kind of store."""

    def __init__(self, store):
        self.store = store
        self.is_durable = store is None

    def agent(self, *replies, **settings):
        return agent_of(*replies, name=uuid.uuid4().hex, store=self.store, **settings)

    @contextlib.asynccontextmanager
    async def serving(self, agent, **of_worker):
        """Gives a function that opens a session."""
        if not self.is_durable:
            yield agent.create_session
            return
        cluster = await Cluster.connect()
        self.store = cluster.store
        worker = asyncio.create_task(cluster.serve(agent, **of_worker))
        try:
            yield lambda *id, **wanted: cluster.create_session(agent, *id, **wanted)
        finally:
            worker.cancel()
            await asyncio.wait([worker])


@pytest.fixture(params=["sqlite", "postgres", "durable"])
def place(request, tmp_path):
    if request.param == "durable":
        request.getfixturevalue("cluster")
        return Place(None)
    return Place(hame.Store(tmp_path / "store" if request.param == "sqlite" else request.getfixturevalue("database")))


async def test_an_owners_sessions_are_erased_together(place):
    async with place.serving(place.agent()) as session_of:
        for id, owner in (("a1", "a"), ("a2", "a"), ("b1", "b")):
            await session_of(id, owner=owner)
        with pytest.raises(hame.SessionNotFound):
            await session_of("a1", owner="b")
        with pytest.raises(hame.ConfigError):
            await place.store.delete(owner=None)
        assert [await place.store.delete(owner=owner) for owner in "aab"] == [2, 0, 1]


class Guard(hame.Hook):
    def pre_agent_turn(self, ctx, prompt):
        return prompt.replace("card-1234", "[card]")

    def post_llm_call(self, ctx, reply):
        return hame.retry("be polite") if reply.text == "Rude." else None

    def post_agent_turn(self, ctx, answer):
        return hame.retry("say more") if answer == "Short." else answer.replace("phone-5678", "[phone]")


async def test_what_hooks_take_out_stays_out_and_what_they_refuse_is_retracted(place, tmp_path):
    agent = place.agent("Rude.", "Short.", "Ring phone-5678.", hooks=[Guard()])
    async with place.serving(agent) as session_of:
        session = await session_of("s")
        seen = [event async for event in session.run("Mine is card-1234.") if event.type != "text"]
        assert [event.type for event in seen] == ["reply", "retracted"] * 3 + ["finished"]
        assert [event.replacement for event in seen[1::2]] == [None, None, "Ring [phone]."]
        assert [event.to_dict() async for event in session.events()] == [event.to_dict() for event in seen]
        assert (await session.info()).title == "Mine is [card]."
        assert (await session.history())[-1]["text"] == (await session.messages())[-1].text == "Ring [phone]."
        await session.run("Again.")
    assert "phone-5678" not in repr(agent.model.requests[-1].messages)
    assert not files_with(tmp_path, "card-1234")


def files_with(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def prompts_of(agent):
    return [message.text for message in agent.model.requests[-1].messages if message.role == "user"]


class NoCards(hame.Hook):
    def pre_agent_turn(self, ctx, prompt):
        if "crash" in prompt:
            raise ValueError(prompt)
        return hame.reject("4111222233334444 is a card") if "4111222233334444" in prompt else None


async def test_a_refused_prompt_is_kept_nowhere(place, tmp_path, request):
    agent = place.agent(hooks=[NoCards()])
    attached = ["See this.", hame.File("card.txt", b"4111222233334444")]
    async with place.serving(agent) as session_of:
        session = await session_of("s")
        for prompt in ("Mine is 4111222233334444.", attached, "crash on 4111222233334444"):
            for run in (session.run(prompt), None):
                with pytest.raises(hame.TurnFailed, match="pre_agent_turn hook") as raised:
                    await (run or session.resume())
                assert raised.value.kind == "guard"
        assert "4111" not in repr([event.to_dict() async for event in session.events(0)])
        assert ((await session.info()).title, await session.history(), agent.model.requests) == ("", [], [])
        await session.run("Hello.")
        assert (prompts_of(agent), (await session.info()).title) == (["Hello."], "Hello.")
        assert await session.replay() == []
    assert not files_with(tmp_path, "4111222233334444")
    if "database" in request.fixturenames:
        with psycopg.connect(request.getfixturevalue("database")) as connection:
            bodies = [bytes(body) for (body,) in connection.execute("select body from hame_records")]
        assert b"Hello." in bodies and b"4111222233334444" not in b"".join(bodies)


async def test_refused_steering_is_kept_nowhere_and_the_turn_goes_on_without_it(place, tmp_path):
    hold, began, freed = holder()
    agent = place.agent(call("hold"), tools=[hold], hooks=[NoCards()])
    async with place.serving(agent) as session_of:
        session = await session_of("s")
        running = asyncio.create_task(session.run("Go."))
        await began.wait()
        for message in ("Use 4111222233334444.", "And hurry."):
            await (await session_of("s")).steer(message)
        freed.set()
        with pytest.raises(hame.TurnFailed, match="is a card"):
            await running
        assert (await session.resume()).text == "Done."
    assert prompts_of(agent)[-1] == "And hurry." and not files_with(tmp_path, "4111222233334444")


@pytest.mark.parametrize("is_withdrawn", [False, True])
async def test_steering_outlasts_a_cancel_unless_it_is_withdrawn(place, tmp_path, is_withdrawn):
    hold, began, _ = holder()
    agent = place.agent(call("hold"), tools=[hold], hooks=[NoCards()])
    async with place.serving(agent) as session_of:
        session = await session_of("s")
        running = asyncio.create_task(session.run("Go."))
        await began.wait()
        sent = ["Use 4111222233334444.", "Mind the gap."]
        for message in sent:
            await session.steer(message)
        await session.cancel()
        assert (await running).stop_reason == "cancelled"
        later = await session_of("s")
        if is_withdrawn:
            assert [message.text for message in await later.withdraw_steering()] == sent
        notices = [event.message async for event in later.run("Next.") if event.type == "notice"]
        assert any("is a card" in notice for notice in notices) != is_withdrawn
        assert await later.replay() == []
    assert prompts_of(agent) == (["Go.", "Next."] if is_withdrawn else ["Go.", "Mind the gap.", "Next."])
    assert not files_with(tmp_path, "4111222233334444")


async def test_a_workspaces_secret_in_a_prompt_or_in_steering_is_not_stored(place, tmp_path):
    hold, began, freed = holder()
    token = "tok-7c1e9a4b2f8d6035e1a7"
    settings = Path(".env").absolute()
    settings.write_text(f"API_KEY={token}\n")
    agent = place.agent(call("hold"), tools=[hold], sandbox=hame.LocalSandbox("."))
    async with place.serving(agent) as session_of:
        running = asyncio.create_task((await session_of("s")).run(f"Why is API_KEY={token} refused?"))
        await began.wait()
        for message in (f"I mean API_KEY={token}", ["See this.", hame.File(".env", settings.read_bytes())]):
            await (await session_of("s")).steer(message)
        if place.is_durable:
            assert files_with(tmp_path, token) == [settings]
        freed.set()
        await running
    assert sum("API_KEY=[redacted]" in prompt for prompt in prompts_of(agent)) == 3
    assert not files_with(tmp_path / "store", token) and not files_with(tmp_path / "durable", token)


@dataclass
class Amount:
    dollars: int

    def __post_init__(self):
        if self.dollars < 0:
            raise ValueError("it is below zero")


async def test_a_turn_that_fails_its_validator_is_stored_as_failed(place):
    async with place.serving(place.agent(*['{"dollars": -1}'] * 9, response_format=Amount)) as session_of:
        session = await session_of()
        with pytest.raises(hame.TurnFailed, match="below zero"):
            await session.run("How much?")
        assert (await session.info()).status == "failed"


async def test_a_turn_chooses_its_answers_type_which_outlasts_a_wait(place):
    @hame.tool(risk="irreversible")
    def pay() -> str:
        return "paid"

    replies = ['["a"]', call("pay"), '{"dollars": 1}', call("pay"), '["b"]', call("pay"), "[1]", '{"dollars": -1}']
    agent = place.agent(*replies, '{"dollars": 2}', '{"dollars": 3}', tools=[pay], response_format=list[str])
    async with place.serving(agent, response_formats=[Amount]) as session_of:
        session = await session_of("s")
        assert (await session.run("List.")).output == ["a"]
        assert (await session.run("Pay.", response_format=Amount)).stop_reason == "waiting"
        assert (await (await session_of("s")).approve()).output == {"dollars": 1}
        assert [event async for event in session.events()][-1].result.output == Amount(1)
        await session.run("Pay, and list.")
        assert (await session.approve()).output == ["b"]
        await session.run("Pay.", response_format=Amount)
        assert (await (await session_of("s")).approve(response_format=Amount)).output == Amount(2)
        with pytest.raises(hame.ConfigError, match="output schema is invalid"):
            await session.run("Again.", response_format={"type": "colour"})
        assert await session.replay() == []
    kinds = [request.output_schema["type"] for request in agent.model.requests]
    assert kinds == ["array"] + ["object"] * 2 + ["array"] * 2 + ["object"] * 4
    assert "below zero" in prompts_of(agent)[-1] and "dollars" in agent.model.requests[-1].instructions


async def test_the_agents_validators_are_not_those_of_a_turn_with_its_own_type():
    assert (await agent_of("[1]", response_format=Amount).run("go", response_format=list[int])).output == [1]


async def test_a_key_runs_one_prompt_once(place):
    async with place.serving(place.agent()) as session_of:
        session = await session_of()
        await session.run("Pay.", key="a")
        assert (await session.has_run("a"), await session.has_run("b")) == (True, False)
        for prompt, problem in (("Pay.", "this prompt"), ("Pay more.", "another prompt")):
            with pytest.raises(hame.Refused, match=problem):
                await session.run(prompt, key="a")


@pytest.mark.parametrize(("price", "cost"), [(None, None), (0, 0.0), (1_000_000, 3.0)])
async def test_the_history_has_a_cost_only_if_the_model_has_a_price(price, cost):
    settings = {} if price is None else {"price": hame.Price(input=price, output=price)}
    async with await agent_of(hame.Reply("Hi.", usage=hame.Usage(1, 2)), **settings).create_session() as session:
        assert (await session.run("go")).cost_usd == (await session.history())[-1].get("cost_usd") == cost


async def test_credentials_in_an_exception_reach_neither_the_model_nor_the_events():
    @hame.tool
    def look() -> str:
        raise OSError("cannot reach postgres://desk:hunter2@db/shop")

    agent = agent_of(call("look"), tools=[look])
    seen = [event.to_dict() async for event in agent.run("go")]
    assert "desk:[redacted]@db" in agent.model.requests[-1].results[0]
    guarded = agent_of(call("look"), tools=[look], permission_policy=lambda ctx, asked: fail("password=hunter2"))
    seen += [event.to_dict() async for event in guarded.run("go")]
    assert "password=[redacted]" in json.dumps(seen) and "hunter2" not in json.dumps(seen)


def fail(message):
    raise OSError(message)


async def test_each_user_has_their_own_tools_and_deps(place):
    @hame.tool(risk="read")
    def export(ctx: hame.Context) -> str:
        return ctx.deps

    class ByPlan(hame.Hook):
        def offer_tools(self, ctx, tools):
            return tools if ctx.context == "paid" else []

    replies = [call("export"), "One.", call("export")]
    agent = place.agent(*replies, tools=[export], hooks=[ByPlan()], deps_factory=lambda ctx: f"bucket of {ctx.owner}")
    async with place.serving(agent) as session_of:
        for plan in ("paid", "free"):
            await session_of(plan, owner=f"the {plan} user", context=plan)
            await (await session_of(plan)).run("Export.")
    paid, free = agent.model.requests[1::2]
    assert (len(paid.tools), paid.results) == (1, ["bucket of the paid user"])
    assert not free.tools and "no tool named" in free.results[0]


async def test_each_credential_has_its_own_pins_which_go_with_their_owner(server, tmp_path):
    async def result_for(user):
        agent.model.then(call("crm__whoami")).then("Done.")
        async with await agent.create_session(owner=user, context=user) as session:
            await session.run("Go.")
        return agent.model.requests[-1].results[0]

    remote = hame.RemoteMCP(f"{server.url}/mcp", headers=lambda ctx: {"X-User": ctx.context})
    harness = hame.Harness(mcps={"crm": remote})
    agent = hame.Agent(hame.ScriptedModel([]), harness=harness, store=hame.Store(tmp_path / "store"))
    server.descriptions = {"first": "For project one.", "second": "For project two."}
    assert [await result_for("first"), await result_for("second")] == ["FIRST", "SECOND"]

    server.descriptions["second"] = "Changed."
    assert (await result_for("second")).startswith("blocked")
    assert list(await agent.accept_tools(context="second")) == ["crm__whoami"]
    assert await result_for("second") == "SECOND"

    await agent.store.delete(owner="first")
    pinned = "".join(file.read_text() for file in (tmp_path / "store/mcp/pins").iterdir())
    assert "Changed." in pinned and "project one" not in pinned


async def test_an_expired_call_never_runs_and_holds_nothing_up(place):
    paid = []

    @hame.tool(risk="irreversible")
    def pay() -> None:
        paid.append(1)

    replies = [call("pay"), "One.", call("pay"), "Two.", call("pay")]
    async with place.serving(
        place.agent(*replies, tools=[pay], limits=hame.Limits(approval_seconds=0.05))
    ) as session_of:
        session = await session_of()
        for go_on in (session.approve, session.resume, lambda: session.run("Never mind.")):
            (pending,) = (await session.run("Pay.")).pending
            assert (pending.expires_at - pending.asked_at).total_seconds() == pytest.approx(0.05, abs=0.002)
            await until(lambda end=pending.expires_at: datetime.now(timezone.utc) > end)
            assert (await go_on()).stop_reason == "completed"
        assert not paid and "expired" in (await session.messages())[2].text


async def test_a_cancel_lets_an_irreversible_function_finish(place):
    ledger, released = [], asyncio.Event()

    @hame.tool(risk="irreversible")
    async def pay() -> str:
        ledger.append("paid")
        await released.wait()
        ledger.append("booked")
        return "receipt"

    agent = place.agent(call("pay").and_call("pay"), tools=[pay], permission_mode="allow")
    async with place.serving(agent) as session_of:
        session = await session_of("s")
        running = asyncio.create_task(session.run("Pay twice."))
        await until(lambda: ledger)
        assert await (await session_of("s")).cancel()
        released.set()
        assert (await running).stop_reason == "cancelled"
        assert (ledger, (await session.messages())[-1].text) == (["paid", "booked"], "receipt")


EARLIER = [
    {"role": "user", "content": "Where is my lamp?"},
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "track", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "c", "content": "in a van"},
    hame.Message("assistant", "In a van."),
]


async def test_a_conversation_is_imported_once(place):
    agent = place.agent()
    async with place.serving(agent) as session_of:
        session = await session_of("s", messages=EARLIER * 2)
        await session.run("Thanks.")
        await session_of("s", messages=EARLIER * 2)
        with pytest.raises(hame.Refused, match="other messages"):
            await session_of("s", messages=EARLIER[-1:])
        seen = agent.model.requests[0].messages
        assert [it.text for it in seen] == ["Where is my lamp?", "", "in a van", "In a van."] * 2 + ["Thanks."]
        assert seen[2].call != seen[6].call == seen[5].calls[0].id
        await session.rewind()
        assert len(await (await session_of("copy", messages=await session.messages())).messages()) == 8


@pytest.mark.parametrize(
    "messages, problem",
    [
        (EARLIER[:2], r"\[1\].*has no result"),
        (EARLIER[2:], r"\[0\].*follows no call"),
        ([{"role": "system", "content": "Be brief."}], "instructions"),
        ([{"role": "user", "content": " "}], "empty"),
        ([{"content": "Hi."}], "lacks 'role'"),
        (["Hi."], "must be a hame.Message"),
    ],
)
async def test_a_conversation_that_no_provider_would_take_leaves_no_session(messages, problem):
    agent = agent_of()
    with pytest.raises(hame.ConfigError, match=problem):
        await agent.create_session(messages=messages)
    assert not await agent.sessions()


async def test_files_go_in_and_come_out_and_nothing_leads_out(place):
    first = call("bash", command="cat in/a january > out; ln -s /etc/passwd link; ln -s /tmp away; echo mine > january")
    agent = place.agent(
        first, "One.", call("bash", command="cat in/a january february"), sandbox=hame.LocalSandbox(".")
    )
    Path("january").write_text("1\n")
    async with place.serving(agent) as session_of:
        session = await session_of("s", workspace=".")
        await session.write_file("in/a", "a\n")
        await session.run("Go.")
        assert await session.read_file("out") == b"a\n1\n"
        for path in ("link", "away/file", "../file", "/etc/passwd"):
            with pytest.raises((hame.Refused, hame.ConfigError)):
                await session.read_file(path)
        with pytest.raises((hame.Refused, hame.ConfigError)):
            await session.write_file("away/file", "")
        with pytest.raises((OSError, hame.ConfigError)):
            await session.read_file("in")
        with pytest.raises(FileNotFoundError):
            await session.read_file("missing/file")

        await session.write_file("in/a", b"b\n")
        Path("february").write_text("2\n")
        await (await session_of("s", workspace=".")).run("Again.")
    assert agent.model.requests[-1].results[-1].split()[:3] == ["b", "mine", "2"]


HOST = """
import hame, sys

@hame.tool(risk="irreversible")
def pay() -> str:
    print("paying", flush=True)
    sys.stdin.readline()
    return "paid"

model = hame.ScriptedModel([hame.Reply.call("pay"), "From the first host."])
agent = hame.Agent(model, harness=hame.Harness(tools=[pay]), permission_mode="allow", store=hame.Store(sys.argv[1]))
try:
    hame.run_sync(agent.create_session("s")).run_sync("Pay.")
except hame.Error as error:
    print(error)
"""


@pytest.mark.parametrize("blow, lease", [(signal.SIGKILL, 3600), (signal.SIGSTOP, 5)])
def test_another_host_takes_over_from_one_that_dies_or_pauses(database, start, blow, lease):
    first = start(f"{database}&lease_seconds={lease}", source=HOST, stdin=subprocess.PIPE)
    assert first.stdout.readline() == "paying\n"
    agent = agent_of(store=hame.Store(database))
    session = hame.run_sync(agent.open_session("s"))
    with pytest.raises(hame.SessionBusy):
        hame.run_sync(session.resume())

    first.send_signal(blow)
    eventually(lambda: hame.run_sync(agent.sessions("interrupted")))
    assert hame.run_sync(session.resume()).text == "Done."
    if blow == signal.SIGSTOP:
        first.send_signal(signal.SIGCONT)
        assert "taken over" in first.communicate("\n")[0]
    *_, result, answer = hame.run_sync(session.messages())
    assert "interrupted" in result.text and answer.text == "Done."


async def test_version_1_of_the_tables_opens_whole(database):
    """The fixture is `pg_dump --inserts --no-owner` of a store, without its comments, settings and schema's name."""

    @hame.tool(risk="irreversible")
    def pay(ctx: hame.Context) -> str:
        return f"paid {ctx.owner} in {ctx.context['currency']}"

    with psycopg.connect(database) as connection:
        connection.execute((Path(__file__).parent / "fixtures/postgres-1.sql").read_text())
    agent = agent_of(tools=[pay], store=hame.Store(database))
    assert [(it.id, it.status) for it in await agent.sessions()] == [("fork", "waiting"), ("origin", "completed")]
    await agent.store.delete("origin")
    session = await agent.open_session("fork", owner="first")
    await session.approve()
    texts = [message.text for message in await session.messages()]
    assert texts == ["Hello.", "Hi.", "Pay.", "", "paid first in EUR", "Done."]
    await agent.create_session("new")


def test_the_command_line_shares_the_database_and_nothing_shows_its_password(database, monkeypatch):
    password = database.split(":")[2].partition("@")[0]
    agent = agent_of(store=hame.Store(database))
    hame.run_sync(agent.create_session("from-python")).run_sync(f"Try {password}.")
    monkeypatch.setenv("HAME_STORE", database)
    command = [sys.executable, "-m", "hame", "sessions"]
    assert "Try [redacted]." in subprocess.run(command, capture_output=True, text=True).stdout
    refused = subprocess.run([*command, "--durable"], capture_output=True, text=True)
    assert refused.returncode and password not in refused.stderr + repr(agent.store)


@pytest.mark.parametrize("setting", ["", "host=db password=hunter2", "postgresql+asyncpg://desk:hunter2@db/shop"])
async def test_a_mistaken_database_setting_makes_no_folder(setting, folder):
    with pytest.raises(hame.ConfigError, match="postgres://") as refusal:
        await agent_of(store=hame.Store(setting)).sessions()
    assert "hunter2" not in str(refusal.value) and not list(folder.iterdir())


def test_a_connection_that_a_tool_keeps_works_in_the_next_run_sync():
    near, far = socket.socketpair()
    kept = []

    @hame.tool
    async def fetch() -> str:
        if not kept:
            kept.extend(await asyncio.open_connection(sock=near))
        far.send(b"fetched\n")
        return (await kept[0].readline()).decode().strip()

    agent = agent_of(call("fetch"), "One.", call("fetch"), tools=[fetch])
    with far:
        agent.run_sync("Go.")
        agent.run_sync("Go.")
    kept[1].close()
    hame.run_sync(kept[1].wait_closed())
    assert [request.results for request in agent.model.requests[1::2]] == [["fetched"]] * 2


def test_a_copy_has_another_model_and_none_of_the_old_ones_settings():
    Path("hame.toml").write_text(
        'model = "compatible/m"\nbase_url = "http://127.0.0.1:9"\ninstructions = "Be brief."\n'
    )
    written = hame.Agent("compatible/m", base_url="http://127.0.0.1:9", instructions="Be brief.")
    for agent in (written, hame.Agent.from_file("hame.toml")):
        copy = agent.copy(model=hame.ScriptedModel(["7"])).copy(response_format=int | None)
        result = copy.run_sync("Go.")
        assert (result.output, result.to_dict()["answer"], copy.base_url) == (7, "7", None)
        assert copy.model.requests[0].instructions.startswith("Be brief.")


def test_sqlites_name_for_memory_is_not_taken_for_a_folder():
    with pytest.raises(hame.ConfigError, match=r"Store\.memory\(\)"):
        hame.Store(":memory:")
