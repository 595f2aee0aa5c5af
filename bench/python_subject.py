"""The Python package as a subject of `harnesses`, with its tool in Python. See docs/benchmarks.md."""

import asyncio
import sys

import hame


@hame.tool
async def lookup(step: int) -> str:
    """Gives the record of a step."""
    return f"result-{step}:{'x' * 1000}"


async def converse(base_url: str, steps: int, sessions: int) -> None:
    agent = hame.Agent(
        "compatible/bench", base_url=base_url, max_iterations=steps + 1, harness=hame.Harness(tools=[lookup])
    )
    for result in await asyncio.gather(*[agent.run(f"steps={steps}") for _ in range(sessions)]):
        print(result.text)


asyncio.run(converse(sys.argv[1], *map(int, sys.argv[2:])))
