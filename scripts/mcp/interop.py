"""Checks the hame binary against servers that others wrote.

usage: python3 scripts/mcp/interop.py [everything|filesystem|memory|sdk]…

It installs each under .tools on first use. The model is scripted.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from hame_command import ROOT, Hame, Json

TOOLS = ROOT / ".tools/mcp-servers"
REFERENCE_VERSION = "2026.8.31"
SDK_VERSION = "2.4.1"

# A tool, its arguments, the status of its result, and a part of its output.
Case = tuple[str, Json, str, str]


def reference(name: str) -> str:
    program = TOOLS / name / f"node_modules/.bin/mcp-server-{name}"
    if not program.exists():
        package = f"@modelcontextprotocol/server-{name}@{REFERENCE_VERSION}"
        subprocess.run(["npm", "install", "--silent", "--prefix", TOOLS / name, package], check=True)
    return str(program)


def check(title: str, hame: Hame, cases: list[Case]) -> list[Json]:
    listed = len(hame.tools())
    events = hame.run([(tool, arguments) for tool, arguments, _, _ in cases])
    results = [event for event in events if event["type"] == "tool_result"]
    for (tool, _, status, part), result in zip(cases, results, strict=True):
        if result["status"] != status or part not in result["output"]:
            sys.exit(f"{title}: {tool} should be {status} with {part!r}, and gave {result}")
    print(f"{title}: {listed} tools listed, {len(cases)} calls as expected")
    return events


def everything(folder: Path) -> None:
    cases: list[Case] = [
        ("echo", {"message": "é 日本"}, "ok", "é 日本"),
        ("get-sum", {"a": 2, "b": 3}, "ok", "5"),
        ("get-sum", {"a": "two", "b": 3}, "error", "a:"),
        ("get-tiny-image", {}, "ok", "[image 1: image/png]"),
        ("get-annotated-message", {"messageType": "success"}, "ok", "success"),
        ("get-structured-content", {"location": "Chicago"}, "ok", "temperature"),
        ("get-resource-links", {"count": 2}, "ok", "[link to demo://"),
        ("get-resource-reference", {"resourceType": "Text", "resourceId": 1}, "ok", "plaintext resource"),
        ("get-resource-reference", {"resourceType": "Blob", "resourceId": 2}, "ok", "[resource demo://"),
        ("trigger-long-running-operation", {"duration": 0.6, "steps": 3}, "ok", "completed"),
    ]
    events = check("server-everything", Hame(folder, f"command = {json.dumps([reference('everything')])}"), cases)
    if not any(event["type"] == "progress" for event in events):
        sys.exit("server-everything: no progress was reported")


def filesystem(folder: Path) -> None:
    (files := folder / "files").mkdir()
    note = str(files / "note.txt")
    cases: list[Case] = [
        ("write_file", {"path": note, "content": "one\n"}, "ok", "note.txt"),
        ("edit_file", {"path": note, "edits": [{"oldText": "one", "newText": "two"}]}, "ok", "+two"),
        ("read_text_file", {"path": note}, "ok", "two"),
        ("list_directory", {"path": str(files)}, "ok", "note.txt"),
        ("read_text_file", {"path": str(folder / "hame.toml")}, "error", "outside allowed"),
    ]
    check("server-filesystem", Hame(folder, f"command = {json.dumps([reference('filesystem'), str(files)])}"), cases)


def memory(folder: Path) -> None:
    server = f'command = {json.dumps([reference("memory")])}\nenv = ["MEMORY_FILE_PATH"]'
    hame = Hame(folder, server, MEMORY_FILE_PATH=str(folder / "memory.jsonl"))
    entity = {"name": "hame", "entityType": "harness", "observations": ["speaks MCP"]}
    check("server-memory", hame, [("create_entities", {"entities": [entity]}, "ok", "hame")])
    check("server-memory, started again", hame, [("search_nodes", {"query": "harness"}, "ok", "speaks MCP")])


def sdk(folder: Path) -> None:
    python = TOOLS / "sdk/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", TOOLS / "sdk"], check=True)
    subprocess.run([python, "-m", "pip", "install", "-qq", f"mcp=={SDK_VERSION}"], check=True)
    command = [str(python), str(Path(__file__).resolve().with_name("sdk_server.py"))]
    cases: list[Case] = [
        ("grow", {}, "ok", "growing"),
        ("revision", {}, "ok", "2026-07-28"),
        ("add", {"a": 2, "b": 3}, "ok", "5"),
        ("picture", {}, "ok", "[image 1: image/gif]"),
        ("fail", {}, "error", "fail"),
        ("new_tool", {}, "ok", "grown"),
    ]
    check("Python SDK, stdio", Hame(folder, f"command = {json.dumps(command)}"), cases)

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server = subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None and not is_listening(port):
            time.sleep(0.1)
        check("Python SDK, HTTP", Hame(folder, f'url = "http://127.0.0.1:{port}/mcp"'), cases)
    finally:
        server.kill()
        server.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    servers: dict[str, Callable[[Path], None]] = {each.__name__: each for each in (everything, filesystem, memory, sdk)}
    for name in sys.argv[1:] or servers:
        with tempfile.TemporaryDirectory() as temporary:
            servers[name](Path(temporary).resolve())
