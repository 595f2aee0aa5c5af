"""What a turn tells whoever iterates over it. `type` has the same values as in the command line's JSON.

`subagent` is set when it happened in one. Later versions may add kinds, so let a `match` fall through.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from ._records import PendingCall, from_json
from ._result import HasJson, RunResult, Usage

__all__ = [
    "ApprovalNeeded",
    "Edit",
    "Event",
    "Finished",
    "Notice",
    "Plan",
    "PlanStep",
    "Progress",
    "Reasoning",
    "Reply",
    "Retracted",
    "Retry",
    "Text",
    "ToolCall",
    "ToolResult",
]


@dataclass(frozen=True)
class _Stored(HasJson):
    seq: int | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Its position in the session, for `session.events(after=…)`."""


@dataclass(frozen=True)
class Edit:
    """What a call did to one file."""

    path: str
    old: str | None
    """The text before, or `None` for a new file."""
    new: str


@dataclass(frozen=True)
class Text(HasJson):
    """More of a reply's text."""

    type: ClassVar[Literal["text"]] = "text"
    text: str
    _: KW_ONLY
    subagent: str | None = None


@dataclass(frozen=True)
class Reasoning(HasJson):
    """More of a reply's reasoning."""

    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str
    _: KW_ONLY
    subagent: str | None = None


@dataclass(frozen=True)
class Reply(_Stored):
    """A reply is whole, and recorded."""

    type: ClassVar[Literal["reply"]] = "reply"
    text: str
    _: KW_ONLY
    usage: Usage
    seconds: float
    subagent: str | None = None


@dataclass(frozen=True)
class Retracted(_Stored):
    """The latest `Reply` is void, since a hook or a check refused it or put `replacement` in its place."""

    type: ClassVar[Literal["retracted"]] = "retracted"
    reason: str
    _: KW_ONLY
    replacement: str | None = None
    subagent: str | None = None


@dataclass(frozen=True)
class Retry(_Stored):
    """A request failed and is made again after `seconds`. Text since the last `Reply` is void."""

    type: ClassVar[Literal["retry"]] = "retry"
    message: str
    _: KW_ONLY
    seconds: float
    subagent: str | None = None


@dataclass(frozen=True)
class ToolCall(_Stored):
    """A call has reached the gate. `arguments` is a string if the model wrote no JSON."""

    type: ClassVar[Literal["tool_call"]] = "tool_call"
    tool: str
    arguments: Any
    _: KW_ONLY
    call: str
    subagent: str | None = None


@dataclass(frozen=True)
class Progress(HasJson):
    """A running call says how far it has come."""

    type: ClassVar[Literal["progress"]] = "progress"
    message: str
    _: KW_ONLY
    call: str


@dataclass(frozen=True)
class PlanStep:
    """One step of the model's plan."""

    text: str
    status: Literal["todo", "doing", "done"]


@dataclass(frozen=True)
class Plan(_Stored):
    """The model has replaced its plan. `steps` is all of it."""

    type: ClassVar[Literal["plan"]] = "plan"
    steps: list[PlanStep]
    _: KW_ONLY
    subagent: str | None = None


@dataclass(frozen=True)
class ApprovalNeeded(PendingCall, _Stored):
    """A call waits for a person."""

    type: ClassVar[Literal["approval_needed"]] = "approval_needed"


@dataclass(frozen=True)
class ToolResult(_Stored):
    """A call's result, as the model sees it. Results come in call order."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    tool: str
    output: str
    status: Literal["ok", "error", "blocked"]
    _: KW_ONLY
    call: str
    seconds: float
    subagent: str | None = None
    exit_code: int | None = None
    """Of the command, if it ran one to its end."""
    edit: Edit | None = None


@dataclass(frozen=True)
class Notice(_Stored):
    """Something that a person should know."""

    type: ClassVar[Literal["notice"]] = "notice"
    message: str


@dataclass(frozen=True)
class Finished(_Stored):
    """The turn has stopped. This is always the last event."""

    type: ClassVar[Literal["finished"]] = "finished"
    result: RunResult[Any]

    def to_dict(self) -> dict[str, Any]:
        """As the command line's `--json` has it."""
        return {"type": self.type, **self.result.to_dict()}


Event = (
    Text
    | Reasoning
    | Reply
    | Retracted
    | Retry
    | ToolCall
    | Progress
    | Plan
    | ApprovalNeeded
    | ToolResult
    | Notice
    | Finished
)

_KINDS = {kind.type: kind for kind in Event.__args__}


def _from_json(given: dict[str, Any]) -> Event:
    event = dict(given)
    if "usage" in event:
        event["usage"] = Usage._from_json(event["usage"])
    if event["type"] == "plan":
        event["steps"] = [from_json(PlanStep, step) for step in event["steps"]]
    if "edit" in event:
        event["edit"] = from_json(Edit, event["edit"])
    made: Event = from_json(_KINDS[event["type"]], event)
    made._keep(given)
    return made
