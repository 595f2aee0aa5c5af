"""What tools, hooks and policies know of where they run."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _native
from ._bridge import perform
from ._checks import listed
from ._errors import ConfigError, Refused, TurnFailed

if TYPE_CHECKING:
    import typing_extensions

    from ._callbacks import Callbacks
    from ._sandbox import Completed

    Deps = typing_extensions.TypeVar("Deps", default=Any)
else:
    Deps = TypeVar("Deps")


class Context(Generic[Deps]):
    """Where a tool, hook or policy is running. Write `Context[MyDeps]` to give `deps` a type.

    Its methods work until the function that was given it returns. One that you make, to test a function by itself,
    has no sandbox and drops its events.
    """

    session: str
    """The session's id."""
    call: str | None
    """The call's id, outside of which there is none. With the session's, it makes a stable idempotency key."""
    subagent: str | None
    """The subagent at work, if it is not the agent itself."""
    context: Any
    """A copy of the session's stored JSON, which the model never sees."""
    owner: str | None
    """Whose session it is."""
    deps: Deps
    """The session's live object, which is never stored."""

    def __init__(
        self,
        *,
        session: str = "",
        call: str | None = None,
        subagent: str | None = None,
        context: Any = None,
        deps: Any = None,
        owner: str | None = None,
    ) -> None:
        self.session, self.call, self.subagent, self.context, self.deps = session, call, subagent, context, deps
        self.owner = owner
        self._origin: tuple[_native.Request, Callbacks] | None = None

    @classmethod
    def _of(cls, request: _native.Request, callbacks: Callbacks) -> Context[Any]:
        session, call, subagent, context = request.scene()
        made = cls(
            session=session,
            call=call,
            subagent=subagent,
            context=context,
            deps=callbacks.deps_of(session),
            owner=request.owner(),
        )
        made._origin = (request, callbacks)
        return made

    async def _perform(self, start: Callable[[_native.Request, _native.Job], None]) -> Any:
        if self._origin is None:
            raise Refused("this ctx belongs to no session, so it has no sandbox; test with a ScriptedModel")
        request, callbacks = self._origin
        return await perform(lambda job: start(request, job), callbacks.serve)

    def notice(self, message: str) -> None:
        """Tells whoever reads the events. The model does not see it."""
        if self._origin:
            self._origin[0].notice(str(message))

    def progress(self, message: str) -> None:
        """Tells whoever reads the events how far the call has come. The model does not see it."""
        if self._origin:
            self._origin[0].progress(str(message))

    async def exec(self, argv: Sequence[str | os.PathLike[str]], *, stdin: bytes | str = b"") -> Completed:
        """Runs a program in the session's sandbox. No shell reads `argv`, and no rule judges it.

        One that cannot be started raises `OSError`.
        """
        from ._sandbox import Completed

        words = [os.fspath(word) for word in listed("exec", argv)]
        if not words:
            raise ConfigError("exec takes a program and its arguments, and the list is empty")
        try:
            return Completed(*await self._perform(lambda request, job: request.exec(job, words, encoded(stdin))))
        except TurnFailed as failure:
            raise OSError(str(failure)) from None

    async def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """A file in the session's sandbox. A relative path starts at the workspace."""
        return _bytes_or_raise(path, await self._perform(lambda request, job: request.read_file(job, path)))

    async def write_file(self, path: str | os.PathLike[str], content: bytes | str) -> None:
        """Replaces or creates a file in the session's sandbox, and makes its folders."""
        _bytes_or_raise(path, await self._perform(lambda request, job: request.write_file(job, path, encoded(content))))

    def __repr__(self) -> str:
        return f"Context(session={self.session!r}, call={self.call!r}, subagent={self.subagent!r})"


def encoded(content: bytes | str) -> bytes:
    # Unlike `bytes`, a view takes no number for a length.
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))


def _bytes_or_raise(path: str | os.PathLike[str], outcome: bytes | OSError) -> bytes:
    if isinstance(outcome, OSError):
        raise type(outcome)(f"{os.fspath(path)}: {outcome}")
    return outcome
