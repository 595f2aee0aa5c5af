"""Picks among versions such as 1.4.2."""


def newest(versions: list[str]) -> str:
    return max(versions)
