"""Tools and hooks that are programs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

from ._tools import Risk

Command = Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class CommandTool:
    """A program as a tool. It reads its arguments as JSON on standard input, and its output is the result.

    It runs in the sandbox unless `on_host`. With a `network`, `secrets` or `env` of its own, it gets a sandbox of its
    own on the same files, so that the shell never has them.
    """

    _kind: ClassVar[str] = "command"
    _is_function: ClassVar[bool] = False

    name: str
    description: str
    command: Command = field(repr=False)
    _: KW_ONLY
    parameters: dict[str, Any] | None = None
    risk: Risk = "write"
    seconds: float | None = None
    on_host: bool = False
    network: Sequence[str] | Literal["open"] = ()
    secrets: Mapping[str, Sequence[str]] | None = None
    env: Sequence[str] = ()


@dataclass(frozen=True)
class CommandHook:
    """A program as a hook. It reads one JSON object on standard input. Exit 0 goes on, and any other refuses."""

    _kind: ClassVar[str] = "command"

    on: Literal["pre_agent_turn", "pre_llm_call", "post_llm_call", "pre_tool_call", "post_tool_call", "post_agent_turn"]
    command: Command
    _: KW_ONLY
    tools: Sequence[str] | None = None
    on_host: bool = False
    seconds: float | None = None
