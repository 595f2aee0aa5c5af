"""Splits an amount in cents between people."""


def split(cents: int, people: int) -> list[int]:
    share, extra = divmod(cents, people)
    return [share + (person < extra) for person in range(people)]
