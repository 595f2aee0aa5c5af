"""Takes the descriptions of parameters out of a docstring in Google's, NumPy's or Sphinx's style."""

from __future__ import annotations

import re

_HEADING = re.compile(r"(Args|Arguments|Keyword Args|Params|Parameters):?")
_GOOGLE = re.compile(r"\**(\w+) *(?:\(.*?\))? *:(.*)")
_NUMPY = re.compile(r"\**(\w+)(?: *:.*)?()")
_SPHINX = re.compile(r":(param|type) (?:[^:]* )?(\w+):(.*)")


def split(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its parameters, and what it says of each."""
    lines, kept, at = docstring.splitlines(), [], 0
    described: dict[str, str] = {}
    while at < len(lines):
        line = lines[at].strip()
        if found := _SPHINX.fullmatch(line):
            text, at = _paragraph(lines, at, found[3])
            if found[1] == "param":
                described[found[2]] = text
        elif _HEADING.fullmatch(line) and (_is_underlined(lines, at) or line.endswith(":")):
            at = _section(lines, at, described)
        else:
            kept.append(lines[at])
            at += 1
    return "\n".join(kept).strip(), described


def _section(lines: list[str], heading: int, described: dict[str, str]) -> int:
    """Reads the entries under a heading, and gives the place of the first line that is none."""
    is_numpy = _is_underlined(lines, heading)
    at = heading + 1 + is_numpy
    while at < len(lines):
        if not lines[at].strip():
            at += 1
            continue
        found = (_NUMPY if is_numpy else _GOOGLE).fullmatch(lines[at].strip())
        # Under a heading on the first line, `inspect.cleandoc` leaves the entries with no indent.
        has_left = not is_numpy and heading > 0 and _indent(lines[at]) <= _indent(lines[heading])
        if not found or has_left or _is_underlined(lines, at):
            break
        described[found[1]], at = _paragraph(lines, at, found[2])
    return at


def _paragraph(lines: list[str], first: int, start: str) -> tuple[str, int]:
    """`start` with the deeper lines that follow the line `first`, and the place after them."""
    end = first + 1
    while end < len(lines) and lines[end].strip() and _indent(lines[end]) > _indent(lines[first]):
        end += 1
    return " ".join(" ".join([start, *lines[first + 1 : end]]).split()), end


def _is_underlined(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and set(lines[at + 1].strip()) == {"-"}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
