"""The exceptions that hame raises, and those that your tools and models raise for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from ._result import FailureKind, Usage

ModelErrorKind = Literal["retry", "busy", "overflow", "bad_key", "refusal", "bad_request"]


class Error(Exception):
    """The base of every exception of hame's."""

    __module__ = "hame"


class ConfigError(Error, ValueError):
    """The agent's definition, or an argument, is wrong. Nothing was started."""

    __module__ = "hame"


class TurnFailed(Error):
    """The turn failed. It can be resumed. If a hook's exception failed it, that is its `__cause__`."""

    __module__ = "hame"

    session: str | None = None
    """The id of the turn's session."""
    kind: FailureKind = "harness"
    """Such as "guard" for a hook's refusal, or "bad_key"."""
    status: int | None = None
    """The HTTP status with which the model's provider refused the request, if it did."""
    usage: Usage | None = None
    """The tokens that the turn had used."""
    cost_usd: float | None = None

    def _set_details(self, failure: dict[str, Any], usage: dict[str, int], cost_usd: float | None) -> None:
        from ._result import Usage

        self.kind = failure["kind"]
        self.status = failure.get("status")
        self.usage = Usage._from_json(usage)
        self.cost_usd = cost_usd


class SessionNotFound(Error, LookupError):
    """There is no such session."""

    __module__ = "hame"


class SessionBusy(Error):
    """Another run, or another process, is working on the session."""

    __module__ = "hame"


class Refused(Error):
    """The session is in no state for this: a new prompt while a call waits, or an approval when none does."""

    __module__ = "hame"


class StoreError(Error):
    """The store could not be read or written."""

    __module__ = "hame"


class ToolError(Error):
    """Raise it for a failure that you expect. The model reads the message, and nothing is logged."""

    __module__ = "hame"


class ModelError(Error):
    """Raise it from a `Model` of your own when an attempt fails.

    Args:
        kind: "retry" is tried again a few times, and "busy" for `Limits.retry_seconds`. "overflow" compacts.
            "bad_key" and "bad_request" go to the next fallback or fail the turn, and "refusal" fails it.
        retry_after: How many seconds the provider asked to wait.
        status: The provider's HTTP status.
        usage: What the attempt used all the same.
    """

    __module__ = "hame"

    def __init__(
        self,
        message: str,
        kind: ModelErrorKind = "bad_request",
        *,
        retry_after: float | None = None,
        status: int | None = None,
        usage: Usage | None = None,
    ) -> None:
        if kind not in get_args(ModelErrorKind):
            raise ConfigError(f"a ModelError's kind is one of {', '.join(get_args(ModelErrorKind))}, not {kind!r}")
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.status = status
        self.usage = usage
