"""How a turn stopped."""

from __future__ import annotations

import copy
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from types import UnionType
    from typing import TypeAlias, _SpecialForm

    import typing_extensions

    from ._records import PendingCall

    Answer = typing_extensions.TypeVar("Answer", default=Any)
    # The answer of a turn that names its own type.
    Chosen = typing_extensions.TypeVar("Chosen", default=Any)
    ResponseFormat: TypeAlias = type[Answer] | UnionType | _SpecialForm | dict[str, Any]
else:
    Answer = TypeVar("Answer")
    Chosen = TypeVar("Chosen")

StopReason = Literal["completed", "failed", "waiting", "limit", "cancelled", "interrupted"]
FailureKind = Literal[
    "guard", "bad_key", "rate_limit", "unavailable", "bad_request", "refusal", "incomplete", "invalid_answer", "harness"
]


class HasJson:
    """A value that keeps the JSON from which it was made."""

    def to_dict(self) -> dict[str, Any]:
        """As the command line's `--json` has it, ready for `json.dumps`."""
        if "_json" not in vars(self):
            raise TypeError(f"only a {type(self).__name__} that hame made has a JSON form")
        given: dict[str, Any] = vars(self)["_json"]
        return copy.deepcopy(given)

    def _keep(self, given: dict[str, Any]) -> None:
        vars(self)["_json"] = given


@dataclass(frozen=True)
class Failure:
    """Why a turn failed, for a program to act on."""

    kind: FailureKind
    status: int | None = None
    """The HTTP status with which the model's provider refused the request, if it did."""


@dataclass
class Usage:
    """Tokens, as the provider counted them."""

    input_tokens: int = 0
    output_tokens: int = 0
    _: KW_ONLY
    cached_input_tokens: int = 0
    """The part of the input that the provider read from its cache."""
    cache_write_tokens: int = 0
    """The part that it wrote to its cache."""

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    @classmethod
    def _from_json(cls, usage: dict[str, int]) -> Usage:
        return cls(
            usage["input_tokens"],
            usage["output_tokens"],
            cached_input_tokens=usage["cached_input_tokens"],
            cache_write_tokens=usage.get("cache_write_tokens", 0),
        )


@dataclass(kw_only=True)
class RunResult(HasJson, Generic[Answer]):
    """How a turn stopped."""

    text: str
    """The model's answer. It is empty unless the turn completed."""
    stop_reason: StopReason
    output: Answer | None
    """The answer as the turn's or the agent's `response_format`, if there is one and the turn completed."""
    usage: Usage
    """Of the whole turn, subagents included."""
    session: str
    """The session's id."""
    steps: int
    cost_usd: float | None
    """If each model that answered has a price."""
    reason: str | None
    """What failed, or which limit was reached and how to go on."""
    failure: Failure | None = None
    """Why it failed, if it did."""
    pending: list[PendingCall]
    """The calls that wait for a person."""
    changed: list[str] = field(default_factory=list)
    """The files that the turn has changed, from the workspace's root, `.git` and ignored ones aside."""
    exceptions: list[Exception] = field(repr=False, compare=False)
    """What your tools, hooks and policies raised, with the tracebacks."""

    @classmethod
    def _from_json(cls, result: dict[str, Any], output: Any, exceptions: list[Exception]) -> RunResult[Any]:
        pending = []
        if "pending" in result:
            from ._records import PendingCall, from_json

            pending = [from_json(PendingCall, call) for call in result["pending"]]
        made = cls(
            text=result["answer"],
            stop_reason=result["status"],
            output=output,
            usage=Usage._from_json(result["usage"]),
            session=result["session"],
            steps=result["steps"],
            cost_usd=result.get("cost_usd"),
            reason=result.get("reason"),
            failure=Failure(**result["failure"]) if "failure" in result else None,
            pending=pending,
            changed=result.get("changed", []),
            exceptions=exceptions,
        )
        made._keep({key: value for key, value in result.items() if key != "type"})
        return made
