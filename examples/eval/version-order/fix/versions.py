"""Picks among versions such as 1.4.2."""


def newest(versions: list[str]) -> str:
    return max(versions, key=lambda version: [int(part) for part in version.split(".")])
