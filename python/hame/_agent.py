"""A model with its instructions, limits and harness."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, overload

from . import _native
from ._blocking import run_sync
from ._bridge import perform
from ._callbacks import Callbacks, Table
from ._checks import (
    check_takes,
    check_unchanged,
    context_for_native,
    expect,
    listed,
    session_id,
    signature_of,
    string,
)
from ._errors import ConfigError
from ._formats import Formats, answer_format
from ._harness import Harness
from ._result import Answer, Chosen, RunResult
from ._run import Run, prompted

if TYPE_CHECKING:
    from ._context import Context
    from ._messages import Message
    from ._model import ApiKey, Model, ModelSpec
    from ._permissions import Mode, ToolCall, Verdict
    from ._prompt import Prompt
    from ._records import PendingCall, SessionInfo, Status, ToolInfo
    from ._result import ResponseFormat
    from ._scripted import ScriptedModel
    from ._session import Session
    from ._settings import Limits, Price, Store, Subagent

    Instructions = str | Callable[[Context[Any]], str | Awaitable[str]]
    Policy = Callable[[Context[Any], ToolCall], Verdict | str | Awaitable[Verdict | str]]
    Approver = Callable[[Context[Any], PendingCall], Verdict | bool | Awaitable[Verdict | bool | None] | None]


_OF_THE_MODEL = (
    "base_url",
    "api_key_env",
    "api_key",
    "api_key_command",
    "headers",
    "header_env_vars",
    "extra_body",
    "max_output_tokens",
    "temperature",
    "reasoning_effort",
    "price",
    "fallback",
)


class Built:
    """An agent's native part, in one process."""

    def __init__(self, agent: Agent[Any], store: Store | None) -> None:
        self.process = os.getpid()
        self.table = Table(agent.deps_factory)
        self.native = _native.Agent(agent, self.table.enter, store._open() if store else None)


class Agent(Generic[Answer]):
    """A model with its instructions, limits and harness. One agent serves any number of sessions, loops and threads.

    Args:
        model: Such as "mistral-large-4", "anthropic/NAME" or "compatible/NAME"; or a `Model` or a `ScriptedModel`.
        instructions: The system prompt, or a function of `ctx` that gives it for each prompt.
        briefing: With a sandbox, whether the model is told its folder, system, date, network and time limits.
        agents_md: Whether the model gets the AGENTS.md files that apply. Both are on by default.
        name: In traces, and as the durable task queue.
        base_url: Where the provider's API is, in place of its usual address.
        api_key_env: The variable that holds the provider's key, in place of the usual one.
        api_key: The key itself, or a function that gives it and is called before each request.
        api_key_command: A command that prints the key. It runs on the host, and again after a 401.
        headers: Sent with each request.
        header_env_vars: Headers whose values are secrets, each with the variable that holds it.
        extra_body: Merged into the body of each request. `None` removes a member.
        max_output_tokens: The most tokens of one reply, reasoning included.
        fallback: Models to try, in order, when this one fails. They inherit none of its settings.
        max_iterations: The most replies of the model in one turn. It wins over `limits.steps`.
        permission_mode: For a call that no rule covers: "risk", "allow", "ask" or "deny".
        permission_policy: A function of `(ctx, call)` that gives `allow()`, `ask(reason)` or `deny(reason)`.
            The strictest of it and the rules wins.
        on_approval: A function of `(ctx, pending)` that decides a waiting call at once, with `allow()` or
            `deny(reason)`. Without one, or if it gives `None`, the turn stops as "waiting".
        response_format: A type, or a JSON Schema, that the answer must fit. `result.output` then has it.
        deps_factory: A function of `ctx` that makes `ctx.deps` from `ctx.context` and `ctx.owner`, wherever a session
            was opened without `deps`, on a worker too.
        store: Where sessions are kept. The default is memory.
    """

    def __init__(
        self,
        model: str | Model | ScriptedModel,
        *,
        instructions: Instructions | None = None,
        briefing: bool | None = None,
        agents_md: bool | None = None,
        harness: Harness | None = None,
        name: str | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        api_key: ApiKey | None = None,
        api_key_command: Sequence[str] | None = None,
        headers: Mapping[str, str] | None = None,
        header_env_vars: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        max_output_tokens: int | None = None,
        fallback: Iterable[str | Model | ScriptedModel | ModelSpec] = (),
        temperature: float | None = None,
        reasoning_effort: str | None = None,
        max_iterations: int | None = None,
        limits: Limits | None = None,
        price: Price | None = None,
        permission_mode: Mode | None = None,
        permission_policy: Policy | None = None,
        on_approval: Approver | None = None,
        response_format: ResponseFormat[Answer] | None = None,
        deps_factory: Callable[[Context[Any]], object] | None = None,
        subagents: Iterable[Subagent] = (),
        store: Store | None = None,
    ) -> None:
        self.model = model
        self.instructions = instructions
        self.briefing = briefing
        self.agents_md = agents_md
        self.harness: Harness = expect("harness", harness, "Harness") or Harness()
        self.name = name
        self.base_url = base_url
        self.api_key_env = api_key_env
        self.api_key = api_key
        self.api_key_command = api_key_command
        self.headers = headers
        self.header_env_vars = header_env_vars
        self.extra_body = extra_body
        self.max_output_tokens = max_output_tokens
        self.fallback = tuple(map(_as_spec, listed("fallback", fallback)))
        self.temperature = temperature
        self.reasoning_effort = reasoning_effort
        self.max_iterations = max_iterations
        self.limits: Limits | None = expect("limits", limits, "Limits")
        self.price: Price | None = expect("price", price, "Price")
        self.permission_mode = permission_mode
        self.permission_policy = permission_policy
        self.on_approval = on_approval
        self.response_format = response_format
        self.deps_factory = deps_factory
        self.subagents = tuple(expect("subagents", it, "Subagent") for it in listed("subagents", subagents))
        self.store: Store | None = expect("store", store, "Store")

        check_takes("api_key", api_key)
        check_takes("deps_factory", deps_factory, "ctx")
        check_takes("instructions", instructions, "ctx")
        check_takes("permission_policy", permission_policy, "ctx", "call")
        check_takes("on_approval", on_approval, "ctx", "pending")
        self._file: _native.ConfigFile | None = getattr(self, "_file", None)
        self._keeps_files_model: bool = getattr(self, "_keeps_files_model", True)
        if not isinstance(model, str):
            expect("model", model, "Model", "ScriptedModel")
        if response_format is None and self._file is not None:
            response_format = self._file.output_schema()
        self._answer = answer_format(response_format)
        self._output_schema = self._answer and self._answer.schema
        self._has_validators = self._answer is not None and not self._answer.is_plain
        # Built now so that a mistake is raised here. A store is opened only on first use.
        built = Built(self, None)
        self._in_processes = {} if store else {built.process: built}
        self._is_made = True

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **more: Any) -> Agent[Any]:
        """The agent that a hame.toml defines. The file is trusted: it can start programs.

        `more` takes the arguments of `Harness`, which add to the file's, and those of `Agent`, which replace them.
        """
        if wrong := sorted({"model", "harness"} & set(more)):
            raise ConfigError(f"from_file takes no {wrong[0]}; use Agent(model=…, harness=Harness.from_file(…))")
        slots = signature_of(Harness).parameters
        agent, file = cls.__new__(cls), _native.ConfigFile(path, True)
        harness = Harness(**{slot: more.pop(slot) for slot in slots if slot in more})._with_file(path, file)
        agent._file = file
        Agent.__init__(agent, file.model or "", harness=harness, **more)
        return agent

    def copy(self, **changes: Any) -> Agent[Any]:
        """An agent like this one, but for these arguments, such as a `ScriptedModel` in a test.

        Another model inherits none of this one's address, key, headers, options, price and fallbacks.
        """
        settings = {name: getattr(self, name) for name in signature_of(Agent).parameters}
        if "model" in changes:
            settings = {name: value for name, value in settings.items() if name not in _OF_THE_MODEL}
        agent = Agent.__new__(type(self))
        agent._file = self._file
        agent._keeps_files_model = self._keeps_files_model and "model" not in changes
        Agent.__init__(agent, **settings | changes)
        return agent

    @overload
    def run(
        self, prompt: Prompt, *, context: Any = None, deps: Any = None, response_format: None = None
    ) -> Run[Answer]: ...
    @overload
    def run(
        self, prompt: Prompt, *, context: Any = None, deps: Any = None, response_format: ResponseFormat[Chosen]
    ) -> Run[Chosen]: ...
    def run(self, prompt: Prompt, *, context: Any = None, deps: Any = None, response_format: Any = None) -> Run[Any]:
        """Runs one turn in a new session. With no store, that session is kept only if it waits for an approval.

        Await it for the result, or read its events with `async for`. See `create_session` for `context` and `deps`,
        and `Session.run` for `response_format`.
        """
        formats = Formats(answer_format(response_format))
        stored = context_for_native(context)
        return Run(self, deps, lambda: self._built().native.for_one_turn(stored), prompted(prompt, formats), formats)

    @overload
    def run_sync(
        self, prompt: Prompt, *, context: Any = None, deps: Any = None, response_format: None = None
    ) -> RunResult[Answer]: ...
    @overload
    def run_sync(
        self, prompt: Prompt, *, context: Any = None, deps: Any = None, response_format: ResponseFormat[Chosen]
    ) -> RunResult[Chosen]: ...
    def run_sync(
        self, prompt: Prompt, *, context: Any = None, deps: Any = None, response_format: Any = None
    ) -> RunResult[Any]:
        """`run`, for a script or a notebook."""
        return run_sync(self.run(prompt, context=context, deps=deps, response_format=response_format))

    async def create_session(
        self,
        id: str | None = None,
        *,
        context: Any = None,
        deps: Any = None,
        workspace: str | os.PathLike[str] | None = None,
        owner: str | None = None,
        messages: Iterable[Message | Mapping[str, Any]] | None = None,
    ) -> Session[Answer]:
        """Begins a session of many turns. Close it, or use `async with`, to end its sandbox.

        A session keeps its context, workspace and owner wherever it is opened. Naming another context or workspace
        changes it, which is refused while a turn is unfinished.

        Args:
            id: If a session has it already, that one goes on. The default is a new, random one.
            context: JSON that is stored with the session, for `ctx.context`. The model never sees it.
            deps: Any live object, for `ctx.deps`. It is never stored.
            workspace: A folder to work in, in place of the sandbox's own.
            owner: Whose it is. One that is someone else's raises `SessionNotFound`.
            messages: A conversation to begin with, as `Message`s or as the dicts of OpenAI's chat API.
        """
        return await self._open(
            None, id, existing=False, context=context, deps=deps, workspace=workspace, owner=owner, messages=messages
        )

    async def open_session(
        self, id: str, *, deps: Any = None, workspace: str | os.PathLike[str] | None = None, owner: str | None = None
    ) -> Session[Answer]:
        """Opens a session that exists, and is `owner`'s if that is given. It raises `SessionNotFound` otherwise."""
        return await self._open(None, session_id(id), existing=True, deps=deps, workspace=workspace, owner=owner)

    async def sessions(
        self,
        status: Status | None = None,
        *,
        owner: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[SessionInfo]:
        """The sessions that have this status and owner, or all of them; the latest first.

        `limit` is the size of a page, and `after` the id of the last session on the page before.
        """
        return await self._list(None, status, owner, limit, after)

    async def _open(
        self,
        store: _native.Store | None,
        id: str | None,
        *,
        existing: bool,
        context: Any = None,
        deps: Any = None,
        workspace: str | os.PathLike[str] | None = None,
        owner: str | None = None,
        messages: Iterable[Message | Mapping[str, Any]] | None = None,
    ) -> Session[Answer]:
        from ._importing import messages_for_native
        from ._session import Session

        wanted = {
            "id": None if id is None else session_id(id),
            "existing": existing,
            "messages": None if messages is None else messages_for_native(messages),
            "context": context_for_native(context),
            "workspace": None if workspace is None else os.fspath(workspace),
            "owner": None if owner is None else string("owner", owner),
        }
        return Session(self, await perform(lambda job: self._built().native.open(job, store, wanted)), deps)

    async def _list(
        self,
        store: _native.Store | None,
        status: Status | None,
        owner: str | None,
        limit: int | None,
        after: str | None,
    ) -> list[SessionInfo]:
        from ._records import SessionInfo

        if limit is not None and (type(limit) is not int or limit < 0):
            raise ConfigError(f"limit is a whole number, zero or more, not {limit!r}")
        wanted = {
            "status": None if status is None else string("status", status),
            "owner": None if owner is None else string("owner", owner),
            "limit": limit,
            "after": None if after is None else session_id(after),
        }
        found = await perform(lambda job: self._built().native.sessions(job, store, wanted))
        return [SessionInfo._from_json(info) for info in found]

    async def tools(self, *, deps: Any = None) -> list[ToolInfo]:
        """Every tool, with its source, risk, verdict and cost. This connects to the MCP servers."""
        from ._records import ToolInfo, from_json

        built = self._built()
        found = await perform(built.native.tools, Callbacks(built.table, deps).serve)
        return [from_json(ToolInfo, info) for info in found]

    async def accept_tools(self, *, context: Any = None, deps: Any = None) -> dict[str, str]:
        """Accepts the MCP tools that had changed and so were withheld, and gives the diff of each by its name.

        Pins are kept for each credential, so give the `context` from which a header function picks the user's.
        """
        built = self._built()
        stored = context_for_native(context)
        return dict(
            await perform(lambda job: built.native.accept_tools(job, stored), Callbacks(built.table, deps).serve)
        )

    def check(self) -> None:
        """Raises `ConfigError` unless the definition is sound and its keys are set. It starts nothing."""
        self._built().native.check()

    def _built(self) -> Built:
        # The child of a fork has none of the threads and connections of its parent's.
        built = self._in_processes.get(os.getpid())
        return built or self._in_processes.setdefault(os.getpid(), Built(self, self.store))

    def __setattr__(self, name: str, value: object) -> None:
        check_unchanged(self, Agent, name)
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        name = f"name={self.name!r}, " if self.name else ""
        return f"Agent({name}model={self.model!r}, harness={self.harness!r})"


def _as_spec(model: str | Model | ScriptedModel | ModelSpec) -> ModelSpec:
    from ._model import as_spec

    return as_spec(model)
