"""What a user's type checker must infer. mypy checks this file, and nothing runs it."""

from dataclasses import dataclass

from typing_extensions import assert_type

import hame
from hame import events


@dataclass
class Forecast:
    degrees: int


@hame.tool(risk="read")
def double(ctx: hame.Context[Forecast], times: int) -> int:
    return assert_type(ctx.deps.degrees, int) * times


class Guard(hame.Hook):
    async def pre_tool_call(self, ctx: hame.Context, call: hame.ToolCall) -> hame.Refusal | None:
        return hame.skip("no") if call.tool == "bash" else None


class PlainGuard(hame.Hook):
    def pre_agent_turn(self, ctx: hame.Context, prompt: str) -> str:
        return prompt.strip()

    def post_agent_turn(self, ctx: hame.Context, answer: str) -> int:  # type: ignore[override]
        return len(answer)


async def use_a_union() -> None:
    agent: hame.Agent[Forecast | list[int]] = hame.Agent(model="m", response_format=Forecast | list[int])
    assert_type((await agent.run("go")).output, Forecast | list[int] | None)


async def use(ctx: hame.Context[Forecast]) -> None:
    assert_type(double(ctx, 2), int)
    double(ctx, "two")  # type: ignore[arg-type]
    hame.Agnet  # type: ignore[attr-defined]  # noqa: B018

    plain = hame.Agent(model="m", harness=hame.Harness(tools=[double], hooks=[Guard()], sandbox=hame.LocalSandbox()))
    assert_type((await plain.run("go")).text, str)

    async with await hame.Agent(model="m", response_format=Forecast).create_session() as session:
        assert_type((await session.run("go")).output, Forecast | None)
        assert_type((await session.run("go", response_format=list[str])).output, list[str] | None)
        assert_type((await session.approve()).output, Forecast | None)
        async for event in session.run("go"):
            if event.type == "tool_result":
                assert_type(event, events.ToolResult)
