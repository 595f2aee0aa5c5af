"""Awaits work that runs on hame's own threads, and starts the Python functions that it asks for."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from . import _native
from ._errors import Refused

Serve = Callable[[_native.Request], Coroutine[Any, Any, None]]


class Bridge:
    """One event loop's mailbox. The loop keeps it alive, so it ends when the loop is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.mailbox = _native.Mailbox()
        self.numbers = itertools.count()
        self.jobs: dict[int, Job] = {}
        # A loop holds its tasks only weakly.
        self.tasks: dict[int, asyncio.Task[None]] = {}
        contextvars.Context().run(loop.add_reader, self.mailbox.fileno(), self._deliver)

    def _deliver(self) -> None:
        for kind, number, content in self.mailbox.take():
            job = self.jobs.get(number)
            if kind == "abandoned":
                if task := self.tasks.get(content):
                    task.cancel()
            elif job is None or job.is_muted:
                continue
            elif kind == "request":
                job.serve(content)
            elif kind == "event":
                job.events.append(content)
                job.wake()
            else:
                del self.jobs[number]
                job.end(content, failed=kind == "failed")


_bridges: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[Bridge]] = weakref.WeakKeyDictionary()


def _bridge_of(loop: asyncio.AbstractEventLoop) -> Bridge:
    known = _bridges.get(loop)
    bridge = known() if known else None
    if bridge is None:
        bridge = Bridge(loop)
        _bridges[loop] = weakref.ref(bridge)
    return bridge


class Job:
    """Work that `start` sets going. The functions that it calls run on this loop, with these context variables.

    With `seconds_to_stop`, stopping asks it to end, and drops it only after that long.
    """

    def __init__(
        self, start: Callable[[_native.Job], None], serve: Serve | None = None, seconds_to_stop: float = 0
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.events: deque[Any] = deque()
        self.is_muted = False
        self.is_stopping = False
        self._bridge = bridge = _bridge_of(self.loop)
        self._serve = serve
        self._seconds_to_stop = seconds_to_stop
        self._variables = contextvars.copy_context()
        self._waiters: list[asyncio.Future[None]] = []
        self._outcome: tuple[Any, bool] | None = None
        self._excuse: Exception | None = None
        self._errands = 0
        self._running_tools = 0
        self._deadline: asyncio.TimerHandle | None = None
        number = next(bridge.numbers)
        self.native = _native.Job(bridge.mailbox, number)
        start(self.native)
        bridge.jobs[number] = self

    @property
    def is_over(self) -> bool:
        """Whether the work has ended, and so have the errands that it left, such as closing a sandbox."""
        return self._outcome is not None and not self._errands

    def serve(self, request: _native.Request) -> None:
        assert self._serve is not None, "only a job that has callbacks is given requests"
        task = self._variables.run(self.loop.create_task, self._serve(request))
        self._bridge.tasks[request.number] = task
        self._errands += not request.awaited
        self._running_tools += request.method == "tool"
        task.add_done_callback(lambda _: self._served(request))

    def _served(self, request: _native.Request) -> None:
        del self._bridge.tasks[request.number]
        self._running_tools -= request.method == "tool"
        if request.method == "tool" and self._deadline is not None and self._outcome is None:
            self._set_deadline()
        # It has answered by now, unless it was cancelled or ended the program.
        request.fail("interrupted: it was cancelled")
        if not request.awaited:
            self._errands -= 1
            self.wake()

    def end(self, content: Any, failed: bool) -> None:
        self._outcome = (self._excuse if failed and self._excuse else content, failed)
        if self._deadline:
            self._deadline.cancel()
        self.wake()

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def _change(self) -> asyncio.Future[None]:
        if asyncio.get_running_loop() is not self.loop:
            raise Refused("this run was started on another event loop; read all of it in one async function")
        waiter = self.loop.create_future()
        self._waiters.append(waiter)
        return waiter

    async def wait(self, for_event: bool = False) -> None:
        """Returns once it is over, or has an event. Cancelling the wait stops the work first."""
        try:
            while not self.is_over and not (for_event and self.events):
                await self._change()
        except asyncio.CancelledError:
            await self.stop()
            raise

    async def result(self) -> Any:
        await self.wait()
        assert self._outcome is not None
        content, failed = self._outcome
        if failed:
            raise content
        return content

    def drop(self, excuse: Exception) -> None:
        """Drops the work at once. Whoever waits for it gets `excuse`."""
        self._excuse = excuse
        self.native.abort()

    async def stop(self) -> None:
        """Ends the work. If this wait is itself cancelled, the work still ends."""
        self.is_stopping = True
        if not self._seconds_to_stop:
            self.native.abort()
        elif self._outcome is None and self._deadline is None:
            self.native.stop()
            self._set_deadline()
        while not self.is_over:
            await self._change()

    def _set_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(self._seconds_to_stop, self._give_up)

    def _give_up(self) -> None:
        # A tool that the cancel has left running is irreversible, and has its own time limit.
        if not self._running_tools:
            self.native.abort()


async def perform(start: Callable[[_native.Job], None], serve: Serve | None = None) -> Any:
    """The outcome of the work that `start` sets going."""
    return await Job(start, serve).result()


@atexit.register
def _shut_down() -> None:
    """Ends all work. A loop in a daemon thread is told nothing more, or it would raise while Python exits."""
    for known in list(_bridges.values()):
        if bridge := known():
            for job in list(bridge.jobs.values()):
                job.is_muted = True
    _native.shut_down()
