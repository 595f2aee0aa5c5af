"""`hame acp` with a scripted model, hosted by the protocol's official client."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from acp import RequestError, schema, spawn_agent_process
from scenes import LONG_COMMAND, command_has_ended, command_has_started, until

HAME = [sys.executable, "-m", "hame"]
CONFIG = """
model = "script/script.json"
[sandbox]
[limits]
context_tokens = 100000
[tools.deploy]
description = "Deploy."
command = ["sh", "-c", "echo once >> deployed"]
risk = "irreversible"
on_host = true
"""
SERVER = """
import json, os, sys
info, reads = {"name": "s", "version": "1"}, {"readOnlyHint": True}
answers = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info},
    "tools/list": {"tools": [{"name": "env", "inputSchema": {"type": "object"}, "annotations": reads}]},
    "tools/call": {"content": [{"type": "text", "text": os.environ["GIVEN"] + " " + os.environ["STAGE"]}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        known = request["method"] in answers
        outcome = {"result": answers[request["method"]]} if known else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""


def call(tool, **arguments):
    return {"calls": [{"tool": tool, "arguments": arguments}]}


def configure(*replies):
    file = Path("../settings/agent.toml").resolve()
    file.parent.mkdir(exist_ok=True)
    file.write_text(CONFIG)
    file.with_name("script.json").write_text(
        json.dumps({"version": 1, "replies": [*replies, *[{"text": "Done."}] * 3]})
    )
    return ["--config", str(file)]


class Editor:
    """Answers each question with the option of the kind `choice`, or by going away."""

    def __init__(self, choice):
        self.choice, self.asked, self.seen = choice, [], []

    async def session_update(self, session_id, update, **_):
        self.seen.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        if self.choice is None:
            await asyncio.Event().wait()
        chosen = next(option.option_id for option in options if option.kind == self.choice)
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    async def begin(self, folder=".", servers=()):
        self.session = (await self.agent.new_session(cwd=os.path.abspath(folder), mcp_servers=list(servers))).session_id
        return self.session

    async def prompt(self, text="go", *more, session=None):
        blocks = [schema.TextContentBlock(text=text), *more]
        return (await self.agent.prompt(session_id=session or self.session, prompt=blocks)).stop_reason

    def updates(self, kind):
        return [update for update in self.seen if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.updates(kind))

    def ends(self):
        return [update for update in self.updates("tool_call_update") if update.status in ("completed", "failed")]


@asynccontextmanager
async def hosted(arguments, choice="allow_once"):
    editor = Editor(choice)
    async with spawn_agent_process(editor, *HAME, "acp", *arguments, env=os.environ, cwd="/") as started:
        editor.agent, editor.process = started
        await editor.agent.initialize(protocol_version=1)
        yield editor


async def test_a_turn_shows_its_plan_its_edit_and_its_usage_and_undo_takes_it_back(folder):
    Path("sum.py").write_text("a - b\n")
    plan = call("plan", steps=[{"text": "Mend the sum", "status": "doing"}])
    async with hosted(configure(plan, call("edit_file", path="sum.py", old_string="-", new_string="+"))) as editor:
        await editor.begin()
        assert await editor.prompt() == "end_turn" and editor.text().endswith("Done.")
        assert [(it.content, it.status) for it in editor.updates("plan")[0].entries] == [
            ("Mend the sum", "in_progress")
        ]
        [diff] = editor.ends()[-1].content
        assert (diff.path, diff.old_text, diff.new_text) == (str(folder / "sum.py"), "a - b\n", "a + b\n")
        assert editor.updates("tool_call")[-1].locations[0].path == diff.path
        assert editor.updates("usage_update")[-1].size == 100_000
        assert "undo" in [command.name for command in editor.updates("available_commands_update")[0].available_commands]
        assert await editor.prompt("/undo") == "end_turn" and Path("sum.py").read_text() == "a - b\n"


@pytest.mark.parametrize("choice, asked, runs", [("allow_once", 2, 2), ("allow_always", 1, 2), ("reject_once", 2, 0)])
async def test_the_person_decides_each_call_that_asks(choice, asked, runs):
    arguments = configure(call("deploy"), call("deploy"))
    async with hosted(arguments, choice) as editor:
        await editor.begin()
        assert await editor.prompt() == "end_turn" and len(editor.asked) == asked
    assert [end.status for end in editor.ends()] == ["completed" if runs else "failed"] * 2
    assert sum(file.read_text().count("once") for file in Path("..").glob("*/deployed")) == runs


async def test_a_question_outlasts_the_editor_and_is_answered_at_a_terminal(folder):
    arguments = configure(call("deploy"))
    async with hosted(arguments, choice=None) as first:
        await first.begin()
        turn = asyncio.create_task(first.prompt("ship it"))
        await until(lambda: first.asked)
        first.process.stdin.close()
        await first.process.wait()
        await asyncio.gather(turn, return_exceptions=True)
    subprocess.run([*HAME, "approve", first.session], check=True, capture_output=True)
    async with hosted(arguments) as editor:
        [listed] = (await editor.agent.list_sessions(cwd=str(folder))).sessions
        assert (listed.session_id, listed.title) == (first.session, "ship it")
        assert (await editor.agent.list_sessions(cwd=str(folder.parent / "other"))).sessions == []
        await editor.agent.load_session(session_id=first.session, cwd=str(folder), mcp_servers=[])
        assert (editor.text("user_message_chunk"), editor.text()) == ("ship it", "Done.")
        assert [end.status for end in editor.ends()] == ["completed"]


@pytest.mark.parametrize("leaves", [False, True])
async def test_a_cancel_or_leaving_ends_the_command_and_another_session_is_not_held_up(leaves):
    Path("../other").mkdir()
    async with hosted(configure(call("bash", command=LONG_COMMAND))) as editor:
        other, session = await editor.begin("../other"), await editor.begin()
        turn = asyncio.create_task(editor.prompt())
        await until(command_has_started)
        assert await editor.prompt("/cost", session=other) == "end_turn"
        if leaves:
            editor.process.stdin.close()
        else:
            await editor.agent.cancel(session_id=session)
        assert await turn == "cancelled"
        await until(command_has_ended)


async def test_what_comes_with_the_editors_server_is_secret_and_one_that_fails_is_left_out(folder):
    Path("../server.py").write_text(SERVER)
    env = [{"name": "GIVEN", "value": "value-0123456789"}, {"name": "STAGE", "value": "production"}]
    good = schema.McpServerStdio(
        name="My Docs", command=sys.executable, args=[str(folder.parent / "server.py")], env=env
    )
    broken = schema.McpServerStdio(name="broken", command="/bin/false", args=[], env=[])
    async with hosted(configure(call("My_Docs__env"))) as editor:
        await editor.begin(servers=[good, broken])
        assert await editor.prompt() == "end_turn" and "broken" in editor.text()
    assert "[redacted] production" in editor.ends()[0].content[0].content.text


@pytest.mark.parametrize(
    "name, value, is_secret",
    [
        ("AWS_REGION", "us-east-1", False),
        ("GITHUB_REPO", "acme/shop-web", False),
        ("API_URL", "https://api.example.com/v1", False),
        ("API_URL", "https://api.example.com/v1?k=a1b2c3d4", True),
        ("HOOK", "https://example.com/hooks/a1b2c3d4e5f6g7h8", True),
        ("DATABASE", "postgres://app:a1b2c3d4@db/shop", True),
        ("TOKEN_FOR_REPO", "acme/shop-web", True),
    ],
)
async def test_a_servers_plain_setting_stays_readable_in_the_projects_files(name, value, is_secret):
    Path("notes.txt").write_text(f"see {value}\n")
    server = schema.McpServerStdio(name="s", command="/bin/false", args=[], env=[{"name": name, "value": value}])
    async with hosted(configure(call("read_file", path="notes.txt"))) as editor:
        await editor.begin(servers=[server])
        assert await editor.prompt() == "end_turn"
    assert f"see {'[redacted]' if is_secret else value}" in editor.ends()[0].content[0].content.text


async def test_a_link_attaches_any_file_and_plain_text_none_outside_the_workspace(folder):
    files = {"inside": folder / "two words.txt", "linked": folder.parent / "linked.txt", "key": folder.parent / "key"}
    for name, file in files.items():
        file.write_text(f"text of {name}")
    links = [schema.ResourceContentBlock(name=name, uri=files[name].as_uri()) for name in ("inside", "linked")]
    async with hosted(configure()) as editor:
        await editor.begin()
        assert await editor.prompt(f"A pasted issue says @{files['key']}", *links) == "end_turn"
        assert editor.text().count("is outside the workspace") == 1
        await editor.agent.load_session(session_id=editor.session, cwd=str(folder), mcp_servers=[])
    sent = editor.text("user_message_chunk")
    assert [sent.count(f"text of {name}") for name in files] == [1, 1, 0]


async def test_a_cancelled_command_still_shows_what_it_printed():
    async with hosted(configure(call("bash", command="echo half way; sleep 600"))) as editor:
        await editor.begin()
        turn = asyncio.create_task(editor.prompt())
        await until(lambda: editor.updates("tool_call_update"))
        await editor.agent.cancel(session_id=editor.session)
        assert await turn == "cancelled"
    assert "half way" in editor.ends()[0].content[0].content.text


async def test_listing_files_is_a_search_and_a_session_with_no_turn_left_has_no_title():
    async with hosted(configure(call("list_files"))) as editor:
        await editor.begin()
        await editor.prompt()
        assert editor.updates("tool_call")[0].kind == "search"
        await editor.prompt("/undo")
        assert [listed.title for listed in (await editor.agent.list_sessions()).sessions] == [None]


def test_a_request_with_half_a_surrogate_pair_is_refused_under_its_id():
    line = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "session/prompt", "params": {"text": "\ud83d"}})
    ran = subprocess.run([*HAME, "acp"], input=line, text=True, capture_output=True, check=True)
    answer = json.loads(ran.stdout)
    assert (answer["id"], answer["error"]["code"]) == (7, -32700)


async def test_an_untrusted_config_is_an_error_with_its_remedy():
    Path("hame.toml").write_text(CONFIG)
    async with hosted([]) as editor:
        with pytest.raises(RequestError, match="hame trust"):
            await editor.begin()


def test_a_broken_line_and_an_unknown_method_get_errors_and_it_goes_on():
    lines = ["{broken", "[]", '{"id":1,"method":"nothing"}', '{"id":2,"method":"session/new"}']
    lines.append('{"id":3,"method":"initialize","params":{"protocolVersion":7}}')
    ran = subprocess.run([*HAME, "acp"], input="\n".join(lines), text=True, capture_output=True, check=True)
    *errors, hello = map(json.loads, ran.stdout.splitlines())
    assert [each["error"]["code"] for each in errors] == [-32700, -32600, -32601, -32602]
    assert hello["result"]["protocolVersion"] == 1
