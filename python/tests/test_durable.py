"""Python workers and clients on a real Temporal server."""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from scenes import agent_of, call, free_port, until

import hame
from hame.durable import Cluster

WORKER = """
import asyncio, os, sys, hame
from hame.durable import Cluster

def note(line):
    with open("log", "a") as log:
        print(line, file=log)

@hame.tool
def charge(ctx: hame.Context) -> str:
    note(f"charged {ctx.context['customer']} on {ctx.deps}")
    return "charged"

@hame.tool(risk="read")
async def look(ctx: hame.Context) -> str:
    note(f"looking on {ctx.deps}")
    if ctx.deps == "first":
        await asyncio.Event().wait()
    return (await ctx.read_file("made")).decode()

class Shout(hame.Hook):
    async def post_agent_turn(self, ctx, answer):
        return answer.upper()

async def main():
    harness = hame.Harness(sandbox=hame.LocalSandbox("files"), tools=[charge, look], hooks=[Shout()])
    await (await Cluster.connect()).serve(hame.Agent("mistral/m", name="killed", harness=harness), deps=sys.argv[1])

asyncio.run(main())
"""


async def test_another_worker_finishes_the_turn_of_one_that_was_killed(cluster, server, start):
    def script(request):
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        steps = [("charge", {}), ("bash", {"command": "cat given > made"}), ("look", {})]
        return steps[len(results)] if len(results) < len(steps) else results[-1]

    Path("files").mkdir()
    Path("files/given").write_text("from the client")
    Path("log").touch()
    server.script, first = script, start("first", source=WORKER, stderr=None)
    client = hame.Agent("mistral/m", name="killed", harness=hame.Harness(sandbox=hame.LocalSandbox("files")))
    async with await (await Cluster.connect()).create_session(client, context={"customer": "c1"}) as session:
        running = asyncio.create_task(session.run("go"))
        await until(lambda: "looking" in Path("log").read_text())
        first.kill()
        start("second", source=WORKER, stderr=None)
        assert "FROM THE CLIENT" in (await running).text
        await session.write_files("copy")
    assert Path("log").read_text().splitlines() == ["charged c1 on first", "looking on first", "looking on second"]
    assert Path("copy/made").read_text() == "from the client"


@dataclass
class Receipt:
    paid: bool


async def test_a_durable_session_waits_outlasts_its_client_and_is_cancelled_with_its_task(cluster):
    entered, released = asyncio.Queue(), asyncio.Event()

    @hame.tool
    async def pay() -> str:
        entered.put_nowait(None)
        await released.wait()
        return "paid"

    replies = [call("pay"), json.dumps({"paid": True}), call("pay")]
    agent = agent_of(*replies, name="waits", tools=[pay], response_format=Receipt, permission_mode="ask")
    connection = await Cluster.connect()
    worker = asyncio.create_task(connection.serve(agent))
    with pytest.raises(hame.ConfigError, match="Agent first"):
        await connection.create_session("waits")

    async with await connection.create_session(agent, "waits") as session:
        seen = [event async for event in session.run("go")]
        assert [event.type for event in seen[-2:]] == ["approval_needed", "finished"]
        await until(lambda: hame.run_sync(connection.sessions(agent, "waiting")))
        running = asyncio.create_task(session.approve(seen[-2], by="the desk"))
        await entered.get()
    with pytest.raises(hame.Refused, match="goes on"):
        await running
    released.set()

    async with await connection.open_session(agent, "waits") as session:
        assert (await session.resume()).output == Receipt(paid=True)
        assert (await session.messages())[2].text == "paid"
        released.clear()
        await session.run("again")
        running = asyncio.create_task(session.approve())
        await entered.get()
        running.cancel()
        await asyncio.wait([running])
        assert (await session.info()).status == "cancelled"

        agent.model.then(call("pay")).then(json.dumps({"paid": False}))
        assert (await session.run("once more")).stop_reason == "waiting"
        running = asyncio.create_task(session.approve())
        await entered.get()
        assert await session.cancel()
        assert (await session.run("never mind")).output == Receipt(paid=False)
        assert (await running).stop_reason == "cancelled"

    worker.cancel()
    with pytest.raises(asyncio.CancelledError):
        await worker


async def test_a_server_that_cannot_be_reached_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(hame.Error, match=address):
        await Cluster.connect(address)
