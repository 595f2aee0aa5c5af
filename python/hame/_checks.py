"""Checks of what users pass in, so that a mistake raises where it is made and names its remedy."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._errors import ConfigError


def expect(slot: str, value: Any, *classes: str) -> Any:
    """`value`, if it is `None` or of one of the package's classes with these names. Their modules load only now."""
    import hame

    if value is None or any(isinstance(value, getattr(hame, name)) for name in classes):
        return value
    hint = f"; did you mean {value.__name__}()?" if isinstance(value, type) else ""
    raise ConfigError(f"{slot} takes a {' or a '.join(f'hame.{name}' for name in classes)}, not {value!r}{hint}")


def listed(slot: str, values: Any) -> list[Any]:
    if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable):
        raise ConfigError(f"{slot} takes a list, not {values!r}")
    items = list(values)
    if any(item is None for item in items):
        raise ConfigError(f"{slot} has a None in it")
    return items


def string(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{what} is a string, not {type(value).__name__}")
    return value


def checked_prompt(prompt: object) -> Any:
    """A prompt as the harness reads it. What reads parts is loaded only if there are any."""
    if isinstance(prompt, str):
        return prompt
    from ._prompt import prompt_for_native

    return prompt_for_native(prompt)


def session_id(id: object) -> str:
    return string("a session's id", id)


def context_for_native(context: object) -> Any:
    if context is None:
        return None
    from ._output import json_of

    try:
        return json_of(context, "a session's context")
    except ConfigError as error:
        raise ConfigError(f"{error}; pass live objects as deps") from None


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its signature, even if an annotation names what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def check_takes(slot: str, function: Any, *parameters: str) -> None:
    """A guard that cannot be called would refuse every call, and only the log would say why."""
    # A decorator may supply or take arguments of its own, so what it wraps proves nothing.
    if not callable(function) or hasattr(function, "__wrapped__"):
        return
    try:
        signature = signature_of(function)
    except ValueError:  # It is built in, and does not say.
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        taken = ", ".join(signature.parameters)
        raise ConfigError(f"{slot} must take ({', '.join(parameters)}), and takes ({taken})") from None


def check_unchanged(made: object, kind: type, name: str) -> None:
    """The native part reads the settings of `made`, a `kind`, at no fixed time: on first use, and after a fork."""
    if vars(made).get("_is_made") and name in signature_of(kind).parameters:
        raise AttributeError(f"this {kind.__name__} cannot be changed once it is made; make another with this {name}")
