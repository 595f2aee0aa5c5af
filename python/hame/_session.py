"""A conversation of many turns."""

from __future__ import annotations

import asyncio
import atexit
import os
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._blocking import run_sync
from ._bridge import Job, perform
from ._callbacks import Callbacks
from ._checks import session_id, string
from ._errors import ConfigError, Refused
from ._messages import Message
from ._records import Difference, PendingCall, Rewind, SessionInfo, from_json
from ._result import Answer, RunResult
from ._run import Run

if TYPE_CHECKING:
    from ._agent import Agent

Self = TypeVar("Self", bound="BaseSession[Any]")


class BaseSession(Generic[Answer]):
    """What local and durable sessions have in common."""

    _is_durable = False

    id: str

    def __init__(self, agent: Agent[Answer], native: _native.Session, deps: Any) -> None:
        self.id = native.id
        self._agent = agent
        self._native = native
        self._deps = deps
        self._jobs: set[Job] = set()
        _open.add(self)

    def run(self, prompt: str) -> Run[Answer]:
        """Runs one turn. Await it for the result, or read its events with `async for`.

        It is refused while a call waits. After a crash or a cancel, the calls that were open end as interrupted.
        """
        return self._turn(string("a prompt", prompt))

    def run_sync(self, prompt: str) -> RunResult[Answer]:
        """`run`, for a script or a notebook."""
        return run_sync(self.run(prompt))

    def resume(self) -> Run[Answer]:
        """Goes on with a turn that a crash, a cancel, a failure or a limit cut short. It approves nothing."""
        return self._turn(None)

    def approve(self, call: PendingCall | str | None = None, by: str = "", *, for_session: bool = False) -> Run[Answer]:
        """Lets a waiting call run, and goes on with the turn.

        Args:
            call: The call or its id. It can be left out if only one waits.
            by: Who approved it, for the record.
            for_session: Also covers the same tool with the same arguments later, until an untrusted tool answers.
        """
        if not isinstance(for_session, bool):
            raise ConfigError(f"for_session is True or False, not {for_session!r}")
        return self._turn((_id_of(call), (True, for_session, string("by", by), "")))

    def deny(self, call: PendingCall | str | None = None, *, by: str = "", reason: str = "") -> Run[Answer]:
        """Blocks a waiting call, and goes on with the turn. The model is told `reason`."""
        return self._turn((_id_of(call), (False, False, string("by", by), string("reason", reason))))

    async def steer(self, message: str) -> None:
        """Adds a message to the running turn. The model sees it at its next step, and does not answer without it."""
        await perform(lambda job: self._native.steer(job, string("a message", message)))

    async def cancel(self) -> bool:
        """Stops the running turn, ending its commands, and says whether there was one. It can be resumed."""
        jobs = list(self._jobs)
        was_running = bool(await perform(self._native.cancel))
        for job in jobs:
            job.is_stopping |= was_running
        return was_running

    async def pending(self) -> list[PendingCall]:
        """The calls that wait for a person."""
        return [from_json(PendingCall, call) for call in await perform(self._native.pending)]

    async def info(self) -> SessionInfo:
        """Its status, title and context."""
        return SessionInfo._from_json(await perform(self._native.info))

    async def messages(self) -> list[Message]:
        """Its conversation from the start, with results as the model saw them."""
        return [Message._from_json(message) for message in await perform(self._native.messages)]

    async def history(self) -> list[dict[str, Any]]:
        """All that happened in it, as JSON, with uncut results, verdicts, and who approved what and when."""
        return list(await perform(self._native.history))

    async def write_files(self, folder: str | os.PathLike[str]) -> dict[Path, str]:
        """Writes its last workspace snapshot into a new folder. Gives what was left out, each with the reason."""
        return dict(await perform(lambda job: self._native.write_files(job, folder)))

    async def close(self) -> None:
        """Cancels a local turn that this object is running, and ends its sandbox. The session can be opened again."""
        try:
            for job in list(self._jobs):
                if self._is_durable:
                    job.drop(Refused(f"session {self.id} was closed here; its turn goes on, so resume() it"))
                elif job.loop is asyncio.get_running_loop():
                    await job.stop()
                else:
                    job.native.stop()
        finally:
            await perform(self._native.close, self._callbacks().serve)

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_sync(self.close())

    def _turn(self, start: Any) -> Run[Answer]:
        return Run(self._agent, self._deps, lambda: self._native, start, self._jobs, self._is_durable)

    def _callbacks(self) -> Callbacks:
        return Callbacks(self._agent._built().table, self._deps)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r})"


class Session(BaseSession[Answer]):
    """A conversation of many turns, in this process. `Agent.create_session` and `Agent.open_session` give one."""

    async def fork(self, id: str) -> Session[Answer]:
        """A new session that goes on from where this one stands. It has the same deps, and shares the workspace."""
        return Session(self._agent, await perform(lambda job: self._native.fork(job, session_id(id))), self._deps)

    async def rewind(self) -> Rewind:
        """Takes back the last turn, with what it did to the workspace's files."""
        turns, restored, kept, unrestored, unwatched, unrecorded = await perform(self._native.rewind)
        return Rewind(
            turns=turns,
            restored=restored,
            kept=kept,
            unrestored=dict(unrestored),
            unwatched=unwatched,
            unrecorded=unrecorded,
        )

    async def replay(self) -> list[Difference]:
        """The recorded calls that this agent's rules and policy would decide differently. No model or tool runs."""
        return [Difference._from_json(it) for it in await perform(self._native.replay, self._callbacks().serve)]


def _id_of(call: PendingCall | str | None) -> str | None:
    if not isinstance(call, PendingCall | str | None):
        raise ConfigError(f"a decision takes one hame.PendingCall, or its id, not {type(call).__name__}")
    return call.call if isinstance(call, PendingCall) else call


_open: weakref.WeakSet[BaseSession[Any]] = weakref.WeakSet()


@atexit.register
def _end_sandboxes() -> None:
    for session in list(_open):
        session._native.abandon()
