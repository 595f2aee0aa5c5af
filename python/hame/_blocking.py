"""Between blocking code and the event loop: a plain function from a coroutine, and a coroutine from a script."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def invoke(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Calls an async function on this loop, and any other in a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    result = await asyncio.wrap_future(_in_thread(lambda: function(*arguments, **named)))
    return await result if inspect.isawaitable(result) else result


def _in_thread(function: Callable[[], T]) -> concurrent.futures.Future[T]:
    # No pool: a call would spend its time limit in the queue, and one that hangs would keep Python from exiting.
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def work() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(function())
        except StopIteration as error:
            # An asyncio future refuses to carry one.
            carrier = RuntimeError("it raised StopIteration")
            carrier.__cause__ = error
            future.set_exception(carrier)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="hame-call", daemon=True).start()
    return future


def run_sync(awaitable: Awaitable[T]) -> T:
    """Waits for any of hame's awaitables in code that is not async: a script, or a notebook.

    Where a loop is running already, as in a notebook, the work gets a loop of its own in another thread.
    Ctrl-C cancels the work, and ends its commands, before `KeyboardInterrupt` is raised.
    """
    started: concurrent.futures.Future[asyncio.Task[Any]] = concurrent.futures.Future()

    async def main() -> T:
        if task := asyncio.current_task():
            started.set_result(task)
        return await awaitable

    if not _loop_is_running():
        return asyncio.run(main())
    outcome = _in_thread(lambda: asyncio.run(main()))
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            task = started.result()
            with contextlib.suppress(RuntimeError):  # The loop has just closed.
                task.get_loop().call_soon_threadsafe(task.cancel)
            concurrent.futures.wait([outcome])


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
