"""A prompt: a string, or a list of texts, images and files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from . import _native
from ._errors import ConfigError
from ._output import Image

# More than any kind of file may have, so that the harness can say which limit it is over.
_MOST_BYTES = 33 << 20


@dataclass(frozen=True)
class File:
    """A file in a prompt: an image, a PDF or a text, whichever its bytes say that it is."""

    name: str
    data: bytes = field(repr=False)


Prompt = str | Sequence[str | Image | File | os.PathLike[str]]


def prompt_for_native(prompt: object) -> _native.Prompt:
    if not isinstance(prompt, (list, tuple)):
        raise ConfigError(f"a prompt is a string, or a list of parts, not {type(prompt).__name__}")
    return _native.Prompt([_part_for_native(part) for part in prompt])


def _part_for_native(part: object) -> str | tuple[str, bytes]:
    if isinstance(part, str):
        return part
    if isinstance(part, Image):
        return "an image", bytes(part.data)
    if isinstance(part, File) and isinstance(part.name, str) and isinstance(part.data, (bytes, bytearray)):
        return part.name, bytes(part.data)
    if isinstance(part, os.PathLike):
        try:
            with open(os.path.expanduser(part), "rb") as file:
                return os.path.basename(part), file.read(_MOST_BYTES)
        except OSError as error:
            raise ConfigError(f"cannot attach {os.fspath(part)}: {error.strerror}") from error
    kinds = "a string, a Path, a hame.Image, or a hame.File with a name and bytes"
    raise ConfigError(f"a prompt's part is {kinds}, not {type(part).__name__}")
