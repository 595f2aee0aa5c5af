"""Python functions that are sent into the sandbox, and run there as programs."""

from __future__ import annotations

import ast
import builtins
import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

from ._commands import CommandTool
from ._errors import ConfigError
from ._tools import Risk, Signature

# Linux takes no longer argument.
_MOST_SOURCE_BYTES = 120_000

# It moves standard output to standard error, so that nothing that the function or its children print is taken for
# the result.
_PROGRAM = """\
import json, os, sys, traceback, linecache
name, source = {name!r}, {source!r}
linecache.cache[name] = (len(source), None, source.splitlines(True), name)
out = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
os.dup2(2, 1)
scope = {{"__name__": name}}
try:
    exec(compile(source, name, "exec"), scope)
    result = scope[name](**json.load(sys.stdin.buffer))
    if hasattr(result, "__await__"):
        import asyncio
        result = asyncio.run(result)
except Exception as error:
    traceback.print_exception(type(error), error, error.__traceback__.tb_next)
    sys.exit(1)
if result is not None:
    out.write(result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str))
out.close()
"""


class _SentFunction(CommandTool):
    _is_function = True


class SandboxTools:
    """Marks functions that run inside the sandbox."""

    @overload
    @staticmethod
    def tool(function: Callable[..., Any], /, **options: Any) -> CommandTool: ...
    @overload
    @staticmethod
    def tool(
        *,
        name: str | None = None,
        description: str | None = None,
        risk: Risk = "write",
        seconds: float | None = None,
        network: Sequence[str] | Literal["open"] = (),
        secrets: Mapping[str, Sequence[str]] | None = None,
        env: Sequence[str] = (),
        python: str = "python3",
    ) -> Callable[[Callable[..., Any]], CommandTool]: ...
    @staticmethod
    def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Makes a self-contained function a tool that runs inside the sandbox, under the interpreter `python`.

        Only its source is sent, so it must do its own imports, and take and give JSON's types. One that cannot be
        sent raises `ConfigError` here. The other options are those of `CommandTool`.
        """
        return functools.partial(_send, **options) if function is None else _send(function, **options)


def _send(
    function: Callable[..., Any],
    name: str | None = None,
    description: str | None = None,
    python: str = "python3",
    **options: Any,
) -> CommandTool:
    signature = Signature(function)
    try:
        program = _PROGRAM.format(name=signature.name, source=_source(function, signature))
        if len(program.encode()) > _MOST_SOURCE_BYTES:
            raise ConfigError(f"its source is over {_MOST_SOURCE_BYTES} bytes; make it a program, and a CommandTool")
    except ConfigError as error:
        raise ConfigError(f"{signature.name} cannot run in the sandbox: {error}") from None
    # Without -I, a json.py that the model wrote into the workspace would run with this tool's grants.
    command = [python, "-I", "-c", program]
    description = signature.description if description is None else description
    return _SentFunction(name or signature.name, description, command, parameters=signature.parameters, **options)


def _source(function: Callable[..., Any], signature: Signature) -> str:
    """The function's definition, with nothing in it that needs this process."""
    if not inspect.isfunction(function) or function.__name__ == "<lambda>" or hasattr(function, "__wrapped__"):
        raise ConfigError("it must be a plain `def`, with no other decorator")
    if signature.context_name:
        raise ConfigError(f"`{signature.context_name}` lives in this process; use hame.tool, and ctx.exec")
    if not signature.is_plain or signature.positional:
        raise ConfigError("its parameters must be strings, numbers, booleans, lists or dicts, and be taken by name")
    outside = {*function.__code__.co_freevars, *_globals_used(function.__code__)} - {function.__name__, "__name__"}
    if needed := sorted(name for name in outside if name in function.__globals__ or not hasattr(builtins, name)):
        raise ConfigError(f"it uses {', '.join(needed)} from outside itself; import or define that inside it")
    try:
        text = inspect.getsource(function)
    except OSError:
        raise ConfigError("its source cannot be found; define it in a file or a notebook") from None
    # Dedenting would change a string of several lines.
    tree = ast.parse(f"if True:\n{text}" if text[0].isspace() else text)
    definition = next(node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)))
    definition.decorator_list, definition.returns, arguments = [], None, definition.args
    for argument in (*arguments.args, *arguments.kwonlyargs, *filter(None, [arguments.kwarg])):
        argument.annotation = None
    named = function.__kwdefaults__ or {}
    arguments.defaults = [_literal(value) for value in function.__defaults__ or ()]
    arguments.kw_defaults = [_literal(named[it.arg]) if it.arg in named else None for it in arguments.kwonlyargs]
    return f"from __future__ import annotations\n{ast.unparse(definition)}\n"


def _globals_used(code: types.CodeType) -> Iterator[str]:
    instructions = list(dis.get_instructions(code))
    own = {it.argval for it in instructions if it.opname == "STORE_NAME"}
    yield from (it.argval for it in instructions if it.opname == "LOAD_GLOBAL")
    # The body of a class looks up its own names, and those outside, in the same way.
    in_class = (it.argval for it in instructions if it.opname == "LOAD_NAME")
    yield from (name for name in in_class if name not in own and not name.startswith("__"))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _globals_used(constant)


def _literal(value: object) -> ast.expr:
    try:
        ast.literal_eval(repr(value))
    except (ValueError, SyntaxError):
        raise ConfigError(f"the default {value!r} cannot be written as a literal") from None
    return ast.parse(repr(value), mode="eval").body
