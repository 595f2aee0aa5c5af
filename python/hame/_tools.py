"""A Python function as a tool."""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Callable
from typing import Any, Generic, Literal, ParamSpec, TypeVar, overload

from ._blocking import invoke
from ._checks import signature_of
from ._context import Context
from ._errors import ConfigError, ToolError
from ._shapes import NO_DEFAULT, Field, Shapes, local_names, resolve

P = ParamSpec("P")
R = TypeVar("R")
Risk = Literal["read", "write", "irreversible"]


class Signature:
    """What the model is told of a function, and how its arguments reach it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        *outer, inner = _layers(function)
        # What a partial has bound is the program's choice, and not the model's to see or change.
        self.withheld = {name for it in outer if isinstance(it, functools.partial) for name in it.keywords}
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError(f"{self.name} is a generator; a tool returns its result, and can call ctx.progress")
        self.description = inspect.getdoc(inner) or ""
        self.context_name: str | None = None
        self.defaults: dict[str, Callable[[], Any]] = {}
        self.positional: list[str] = []
        try:
            self._describe(function, inner)
        except ConfigError as error:
            raise ConfigError(f"the tool {self.name}: {error}") from error.__cause__
        if "\n" in self.description:
            from ._docstrings import split

            self.description, described = split(self.description)
            for name, schema in self.parameters["properties"].items():
                if described.get(name):
                    self.parameters["properties"][name] = {"description": described[name], **schema}

    def _describe(self, function: Callable[..., Any], inner: object) -> None:
        # An object with a `__call__` has no globals of its own.
        home = sys.modules.get(getattr(inner, "__module__", ""))
        module, scope, others = getattr(inner, "__globals__", getattr(home, "__dict__", {})), local_names(inner), None
        fields: list[Field] = []
        try:
            parameters = signature_of(function).parameters
        except ValueError as error:
            raise ConfigError(f"{error}; call it from a function of your own") from None
        for name, parameter in parameters.items():
            hint, default = parameter.annotation, parameter.default
            if name in self.withheld:
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                raise ConfigError(f"*{name} has no name for the model to give; take a list")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional.append(name)
                self.defaults[name] = functools.partial(lambda value: value, default)
            if not _is_context(name, hint):
                hint = resolve(hint, module, scope)
            if _is_context(name, hint):
                self.context_name = name
            elif parameter.kind is parameter.VAR_KEYWORD:
                others = hint
            elif type(default).__name__ == "FieldInfo":
                fields.append((name, typing.Annotated[hint, default], default.is_required(), NO_DEFAULT))
                self.defaults[name] = functools.partial(default.get_default, call_default_factory=True)
            else:
                fields.append((name, hint, default is NO_DEFAULT, default))
        shapes = Shapes()
        schema, self.load = shapes.fields(fields, others)
        self.parameters, self.is_plain = shapes.whole(schema), shapes.is_plain


def _layers(function: Any) -> list[Any]:
    """`function`, and in turn what each partial, decorator or tool is made of."""
    layers: list[Any] = []
    while function is not None and not any(function is layer for layer in layers):
        layers.append(function)
        function = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    return layers


def _is_context(name: str, hint: Any) -> bool:
    if isinstance(hint, str):
        # The type of its deps may be known only to a type checker.
        return hint.partition("[")[0].rpartition(".")[2] == "Context" and "[" in hint
    hints = (hint, *typing.get_args(hint)) if type(None) in typing.get_args(hint) else (hint,)
    return any((typing.get_origin(it) or it) is Context for it in hints) or (name == "ctx" and hint is NO_DEFAULT)


class Tool(Generic[P, R]):
    """A function that the model can call. `hame.tool` makes one, and it can still be called as the function was."""

    _kind = "function"

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""
    risk: Risk
    seconds: float | None
    function: Callable[P, R]

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        risk: Risk | None = None,
        seconds: float | None = None,
    ) -> None:
        if not callable(function):
            raise ConfigError(f"a tool must be a function, not {function!r}; options go by name, as in tool(name=…)")
        functools.update_wrapper(self, function, updated=())
        # Otherwise a partial or a decorator around an irreversible tool would run unasked.
        if within := next((layer for layer in _layers(function) if isinstance(layer, Tool)), None):
            name, risk = name or within.name, risk or within.risk
            description = within.description if description is None else description
            seconds = within.seconds if seconds is None else seconds
        self.function = function
        self.risk = "write" if risk is None else risk
        self.seconds = seconds
        self._signature = Signature(function)
        self.name = name or self._signature.name
        self.description = self._signature.description if description is None else description
        self.parameters = self._signature.parameters

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        return self.function(*arguments, **named)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """In a class, it is bound to an instance as a method is."""
        if instance is None or "self" not in self.parameters["properties"]:
            return self
        method = self.function.__get__(instance, owner)
        return Tool(method, name=self.name, description=self.description, risk=self.risk, seconds=self.seconds)

    async def _serve(self, arguments: dict[str, Any], context: Callable[[], Context[Any]]) -> object:
        signature = self._signature
        try:
            named = signature.load(arguments)
        except ValueError as error:
            raise ToolError(f"the arguments do not fit: {error}") from None
        for name in signature.withheld.intersection(named):
            raise ToolError(f"the arguments do not fit: {name}: there is no such field")
        if signature.context_name:
            named[signature.context_name] = context()
        named.update({name: make() for name, make in signature.defaults.items() if name not in named})
        positional = [named.pop(name) for name in signature.positional]
        result = await invoke(self.function, *positional, **named)
        if type(result) is str:
            return result
        from ._output import output_for_native

        return output_for_native(result)

    def __repr__(self) -> str:
        return f"Tool({self.name}({', '.join(self.parameters['properties'])}), risk={self.risk!r})"


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    risk: Risk | None = None,
    seconds: float | None = None,
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, risk: Risk | None = None, seconds: float | None = None
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a function a tool, with a schema from its type hints and its docstring.

    It runs in this process, outside the sandbox: an async one on the caller's loop, and a plain one in a thread.
    A parameter of type `Context` is given by hame, and the model does not see it.
    A tool that is made of another, through a partial or a decorator too, starts from that one's options.

    Args:
        name: In place of the function's.
        description: In place of its docstring.
        risk: "read" tools may run side by side, and again after a crash. "irreversible" ones ask first.
            The default is "write".
        seconds: How long a call may take, in place of the agent's limit.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)
