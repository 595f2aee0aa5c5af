"""An agent's limits, price, subagents and store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from . import _native
from ._bridge import perform


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Where a turn stops. The first four count one turn, subagents included."""

    steps: int = 200
    """Replies of the model."""
    tokens: int | None = None
    cost_usd: float | None = None
    """It needs a `Price`."""
    seconds: float | None = None
    """Not counting waits for approval."""
    context_tokens: int | None = None
    """Compacts before a request would pass this. Without it, when the provider refuses one."""
    tool_seconds: float = 120
    """For a tool or a hook that sets no `seconds` of its own."""
    tool_output_bytes: int = 30_000
    """What the model sees of one result: its head and its tail."""


@dataclass(frozen=True, kw_only=True)
class Price:
    """Dollars per million tokens."""

    input: float
    output: float
    cached_input: float | None = None


@dataclass(frozen=True)
class Subagent:
    """An agent that the model can hand a task to. It has a conversation of its own, and shares everything else."""

    name: str
    description: str
    _: KW_ONLY
    instructions: str = ""
    tools: Sequence[str] | None = None
    """Globs on the names of the harness's tools. Unless it is set, it has them all."""


class Store:
    """Sessions kept in `folder`, which is made if it is missing. Any number of processes can share it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder: str | None = os.path.abspath(os.path.expanduser(folder))
        self._opened: tuple[int, _native.Store] | None = None

    @classmethod
    def memory(cls) -> Store:
        """Sessions that last as long as the store."""
        store = cls(".")
        store.folder = None
        return store

    @classmethod
    def default(cls) -> Store:
        """The command line's own, under HAME_HOME, so that `hame sessions` and `hame show` see them."""
        return cls(_native.Store.default_folder())

    async def delete(self, session: str) -> None:
        """Removes a session, and frees the space that only it used."""
        await perform(lambda job: self._open().delete(job, session))

    def _open(self) -> _native.Store:
        # Opened on first use, and by each process for itself, so that a server can fork after it has loaded.
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = (os.getpid(), _native.Store(self.folder))
        return self._opened[1]

    def __repr__(self) -> str:
        return "Store.memory()" if self.folder is None else f"Store({self.folder!r})"
