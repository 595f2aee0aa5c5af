"""Functions that run in the sandbox, the sandbox from a tool, and a sandbox written in Python."""

import asyncio
import json
import os
from pathlib import Path

import pytest
from scenes import LONG_COMMAND, agent_of, call, command_has_ended, command_has_started, results_of, until

import hame

LIMIT = 3


async def test_a_sandbox_tool_runs_inside_and_its_exception_is_an_error(tmp_path):
    (tmp_path / "private").write_text("")
    Path("json.py").write_text("raise SystemExit('a file of the workspace was imported')")

    @hame.SandboxTools.tool(risk="read")
    async def probe(path: str, times: int = LIMIT) -> dict[str, object]:
        import os

        class Lines:
            text = """a
        b"""

        print("noise")
        return {"visible": os.path.exists(path), "share": 6 // times, "text": Lines.text}

    calls = call("probe", path=str(tmp_path / "private")).and_call("probe", path="x", times=0)
    found, failed = await results_of(calls, tools=[probe], sandbox=hame.LocalSandbox())
    assert json.loads(found) == {"visible": False, "share": 2, "text": "a\n        b"}
    assert failed.startswith("error") and "ZeroDivisionError" in failed and "6 // times" in failed


def test_a_function_that_cannot_be_sent_says_so_at_once():
    nearby = 1

    def uses_a_module():
        return [os.getcwd() for _ in range(2)]

    def uses_a_closure():
        return nearby

    def takes_a_context(ctx: hame.Context): ...
    def takes_a_path(path: Path): ...
    def has_a_live_default(stream=os): ...

    typed_in = {}
    exec("def typed_in(): ...", typed_in)
    for function, words in [
        (uses_a_module, "uses os from outside"),
        (uses_a_closure, "uses nearby from outside"),
        (takes_a_context, "lives in this process"),
        (takes_a_path, "strings, numbers"),
        (has_a_live_default, "as a literal"),
        (lambda: 1, "plain `def`"),
        (typed_in["typed_in"], "source cannot be found"),
    ]:
        with pytest.raises(hame.ConfigError, match=words):
            hame.SandboxTools.tool(function)


async def test_a_tool_reaches_the_sandbox_through_ctx_until_it_returns():
    kept = []

    async def shout(ctx: hame.Context) -> str:
        kept.append(ctx)
        await ctx.write_file("in/a", "quiet")
        done = await ctx.exec(["sh", "-c", "cat in/a - | tr a-z A-Z > b; echo e >&2; exit 3"], stdin=b" words")
        for argv, words in [("ls -l", "takes a list"), ([], "is empty")]:
            with pytest.raises(hame.ConfigError, match=words):
                await ctx.exec(argv)
        with pytest.raises(OSError, match="cannot start"):
            await ctx.exec([Path("./absent")])
        with pytest.raises(FileNotFoundError, match="absent"):
            await ctx.read_file("absent")
        return f"{done} {await ctx.read_file('b')}"

    results = await results_of(call("shout"), tools=[shout], sandbox=hame.LocalSandbox())
    assert results == ["Completed(code=3, stdout=b'', stderr=b'e\\n') b'QUIET WORDS'"]
    with pytest.raises(hame.Refused, match="over"):
        await kept[0].exec(["true"])


async def test_command_tools_and_hooks_run_as_in_a_config():
    tools = [hame.CommandTool("cat", "Echoes.", ["cat"], parameters={"properties": {"a": {"type": "integer"}}})]
    hooks = [hame.CommandHook("pre_tool_call", ["sh", "-c", "echo no shell; exit 1"], tools=["bash"], on_host=True)]
    calls = call("cat", a=1).and_call("bash", command="true")
    echoed, blocked = await results_of(calls, tools=tools, hooks=hooks, sandbox=hame.LocalSandbox())
    assert json.loads(echoed) == {"a": 1} and "no shell" in blocked


async def test_cancelling_the_task_ends_the_command():
    task = asyncio.create_task(agent_of(call("bash", command=LONG_COMMAND), sandbox=hame.LocalSandbox()).run("go"))
    await until(command_has_started)
    assert not command_has_ended()
    task.cancel()
    await until(command_has_ended)


async def test_closing_a_session_ends_what_it_left_running():
    command = "exec 9>alive; flock 9; sleep 600 &"
    async with await agent_of(call("bash", command=command), sandbox=hame.LocalSandbox()).create_session() as session:
        await session.run("go")
        assert not command_has_ended()
    await until(command_has_ended)


class Folder(hame.Sandbox, hame.Workspace):
    """It confines nothing, and stands in for a hosted sandbox's SDK."""

    setup = "echo ready > set-up"

    def __init__(self):
        self.root, self.log = os.getcwd(), []

    async def start(self, needs):
        self.log.append("start")
        return self

    async def exec(self, argv, stdin):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe, stderr=pipe)
        stdout, stderr = await process.communicate(stdin)
        return hame.Completed(process.returncode, stdout, stderr)

    async def close(self):
        await asyncio.sleep(0.01)
        self.log.append("close")


async def test_a_sandbox_written_in_python_serves_the_built_in_tools_and_is_closed():
    sandbox = Folder()
    calls = [call("write_file", path="a", content="one\n"), call("bash", command="cat a set-up; exit 2")]
    assert (await results_of(*calls, sandbox=sandbox))[1] == "one\nready\nexit code 2"
    assert sandbox.log == ["start", "close"]
    async with await agent_of(calls[1], "Done.", calls[1], sandbox=sandbox).create_session() as session:
        await session.run("one")
        await session.run("two")
        assert sandbox.log[2:] == ["start"]
    assert sandbox.log[2:] == ["start", "close"]


async def test_a_sandbox_that_returns_the_wrong_thing_is_told_what_to_return():
    class NoWorkspace(Folder):
        def start(self, needs): ...

    class NoEnding(Folder):
        def exec(self, argv, stdin): ...

    for sandbox, words in [(NoWorkspace(), "a hame.Workspace"), (NoEnding(), "a hame.Completed")]:
        with pytest.raises(hame.TurnFailed, match=words):
            await agent_of(call("bash", command="true"), sandbox=sandbox).run("go")


async def test_a_sandbox_that_cannot_start_fails_the_turn():
    with pytest.raises(hame.TurnFailed, match="must define start") as failure:
        await agent_of(call("bash", command="true"), sandbox=hame.Sandbox()).run("go")
    assert isinstance(failure.value.__cause__, NotImplementedError)
