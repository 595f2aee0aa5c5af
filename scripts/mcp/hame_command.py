"""Runs the hame binary against one MCP server, with a scripted model that makes the calls it is given."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]
ROOT = Path(__file__).resolve().parents[2]
HAME = os.path.abspath(os.environ.get("HAME", ROOT / "target/debug/hame"))


class Hame:
    """A home and a config in `folder`. `server` is the body of the table `[mcp.it]`, and may be followed by others."""

    def __init__(self, folder: Path, server: str, **env: str) -> None:
        self._config, self._script = folder / "hame.toml", folder / "script.json"
        self._env = {**os.environ, "HAME_HOME": str(folder / "state"), **env}
        self._config.write_text(f'model = "script/script.json"\n[permissions]\ndefault = "allow"\n[mcp.it]\n{server}\n')
        self._play([])

    def _play(self, calls: list[tuple[str, Json]]) -> None:
        replies = [{"calls": [{"tool": f"it__{tool}", "arguments": arguments}]} for tool, arguments in calls]
        self._script.write_text(json.dumps({"version": 1, "replies": [*replies, {"text": "done"}]}))

    def command(self, name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        argv = [HAME, name, "--config", str(self._config), *arguments]
        return subprocess.run(
            argv, env=self._env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )

    def tools(self) -> list[str]:
        """The server's tools, or an error with what hame said."""
        listed = self.command("tools")
        if listed.returncode:
            raise RuntimeError(listed.stderr)
        return [line.split()[0].removeprefix("it__") for line in listed.stdout.splitlines() if line.startswith("it__")]

    def run(self, calls: list[tuple[str, Json]]) -> list[Json]:
        """The events of one turn, or an error with what hame said."""
        self._play(calls)
        ran = self.command("run", "--json", "go")
        if ran.returncode:
            raise RuntimeError(ran.stdout + ran.stderr)
        return [json.loads(line) for line in ran.stdout.splitlines()]
