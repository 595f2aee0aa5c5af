"""A turn in progress, to be awaited or watched."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._bridge import Job
from ._callbacks import Callbacks, describe
from ._checks import checked_prompt, string
from ._errors import Refused, TurnFailed
from ._formats import Formats
from ._result import Answer, RunResult

if TYPE_CHECKING:
    from ._agent import Agent
    from .events import Event


# A turn that is cancelled takes a last snapshot, which can be slow. After this long it is dropped.
_SECONDS_TO_STOP = 10

# The turns that go on by themselves. Their loop holds them until they end.
started: weakref.WeakSet[Job] = weakref.WeakSet()


def prompted(prompt: object, formats: Formats, key: str | None = None) -> tuple[object, ...]:
    """The start of a turn, as the harness reads it."""
    schema = formats.named.schema if formats.named else None
    return "prompt", checked_prompt(prompt), None if key is None else string("key", key), schema


def result_of(
    agent: Agent[Any], formats: Formats, result: dict[str, Any], exceptions: list[Exception]
) -> RunResult[Any]:
    answer = formats.find(result.get("output_schema"), agent._answer)
    output = answer.load(result["answer"]) if answer and result["status"] == "completed" else None
    return RunResult._from_json(result, output, exceptions)


class Run(Coroutine[Any, Any, RunResult[Answer]]):
    """A turn. Await it for the result, or first read its events with `async for`. It starts when you do either.

    A turn that fails raises, after its last event. Waiting, a limit and `session.cancel()` are results.
    Cancelling the task, or dropping a run that is under way, cancels the turn and ends its commands.
    `Agent.run` and the methods of a session make one.
    """

    def __init__(
        self,
        agent: Agent[Any],
        deps: object,
        session: Callable[[], _native.Session],
        start: tuple[object, ...],
        formats: Formats,
        jobs: set[Job] | None = None,
        is_durable: bool = False,
    ) -> None:
        # `jobs` are those of a session that outlasts the turn. Without them, the session is closed with it.
        self._job: Job | None = None
        self._tried = False
        self._agent = agent
        self._deps = deps
        self._session = session
        self._session_id: str | None = None
        self._start = start
        self._formats = formats
        self._jobs = jobs
        self._is_durable = is_durable
        self._exceptions: list[Exception] = []
        self._result: RunResult[Answer] | None = None
        self._coroutine: Coroutine[Any, Any, RunResult[Answer]] | None = None

    async def _started(self, report: Literal["result", "events", "beginning"]) -> Job:
        self._tried = True
        if self._job is None and self._jobs:
            await _make_way(self._jobs)
        if self._job is None:
            callbacks = Callbacks(self._agent._built().table, self._deps, self._exceptions, self._formats)
            session = self._session()
            self._session_id, start, last = session.id, self._start, self._jobs is None
            self._job = Job(lambda job: session.turn(job, start, report, last), callbacks.serve, _SECONDS_TO_STOP)
            if self._jobs is not None:
                self._jobs.add(self._job)
        return self._job

    async def _outcome(self) -> RunResult[Answer]:
        try:
            job = await self._started("result")
            return self._result_of(await job.result())
        except TurnFailed as failure:
            failure.session = self._session_id
            cause = next((error for error in reversed(self._exceptions) if describe(error) in str(failure)), None)
            raise failure from cause or failure.__cause__

    def _result_of(self, result: dict[str, Any]) -> RunResult[Answer]:
        if self._result is None:
            self._result = result_of(self._agent, self._formats, result, self._exceptions)
        return self._result

    async def start(self) -> None:
        """Lets the turn go on by itself, and returns once its start is stored. It raises if the turn cannot start.

        Its Python functions run on this event loop, so a local turn lasts only as long as that. Follow it with
        `session.events()`, and stop it with `session.cancel()`.
        """
        if self._job is not None:
            raise Refused("this run has begun already")
        job = await self._started("beginning")
        started.add(job)
        await job.wait(for_event=True)
        if not job.events:
            await self._outcome()
        job.events.clear()

    def __aiter__(self) -> Run[Answer]:
        return self

    async def __anext__(self) -> Event:
        from . import events

        job = await self._started("events")
        await job.wait(for_event=True)
        if not job.events:
            await self._outcome()
            raise StopAsyncIteration
        event = job.events.popleft()
        if event["type"] != "finished":
            return events._from_json(event)
        # Whoever sees this may start the session's next turn at once.
        await job.wait()
        result = await self._outcome() if event["status"] == "completed" else self._result_of(event)
        return events.Finished(result, seq=event.get("seq"))

    async def aclose(self) -> None:
        """Cancels the turn if it is under way, and waits until it has stopped."""
        self._tried = True
        if self._job is not None:
            await self._job.stop()

    def __await__(self) -> Generator[Any, None, RunResult[Answer]]:
        # The coroutine holds the run, which would otherwise be dropped while it is awaited.
        return self._outcome().__await__()

    # These three let asyncio.run and create_task take it as they take any coroutine.
    def send(self, value: Any, /) -> Any:
        return self._as_coroutine().send(value)

    def throw(self, *exception: Any) -> Any:
        return self._as_coroutine().throw(*exception)

    def close(self) -> None:
        self._tried = True
        if self._coroutine is not None:
            self._coroutine.close()

    def _as_coroutine(self) -> Coroutine[Any, Any, RunResult[Answer]]:
        if self._coroutine is None:
            self._coroutine = self._outcome()
        return self._coroutine

    def __del__(self) -> None:
        if self._job is not None:
            if self._job not in started:
                self._job.is_stopping = True
                let_go = self._job.native.abort if self._is_durable else self._job.native.stop
                let_go()
        elif self._coroutine is None and not self._tried:
            with contextlib.suppress(ImportError):  # The interpreter is exiting.
                import warnings

                warnings.warn("a hame run was never awaited, so it did nothing", RuntimeWarning, stacklevel=2)

    def __repr__(self) -> str:
        if self._job is None:
            return "<Run, not started>"
        return f"<Run, {self._result.stop_reason if self._result else 'over' if self._job.is_over else 'running'}>"


async def _make_way(jobs: set[Job]) -> None:
    """Waits for a session's turns that were told to stop, or the next one would find it busy."""
    ended = [job for job in list(jobs) if job.is_over or (job.loop.is_closed() and not job.native.is_at_work())]
    jobs.difference_update(ended)
    if jobs:
        # A task that was cancelled just now tells its turn only when it next runs.
        await asyncio.sleep(0)
    loop = asyncio.get_running_loop()
    for job in [job for job in list(jobs) if job.is_stopping]:
        if job.loop is loop:
            await job.stop()
            continue
        deadline = loop.time() + _SECONDS_TO_STOP
        while job.native.is_at_work() and loop.time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
