"""A typed answer: its schema, and the checks of the type that a schema cannot state."""

from __future__ import annotations

import json
from typing import Any

from ._context import Context
from ._errors import ConfigError, TurnFailed
from ._shapes import Load, Shapes


class AnswerFormat:
    """An agent's `response_format`. To the harness it is a last `validate_answer` hook, for the type's validators."""

    _kind = "class"
    name = "response_format"
    methods = ("validate_answer",)
    seconds = None

    def __init__(self, response_format: Any) -> None:
        self._load: Load
        if isinstance(response_format, dict):
            self.schema, self._load, self.is_plain = response_format, lambda value: value, True
            return
        shapes = Shapes()
        try:
            schema, self._load = shapes.of(response_format)
        except ConfigError as error:
            raise ConfigError(f"response_format: {error}") from error.__cause__
        self.schema, self.is_plain = shapes.whole(schema), shapes.is_plain

    def load(self, answer: str) -> Any:
        try:
            return self._load(json.loads(answer))
        except Exception as error:
            raise TurnFailed(f"the answer does not fit response_format: {error}") from error

    async def serve(self, _method: str, _ctx: Context[Any], answer: str) -> tuple[bool, str] | None:
        try:
            self._load(json.loads(answer))
        except Exception as error:
            return True, f"it does not fit response_format: {error}. Give the whole answer again, as JSON alone."
        return None
