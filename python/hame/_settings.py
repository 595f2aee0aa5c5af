"""An agent's limits, price, subagents and store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from . import _native
from ._bridge import perform
from ._checks import session_id, string
from ._errors import ConfigError

if TYPE_CHECKING:
    from ._model import Model, ModelSpec
    from ._scripted import ScriptedModel


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Where a turn stops. The first four count one turn, subagents included."""

    steps: int = 200
    """Replies of the model."""
    tokens: int | None = None
    cost_usd: float | None = None
    """Each model must be well known, or have a `Price`."""
    seconds: float | None = None
    """Not counting waits for approval."""
    context_tokens: int | None = None
    """Compacts before a request would pass this. Default: a well-known model's context size, and at most 200,000."""
    retry_seconds: float | None = None
    """How long a rate limit or an overload is waited out. Default: 300."""
    tool_seconds: float | None = None
    """For a tool or a hook that sets no `seconds`. Without it, 120, and the model may give a command up to 1,800."""
    approval_seconds: float | None = None
    """How long a call may wait for approval before it counts as denied. Default: for ever."""
    tool_output_bytes: int = 30_000
    """What the model sees of one result: its head and its tail."""


@dataclass(frozen=True, kw_only=True)
class Price:
    """Dollars per million tokens. What is not set comes from hame's table of well-known models."""

    input: float | None = None
    output: float | None = None
    cached_input: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Subagent:
    """An agent that the model can hand a task to. It has a conversation of its own, and may have a model of its own."""

    name: str
    description: str
    _: KW_ONLY
    instructions: str = ""
    tools: Sequence[str] | None = None
    """Globs on the names of the harness's tools. Unless it is set, it has them all."""
    model: str | Model | ScriptedModel | ModelSpec | None = None
    """Unless it is set, it uses the agent's model and fallbacks."""

    @property
    def _model(self) -> ModelSpec | None:
        from ._model import as_spec

        return None if self.model is None else as_spec(self.model)

    def __post_init__(self) -> None:
        if isinstance(self.tools, (list, tuple)) and not all(isinstance(glob, str) for glob in self.tools):
            raise ConfigError(f"the subagent {self.name} takes names of tools, which must be in the agent's harness")


class Store:
    """Sessions kept in `folder`, which is made if it is missing. Any number of processes can share it.

    With a `postgres://` URL in place of a folder, processes on any number of machines can.
    """

    folder: str | None
    """Its absolute path, or `None` for a store that is not in a folder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        place = os.fspath(folder)
        if not place:
            raise ConfigError("a store takes a folder or a postgres:// URL, and this one is empty")
        if place == ":memory:":
            raise ConfigError('for a store in memory, write Store.memory(); for a folder of this name, "./:memory:"')
        self._url = place if _native.Store.is_postgres_url(os.fsdecode(place)) else None
        self.folder = None if self._url else os.path.abspath(os.path.expanduser(place))
        self._in_processes: dict[int, _native.Store] = {}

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

    async def delete(self, id: str | None = None, *, owner: str | None = None) -> int:
        """Erases one session, or all that an owner has, and says how many that was.

        If one of them is running, it raises `SessionBusy` and erases none.
        """
        if (id is None) == (owner is None):
            raise ConfigError("delete takes either a session's id or an owner")
        if owner is not None:
            return int(await perform(lambda job: self._open().delete_owned_by(job, string("owner", owner))))
        await perform(lambda job: self._open().delete(job, session_id(id)))
        return 1

    def _open(self) -> _native.Store:
        # Opened on first use, and by each process for itself, so that a server can fork after it has loaded.
        opened = self._in_processes.get(os.getpid())
        return opened or self._in_processes.setdefault(os.getpid(), _native.Store(self._url or self.folder))

    def __repr__(self) -> str:
        if self._url:
            return "Store('postgres://…')"
        return "Store.memory()" if self.folder is None else f"Store({self.folder!r})"
