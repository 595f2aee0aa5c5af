"""What an agent and its sessions report of themselves."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypeVar

from ._permissions import Verdict
from ._tools import Risk

T = TypeVar("T")
_YEAR_9999 = 253_370_764_800_000
Status = Literal["new", "running", "interrupted", "completed", "failed", "waiting", "limit", "cancelled"]


def from_json(kind: type[T], given: dict[str, Any]) -> T:
    """The dataclass `kind` from those of the keys that are its fields. One that is absent is `None`."""
    record: Any = kind
    times: dict[str, Any] = {name: _moment(given[name]) for name in ("asked_at", "expires_at") if name in given}
    given = {**given, **times, "patterns": tuple(pattern["rule"] for pattern in given.get("patterns", ()))}
    return kind(**{field.name: given.get(field.name) for field in fields(record)})


def _moment(milliseconds: int) -> datetime | None:
    """`None` for a time that is unknown, or further off than a `datetime` goes."""
    return datetime.fromtimestamp(milliseconds / 1000, timezone.utc) if 0 < milliseconds < _YEAR_9999 else None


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
    patterns: tuple[str, ...] = ()
    """What `approve(patterns=True)` would cover too, as rules such as `bash(cargo test *)`. There may be none."""
    subagent: str | None = None
    asked_at: datetime | None = None
    """When it began to wait."""
    expires_at: datetime | None = None
    """When it can no longer be approved, with `Limits(approval_seconds=…)`."""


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
    """What taking back a turn did, or taking back a rewind."""

    turns: int
    """How many the session has now."""
    restored: list[Path]
    removed: list[Path]
    """Those of `restored` that were removed from a local session's workspace."""
    kept: list[Path]
    """Left alone, because they were changed outside the turn's calls and hooks, or were moved in from elsewhere."""
    set_aside: list[Path]
    """The new names of files that were in the way of an earlier version, and that may be the only copy."""
    unrestored: dict[Path, str]
    """Changed by the turn and not put back, each with the reason."""
    unwatched: list[Path]
    """Folders that snapshots leave out, such as `node_modules`. Whatever the turn changed inside is still there."""
    unrecorded: bool
    """Whether the turn could change files while no snapshot was kept."""
    repeated: bool
    """Whether this is the report of an earlier call that was killed before it could give it. Nothing more was done."""

    @classmethod
    def _from_native(cls, report: tuple[Any, ...]) -> Rewind:
        turns, restored, removed, kept, set_aside, unrestored, unwatched, unrecorded, repeated = report
        return cls(
            turns=turns,
            restored=restored,
            removed=removed,
            kept=kept,
            set_aside=set_aside,
            unrestored=dict(unrestored),
            unwatched=unwatched,
            unrecorded=unrecorded,
            repeated=repeated,
        )


@dataclass(frozen=True, kw_only=True)
class Diff:
    """What a session or a turn changed in its workspace, `.git` and ignored files aside."""

    patch: str
    """A patch that `git apply` takes. It is empty if nothing changed."""
    left_out: dict[Path, str]
    """Files that changed and are not in it, each with the reason, such as a secret that it would show."""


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
