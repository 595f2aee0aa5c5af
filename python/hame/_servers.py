"""MCP servers, connectors and skills."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

from ._context import Context


@dataclass(frozen=True, kw_only=True)
class _Server:
    tools: Sequence[str] | None = None
    """Offers only the tools whose names match one of these globs."""
    optional: bool = False
    """Goes on without it, with a notice, if it cannot be reached. Otherwise the turn fails."""
    seconds: float | None = None
    """How long a call may take, in place of the agent's limit."""
    accept_defaults: bool = False
    """Answers a form that the server sends with the form's own defaults. Otherwise every form is declined."""


@dataclass(frozen=True)
class RemoteMCP(_Server):
    """An MCP server over HTTP."""

    _kind: ClassVar[str] = "remote"

    url: str
    _: KW_ONLY
    auth_header_env_vars: Mapping[str, str] | None = None
    """For each header, the variable that holds its whole value."""
    headers: Callable[[Context[Any]], Mapping[str, str] | Awaitable[Mapping[str, str]]] | None = None
    """Gives headers that depend on the session. Only sessions with the same headers share a connection."""
    oauth_client_id: str | None = None
    oauth_client_secret_env: str | None = None
    oauth_port: int | None = None


@dataclass(frozen=True)
class LocalMCP(_Server):
    """An MCP server that is a program. It runs on the host unless `sandboxed`."""

    _kind: ClassVar[str] = "local"

    command: Sequence[str | os.PathLike[str]]
    _: KW_ONLY
    env: Sequence[str] = ()
    """The variables that are passed in, beside PATH, HOME, the locale, and those for proxies and CA certificates."""
    folder: str | os.PathLike[str] | None = None
    sandboxed: bool = False
    network: Sequence[str] | Literal["open"] = ()
    secrets: Mapping[str, Sequence[str]] | None = None


@dataclass(frozen=True)
class Connector(_Server):
    """A Mistral Studio Connector, by name or id. It uses MISTRAL_API_KEY, whatever the model."""

    name: str
    _: KW_ONLY
    credentials_name: str | None = None
    """Chooses among the credentials that Studio holds for it."""


connector = Connector


@dataclass(frozen=True)
class LocalSkillBundle:
    """A folder with a SKILL.md, or a folder of such folders."""

    _kind: ClassVar[str] = "local"

    directory: str | os.PathLike[str]

    @classmethod
    def from_directory(cls, directory: str | os.PathLike[str]) -> LocalSkillBundle:
        """The skill, or the skills, in this folder."""
        return cls(directory)


@dataclass(frozen=True)
class RegistrySkill:
    """A skill in Mistral's registry, fetched with MISTRAL_API_KEY. With no version, it is the latest."""

    _kind: ClassVar[str] = "registry"

    id: str
    _: KW_ONLY
    version: int | None = None
