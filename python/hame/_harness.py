"""Everything around the model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._checks import check_unchanged, expect, listed, string
from ._errors import ConfigError
from ._tools import Tool

if TYPE_CHECKING:
    from ._commands import CommandHook, CommandTool
    from ._hooks import Hook
    from ._permissions import Permissions
    from ._sandbox import Sandbox
    from ._servers import Connector, LocalMCP, LocalSkillBundle, RegistrySkill, RemoteMCP


class Harness:
    """Everything around the model. An empty one executes nothing. It is fixed once it is made.

    Args:
        sandbox: Brings the shell and the file tools. The default is `NoSandbox()`.
        tools: Made by `tool`, `SandboxTools.tool` or `CommandTool`. A bare function is made a `tool`.
        connectors: Mistral Studio Connectors. Their tools are named NAME__TOOL.
        mcps: MCP servers, by name. Their tools are named NAME__TOOL.
        hooks: They run in this order.
        skills: Of two with one name, the first is kept.
        permissions: The rules that say which calls run, ask or are blocked.
        protect: Paths that stay read-only in the sandbox, even inside the workspace.
        secrets: The names of more environment variables whose values are redacted everywhere.
    """

    def __init__(
        self,
        *,
        sandbox: Sandbox | None = None,
        tools: Iterable[Callable[..., Any] | CommandTool] = (),
        connectors: Iterable[Connector | str] = (),
        mcps: Mapping[str, RemoteMCP | LocalMCP] | None = None,
        hooks: Iterable[Hook | CommandHook] = (),
        skills: Iterable[LocalSkillBundle | RegistrySkill] = (),
        permissions: Permissions | None = None,
        protect: Sequence[str | os.PathLike[str]] = (),
        secrets: Sequence[str] = (),
    ) -> None:
        self.sandbox = expect("sandbox", sandbox, "Sandbox")
        self.tools = tuple(_tool(it) for it in listed("tools", tools))
        self.connectors = tuple(_connector(it) for it in listed("connectors", connectors))
        if not isinstance(mcps or {}, Mapping) or None in (mcps or {}).values():
            raise ConfigError('mcps takes a dict, such as {"github": RemoteMCP(url=…)}')
        self.mcps = {
            string("a server's name", name): expect("mcps", it, "RemoteMCP", "LocalMCP")
            for name, it in (mcps or {}).items()
        }
        self.hooks = tuple(expect("hooks", it, "Hook", "CommandHook") for it in listed("hooks", hooks))
        self.skills = tuple(
            expect("skills", it, "LocalSkillBundle", "RegistrySkill") for it in listed("skills", skills)
        )
        self.permissions = expect("permissions", permissions, "Permissions")
        self.protect = protect
        self.secrets = secrets
        self._file: _native.ConfigFile | None = None
        self._path: str | None = None
        self._is_made = True

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **more: Any) -> Harness:
        """The harness that a hame.toml defines. The file is trusted: it can start programs.

        `more` takes the arguments of `Harness`. They add to the file's, but a sandbox replaces it.
        The keys that belong to the agent, such as `model`, are left unused; see `Agent.from_file`.
        """
        return cls(**more)._with_file(path, _native.ConfigFile(path, False))

    def _with_file(self, path: str | os.PathLike[str], file: _native.ConfigFile) -> Harness:
        if getattr(self.sandbox, "_kind", None) == "none":
            raise ConfigError("NoSandbox() cannot take away a file's sandbox; remove [sandbox] from the file")
        self._file, self._path = file, os.fspath(path)
        return self

    @property
    def _hooks(self) -> list[object]:
        if not self.hooks:
            return []
        from ._hooks import BoundHook, Hook

        return [BoundHook(hook) if isinstance(hook, Hook) else hook for hook in self.hooks]

    def __setattr__(self, name: str, value: object) -> None:
        check_unchanged(self, Harness, name)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        given = [f"{name}={value!r}" for name, value in vars(self).items() if value and not name.startswith("_")]
        if self._path:
            return f"Harness.from_file({', '.join([repr(self._path), *given])})"
        return f"Harness({', '.join(given)})"


def _tool(given: Any) -> Tool[..., Any] | CommandTool:
    if not callable(given):
        command: CommandTool = expect("tools", given, "Tool", "CommandTool")
        return command
    made = given if isinstance(given, Tool) else Tool(given)
    if "self" in made.parameters["properties"]:
        raise ConfigError(f"the tool {made.name} is a method; take it from an instance, and not from the class")
    return made


def _connector(given: Any) -> Connector:
    from ._servers import Connector

    return Connector(given) if isinstance(given, str) else expect("connectors", given, "Connector")
