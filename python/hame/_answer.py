"""A typed answer: its schema, and the checks of the type that a schema cannot state."""

from __future__ import annotations

import json
from typing import Any

from ._errors import ConfigError, ToolError, TurnFailed
from ._shapes import Load, Shapes


class AnswerFormat:
    """The `response_format` of an agent or of one turn."""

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

    def check(self, answer: str) -> None:
        """Raises what the model is told if the type's validators refuse the answer."""
        try:
            self._load(json.loads(answer))
        except Exception as error:
            advice = "Give the whole answer again, as JSON alone."
            raise ToolError(f"it does not fit response_format: {error}. {advice}") from error
