"""A conversation of many turns."""

from __future__ import annotations

import asyncio
import atexit
import errno
import os
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from . import _native
from ._blocking import run_sync
from ._bridge import Job, perform
from ._callbacks import Callbacks
from ._checks import checked_prompt, session_id, string
from ._context import encoded
from ._errors import ConfigError, Refused, TurnFailed
from ._formats import Formats, answer_format
from ._messages import Message
from ._permissions import approval_kind
from ._records import Diff, Difference, PendingCall, Rewind, SessionInfo, from_json
from ._result import Answer, Chosen, RunResult
from ._run import Run, prompted, result_of, started

if TYPE_CHECKING:
    from ._agent import Agent
    from ._answer import AnswerFormat
    from ._prompt import Prompt
    from ._result import ResponseFormat
    from .events import Event

Self = TypeVar("Self", bound="Session[Any]")


class Session(Generic[Answer]):
    """A conversation of many turns. `Agent.create_session` gives a local one, and a `Cluster` a durable one.

    A durable turn goes on when this object is closed, its run is dropped or this process dies, and `resume` attaches
    again. Cancelling the task that awaits the run cancels the turn.
    """

    id: str

    def __init__(self, agent: Agent[Answer], native: _native.Session, deps: Any) -> None:
        self.id = native.id
        self._agent = agent
        self._native = native
        self._deps = deps
        self._jobs: set[Job] = set()
        self._last_format: AnswerFormat | None = None
        _open.add(self)

    @overload
    def run(self, prompt: Prompt, *, response_format: None = None, key: str | None = None) -> Run[Answer]: ...
    @overload
    def run(
        self, prompt: Prompt, *, response_format: ResponseFormat[Chosen], key: str | None = None
    ) -> Run[Chosen]: ...
    def run(self, prompt: Prompt, *, response_format: Any = None, key: str | None = None) -> Run[Any]:
        """Runs one turn. Await it for the result, or read its events with `async for`.

        It is refused while a call waits. After a crash or a cancel, the calls that were open end as interrupted.

        Args:
            response_format: The answer's type for this turn, in place of the agent's. Its schema is stored, and holds
                wherever the turn goes on. Another `Session` object gives the output as plain JSON, unless the type
                is named again to `approve`, `deny` or `resume`.
            key: Makes it safe to send a prompt again: it is refused if one of the last 16 prompts had this key.
        """
        formats = self._formats(response_format)
        return self._turn(prompted(prompt, formats, key), formats)

    async def start(
        self, prompt: Prompt, *, response_format: ResponseFormat[Any] | None = None, key: str | None = None
    ) -> None:
        """Begins a turn that goes on by itself, and returns once its start is stored. See `Run.start`."""
        await self.run(prompt, response_format=response_format, key=key).start()

    async def has_run(self, key: str) -> bool:
        """Whether one of its last 16 prompts had this key."""
        return bool(await perform(lambda job: self._native.has_run(job, string("key", key))))

    async def events(self, after: int | None = None) -> AsyncIterator[Event]:
        """The stored events after the position `after`, or else those of the latest turn, until that turn stops.

        Any number of readers can follow a turn, from any process, and leaving does nothing to it.
        """
        from . import events

        if after is not None and (type(after) is not int or not 0 <= after < 2**64):
            raise ConfigError(f"after is an event's seq, not {after!r}")
        reader = self._native.events(after)
        while event := await perform(reader.next):
            if event["type"] == "finished":
                yield events.Finished(result_of(self._agent, self._formats(), event, []), seq=event.get("seq"))
            else:
                yield events._from_json(event)

    @overload
    def run_sync(
        self, prompt: Prompt, *, response_format: None = None, key: str | None = None
    ) -> RunResult[Answer]: ...
    @overload
    def run_sync(
        self, prompt: Prompt, *, response_format: ResponseFormat[Chosen], key: str | None = None
    ) -> RunResult[Chosen]: ...
    def run_sync(self, prompt: Prompt, *, response_format: Any = None, key: str | None = None) -> RunResult[Any]:
        """`run`, for a script or a notebook."""
        return run_sync(self.run(prompt, response_format=response_format, key=key))

    @overload
    def resume(self, *, response_format: None = None) -> Run[Answer]: ...
    @overload
    def resume(self, *, response_format: ResponseFormat[Chosen]) -> Run[Chosen]: ...
    def resume(self, *, response_format: Any = None) -> Run[Any]:
        """Goes on with a turn that a crash, a cancel, a failure or a limit cut short. It approves nothing."""
        return self._turn(("resume",), self._formats(response_format))

    def compact(self) -> Run[Answer]:
        """Sums up the earlier conversation now, as happens by itself when the context is nearly full.

        A notice says what came of it, and the result is the last turn's once more. It is refused while a turn is
        running, interrupted or waiting.
        """
        return self._turn(("compact",), self._formats())

    @overload
    def approve(
        self,
        call: PendingCall | str | None = None,
        by: str = "",
        *,
        for_session: bool = False,
        patterns: bool = False,
        response_format: None = None,
    ) -> Run[Answer]: ...
    @overload
    def approve(
        self,
        call: PendingCall | str | None = None,
        by: str = "",
        *,
        for_session: bool = False,
        patterns: bool = False,
        response_format: ResponseFormat[Chosen],
    ) -> Run[Chosen]: ...
    def approve(
        self,
        call: PendingCall | str | None = None,
        by: str = "",
        *,
        for_session: bool = False,
        patterns: bool = False,
        response_format: Any = None,
    ) -> Run[Any]:
        """Lets a waiting call run, and goes on with the turn.

        Args:
            call: The call or its id. It can be left out if only one waits.
            by: Who approved it, for the record.
            for_session: Also covers the same tool with the same arguments later, until an untrusted tool answers.
            patterns: Also covers what the call's `patterns` do, for as long.
            response_format: The type that the turn's prompt named, if another `Session` object sent that.
        """
        ruling = approval_kind(for_session, patterns), string("by", by), ""
        return self._turn(("decide", _id_of(call), ruling), self._formats(response_format))

    @overload
    def deny(
        self,
        call: PendingCall | str | None = None,
        *,
        by: str = "",
        reason: str = "",
        response_format: None = None,
    ) -> Run[Answer]: ...
    @overload
    def deny(
        self,
        call: PendingCall | str | None = None,
        *,
        by: str = "",
        reason: str = "",
        response_format: ResponseFormat[Chosen],
    ) -> Run[Chosen]: ...
    def deny(
        self,
        call: PendingCall | str | None = None,
        *,
        by: str = "",
        reason: str = "",
        response_format: Any = None,
    ) -> Run[Any]:
        """Blocks a waiting call, and goes on with the turn. The model is told `reason`."""
        ruling = "deny", string("by", by), string("reason", reason)
        return self._turn(("decide", _id_of(call), ruling), self._formats(response_format))

    async def steer(self, message: Prompt) -> None:
        """Adds a message to the running turn, whoever began it. The model sees it at its next step.

        If the turn stops short of that, the message goes with a resume or before the next prompt.
        """
        await perform(lambda job: self._native.steer(job, checked_prompt(message)))

    async def withdraw_steering(self) -> list[Message]:
        """Takes back the steering that the last turn stopped short of showing to the model, and gives it."""
        return [Message._from_json(message) for message in await perform(self._native.withdraw_steering)]

    async def cancel(self) -> bool:
        """Stops the turn that is running or waiting, whoever began it, and says whether there was one.

        That ends its commands and withdraws its questions, so a new prompt is taken. It can also be resumed.
        An irreversible function that is running is first left to finish, within its time limit.
        """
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

    async def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """A file of its workspace. A path or a link that leads out of the workspace is refused."""
        content: bytes | None = await self._on_file(lambda job: self._native.read_file(job, path))
        if content is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
        return content

    async def write_file(self, path: str | os.PathLike[str], content: bytes | str) -> None:
        """Replaces or creates a file in its workspace, and makes its folders. A durable session must be at rest."""
        await self._on_file(lambda job: self._native.write_file(job, path, encoded(content)))

    async def _on_file(self, start: Callable[[_native.Job], None]) -> Any:
        try:
            return await perform(start, self._callbacks().serve)
        except TurnFailed as failure:
            raise OSError(str(failure)) from None

    async def write_files(self, folder: str | os.PathLike[str]) -> dict[Path, str]:
        """Writes its last workspace snapshot into a new folder. Gives what was left out, each with the reason."""
        return dict(await perform(lambda job: self._native.write_files(job, folder, None)))

    async def write_files_before_rewind(self, folder: str | os.PathLike[str], nth: int = 1) -> dict[Path, str]:
        """The same for its files as they were just before a rewind, where 1 is the latest."""
        if type(nth) is not int or not 1 <= nth < 2**32:
            raise ConfigError(f"nth counts rewinds from 1, the latest, and cannot be {nth!r}")
        return dict(await perform(lambda job: self._native.write_files(job, folder, nth)))

    async def fork(self, id: str) -> Session[Answer]:
        """A new session that goes on from where this one stands. It has the same deps, and no call that waits."""
        return Session(self._agent, await perform(lambda job: self._native.fork(job, session_id(id))), self._deps)

    async def rewind(self) -> Rewind:
        """Takes back the last turn, with what it did to the workspace's files."""
        return Rewind._from_native(await perform(lambda job: self._native.rewind(job, False)))

    async def undo_rewind(self) -> Rewind:
        """Takes back the last rewind, conversation and files. It is refused once the session has gone on."""
        return Rewind._from_native(await perform(lambda job: self._native.rewind(job, True)))

    async def diff(self, turn: int | None = None) -> Diff:
        """What one turn changed in the workspace, counting from 1, or by default what the whole session did."""
        if turn is not None and (type(turn) is not int or not 0 <= turn < 2**64):
            raise ConfigError(f"turn is a turn's number, from 1, not {turn!r}")
        patch, left_out = await perform(lambda job: self._native.diff(job, turn))
        return Diff(patch=patch, left_out=dict(left_out))

    async def replay(self) -> list[Difference]:
        """The recorded calls that this agent's rules and policy would decide differently. No model or tool runs."""
        return [Difference._from_json(it) for it in await perform(self._native.replay, self._callbacks().serve)]

    async def delete(self) -> None:
        """Erases it, with the messages and snapshots that no fork shares."""
        await perform(self._native.delete)

    async def close(self) -> None:
        """Cancels a local turn that this object is running, and ends its sandbox. The session can be opened again.

        A turn that was begun with `start` goes on.
        """
        try:
            for job in [job for job in self._jobs if job not in started]:
                if self._native.is_durable:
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

    def _formats(self, response_format: object = None) -> Formats:
        named = answer_format(response_format)
        self._last_format = named or self._last_format
        return Formats(named, [self._last_format] if self._last_format else [])

    def _turn(self, start: tuple[object, ...], formats: Formats) -> Run[Any]:
        return Run(self._agent, self._deps, lambda: self._native, start, formats, self._jobs, self._native.is_durable)

    def _callbacks(self) -> Callbacks:
        return Callbacks(self._agent._built().table, self._deps)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r})"


def _id_of(call: PendingCall | str | None) -> str | None:
    if not isinstance(call, PendingCall | str | None):
        raise ConfigError(f"a decision takes one hame.PendingCall, or its id, not {type(call).__name__}")
    return call.call if isinstance(call, PendingCall) else call


_open: weakref.WeakSet[Session[Any]] = weakref.WeakSet()


@atexit.register
def _end_sandboxes() -> None:
    for session in list(_open):
        session._native.abandon()
