"""Which `response_format` a turn's answer has. What reads types is loaded only if there is one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._answer import AnswerFormat


def answer_format(response_format: Any) -> AnswerFormat | None:
    if response_format is None:
        return None
    from ._answer import AnswerFormat

    return AnswerFormat(response_format)


class Formats:
    """The types that this process knows for turns that chose their own. Only the schema of one is stored."""

    def __init__(self, named: AnswerFormat | None = None, known: Sequence[AnswerFormat] = ()) -> None:
        # One that is named for this very run holds whatever the turn's schema is.
        self.named = named
        self.known = known

    def find(self, own_schema: object, of_agent: AnswerFormat | None) -> AnswerFormat | None:
        """The format of a turn that has this schema of its own, or none. An unknown one is read as plain JSON."""
        if self.named is not None:
            return self.named
        if own_schema is None:
            return of_agent
        return next((known for known in self.known if known.schema == own_schema), None) or answer_format({})
