"""A conversation: its messages, replies and calls."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, overload

from . import _native
from ._output import Image, images_from_json
from ._result import Usage


@dataclass(frozen=True)
class Call:
    """A call as the model proposed it, before any check."""

    tool: str
    arguments: Any
    """A dict; or the model's text, if that is no JSON."""
    _: KW_ONLY
    id: str = ""


@dataclass(frozen=True)
class Reply:
    """One reply of a model."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    _: KW_ONLY
    reasoning: str = ""
    usage: Usage = dataclasses.field(default_factory=Usage)

    @classmethod
    def say(cls, text: str) -> Reply:
        """A reply that answers."""
        return cls(text)

    @classmethod
    def call(cls, tool: str, arguments: dict[str, Any] | None = None, /, **named: Any) -> Reply:
        """A reply that calls one tool."""
        return cls().and_call(tool, arguments, **named)

    def and_call(self, tool: str, arguments: dict[str, Any] | None = None, /, **named: Any) -> Reply:
        """This reply with one more call."""
        return dataclasses.replace(self, calls=(*self.calls, Call(tool, {**(arguments or {}), **named})))

    @classmethod
    def _from_json(cls, reply: dict[str, Any]) -> Reply:
        calls = tuple(Call(it["tool"], _parsed(it["arguments"]), id=it["id"]) for it in reply.get("calls", ()))
        return cls(reply["text"], calls, reasoning=reply.get("reasoning", ""), usage=Usage._from_json(reply["usage"]))


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


@dataclass(frozen=True)
class Message:
    """One message of a conversation."""

    role: Literal["user", "assistant", "tool"]
    text: str
    _: KW_ONLY
    calls: tuple[Call, ...] = ()
    """An assistant's."""
    call: str | None = None
    """For a result, the id of the call that it answers. `tool`, `status` and `images` are a result's too."""
    tool: str | None = None
    status: Literal["ok", "error", "blocked"] | None = None
    images: tuple[Image, ...] = ()

    @classmethod
    def _from_json(cls, message: dict[str, Any]) -> Message:
        ((role, body),) = message.items()
        if role == "user":
            return cls("user", body)
        if role == "assistant":
            return cls("assistant", body["text"], calls=Reply._from_json(body).calls)
        images = images_from_json(body.get("images", []))
        return cls("tool", body["output"], call=body["call"], tool=body["tool"], status=body["status"], images=images)


class Conversation(Sequence[Message]):
    """Messages that are converted only when they are read."""

    def __init__(self, messages: _native.Messages) -> None:
        self._messages = messages

    def __len__(self) -> int:
        return len(self._messages)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[place] for place in chosen]
        return Message._from_json(self._messages.get(chosen))

    def __repr__(self) -> str:
        return repr(list(self))
