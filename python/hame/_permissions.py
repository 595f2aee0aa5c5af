"""Which calls run: the rules, a policy's verdict and a person's decision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from ._errors import ConfigError
from ._tools import Risk

Mode = Literal["risk", "allow", "ask", "deny"]


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """Deny beats ask beats allow beats the default. A rule is like "github__list_*" or "bash(cargo test *)"."""

    default: Mode | None = None
    """Unless it is set, read and write tools run and irreversible ones ask."""
    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    untrusted: Sequence[str] = ()
    """Once one of these tools has answered in a session, the guarded calls ask."""
    guarded: Sequence[str] | None = None
    """Unless it is set, every irreversible tool."""


@dataclass
class ToolCall:
    """A call, as hooks and policies see it."""

    tool: str
    arguments: dict[str, Any]
    _: KW_ONLY
    id: str = ""
    risk: Risk = "write"

    @classmethod
    def _from_native(cls, call: tuple[str, str, dict[str, Any], Risk]) -> ToolCall:
        id, tool, arguments, risk = call
        return cls(tool, arguments, id=id, risk=risk)


@dataclass(frozen=True)
class Verdict:
    """What a policy or an `on_approval` function says of a call. `allow`, `ask` and `deny` make one."""

    kind: Literal["allow", "ask", "deny"]
    reason: str = ""
    _: KW_ONLY
    by: str = ""
    for_session: bool = False
    patterns: bool = False


def allow(*, by: str = "", for_session: bool = False, patterns: bool = False) -> Verdict:
    """Lets the call run. From `on_approval`, the arguments mean what they do in `Session.approve`."""
    return Verdict("allow", by=by, for_session=for_session, patterns=patterns)


def ask(reason: str = "the policy asks") -> Verdict:
    """Makes the call wait for a person, who sees `reason`."""
    return Verdict("ask", reason)


def deny(reason: str = "it is not allowed", *, by: str = "") -> Verdict:
    """Blocks the call. The model is told `reason`."""
    return Verdict("deny", reason, by=by)


def _verdict_of(given: object) -> Verdict:
    for word, make in (("allow", allow), ("ask", ask), ("deny", deny)):
        if given == word:
            return make()
    if not isinstance(given, Verdict):
        raise TypeError(f"it returned {given!r}, and must return hame.allow(), hame.ask(reason) or hame.deny(reason)")
    return given


def verdict_for_native(given: object) -> tuple[str, str]:
    verdict = _verdict_of(given)
    return verdict.kind, verdict.reason


def approval_kind(for_session: bool, patterns: bool) -> str:
    """How much an approval covers, as the harness reads it."""
    for name, value in (("for_session", for_session), ("patterns", patterns)):
        if not isinstance(value, bool):
            raise ConfigError(f"{name} is True or False, not {value!r}")
    if for_session and patterns:
        raise ConfigError("an approval takes for_session or patterns, not both")
    if patterns:
        return "patterns"
    return "for_session" if for_session else "once"


def decision_for_native(given: object) -> tuple[str, str, str] | None:
    if isinstance(given, bool):
        given = "allow" if given else "deny"
    verdict = _verdict_of("ask" if given is None else given)
    if verdict.kind == "ask":
        return None
    kind = approval_kind(verdict.for_session, verdict.patterns) if verdict.kind == "allow" else "deny"
    return kind, verdict.by, verdict.reason
