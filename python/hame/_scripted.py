"""A model that plays replies given in code, for tests."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _native
from ._errors import ConfigError
from ._messages import Conversation, Message, Reply
from ._output import json_of


@dataclass(frozen=True, kw_only=True)
class SeenRequest:
    """A request that a `ScriptedModel` saw."""

    session: str
    instructions: str
    tools: list[dict[str, Any]]
    """Each has a name, a description and parameters."""
    messages: Sequence[Message]
    output_schema: dict[str, Any] | None
    temperature: float | None
    reasoning_effort: str | None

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
        if not isinstance(reply, (Reply, str)):
            raise ConfigError(f"a scripted reply is a string or a hame.Reply, not {reply!r}")
        fields = json_of(Reply(reply) if isinstance(reply, str) else reply, "a reply")
        for call in fields["calls"]:
            if not isinstance(call["arguments"], str):
                call["arguments"] = json.dumps(call["arguments"])
        self._native.then(fields)
        return self

    @property
    def requests(self) -> list[SeenRequest]:
        """The requests so far, oldest first."""
        return [SeenRequest(**fields, messages=Conversation(messages)) for fields, messages in self._native.requests()]

    def __repr__(self) -> str:
        return "ScriptedModel()"
