"""One agent over HTTP."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._agent import Agent, Built
from ._bridge import Job
from ._callbacks import Callbacks
from ._checks import expect, listed

if TYPE_CHECKING:
    from .durable import Cluster


async def serve(
    agent: Agent[Any],
    *,
    port: int = 8642,
    listen: str = "127.0.0.1",
    token: str | None = None,
    public_hosts: Iterable[str] = (),
    deps: Any = None,
    cluster: Cluster | None = None,
    max_turns: int = 1024,
    drain_seconds: float = 300,
) -> None:
    """Serves the API, AG-UI and the page, with the agent's tools and hooks on this loop, until this task is cancelled.

    It then drains: running turns finish, and no new one begins. SIGTERM does the same, and then it returns, unless the
    program has a handler of its own.

    Args:
        listen: There is no TLS, so put a proxy in front of any address but the loopback.
        token: In place of HAME_SERVE_TOKEN. With neither, one is made, and the link that holds it is printed.
        public_hosts: The names by which clients reach it, such as a proxy's.
        deps: For `ctx.deps` in every session.
        cluster: Serves its durable sessions, in place of those in the agent's store.
        max_turns: How many turns may run at once.
        drain_seconds: How long running turns may take after the cancel.
    """
    expect("agent", agent, "Agent")
    built = Built(agent, None if cluster else agent.store)
    store = cluster._native.store() if cluster else None
    settings = {
        "port": port,
        "listen": listen,
        "token": token,
        "public_hosts": list(listed("public_hosts", public_hosts)),
        "max_turns": max_turns,
        "drain_seconds": drain_seconds,
    }
    job = Job(
        lambda job: built.native.serve(job, store, settings),
        Callbacks(built.table, deps).serve,
        seconds_to_stop=drain_seconds + 30,
    )
    loop, stopping = asyncio.get_running_loop(), []
    is_main = threading.current_thread() is threading.main_thread()
    takes_sigterm = is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if takes_sigterm:
        loop.add_signal_handler(signal.SIGTERM, lambda: stopping.append(loop.create_task(job.stop())))
    try:
        await job.result()
    finally:
        if takes_sigterm:
            loop.remove_signal_handler(signal.SIGTERM)
