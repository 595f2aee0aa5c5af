"""Splits a list into pages, numbered from 1."""


def page_count(items: int, size: int) -> int:
    return items // size


def page(items: list[str], number: int, size: int) -> list[str]:
    start = number * size
    return items[start : start + size]
