"""Short ways to set an agent going on a scripted model, and to wait for what it does."""

import asyncio
import fcntl
import socket
import time
from pathlib import Path

import hame

call = hame.Reply.call

# It holds a lock on `alive` for as long as any of its processes lives.
LONG_COMMAND = "exec 9>alive; flock 9; sleep 600 & touch started; wait"


def agent_of(*replies, **settings):
    """An agent that gives these replies, and then "Done.". The settings are the harness's and the agent's."""
    slots = {name: settings.pop(name) for name in list(settings) if name in vars(hame.Harness())}
    return hame.Agent(hame.ScriptedModel([*replies, "Done."]), harness=hame.Harness(**slots), **settings)


async def results_of(*replies, **settings):
    """What the model was told of its calls."""
    agent = agent_of(*replies, **settings)
    await agent.run("go")
    return agent.model.requests[-1].results


def command_has_started():
    return Path("started").exists()


def command_has_ended():
    with open("alive") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def eventually(condition):
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def holder():
    """A tool that runs until it is let go."""
    began, free = asyncio.Event(), asyncio.Event()

    @hame.tool(risk="read")
    async def hold() -> str:
        began.set()
        await free.wait()
        return "held"

    return hold, began, free
