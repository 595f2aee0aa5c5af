"""Hooks: your code at six points of a turn, and around each call."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._blocking import invoke
from ._checks import check_takes, listed, string
from ._context import Context
from ._errors import ToolError
from ._messages import Conversation, Message, Reply
from ._output import Image, Output, images_from_json, json_of, output_for_native, text_of
from ._permissions import ToolCall, Verdict

T = TypeVar("T")
Parameters = ParamSpec("Parameters")

_METHODS = (
    "pre_agent_turn",
    "offer_tools",
    "pre_llm_call",
    "post_llm_call",
    "pre_tool_call",
    "around_tool_call",
    "post_tool_call",
    "post_agent_turn",
    "validate_answer",
)


@dataclass(frozen=True)
class Refusal:
    """A hook's refusal. What follows from it depends on the method, whichever of the three words made it."""

    reason: str


def skip(reason: str) -> Refusal:
    """Refuses a call. The model is told `reason`."""
    return Refusal(reason)


def retry(feedback: str) -> Refusal:
    """Sends a reply or an answer back to the model, with `feedback`, for another try."""
    return Refusal(feedback)


def reject(reason: str) -> Refusal:
    """Refuses a prompt or a request, which fails the turn; or withholds a result."""
    return Refusal(reason)


class CallResult(str):
    """A result as a hook sees it: a string, with the call that it answers."""

    __slots__ = ("arguments", "images", "is_error", "tool")

    tool: str
    arguments: dict[str, Any]
    images: tuple[Image, ...]
    is_error: bool

    def __new__(
        cls,
        text: str,
        *,
        tool: str = "",
        arguments: dict[str, Any] | None = None,
        images: Sequence[Image] = (),
        is_error: bool = False,
    ) -> CallResult:
        made = super().__new__(cls, text)
        made.tool, made.arguments, made.images, made.is_error = tool, arguments or {}, tuple(images), is_error
        return made

    @property
    def text(self) -> str:
        """The text alone."""
        return str(self)


def _result_of(call: ToolCall, output: tuple[str, Any, bool]) -> CallResult:
    text, images, is_error = output
    return CallResult(
        text, tool=call.tool, arguments=call.arguments, images=images_from_json(images), is_error=is_error
    )


class Next:
    """The rest of a call, for `Hook.around_tool_call`."""

    def __init__(self, ctx: Context[Any], call: ToolCall) -> None:
        self._ctx = ctx
        self._call = call
        self._last: CallResult | None = None

    async def run(self) -> CallResult:
        """Runs the inner hooks and the tool, with the arguments that were judged. Only a read tool can run again."""
        self._last = _result_of(self._call, await self._ctx._perform(_native.Request.run_next))
        return self._last

    def __repr__(self) -> str:
        return f"Next({self._call.tool})"


def _plain_or_async(method: Callable[Parameters, Awaitable[T]]) -> Callable[Parameters, T | Awaitable[T]]:
    """Tells a type checker that either kind of function may override it."""
    return method


class Hook:
    """Subclass it, and override the methods that you need.

    A method returns `None` to go on, a replacement, or `skip(…)`, `retry(…)` or `reject(…)` to refuse. One that raises
    or runs out of time refuses too. Hooks run in the order of the harness's list.
    """

    seconds: float | None = None
    """How long each method may take, in place of the agent's limit for tools."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A misspelt guard would never run, and nothing would say so.
        for name in vars(cls):
            if name.startswith(("pre", "post", "around", "offer_", "before_", "after_")) and name not in _METHODS:
                import difflib

                ours = name.replace("before_", "pre_").replace("after_", "post_")
                for meant in difflib.get_close_matches(ours, _METHODS, n=1, cutoff=0.8):
                    raise TypeError(f"{cls.__name__}.{name} is no hook method; did you mean {meant}?")

    @_plain_or_async
    async def pre_agent_turn(self, ctx: Context[Any], prompt: str) -> str | Refusal | None:
        """Sees each prompt, steering included, and can replace it. Refusing fails the turn."""

    @_plain_or_async
    async def offer_tools(self, ctx: Context[Any], tools: list[str]) -> Collection[str] | Refusal | None:
        """Sees the tools' names whenever a turn begins or goes on, and can give those that this session may have."""

    @_plain_or_async
    async def pre_llm_call(self, ctx: Context[Any], messages: Sequence[Message]) -> Refusal | None:
        """Sees the conversation before each request. Refusing fails the turn."""

    @_plain_or_async
    async def post_llm_call(self, ctx: Context[Any], reply: Reply) -> Refusal | None:
        """Sees each reply. Refusing blocks its calls, and sends it back for another try."""

    @_plain_or_async
    async def pre_tool_call(self, ctx: Context[Any], call: ToolCall) -> dict[str, Any] | ToolCall | Refusal | None:
        """Sees each call before the schema and the rules do, and can change its arguments. Refusing blocks it."""

    async def around_tool_call(self, ctx: Context[Any], call: ToolCall, next: Next) -> str | Output | Refusal | None:
        """Wraps an allowed call, to time, cache or replace its result. The first hook is the outermost."""
        return await next.run()

    @_plain_or_async
    async def post_tool_call(self, ctx: Context[Any], result: CallResult) -> str | Refusal | None:
        """Sees each result, uncut and redacted, and can replace its text. Refusing withholds it."""

    @_plain_or_async
    async def post_agent_turn(self, ctx: Context[Any], answer: str) -> str | Refusal | None:
        """Sees the answer, and can replace it. Refusing sends it back for another try."""

    @_plain_or_async
    async def validate_answer(self, ctx: Context[Any], answer: str) -> Refusal | None:
        """Checks the final answer. Refusing sends it back a few times, and then fails the turn."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(_overridden(self))})"


def _overridden(hook: Hook) -> list[str]:
    return [name for name in _METHODS if getattr(getattr(hook, name), "__func__", None) is not getattr(Hook, name)]


class BoundHook:
    """A hook, as the harness calls it."""

    _kind = "class"

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.name = type(hook).__name__
        self.seconds = hook.seconds
        self.methods = _overridden(hook)
        for name in self.methods:
            _, *parameters = inspect.signature(getattr(Hook, name)).parameters
            check_takes(f"{self.name}.{name}", getattr(hook, name), *parameters)

    async def serve(self, method: str, ctx: Context[Any], first: Any, second: Any = None) -> object:
        """`None` to go on; or whether it refuses, and then the reason or the replacement."""
        if method == "around_tool_call":
            return await self._around(ctx, ToolCall._from_native(first))
        shown = _shown(method, first, second)
        given = await invoke(getattr(self.hook, method), ctx, shown)
        if isinstance(given, Refusal):
            return True, str(given.reason)
        if isinstance(shown, ToolCall):
            # Arguments that were changed in place count too.
            return False, _arguments(shown, shown if given is None else given)
        if method == "offer_tools":
            # A list that was changed in place counts too.
            return False, [string("a tool's name", name) for name in listed(method, shown if given is None else given)]
        if given is None or given is shown:
            return None
        if not isinstance(shown, str) or method == "validate_answer":
            raise TypeError(f"{method} can replace nothing; return None, or a refusal")
        _check_is_content(method, given)
        return False, given.text if isinstance(given, Output) else text_of(given)

    async def _around(self, ctx: Context[Any], call: ToolCall) -> object:
        rest = Next(ctx, call)
        given = await invoke(self.hook.around_tool_call, ctx, call, rest)
        given = rest._last if given is None else given
        if given is None:
            raise TypeError("around_tool_call must return `await next.run()`, a result in its place, or a refusal")
        if isinstance(given, Refusal):
            raise ToolError(given.reason)
        _check_is_content("around_tool_call", given)
        if isinstance(given, CallResult):
            given = Output(given, images=given.images, is_error=given.is_error)
        return output_for_native(given)


def _check_is_content(method: str, given: object) -> None:
    """These are meant as a yes or a no, and would be shown to the model as text."""
    if isinstance(given, (bool, Verdict)) or callable(given) or inspect.isawaitable(given):
        raise TypeError(f"{method} returned {given!r}; return None, a replacement, or a refusal such as hame.reject(…)")


def _shown(method: str, first: Any, second: Any) -> object:
    match method:
        case "pre_llm_call":
            return Conversation(first)
        case "post_llm_call":
            return Reply._from_json(first)
        case "pre_tool_call":
            return ToolCall._from_native(first)
        case "post_tool_call":
            return _result_of(ToolCall._from_native(first), second)
    return first


def _arguments(call: ToolCall, given: object) -> Any:
    if isinstance(given, ToolCall) and given.tool == call.tool:
        given = given.arguments
    if not isinstance(given, dict):
        raise TypeError(f"pre_tool_call returned {given!r}; return None, a dict of arguments, or a refusal")
    return json_of(given, "a call's arguments")
