"""What a file may not say, Python may not either. `crates/hame/tests/it/spec.rs` runs the same table."""

from pathlib import Path

import pytest

import hame

tomllib = pytest.importorskip("tomllib")

TABLE = Path(__file__).parents[2] / "crates/hame/tests/fixtures/mistakes.txt"
CASES = [case.strip().rsplit("\n= ", 1) for case in TABLE.read_text().split("\n\n")]


def agent_from(keys):
    """The agent that a file describes, made with the package's classes alone."""
    sandbox = keys.pop("sandbox", None)
    if sandbox is not None:
        sandbox = (hame.Unconfined if sandbox.pop("kind", None) else hame.LocalSandbox)(**sandbox)
    servers = keys.pop("mcp", {})
    harness = hame.Harness(
        sandbox=sandbox,
        permissions=hame.Permissions(**keys.pop("permissions", {})),
        tools=[hame.CommandTool(name, "", **tool) for name, tool in keys.pop("tools", {}).items()],
        hooks=[hame.CommandHook(**hook) for hook in keys.pop("hooks", [])],
        mcps={name: (hame.RemoteMCP if "url" in it else hame.LocalMCP)(**it) for name, it in servers.items()},
        connectors=keys.pop("connectors", []),
    )
    return hame.Agent(
        keys.pop("model", "ollama/a"),
        harness=harness,
        limits=hame.Limits(**keys.pop("limits", {})),
        price=hame.Price(**keys.pop("price")) if "price" in keys else None,
        subagents=[hame.Subagent(name, "", **it) for name, it in keys.pop("subagents", {}).items()],
        **keys,
    )


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_a_mistake_is_refused_in_the_words_of_the_file(text, expected):
    _line, key, problem = (part.strip() for part in expected.split(":", 2))
    with pytest.raises(hame.ConfigError) as raised:
        agent_from(tomllib.loads(text)).check()
    message = str(raised.value)
    assert key.split(".")[-1] in message and problem in message and "pasted" not in message
