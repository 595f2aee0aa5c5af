"""What an agent and its sessions report of themselves."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypeVar

from ._permissions import Verdict
from ._tools import Risk

T = TypeVar("T")
Status = Literal["new", "running", "interrupted", "completed", "failed", "waiting", "limit", "cancelled"]


def from_json(kind: type[T], given: dict[str, Any]) -> T:
    """The dataclass `kind` from those of the keys that are its fields. One that is absent is `None`."""
    record: Any = kind
    return kind(**{field.name: given.get(field.name) for field in fields(record)})


@dataclass(frozen=True, kw_only=True)
class PendingCall:
    """A call that waits for a person. What is approved is exactly what is here."""

    call: str
    """The call's id."""
    tool: str
    arguments: dict[str, Any]
    reason: str
    """Why it asks."""
    risk: Risk
    preview: str | None = None
    """For a change to a file, its diff."""
    subagent: str | None = None


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """What is known of a session without reading its messages."""

    id: str
    status: Status
    title: str
    """The start of its first prompt."""
    turns: int
    created: datetime
    updated: datetime
    context: Any
    workspace: str | None
    owner: str | None = None

    @classmethod
    def _from_json(cls, info: dict[str, Any]) -> SessionInfo:
        times = {name: datetime.fromtimestamp(info[name], timezone.utc) for name in ("created", "updated")}
        return from_json(cls, {**info, **times})


@dataclass(frozen=True, kw_only=True)
class ToolInfo:
    """One of an agent's tools."""

    name: str
    description: str
    source: str
    risk: Risk
    verdict: Literal["allow", "ask", "deny"]
    """What the rules say of a call with no particular arguments."""
    reason: str
    tokens: int
    """About how many it adds to each request in which it is offered."""
    deferred: bool
    """Whether it is offered only once it is needed or found."""


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """What taking back a turn did."""

    turns: int
    """How many the session has left."""
    restored: list[Path]
    kept: list[Path]
    """Left alone, because someone else has changed them since."""
    unrestored: dict[Path, str]
    """Changed by the turn and not put back, each with the reason."""
    unwatched: list[Path]
    """Ignored folders. Whatever the turn changed inside them is still there."""
    unrecorded: bool
    """Whether the turn could change files while no snapshot was kept, as with a store in memory."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A recorded call that the agent's rules and policy would now decide differently."""

    call: str
    tool: str
    arguments: dict[str, Any]
    recorded: Verdict
    now: Verdict

    @classmethod
    def _from_json(cls, found: dict[str, Any]) -> Difference:
        verdicts = {name: Verdict(found[name]["verdict"], found[name]["reason"]) for name in ("recorded", "now")}
        return from_json(cls, {**found, **verdicts})
