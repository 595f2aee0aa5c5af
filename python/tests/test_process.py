"""The package as part of a process: scripts, notebooks, threads, forks, signals and exits."""

import asyncio
import concurrent.futures
import gc
import os
import signal

import pytest
from scenes import LONG_COMMAND, agent_of, command_has_ended, command_has_started, eventually

import hame

BUSY_AGENT = f"""
import asyncio, os, sys, threading, time, hame

def block() -> str:
    open("started", "w").close()
    time.sleep(600)

reply = hame.Reply.call("bash", command={LONG_COMMAND!r}) if "command" in sys.argv else hame.Reply.call("block")
harness = hame.Harness(sandbox=hame.Unconfined(), tools=[block])
agent = hame.Agent(hame.ScriptedModel([reply]), harness=harness, permission_mode="allow")

async def in_a_notebook():
    agent.run_sync("go")
"""


async def test_run_sync_works_while_a_loop_is_running():
    assert agent_of().run_sync("go").text == "Done."


def test_one_agent_serves_many_threads_and_loops_and_leaves_no_descriptor_open():
    agent = agent_of(*["Done."] * 40)
    agent.run_sync("first")
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: asyncio.run(agent.run("go")).text, range(40))) == {"Done."}
    eventually(lambda: gc.collect() >= 0 and len(os.listdir("/dev/fd")) <= before)


def test_a_run_that_is_never_awaited_warns():
    with pytest.warns(RuntimeWarning, match="never awaited"):
        agent_of().run("go")
    agent_of().run("go").close()


async def hold():
    await asyncio.Event().wait()


async def test_a_run_that_is_taken_to_another_loop_says_so():
    run = agent_of(hame.Reply.call("hold"), tools=[hold]).run("go")
    await anext(run)
    with pytest.raises(hame.Refused, match="another event loop"):
        hame.run_sync(run)
    await run.aclose()


def test_a_session_goes_on_after_a_stream_was_left_on_a_loop_that_has_closed():
    async def glance():
        async for event in session.run("go"):
            if event.type == "tool_call":
                return

    session = hame.run_sync(agent_of(hame.Reply.call("hold"), "Done.", tools=[hold]).create_session())
    asyncio.run(glance())
    assert session.run_sync("never mind").text == "Done."


def test_a_tool_can_end_the_program(python):
    python("""
        import sys, hame

        harness = hame.Harness(tools=[hame.tool(lambda: sys.exit(), name="leave")])
        hame.Agent(hame.ScriptedModel([hame.Reply.call("leave"), "Done."]), harness=harness).run_sync("go")
        sys.exit("it went on")
    """)


@pytest.mark.parametrize("work", ["command", "function"])
@pytest.mark.parametrize(
    "line", ["agent.run_sync('go')", "asyncio.new_event_loop().run_until_complete(in_a_notebook())"]
)
def test_ctrl_c_ends_the_program_and_its_command(start, line, work):
    # A shell ignores SIGINT in what it starts in the background, and Python would inherit that.
    process = start(work, source=f"import signal; signal.signal(2, signal.default_int_handler)\n{BUSY_AGENT}{line}")
    eventually(command_has_started)
    process.send_signal(signal.SIGINT)
    complaints = process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGINT and complaints.endswith("KeyboardInterrupt\n"), complaints
    eventually(lambda: work == "function" or command_has_ended())


@pytest.mark.parametrize("work", ["command", "function"])
def test_the_interpreter_exits_in_the_middle_of_a_turn(python, work):
    python(
        BUSY_AGENT
        + "threading.Thread(target=agent.run_sync, args=('go',), daemon=True).start()\n"
        + "while not os.path.exists('started'): time.sleep(0.01)\n",
        work,
    )
    eventually(lambda: work == "function" or command_has_ended())


def test_the_interpreter_exits_while_many_turns_call_into_it(python, server):
    server.script = lambda request: ("count", {"step": len(request["messages"])})
    python("""
        import asyncio, threading, hame

        enough = threading.Semaphore(0)

        def count(step: int) -> int:
            enough.release()
            return step

        async def many():
            agent = hame.Agent("mistral/m", harness=hame.Harness(tools=[count]))
            await asyncio.gather(*(agent.run("go") for _ in range(20)))

        threading.Thread(target=asyncio.run, args=(many(),), daemon=True).start()
        for _ in range(50):
            enough.acquire()
    """)


def test_an_agent_works_on_both_sides_of_a_fork(python, server):
    printed = python("""
        import os, signal, sys, warnings, hame

        warnings.simplefilter("ignore", DeprecationWarning)
        agent = hame.Agent("mistral/m", harness=hame.Harness(tools=[hame.tool(lambda: "pong", name="ping")]))
        agent.run_sync("before")
        if not os.fork():
            signal.alarm(60)
            print("child", agent.run_sync("go").text)
            sys.exit()
        print("parent", os.wait()[1], agent.run_sync("go").text)
    """)
    assert printed == "child Done.\nparent 0 Done."


def test_a_plain_run_imports_none_of_the_heavy_modules(python, server):
    printed = python("""
        import sys, hame

        hame.Agent("mistral/m", harness=hame.Harness(tools=[hame.tool(lambda: "pong", name="ping")])).run_sync("go")
        print({"json", "datetime", "pydantic", "hame.events", "hame._hooks", "hame._sandbox"} & set(sys.modules))
    """)
    assert printed == "set()"


def test_the_package_carries_the_command(start):
    version, wrong = start("-m", "hame", "--version"), start("-m", "hame", "nonsense")
    assert version.communicate()[0].strip() == f"hame {hame.__version__}"
    assert "nonsense" in wrong.communicate()[1] and wrong.returncode == 2
