"""The kinds of sandbox, and what it takes to write another."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NoReturn

from ._errors import ConfigError

StrPath = str | os.PathLike[str]
Access = Literal["full", "files", "none"]


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What the harness asks of a sandbox. The paths are this machine's; one that runs elsewhere has none to guard."""

    session: str
    folder: str | None
    """A folder to work in, if the session was given one."""
    readable: list[str]
    """Folders to show read-only at their own paths, such as skills."""
    protected: list[str]
    """Paths that must stay read-only."""
    hidden: list[str]
    """Paths that must stay hidden."""


@dataclass(frozen=True)
class Completed:
    """How a command ended."""

    code: int
    stdout: bytes = b""
    stderr: bytes = b""


class Workspace(ABC):
    """A running sandbox. The shell and the file tools are built on `exec`, and need `sh` and its usual programs."""

    root: str
    """The absolute path, inside, of the folder where commands start."""

    @abstractmethod
    def exec(self, argv: list[str], stdin: bytes) -> Awaitable[Completed] | Completed:
        """Runs a program to its end. If it is async and is cancelled, it must end the program."""

    def close(self) -> Awaitable[None] | None:
        """Called once, when the session is closed."""
        return None


class Sandbox:
    """Subclass it for a sandbox of your own, such as a hosted one. Each session starts one when it first needs it."""

    _kind: ClassVar[str] = "python"

    access: Access = "full"
    """Which built-in tools the model gets: all, only the file tools, or none."""
    setup: str | None = None
    """A shell line to run once, before the first call."""
    setup_seconds: float | None = None

    def start(self, needs: Needs) -> Awaitable[Workspace] | Workspace:
        """Starts the sandbox. One that cannot meet `needs` must raise, and not run with less protection."""
        raise NotImplementedError(f"{type(self).__name__} must define start(needs), which returns a hame.Workspace")


@dataclass(frozen=True)
class NoSandbox(Sandbox):
    """No shell and no file tools. This is the default."""

    _kind: ClassVar[str] = "none"


@dataclass(frozen=True, kw_only=True, repr=False)
class _BuiltIn(Sandbox):
    access: Access = "full"
    read: Sequence[StrPath] = ()
    write: Sequence[StrPath] = ()
    hide: Sequence[StrPath] = ()
    network: Sequence[str] | Literal["open"] = ()
    env: Sequence[str] = ()
    secrets: Mapping[str, Sequence[str]] | None = None
    setup: str | None = None
    setup_seconds: float | None = None
    memory_mb: int | None = None
    processes: int | None = None
    force: bool = False

    def __init_subclass__(cls) -> None:
        if "start" in vars(cls):
            raise TypeError(f"hame starts its own sandboxes and would not call {cls.__name__}.start; subclass Sandbox")

    def __repr__(self) -> str:
        given = [it for it in fields(self) if not it.kw_only or getattr(self, it.name) != it.default]
        given.sort(key=lambda it: bool(it.kw_only))
        return f"{type(self).__name__}({', '.join(f'{it.name}={getattr(self, it.name)!r}' for it in given)})"


@dataclass(frozen=True, repr=False)
class LocalSandbox(_BuiltIn):
    """Confines commands to `workspace`, with no network and a clean environment unless more is granted.

    Args:
        access: Which built-in tools the model gets: "full", "files" (no shell) or "none".
        read: More files and folders that can be read.
        write: More that can be read and written.
        hide: Paths and globs that no tool can read.
        network: Hosts such as "example.com", "*.github.com" or "db.example.com:8080"; or "open".
        env: The names of the variables that are passed in.
        secrets: For a variable's name, the hosts that get its value. Inside, it holds a placeholder.
        setup: A shell line to run once, before the first call.
        setup_seconds: How long that may take; 900 unless it is set.
        memory_mb: The most memory.
        processes: The most processes.
        force: Accepts `/` or the home folder as the workspace.
    """

    _kind: ClassVar[str] = "local"

    workspace: StrPath = "."


@dataclass(frozen=True, repr=False)
class ContainerSandbox(_BuiltIn):
    """Runs commands in one Docker or Podman container of `image` for each session. See `LocalSandbox` for the rest."""

    _kind: ClassVar[str] = "container"

    image: str
    workspace: StrPath = "."


@dataclass(frozen=True, repr=False)
class Unconfined(_BuiltIn):
    """Runs commands with your own rights, so every write is irreversible and asks first."""

    _kind: ClassVar[str] = "unconfined"

    workspace: StrPath = "."


def MistralSandbox(*_: Any, **__: Any) -> NoReturn:
    """Raises: Mistral's hosted sandbox has no public API."""
    raise ConfigError(
        "Mistral's hosted sandbox has no public API. Use LocalSandbox(workspace=…) for this machine, "
        "ContainerSandbox(image=…) for Docker or Podman, or subclass Sandbox for a hosted one"
    )
