"""Tries an action again when the network fails."""

from collections.abc import Callable
from contextlib import suppress


def retry(action: Callable[[], str], attempts: int) -> str:
    for _ in range(attempts - 1):
        with suppress(ConnectionError):
            return action()
    return action()
