"""A model of your own, and a model with its settings."""

from __future__ import annotations

import abc
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from . import _native
from ._blocking import invoke
from ._checks import check_takes, expect
from ._errors import ConfigError, ModelError
from ._messages import Conversation, Message, Reply
from ._output import json_of

if TYPE_CHECKING:
    from ._scripted import ScriptedModel
    from ._settings import Price

    ApiKey = str | Callable[[], str | Awaitable[str]]


@dataclass(frozen=True, kw_only=True)
class _Request:
    """What a model is asked, whether it is your own or a scripted one."""

    session: str
    instructions: str
    tools: list[dict[str, Any]]
    """Each has a name, a description and parameters."""
    messages: Sequence[Message]
    """Each call is followed by its result, in order."""
    output_schema: dict[str, Any] | None
    temperature: float | None
    reasoning_effort: str | None
    max_output_tokens: int | None


@dataclass(frozen=True, kw_only=True)
class ModelRequest(_Request):
    """What a `Model` is asked."""

    _stream: _native.ReplyStream = field(repr=False, compare=False)

    def stream_text(self, piece: str) -> None:
        """Shows more of the reply's text to whoever is watching. The `Reply` must still hold all of it."""
        self._stream.text(piece)

    def stream_reasoning(self, piece: str) -> None:
        """The same for its reasoning."""
        self._stream.reasoning(piece)


class Model(abc.ABC):
    """A language model of your own. One call of `reply` is one attempt: hame does the retrying."""

    takes_attachments: bool = False
    """Whether it reads the `images` and `files` of a user's message. If not, a prompt that has any fails."""
    context_tokens: int | None = None
    """The most tokens that a request may have. hame compacts before one would pass that."""
    name: str | None = None
    """In records and traces. The default is the name of the class."""

    @abc.abstractmethod
    def reply(self, request: ModelRequest) -> Reply | str | Awaitable[Reply | str]:
        """Gives the next reply, or raises `ModelError`. It may be `async`. Any other exception fails the turn."""


@dataclass(frozen=True)
class ModelSpec:
    """A model with its address, key and settings, for a fallback or a subagent. They mean what they do on `Agent`."""

    model: str | Model | ScriptedModel
    _: KW_ONLY
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: ApiKey | None = field(default=None, repr=False)
    api_key_command: Sequence[str] | None = None
    headers: Mapping[str, str] | None = None
    header_env_vars: Mapping[str, str] | None = None
    extra_body: Mapping[str, Any] | None = None
    temperature: float | None = None
    reasoning_effort: str | None = None
    max_output_tokens: int | None = None
    price: Price | None = None

    def __post_init__(self) -> None:
        check_model(self.model)
        check_takes("api_key", self.api_key)
        expect("price", self.price, "Price")


def check_model(model: object) -> None:
    from ._scripted import ScriptedModel

    if not isinstance(model, (str, Model, ScriptedModel)):
        raise ConfigError(f"a model is a name, a hame.Model or a hame.ScriptedModel, not {model!r}")


def as_spec(model: str | Model | ScriptedModel | ModelSpec) -> ModelSpec:
    return model if isinstance(model, ModelSpec) else ModelSpec(model)


def reply_for_native(reply: object) -> dict[str, Any]:
    if not isinstance(reply, (Reply, str)):
        raise ConfigError(f"a reply is a string or a hame.Reply, not {reply!r}")
    fields: dict[str, Any] = json_of(Reply(reply) if isinstance(reply, str) else reply, "a reply")
    for call in fields["calls"]:
        if not isinstance(call["arguments"], str):
            call["arguments"] = json.dumps(call["arguments"])
    return fields


async def serve(
    model: Model, fields: dict[str, Any], messages: _native.Messages, stream: _native.ReplyStream
) -> object:
    """One attempt, in the form that the harness reads."""
    request = ModelRequest(**fields, messages=Conversation(messages), _stream=stream)
    try:
        return {"reply": reply_for_native(await invoke(model.reply, request))}
    except ModelError as error:
        details = {"kind": error.kind, "retry_after": error.retry_after, "status": error.status, "usage": error.usage}
        return {"error": json_of({"message": str(error), **details}, "a ModelError")}
