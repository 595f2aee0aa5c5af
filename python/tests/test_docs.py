"""Every Python example of the README and the docs, against a scripted server."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(path for path in ROOT.glob("docs/*.md") if "```python" in path.read_text())]
# Its example is a tool's program, which test_tutorial.py runs.
PAGES.remove(ROOT / "docs/tutorial.md")

# A page's examples share their names, and may have a bare `await`, as the cells of a notebook do.
NOTEBOOK = """
import ast, asyncio, inspect, sys

loop = asyncio.new_event_loop()
for path in sys.argv[1:]:
    with open(path) as file:
        outcome = eval(compile(file.read(), path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals())
    if inspect.iscoroutine(outcome):
        loop.run_until_complete(outcome)
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_runs(page, request, server, python, tmp_path):
    examples = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    assert examples
    if any("hame.durable" in example for example in examples):
        request.getfixturevalue("cluster")
    paths = [tmp_path / f"example{number}.py" for number in range(len(examples))]
    for path, example in zip(paths, examples, strict=True):
        path.write_text(example)
    python(NOTEBOOK, *paths)
