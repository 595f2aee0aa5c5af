"""Reads contacts from CSV text with a header row."""

import csv
import io


def read(text: str) -> list[dict[str, str]]:
    header, *rows = csv.reader(io.StringIO(text))
    return [dict(zip(header, row, strict=False)) for row in rows]
