"""The exceptions that hame raises, and the one that a tool raises for the model to read."""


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
