"""What a tool can return, and how Python's values become JSON."""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
import os
import re
from collections.abc import Mapping, Sequence, Set, ValuesView
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ._errors import ConfigError

_IMAGE_STARTS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True)
class Image:
    """An image in a prompt or a result. It reaches the model as an image."""

    data: bytes = field(repr=False)
    media_type: str = ""
    """Unless it is given, it is read from the data of a PNG, JPEG, GIF or WebP file."""

    def __post_init__(self) -> None:
        if not isinstance(self.data, (bytes, bytearray)):
            raise ConfigError(f"an image takes its file's bytes, not {type(self.data).__name__}")
        if not self.media_type:
            # A provider refuses a wrong one, and then every later request of the session.
            known = [kind for kind, start in _IMAGE_STARTS.items() if re.match(start, self.data, re.DOTALL)]
            if not known:
                raise ConfigError("this is no PNG, JPEG, GIF or WebP image; give its media_type")
            object.__setattr__(self, "media_type", known[0])


@dataclass(frozen=True)
class Output:
    """A result with images, or a failure for the model to read."""

    text: str = ""
    _: KW_ONLY
    images: Sequence[Image] = ()
    is_error: bool = False


def images_from_json(images: list[dict[str, str]]) -> tuple[Image, ...]:
    return tuple(Image(base64.b64decode(image["base64"]), image["media_type"]) for image in images)


def output_for_native(result: object) -> object:
    parts = result if isinstance(result, (list, tuple)) else [result]
    if found := [part for part in parts if isinstance(part, Image)]:
        result = Output("\n".join(text_of(part) for part in parts if not isinstance(part, Image)), images=found)
    if not isinstance(result, Output):
        return text_of(result)
    images = [(image.media_type, base64.b64encode(image.data).decode()) for image in result.images]
    return text_of(result.text), images, result.is_error


def text_of(result: object) -> str:
    """A string as it is, and anything else as JSON. The tool has run by now, so no value is refused."""
    try:
        value = _plain(result, strict=False)
    except RecursionError:
        return repr(result)
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def json_of(value: object, what: str) -> Any:
    """`value` as dicts, lists, strings and numbers. `what` names it in the error."""
    try:
        return _plain(value, strict=True)
    except RecursionError:
        raise ConfigError(f"{what} must be JSON, and this holds itself") from None
    except TypeError as error:
        raise ConfigError(f"{what} must be JSON, and {error}") from None


def _plain(value: Any, strict: bool) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, strict)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        return {str(_plain(name, strict)): _plain(item, strict) for name, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _plain(value._asdict(), strict)
    if isinstance(value, (list, tuple, Set, ValuesView)):
        return [_plain(item, strict) for item in value]
    if not isinstance(value, type):
        if hasattr(value, "model_dump"):
            return value.model_dump(mode="json", by_alias=True)
        if dataclasses.is_dataclass(value):
            return {it.name: _plain(getattr(value, it.name), strict) for it in dataclasses.fields(value)}
        if hasattr(value, "isoformat"):
            return value.isoformat()
        # The `str` of one of NumPy's arrays leaves out its middle.
        if hasattr(value, "tolist"):
            return _plain(value.tolist(), strict)
    if isinstance(value, (bytes, bytearray)) and not strict:
        return value.decode(errors="replace")
    if strict and not isinstance(value, os.PathLike) and type(value).__name__ not in ("UUID", "Decimal"):
        raise TypeError(f"a {type(value).__name__} is not")
    return str(value)
