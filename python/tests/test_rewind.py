"""Going back, with no store."""

from pathlib import Path

import pytest
from scenes import agent_of, call

import hame


async def test_a_turn_and_its_hooks_are_listed_diffed_rewound_and_brought_back():
    class Formatter(hame.Hook):
        async def post_agent_turn(self, ctx, answer):
            Path("formatted").write_text("")

    Path("app.py").write_text("only copy\n")
    agent = agent_of(call("bash", command="rm app.py"), sandbox=hame.LocalSandbox(), hooks=[Formatter()])
    async with await agent.create_session() as session:
        assert (await session.run("go")).changed == ["app.py", "formatted"]
        assert "\n-only copy\n" in (await session.diff(1)).patch
        assert (await session.rewind()).restored == [Path("app.py"), Path("formatted")]
        assert Path("app.py").read_text() == "only copy\n"
        assert await session.write_files_before_rewind("../before") == {}
        assert [file.name for file in Path("../before").iterdir()] == ["formatted"]
        assert (await session.undo_rewind()).turns == 1 and not Path("app.py").exists()
        with pytest.raises(hame.ConfigError):
            await session.diff(-1)
