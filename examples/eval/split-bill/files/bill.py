"""Splits an amount in cents between people."""


def split(cents: int, people: int) -> list[int]:
    return [cents // people] * people
