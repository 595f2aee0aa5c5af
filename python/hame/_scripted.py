"""A model that plays replies given in code, for tests."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from . import _native
from ._messages import Conversation, Reply
from ._model import _Request, reply_for_native


@dataclass(frozen=True, kw_only=True)
class SeenRequest(_Request):
    """A request that a `ScriptedModel` saw."""

    @property
    def results(self) -> list[str]:
        """The text of each result in the conversation, in order."""
        return [message.text for message in self.messages if message.role == "tool"]


class ScriptedModel:
    """A model that gives these replies, in order, and keeps the requests that it saw. A string is an answer.

    Sessions and subagents that share it take from the same list. A request with no reply left fails the turn.
    """

    def __init__(self, replies: Iterable[Reply | str] | Reply = ()) -> None:
        self._native = _native.ScriptedModel()
        for reply in [replies] if isinstance(replies, (Reply, str)) else replies:
            self.then(reply)

    def then(self, reply: Reply | str) -> ScriptedModel:
        """Adds a reply."""
        self._native.then(reply_for_native(reply))
        return self

    @property
    def requests(self) -> list[SeenRequest]:
        """The requests so far, oldest first."""
        return [SeenRequest(**fields, messages=Conversation(messages)) for fields, messages in self._native.requests()]

    def __repr__(self) -> str:
        return "ScriptedModel()"
