"""What tools, hooks and policies know of where they run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._bridge import perform

if TYPE_CHECKING:
    import typing_extensions

    from ._callbacks import Callbacks
    from ._sandbox import Completed

    Deps = typing_extensions.TypeVar("Deps", default=Any)
else:
    Deps = TypeVar("Deps")


class Context(Generic[Deps]):
    """Where a tool, hook or policy is running. Write `Context[MyDeps]` to give `deps` a type.

    Its methods work until the function that was given it returns.
    """

    session: str
    """The session's id."""
    call: str | None
    """The call's id, outside of which there is none. With the session's, it makes a stable idempotency key."""
    subagent: str | None
    """The subagent at work, if it is not the agent itself."""
    context: Any
    """A copy of the session's stored JSON, which the model never sees."""
    deps: Deps
    """The session's live object, which is never stored."""

    def __init__(self, request: _native.Request, callbacks: Callbacks) -> None:
        self._request = request
        self._callbacks = callbacks
        self.session, self.call, self.subagent, self.context = request.scene()
        self.deps = callbacks.deps

    def notice(self, message: str) -> None:
        """Tells whoever reads the events. The model does not see it."""
        self._request.notice(message)

    def progress(self, message: str) -> None:
        """Tells whoever reads the events how far the call has come. The model does not see it."""
        self._request.progress(message)

    async def exec(self, argv: Sequence[str], stdin: bytes = b"") -> Completed:
        """Runs a program in the session's sandbox. No shell reads `argv`, and no rule judges it."""
        from ._sandbox import Completed

        return Completed(*await perform(lambda job: self._request.exec(job, argv, stdin)))

    async def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """A file in the session's sandbox. A relative path starts at the workspace."""
        return _bytes_or_raise(path, await perform(lambda job: self._request.read_file(job, path)))

    async def write_file(self, path: str | os.PathLike[str], content: bytes) -> None:
        """Replaces or creates a file in the session's sandbox, and makes its folders."""
        _bytes_or_raise(path, await perform(lambda job: self._request.write_file(job, path, content)))

    def __repr__(self) -> str:
        return f"Context(session={self.session!r}, call={self.call!r}, subagent={self.subagent!r})"


def _bytes_or_raise(path: str | os.PathLike[str], outcome: bytes | OSError) -> bytes:
    if isinstance(outcome, OSError):
        raise type(outcome)(f"{os.fspath(path)}: {outcome}")
    return outcome
