"""Between blocking code and the event loop: a plain function from a coroutine, and a coroutine from a script."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import os
import selectors
import signal
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS_OF_GRACE = 3
_SECONDS_TO_CLOSE = 2
_of_thread = threading.local()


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

    Each thread keeps one event loop for this, so a client that a tool has made works in that thread's next call too.
    Where a loop is running already, as in a notebook, the kept one runs in another thread.
    Ctrl-C cancels the work, and ends its commands, before `KeyboardInterrupt` is raised. An irreversible
    function that is running gets three seconds to finish.
    """

    async def main() -> T:
        return await awaitable

    loop = _kept_loop()
    task = loop.create_task(main())
    if not _loop_is_running():
        with _interrupt_cancels(task):
            return _finish(task)
    outcome = _in_thread(lambda: _finish(task))
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            loop.call_soon_threadsafe(_interrupt, task)
            concurrent.futures.wait([outcome])


def _interrupt(task: asyncio.Task[Any]) -> None:
    """Cancels the task, and soon afterwards its wait for an irreversible function, which may never end."""
    task.cancel()
    task.get_loop().call_later(_SECONDS_OF_GRACE, task.cancel)


def _finish(task: asyncio.Task[T]) -> T:
    loop = task.get_loop()
    try:
        return loop.run_until_complete(task)
    finally:
        # Another task has ended the loop, as by `sys.exit`.
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task]))


@contextlib.contextmanager
def _interrupt_cancels(task: asyncio.Task[Any]) -> Iterator[None]:
    """Raised just anywhere in the loop, the first `KeyboardInterrupt` could lose what the task is waiting for."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        if was_interrupted or task.done():
            raise KeyboardInterrupt
        was_interrupted = True
        task.get_loop().call_soon_threadsafe(_interrupt, task)

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except asyncio.CancelledError:
        if not was_interrupted:
            raise
    finally:
        if signal.getsignal(signal.SIGINT) is interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)
    if was_interrupted:
        raise KeyboardInterrupt


class _KeptLoop:
    """An event loop that is closed when its thread ends."""

    def __init__(self) -> None:
        self.process = os.getpid()
        # The child of a fork would share an epoll or a kqueue with its parent, and empty it on closing this.
        self.loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        weakref.finalize(self, _close, self.loop, self.process)


def _close(loop: asyncio.AbstractEventLoop, process: int) -> None:
    if loop.is_running():
        return
    tasks = asyncio.all_tasks(loop)
    if tasks and process == os.getpid() and not _loop_is_running():
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=_SECONDS_TO_CLOSE))
    loop.close()


def _kept_loop() -> asyncio.AbstractEventLoop:
    kept: _KeptLoop | None = getattr(_of_thread, "kept", None)
    # It is running if a function that it runs calls `run_sync` itself.
    if kept is not None and kept.process == os.getpid() and kept.loop.is_running():
        kept = _of_thread.nested = _KeptLoop()
    elif kept is None or kept.process != os.getpid():
        kept = _of_thread.kept = _KeptLoop()
    return kept.loop


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
