"""An agent harness: the model proposes a call, and hame decides whether it runs, runs it in a sandbox and records it.

Start at `Agent`, `Harness` and `tool`.
"""

# Each module is imported when one of its names is first used, since start-up time counts in a short run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import durable as durable, events as events
    from ._agent import Agent as Agent
    from ._blocking import run_sync as run_sync
    from ._commands import CommandHook as CommandHook, CommandTool as CommandTool
    from ._context import Context as Context
    from ._errors import (
        ConfigError as ConfigError,
        Error as Error,
        ModelError as ModelError,
        Refused as Refused,
        SessionBusy as SessionBusy,
        SessionNotFound as SessionNotFound,
        StoreError as StoreError,
        ToolError as ToolError,
        TurnFailed as TurnFailed,
    )
    from ._harness import Harness as Harness
    from ._hooks import (
        CallResult as CallResult,
        Hook as Hook,
        Next as Next,
        Refusal as Refusal,
        reject as reject,
        retry as retry,
        skip as skip,
    )
    from ._messages import Call as Call, Message as Message, Reply as Reply
    from ._model import Model as Model, ModelRequest as ModelRequest, ModelSpec as ModelSpec
    from ._native import __version__ as __version__
    from ._output import Image as Image, Output as Output
    from ._permissions import (
        Permissions as Permissions,
        ToolCall as ToolCall,
        Verdict as Verdict,
        allow as allow,
        ask as ask,
        deny as deny,
    )
    from ._prompt import File as File
    from ._records import (
        Diff as Diff,
        Difference as Difference,
        PendingCall as PendingCall,
        Rewind as Rewind,
        SessionInfo as SessionInfo,
        ToolInfo as ToolInfo,
    )
    from ._result import Failure as Failure, RunResult as RunResult, Usage as Usage
    from ._run import Run as Run
    from ._sandbox import (
        Completed as Completed,
        ContainerSandbox as ContainerSandbox,
        LocalSandbox as LocalSandbox,
        MistralSandbox as MistralSandbox,
        Needs as Needs,
        NoSandbox as NoSandbox,
        Sandbox as Sandbox,
        Unconfined as Unconfined,
        Workspace as Workspace,
    )
    from ._sandbox_tools import SandboxTools as SandboxTools
    from ._scripted import ScriptedModel as ScriptedModel, SeenRequest as SeenRequest
    from ._serve import serve as serve
    from ._servers import (
        Connector as Connector,
        LocalMCP as LocalMCP,
        LocalSkillBundle as LocalSkillBundle,
        RegistrySkill as RegistrySkill,
        RemoteMCP as RemoteMCP,
        connector as connector,
    )
    from ._session import Session as Session
    from ._settings import Limits as Limits, Price as Price, Store as Store, Subagent as Subagent
    from ._tools import Tool as Tool, tool as tool
else:
    _MODULES = {
        "_agent": "Agent",
        "_blocking": "run_sync",
        "_commands": "CommandHook CommandTool",
        "_context": "Context",
        "_errors": "ConfigError Error ModelError Refused SessionBusy SessionNotFound StoreError ToolError TurnFailed",
        "_harness": "Harness",
        "_hooks": "CallResult Hook Next Refusal reject retry skip",
        "_messages": "Call Message Reply",
        "_model": "Model ModelRequest ModelSpec",
        "_native": "__version__",
        "_output": "Image Output",
        "_permissions": "Permissions ToolCall Verdict allow ask deny",
        "_prompt": "File",
        "_records": "Diff Difference PendingCall Rewind SessionInfo ToolInfo",
        "_result": "Failure RunResult Usage",
        "_run": "Run",
        "_sandbox": "Completed ContainerSandbox LocalSandbox MistralSandbox Needs NoSandbox Sandbox Unconfined "
        "Workspace",
        "_sandbox_tools": "SandboxTools",
        "_scripted": "ScriptedModel SeenRequest",
        "_serve": "serve",
        "_servers": "Connector LocalMCP LocalSkillBundle RegistrySkill RemoteMCP connector",
        "_session": "Session",
        "_settings": "Limits Price Store Subagent",
        "_tools": "Tool tool",
    }
    _HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
    __all__ = sorted([*_HOMES, "durable", "events"])

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'hame' has no attribute {name!r}")
        value = (
            getattr(import_module(f"hame.{_HOMES[name]}"), name) if name in _HOMES else import_module(f"hame.{name}")
        )
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return __all__
