"""Puts a conversation from elsewhere into the form in which the harness imports it."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

from ._checks import listed, string
from ._errors import ConfigError
from ._messages import Call, Message
from ._output import Image, json_of


def messages_for_native(messages: object) -> list[dict[str, Any]]:
    converted = []
    for place, given in enumerate(listed("messages", messages)):
        try:
            converted.append(_for_native(_from_chat(given) if isinstance(given, Mapping) else given))
        except KeyError as error:
            raise ConfigError(f"messages[{place}] cannot be imported: it lacks {error}") from None
        except (ConfigError, TypeError) as error:
            raise ConfigError(f"messages[{place}] cannot be imported: {error}") from None
    return converted


def _from_chat(message: Mapping[str, Any]) -> Message:
    """Reads a message of OpenAI's chat API."""
    content = message["content"] if "tool_calls" not in message else message.get("content")
    if isinstance(content, list):
        if any(part["type"] != "text" for part in content):
            raise ConfigError("only text is read from a dict; use a hame.Message for images, files and other calls")
        content = "\n\n".join(part["text"] for part in content)
    calls = tuple(
        Call(call["function"]["name"], call["function"]["arguments"], id=call["id"])
        for call in message.get("tool_calls") or ()
    )
    return Message(message["role"], content or "", calls=calls, call=message.get("tool_call_id"))


def _for_native(message: object) -> dict[str, Any]:
    if not isinstance(message, Message):
        raise ConfigError(f"it is a {type(message).__name__}, and must be a hame.Message or a dict")
    text = string("its text", message.text)
    images = [_image(image) for image in message.images]
    if message.role == "user":
        pdfs = [{"pdf": {"name": file.name, "base64": _base64(file.data)}} for file in message.files]
        media: list[dict[str, Any]] = [*({"image": image} for image in images), *pdfs]
        return {"user_parts": [{"text": text}, *media]} if media else {"user": text}
    if message.role == "assistant":
        calls = [{"id": call.id, "tool": call.tool, "arguments": _written(call.arguments)} for call in message.calls]
        return {"assistant": {"text": text, "calls": calls}}
    if message.role == "tool":
        status = message.status or "ok"
        return {"tool": {"call": message.call or "", "tool": "", "status": status, "output": text, "images": images}}
    raise ConfigError(
        f"its role is {message.role!r}, and not user, assistant or tool; instructions belong to the Agent"
    )


def _image(image: Image) -> dict[str, str]:
    return {"media_type": image.media_type, "base64": _base64(image.data)}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _written(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(json_of(arguments, "a call's arguments"))
