"""Follows docs/tutorial.md as a reader would: saves its files, runs its commands and compares what they print."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
END_OF_COMMAND = "--- exit code of the page's command:"


def read_page():
    """A shell script that does what the page says, and each of its commands with the output shown for it."""
    script = []
    commands = []
    blocks = re.findall(r"^([^\n]*)\n\n```(\w+)\n(.*?)^```$", PAGE.read_text(), re.M | re.S)
    assert len(blocks) * 2 == PAGE.read_text().count("```")
    for lead_in, language, body in blocks:
        if language == "console":
            for entry in re.split(r"^\$ ", body, flags=re.M)[1:]:
                command, _, shown = entry.partition("\n")
                script += [command, f'echo "{END_OF_COMMAND}$?"']
                commands.append((command, shown))
        else:
            order = re.search(r"(Save this as|Add this to) `(.+)`:$", lead_in)
            assert order, f"the page does not say what to do with this block:\n{body}"
            redirection = ">" if order[1] == "Save this as" else ">>"
            script.append(f"printf %s {shlex.quote(body)} {redirection} {order[2]}")
    return "\n".join(script), commands


def is_as_shown(printed, shown):
    """`…` stands for any text, or alone on a line for any lines. Columns may be of any width."""
    pattern = ""
    for line in shown.splitlines():
        if line == "…":
            pattern += r"(?:.*\n)*"
        else:
            pattern += ".*".join(re.escape(part) for part in re.sub(" +", " ", line).split("…")) + r"\n"
    return re.fullmatch(pattern, re.sub(" +", " ", printed)) is not None


def test_the_tutorial_prints_what_it_shows(tmp_path):
    launcher = tmp_path / "bin/hame"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m hame "$@"\n')
    launcher.chmod(0o755)
    environment = os.environ | {"PATH": f"{launcher.parent}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(tmp_path)}
    script, commands = read_page()

    shell = subprocess.run(
        ["bash", "-c", script],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )

    outcomes = re.findall(rf"(.*?){END_OF_COMMAND}(\d+)\n", shell.stdout, re.S)
    assert len(commands) > 10
    for (command, shown), (printed, code) in zip(commands, outcomes, strict=True):
        assert code == "0", f"$ {command}\n{printed}"
        assert is_as_shown(printed, shown), f"$ {command}\n{printed}\nThe page shows:\n{shown}"
    assert Path("shop/outbox.txt").read_text() == "Lamps are 10% off.\n", "the eval must send nothing"
