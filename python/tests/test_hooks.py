"""Hooks, policies and approval functions."""

import asyncio
import contextvars

import pytest
from scenes import agent_of, call, results_of

import hame


@hame.tool
async def echo(text: str) -> str:
    return text


@hame.tool(risk="irreversible")
async def pay(dollars: int) -> str:
    return f"paid {dollars}"


def hook(**methods):
    return type("Made", (hame.Hook,), methods)()


async def test_every_point_sees_its_subject_and_can_replace_it():
    seen = []

    class Everything(hame.Hook):
        async def pre_agent_turn(self, ctx, prompt):
            return prompt.upper()

        async def pre_llm_call(self, ctx, messages):
            seen.append((len(messages), messages[-1].text))

        async def post_llm_call(self, ctx, reply):
            seen.append([it.arguments for it in reply.calls])

        async def pre_tool_call(self, ctx, call):
            call.arguments["text"] += " changed"

        async def around_tool_call(self, ctx, call, next):
            return f"[{await next.run()}]"

        async def post_tool_call(self, ctx, result):
            return f"{result.tool}: {result}"

        async def post_agent_turn(self, ctx, answer):
            return answer + "!"

    result = await agent_of(call("echo", text="a"), tools=[echo], hooks=[Everything()]).run("go")
    assert result.text == "Done.!"
    assert seen == [(1, "GO"), [{"text": "a"}], (3, "echo: [a changed]"), []]


@pytest.mark.parametrize("method", ["post_llm_call", "pre_tool_call", "around_tool_call", "post_tool_call"])
@pytest.mark.parametrize("how", ["refuses", "raises", "hangs"])
async def test_a_hook_that_refuses_raises_or_hangs_keeps_the_result_from_the_model(method, how):
    async def guard(self, ctx, subject, *_):
        if method == "post_llm_call" and not subject.calls:
            return None
        if how == "hangs":
            await asyncio.Event().wait()
        return hame.skip("not today") if how == "refuses" else 1 / 0

    guarding = hook(**{method: guard}, seconds=0.5 if how == "hangs" else None)
    (result,) = await results_of(call("echo", text="secret"), tools=[echo], hooks=[guarding])
    assert result.startswith("blocked") and "secret" not in result
    assert {"refuses": "not today", "raises": "ZeroDivisionError", "hangs": "timed out"}[how] in result


async def test_an_exception_that_fails_the_turn_is_its_cause():
    async def broken(self, ctx, prompt):
        raise OSError("disk")

    with pytest.raises(hame.TurnFailed, match="pre_agent_turn") as failure:
        await agent_of(hooks=[hook(pre_agent_turn=broken)]).run("go")
    assert isinstance(failure.value.__cause__, OSError)


async def test_false_is_not_taken_for_consent():
    async def no(self, ctx, call):
        return False

    (result,) = await results_of(call("echo", text="a"), tools=[echo], hooks=[hook(pre_tool_call=no)])
    assert result.startswith("blocked")


async def test_a_tool_sees_the_variables_of_the_hooks_around_it_and_runs_once():
    span = contextvars.ContextVar("span", default="")

    async def around(self, ctx, call, next):
        span.set(span.get() + "x")
        first, second = await next.run(), await next.run()
        assert second.is_error
        return first

    peek = hame.tool(lambda: span.get(), name="peek")
    hooks = [hook(around_tool_call=around), hook(around_tool_call=around)]
    assert await results_of(call("peek"), tools=[peek], hooks=hooks) == ["xx"]


@pytest.mark.parametrize("name", ["pre_tool_cal", "before_tool_call"])
def test_a_misspelt_method_is_an_error(name):
    with pytest.raises(TypeError, match="did you mean pre_tool_call"):
        hook(**{name: lambda *_: None})


def test_a_method_that_could_not_be_called_is_an_error():
    with pytest.raises(hame.ConfigError, match=r"Made.pre_tool_call must take \(ctx, call\), and takes \(call\)"):
        agent_of(hooks=[hook(pre_tool_call=lambda self, call: None)])


@pytest.mark.parametrize("method", ["pre_tool_call", "around_tool_call", "post_tool_call"])
@pytest.mark.parametrize("given", [hame.deny("no"), hame.skip])
async def test_what_is_no_replacement_is_not_shown_to_the_model_as_one(method, given):
    (result,) = await results_of(call("echo", text="a"), tools=[echo], hooks=[hook(**{method: lambda *_: given})])
    assert result.startswith("blocked") and f"{method} returned" in result


async def test_a_hook_can_be_tested_by_itself():
    class Label(hame.Hook):
        async def post_tool_call(self, ctx, result):
            ctx.notice("labelled")
            return f"{ctx.deps} {result.tool} {result} {result.is_error}"

    ctx = hame.Context(deps="desk")
    assert await Label().post_tool_call(ctx, hame.CallResult("a", tool="echo")) == "desk echo a False"
    with pytest.raises(hame.Refused, match="no sandbox"):
        await ctx.read_file("a")


async def test_the_strictest_of_policy_and_rules_wins_and_a_broken_policy_denies():
    async def policy(ctx, call):
        return {1: hame.allow(), 2: hame.deny("too much"), 3: None, 4: "allow"}[call.arguments["dollars"]]

    calls = [call("pay", dollars=dollars) for dollars in (1, 2, 3, 5)]
    results = await results_of(*calls, tools=[pay], permission_mode="allow", permission_policy=policy)
    assert results[0] == "paid 1" and "too much" in results[1] and all(it.startswith("blocked") for it in results[1:])
    rules = hame.Permissions(deny=["pay"])
    (result,) = await results_of(call("pay", dollars=4), tools=[pay], permissions=rules, permission_policy=policy)
    assert result.startswith("blocked")


async def test_on_approval_decides_at_once_or_leaves_the_call_waiting():
    def decide(ctx, pending):
        return {1: hame.allow(by="the desk"), 2: False, 3: None}[pending.arguments["dollars"]]

    agent = agent_of(*(call("pay", dollars=dollars) for dollars in (1, 2, 3)), tools=[pay], on_approval=decide)
    result = await agent.run("go")
    assert (result.stop_reason, result.pending[0].arguments) == ("waiting", {"dollars": 3})
    calls = [item for item in await (await agent.open_session(result.session)).history() if item["type"] == "call"]
    assert [it["status"] for it in calls] == ["ok", "blocked", None] and calls[0]["decision"]["by"] == "the desk"
