"""Runs the user's functions when the harness asks for them, and puts what they give into the form that it reads."""

from __future__ import annotations

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from . import _native
from ._blocking import invoke
from ._context import Context, encoded
from ._errors import ToolError
from ._formats import Formats

Adapter = Callable[..., Awaitable[object]]

# A worker is not told when a session leaves, so it keeps the deps of those that were last at work.
_MOST_DEPS_KEPT = 1024


class Table:
    """The objects that an agent's native part knows by number."""

    def __init__(self, deps_factory: Callable[[Context[Any]], object] | None) -> None:
        self.deps_factory = deps_factory
        self.objects: dict[int, Any] = {}
        self._numbers = itertools.count()

    def enter(self, target: object) -> int:
        number = next(self._numbers)
        self.objects[number] = target
        return number


class Callbacks:
    """Serves the requests of one run, or of one worker. Exceptions are logged, and kept if there is a list for them."""

    def __init__(
        self, table: Table, deps: Any, exceptions: list[Exception] | None = None, formats: Formats | None = None
    ) -> None:
        self.table = table
        self.deps = deps
        self.exceptions = exceptions
        self.formats = formats or Formats()
        # By session: the context and owner that its deps are made from, and the making.
        self._made: dict[str, tuple[object, asyncio.Future[Any]]] = {}

    async def serve(self, request: _native.Request) -> None:
        target = self.table.objects[request.target]
        try:
            if self.deps is None and self.table.deps_factory and request.has_scene():
                await self._make_deps(self.table.deps_factory, request)
            adapter: Adapter = _ADAPTERS.get(request.method, _hook)
            request.answer(await adapter(self, request, target, *(request.arguments() or ())))
        except ToolError as error:
            request.fail(str(error))
        except (SystemExit, KeyboardInterrupt):
            # It ends the loop, whose caller gets it. Unless it is read here too, asyncio reports it as lost.
            if task := asyncio.current_task():
                task.add_done_callback(asyncio.Task.exception)
            raise
        except Exception as error:
            name = getattr(target, "name", None) or getattr(target, "__qualname__", type(target).__qualname__)
            logging.getLogger("hame").warning("%s raised (%s)", name, request.method, exc_info=error)
            if self.exceptions is not None:
                self.exceptions.append(error)
            request.fail(describe(error))

    async def _make_deps(self, factory: Callable[[Context[Any]], object], request: _native.Request) -> None:
        """Calls the factory once for a session, however many of its functions start together."""
        session, _, _, context = request.scene()
        owner = request.owner()
        made_from, making = self._made.pop(session, (None, None))
        if making is None or made_from != (context, owner) or _has_failed(making):
            making = asyncio.ensure_future(invoke(factory, Context(session=session, context=context, owner=owner)))
        entry = self._made[session] = (request.scene()[3], owner), making
        if len(self._made) > _MOST_DEPS_KEPT:
            del self._made[next(iter(self._made))]
        await asyncio.shield(making)
        self._made[session] = entry

    def deps_of(self, session: str) -> Any:
        return self._made[session][1].result() if session in self._made else self.deps

    def context(self, request: _native.Request) -> Context[Any]:
        return Context._of(request, self)


def _has_failed(making: asyncio.Future[Any]) -> bool:
    return making.done() and (making.cancelled() or making.exception() is not None)


def describe(error: BaseException) -> str:
    """What the model is told of an exception. The traceback stays in this process."""
    # A group, as from a TaskGroup, says only how many it holds. Python 3.10 has no such class.
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return "; ".join(map(describe, getattr(error, "exceptions", ())))
    return f"{type(error).__name__}: {error}".removesuffix(": ")


async def _tool(callbacks: Callbacks, request: _native.Request, tool: Any, arguments: dict[str, Any]) -> object:
    return await tool._serve(arguments, lambda: callbacks.context(request))


async def _hook(callbacks: Callbacks, request: _native.Request, hook: Any, *arguments: Any) -> object:
    return await hook.serve(request.method, callbacks.context(request), *arguments)


async def _check_answer(callbacks: Callbacks, _: _native.Request, of_agent: Any, answer: str, schema: object) -> None:
    if found := callbacks.formats.find(schema, of_agent):
        found.check(answer)


async def _instructions(callbacks: Callbacks, request: _native.Request, function: Any) -> object:
    return await invoke(function, callbacks.context(request))


async def _headers(callbacks: Callbacks, request: _native.Request, function: Any) -> object:
    return dict(await invoke(function, callbacks.context(request)))


async def _api_key(_: Callbacks, __: _native.Request, function: Any) -> object:
    return await invoke(function)


async def _reply(_: Callbacks, __: _native.Request, model: Any, *request: Any) -> object:
    from ._model import serve

    return await serve(model, *request)


async def _policy(callbacks: Callbacks, request: _native.Request, function: Any, call: Any) -> object:
    from ._permissions import ToolCall, verdict_for_native

    return verdict_for_native(await invoke(function, callbacks.context(request), ToolCall._from_native(call)))


async def _on_approval(callbacks: Callbacks, request: _native.Request, function: Any, call: Any) -> object:
    from ._permissions import decision_for_native
    from ._records import PendingCall, from_json

    return decision_for_native(await invoke(function, callbacks.context(request), from_json(PendingCall, call)))


async def _start(callbacks: Callbacks, _: _native.Request, sandbox: Any, needs: Any) -> object:
    from ._sandbox import Needs, Workspace

    workspace = await invoke(sandbox.start, Needs(**needs))
    if not isinstance(workspace, Workspace):
        raise TypeError(f"{type(sandbox).__name__}.start returned {workspace!r}, and must return a hame.Workspace")
    root = workspace.root
    return callbacks.table.enter(workspace), root


async def _exec(_: Callbacks, __: _native.Request, workspace: Any, argv: list[str], stdin: bytes) -> object:
    from ._sandbox import Completed

    done = await invoke(workspace.exec, argv, stdin)
    if not isinstance(done, Completed):
        raise TypeError(f"{type(workspace).__name__}.exec returned {type(done).__name__}, not a hame.Completed")
    return done.code, encoded(done.stdout), encoded(done.stderr)


async def _close(callbacks: Callbacks, request: _native.Request, workspace: Any) -> None:
    del callbacks.table.objects[request.target]
    await invoke(workspace.close)


_ADAPTERS: dict[str, Adapter] = {
    "tool": _tool,
    "check_answer": _check_answer,
    "instructions": _instructions,
    "headers": _headers,
    "api_key": _api_key,
    "reply": _reply,
    "policy": _policy,
    "on_approval": _on_approval,
    "start": _start,
    "exec": _exec,
    "close": _close,
}
