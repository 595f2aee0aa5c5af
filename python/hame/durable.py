"""The same agents on Temporal: sessions that outlast their client and any one worker."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._agent import Agent, Built
from ._answer import AnswerFormat
from ._bridge import Job, perform
from ._callbacks import Callbacks
from ._checks import listed, session_id
from ._errors import ConfigError
from ._formats import Formats
from ._messages import Message
from ._records import SessionInfo, Status
from ._result import Answer
from ._session import Session
from ._settings import Store

__all__ = ["Cluster", "DurableSession"]

DurableSession = Session
"""A session that workers run is a `hame.Session` like any other."""


class _ClusterStore(Store):
    def __init__(self, cluster: _native.Cluster) -> None:
        self.folder = None
        self._cluster = cluster

    def _open(self) -> _native.Store:
        return self._cluster.store()

    def __repr__(self) -> str:
        return f"Cluster({self._cluster.address!r}).store"


class Cluster:
    """A connection to Temporal and to the store that its workers and clients share. `connect` makes one."""

    def __init__(self, native: _native.Cluster) -> None:
        self._native = native

    @property
    def store(self) -> Store:
        """Its sessions, to erase one or all of an owner's."""
        return _ClusterStore(self._native)

    @classmethod
    async def connect(
        cls,
        address: str | None = None,
        *,
        namespace: str | None = None,
        api_key_env: str | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> Cluster:
        """Connects, and fails within seconds if it cannot. What is not given comes from the standard variables.

        Args:
            address: The server's host:port, in place of TEMPORAL_ADDRESS.
            namespace: In place of TEMPORAL_NAMESPACE.
            api_key_env: The variable that holds the API key, in place of TEMPORAL_API_KEY.
            store: A folder or s3://BUCKET/PREFIX, in place of HAME_STORE.
        """
        place = None if store is None else os.fspath(store)
        return cls(await perform(lambda job: _native.Cluster.connect(job, address, namespace, api_key_env, place)))

    async def serve(
        self,
        agent: Agent[Any],
        *,
        deps: Any = None,
        max_sessions: int = 32,
        drain_seconds: float = 300,
        response_formats: Iterable[Any] = (),
    ) -> None:
        """Runs the agent's sessions, with its tools and hooks on this loop, until this task is cancelled.

        It then drains: running calls finish, and each session moves to another worker with its files.

        Args:
            deps: For `ctx.deps` in every session. What differs between sessions belongs in their `context`,
                from which the agent's `deps_factory` can make deps.
            max_sessions: How many run at once. One that is idle or waits for a person does not count.
            drain_seconds: How long running calls may take after the cancel.
            response_formats: The types that clients name for single turns, so that their validators run here. An
                answer of any other is held against its schema alone.
        """
        formats = Formats(known=[AnswerFormat(it) for it in listed("response_formats", response_formats)])
        built = Built(_checked(agent), None)
        job = Job(
            lambda job: self._native.serve(job, built.native, max_sessions, drain_seconds),
            Callbacks(built.table, deps, formats=formats).serve,
            seconds_to_stop=drain_seconds + 30,
        )
        await job.result()

    async def create_session(
        self,
        agent: Agent[Answer],
        id: str | None = None,
        *,
        context: Any = None,
        workspace: str | os.PathLike[str] | None = None,
        owner: str | None = None,
        messages: Iterable[Message | Mapping[str, Any]] | None = None,
    ) -> Session[Answer]:
        """Begins a session, or goes on with the one of this id.

        The agent's name picks the workers, which use their own definition and keys, and allow nothing that this agent
        forbids. The session starts from a snapshot of `workspace`, or else of the agent's own. Naming `workspace`
        for a session that has begun uploads what is new or changed there.
        """
        store = self._native.store()
        return await _checked(agent)._open(
            store, id, existing=False, context=context, workspace=workspace, owner=owner, messages=messages
        )

    async def open_session(self, agent: Agent[Answer], id: str, *, owner: str | None = None) -> Session[Answer]:
        """Opens a session that exists, and is `owner`'s if that is given. It raises `SessionNotFound` otherwise."""
        return await _checked(agent)._open(self._native.store(), session_id(id), existing=True, owner=owner)

    async def sessions(
        self,
        agent: Agent[Any],
        status: Status | None = None,
        *,
        owner: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[SessionInfo]:
        """The agent's sessions, as `Agent.sessions` gives local ones."""
        return await _checked(agent)._list(self._native.store(), status, owner, limit, after)

    def __repr__(self) -> str:
        return f"Cluster({self._native.address!r})"


def _checked(agent: Agent[Answer]) -> Agent[Answer]:
    if not isinstance(agent, Agent):
        raise ConfigError(f"a cluster's methods take the hame.Agent first, not {agent!r}")
    return agent
