"""A conversation: its messages, replies and calls."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, overload

from . import _native
from ._output import Image, images_from_json
from ._prompt import File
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
    cut: bool = False
    """Whether the output limit cut it short. Such a reply is no answer."""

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
        usage = Usage._from_json(reply["usage"])
        return cls(reply["text"], calls, reasoning=reply.get("reasoning", ""), usage=usage, cut=reply.get("cut", False))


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
    """For a result, the id of the call that it answers. `tool` and `status` are a result's too."""
    tool: str | None = None
    status: Literal["ok", "error", "blocked"] | None = None
    images: tuple[Image, ...] = ()
    """A prompt's or a result's."""
    files: tuple[File, ...] = ()
    """A prompt's PDFs. Its text files are in `text`."""

    @classmethod
    def _from_json(cls, message: dict[str, Any]) -> Message:
        ((role, body),) = message.items()
        if role == "user":
            return cls("user", body)
        if role == "user_parts":
            text = "\n\n".join(part["text"] for part in body if "text" in part)
            images = images_from_json([part["image"] for part in body if "image" in part])
            pdfs = (part["pdf"] for part in body if "pdf" in part)
            files = tuple(File(pdf["name"], base64.b64decode(pdf["base64"])) for pdf in pdfs)
            return cls("user", text, images=images, files=files)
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
