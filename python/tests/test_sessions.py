"""Sessions, their events, and typed answers."""

import asyncio
import dataclasses
import gc
import weakref

import pydantic
import pytest
from scenes import agent_of, call

import hame
from hame import events


@hame.tool(risk="irreversible")
async def pay(ctx: hame.Context, dollars: int) -> str:
    ctx.progress("paying")
    return f"paid {dollars} to {ctx.context['user']}"


class Gate:
    """A tool that waits until it is let go."""

    def __init__(self):
        self.entered, self.released, self.left = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def hold(self) -> str:
        self.entered.set()
        try:
            await self.released.wait()
        finally:
            self.left.set()
        return "released"


async def test_events_are_typed_and_end_with_the_result():
    run = agent_of(call("pay", dollars=1), tools=[pay], permission_mode="allow").run("go", context={"user": "a"})
    seen = [event async for event in run]
    kinds = ["reply", "tool_call", "progress", "tool_result", "text", "reply", "finished"]
    assert [event.type for event in seen] == kinds
    assert isinstance(seen[3], events.ToolResult) and seen[3].output == "paid 1 to a"
    assert seen[-1].result is await run and repr(run) == "<Run, completed>"


async def test_a_failure_raises_after_its_last_event():
    seen = []
    with pytest.raises(hame.TurnFailed, match="no reply left"):
        async for event in hame.Agent(hame.ScriptedModel()).run("go"):
            seen.append(event)
    assert seen[-1].result.stop_reason == "failed"


async def test_a_call_waits_and_another_process_approves_it(python):
    agent = agent_of(call("pay", dollars=80), tools=[pay], store=hame.Store("sessions"))
    async with await agent.create_session("s", context={"user": "a"}) as session:
        (asked,) = [event async for event in session.run("go") if isinstance(event, events.ApprovalNeeded)]
        assert (asked.tool, [it.call for it in await session.pending()]) == ("pay", [asked.call])
        with pytest.raises(hame.Refused):
            await session.run("and another thing")
    assert [(it.id, it.context) for it in await agent.sessions("waiting")] == [("s", {"user": "a"})]
    printed = python("""
        import hame

        @hame.tool(risk="irreversible")
        async def pay(ctx: hame.Context, dollars: int) -> str:
            return f"paid {dollars} to {ctx.context['user']}"

        model = hame.ScriptedModel(["Paid."])
        agent = hame.Agent(model, harness=hame.Harness(tools=[pay]), store=hame.Store("sessions"))
        with hame.run_sync(agent.open_session("s")) as session:
            print(hame.run_sync(session.approve(by="the desk")).text)
    """)
    messages = await (await agent.open_session("s")).messages()
    assert printed == "Paid." and [it.text for it in messages] == ["go", "", "paid 80 to a", "Paid."]
    await agent.store.delete("s")
    with pytest.raises(hame.SessionNotFound):
        await agent.open_session("s")


async def test_one_run_is_kept_only_if_it_waits_and_then_with_its_context():
    agent = agent_of("Hi.", call("pay", dollars=1), tools=[pay])
    await agent.run("hello")
    waiting = await agent.run("pay", context={"user": "a"})
    assert [(it.id, it.context) for it in await agent.sessions()] == [(waiting.session, {"user": "a"})]
    await (await agent.open_session(waiting.session)).deny(waiting.pending[0], by="the desk", reason="no funds")
    assert "no funds" in agent.model.requests[-1].results[0]


async def test_steering_reaches_the_model_and_a_second_run_is_refused():
    gate = Gate()
    agent = agent_of(call("hold"), tools=[gate.hold])
    async with await agent.create_session() as session:
        running = asyncio.create_task(session.run("go"))
        await gate.entered.wait()
        with pytest.raises(hame.SessionBusy):
            await session.run("me too")
        await session.steer("and pears")
        gate.released.set()
        await running
    assert agent.model.requests[-1].messages[-1].text == "and pears"
    with pytest.raises(hame.Refused, match="closed"):
        await session.run("too late")


@pytest.mark.parametrize("how", ["session.cancel", "task.cancel", "close", "drop"])
async def test_cancelling_reaches_the_tool_and_the_turn_can_be_resumed(how):
    gate = Gate()
    agent = agent_of(call("hold"), tools=[gate.hold])
    session = await agent.create_session()
    run = session.run("go")
    running = await anext(run) if how == "drop" else asyncio.create_task(run)
    await gate.entered.wait()
    if how == "drop":
        del run
    elif how == "task.cancel":
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
    else:
        await (session.close() if how == "close" else session.cancel())
        assert (await running).stop_reason == "cancelled"
    await gate.left.wait()
    session = await agent.open_session(session.id)
    while how == "drop" and (await session.info()).status == "running":
        await asyncio.sleep(0.01)
    assert (await session.info()).status == "cancelled"
    if how == "drop":
        return
    assert (await session.resume()).text == "Done." and "interrupted" in agent.model.requests[-1].results[0]


@pytest.mark.parametrize("how", ["session.cancel", "task.cancel", "break"])
async def test_the_next_turn_can_start_as_soon_as_the_last_is_told_to_stop(how):
    gate = Gate()
    async with await agent_of(call("hold"), tools=[gate.hold]).create_session() as session:
        if how == "break":
            async for _ in session.run("go"):
                await gate.entered.wait()
                break
        else:
            running = asyncio.create_task(session.run("go"))
            await gate.entered.wait()
            assert running.cancel() if how == "task.cancel" else await session.cancel()
        assert (await session.run("never mind")).text == "Done."


async def test_a_failure_names_the_session_to_resume():
    agent = hame.Agent(hame.ScriptedModel(), store=hame.Store.memory())
    with pytest.raises(hame.TurnFailed) as failure:
        await agent.run("go")
    agent.model.then("Back.")
    assert (await (await agent.open_session(failure.value.session)).resume()).text == "Back."


async def test_a_limit_is_a_result_with_its_cost():
    reply = dataclasses.replace(call("nothing"), usage=hame.Usage(1_000_000, 0))
    result = await agent_of(reply, max_iterations=1, price=hame.Price(input=2, output=4)).run("go")
    assert (result.stop_reason, result.cost_usd, result.usage.total_tokens) == ("limit", 2.0, 1_000_000)


async def test_fork_rewind_and_replay():
    store, settings = hame.Store.memory(), {"tools": [pay], "permission_mode": "allow"}
    session = await agent_of(call("pay", dollars=1), store=store, **settings).create_session("a", context={"user": "a"})
    await session.run("go")
    fork = await session.fork("b")
    assert (await session.rewind()).turns == 0 and await session.messages() == [] and len(await fork.messages()) == 4
    stricter = agent_of(store=store, permission_policy=lambda ctx, call: "deny", **settings)
    (difference,) = await (await stricter.open_session("b")).replay()
    assert (difference.recorded.kind, difference.now.kind) == ("allow", "deny")


async def test_instructions_and_subagents_get_their_own_prompts():
    helper = hame.Subagent("helper", "Helps.", instructions="Be brief.", tools=[])
    agent = agent_of(call("helper", task="sum"), "3", subagents=[helper], instructions=lambda ctx: f"Serve {ctx.deps}.")
    await agent.run("go", deps="the desk")
    first, inner, last = agent.model.requests
    assert ("Serve the desk." in first.instructions, "Be brief." in inner.instructions, last.results) == (
        True,
        True,
        ["3"],
    )


class Score(pydantic.BaseModel):
    points: int

    @pydantic.field_validator("points")
    @classmethod
    def even(cls, points):
        if points % 2:
            raise ValueError("it must be even")
        return points


async def test_a_typed_answer_goes_back_until_it_fits_the_schema_and_the_validators():
    agent = agent_of('{"points": "many"}', '{"points": 1}', '```json\n{"points": 2}\n```', response_format=Score)
    assert (await agent.run("go")).output == Score(points=2)
    assert "it must be even" in agent.model.requests[-1].messages[-1].text
    with pytest.raises(hame.TurnFailed, match="it must be even"):
        await agent_of(*['{"points": 1}'] * 9, response_format=Score).run("go")
    assert (await agent_of("[1]", response_format={"type": "array"}).run("go")).output == [1]


async def test_an_agent_in_a_cycle_with_its_tools_is_collected():
    class App:
        def __init__(self):
            self.agent = agent_of(call("ping"), tools=[self.ping])

        async def ping(self) -> str:
            return "pong"

    app = App()
    await app.agent.run("go", deps=app)
    alive = weakref.ref(app)
    del app
    await asyncio.sleep(0)
    gc.collect()
    assert alive() is None


async def test_a_started_turn_outlives_its_session_object_and_is_followed_and_cancelled_through_another():
    gate = Gate()
    agent = agent_of(call("hold"), call("hold"), tools=[gate.hold])
    async with await agent.create_session("s") as session:
        await session.start("Go.")
        with pytest.raises(hame.SessionBusy):
            await session.start("Me too.")
    del session
    gc.collect()
    await gate.entered.wait()

    other = await agent.open_session("s")
    reader = other.events()
    assert [(await anext(reader)).seq, (await anext(reader)).seq] == [1, 2]
    assert await other.cancel()
    rest = [event async for event in reader]
    assert [event.type for event in rest] == ["tool_result", "finished"]
    assert rest[-1].result.stop_reason == "cancelled"
    assert [event.seq async for event in other.events(after=3)] == [rest[-1].seq]


async def test_sessions_are_listed_by_owner_a_page_at_a_time_and_kept_from_other_owners():
    agent = agent_of()
    for id in ("a1", "b1", "a2", "a3"):
        await agent.create_session(id, owner=id[0])
    page = await agent.sessions(owner="a", limit=2)
    assert [(each.id, each.owner) for each in page] == [("a3", "a"), ("a2", "a")]
    assert [each.id for each in await agent.sessions(owner="a", after="a2")] == ["a1"]
    with pytest.raises(hame.SessionNotFound):
        await agent.open_session("a1", owner="b")
    with pytest.raises(hame.ConfigError, match="limit"):
        await agent.sessions(limit=-1)


async def test_approved_patterns_cover_later_calls_of_their_kind():
    commands = [call("bash", command=command) for command in ("echo a", "echo b", "pwd")]
    agent = agent_of(*commands, sandbox=hame.LocalSandbox(), permissions=hame.Permissions(ask=["bash"]))
    async with await agent.create_session() as session:
        assert (await session.run("go")).pending[0].patterns == ("bash(echo *)",)
        assert (await session.approve(patterns=True)).pending[0].arguments == {"command": "pwd"}


async def test_a_conversation_is_compacted_when_asked():
    agent = agent_of("long " * 3000, "Two.", "The summary.", max_output_tokens=9000)
    async with await agent.create_session() as session:
        for prompt in ("one", "two"):
            await session.run(prompt)
        assert (await session.compact()).text == "Two."
        await session.run("three")
    last = agent.model.requests[-1]
    assert "The summary." in repr(list(last.messages)) and "long long" not in repr(list(last.messages))
    assert last.max_output_tokens == 9000
