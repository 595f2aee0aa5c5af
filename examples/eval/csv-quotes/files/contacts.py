"""Reads contacts from CSV text with a header row."""


def read(text: str) -> list[dict[str, str]]:
    header, *rows = (line.split(",") for line in text.splitlines())
    return [dict(zip(header, row, strict=False)) for row in rows]
