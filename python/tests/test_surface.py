"""The public names and signatures, which no release may break.

After adding to them, renew the snapshot with `python python/tests/test_surface.py > python/tests/surface.txt`.
A line that goes, or changes but for a new optional keyword, breaks someone's program.
"""

import ast
import inspect
import json
import re
from pathlib import Path

import hame

ROOT = Path(__file__).parents[2]
MADE_BY_HAME_ALONE = {"Cluster", "DurableSession", "Next", "Run", "Session"}
PROTOCOLS = {"__aenter__", "__aiter__", "__await__", "__call__", "__enter__"}


def public():
    for module in (hame, hame.durable, hame.events):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def members(kind):
    """By name, with `None` for an attribute that only instances have."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.partition(".")[0] == "hame":
            found |= {**dict.fromkeys(inspect.get_annotations(base)), **vars(base)}
    return {name: found[name] for name in sorted(found) if not name.startswith("_") or name in PROTOCOLS}


def signature(function):
    """With no annotations, which each version of Python prints in its own way."""
    parameters = inspect.signature(function).parameters.values()
    bare = [it.replace(annotation=it.empty) for it in parameters if it.name != "self"]
    return f"{inspect.Signature(bare)}{' async' if inspect.iscoroutinefunction(function) else ''}"


def surface():
    for name, value in public():
        if not isinstance(value, type):
            yield name + (signature(value) if inspect.isfunction(value) else "")
        elif not name.endswith(value.__name__):
            yield f"{name} = {value.__name__}"
        else:
            is_made = value.__name__ not in MADE_BY_HAME_ALONE and not issubclass(value, Exception)
            bases = [
                it.__name__ for it in value.__mro__[1:] if it.__name__ in hame.__all__ or issubclass(it, Exception)
            ]
            yield name + (signature(value) if is_made else "") + (f" < {', '.join(bases)}" if bases else "")
            for member in members(value):
                held = getattr(value, member, None)
                yield f"    .{member}{signature(held) if inspect.isroutine(held) else ''}"


def test_the_public_surface_is_that_of_the_snapshot():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_agents_and_harnesses_show_their_settings_and_nothing_else():
    for made in (hame.Agent("m"), hame.Harness()):
        assert {name for name in vars(made) if name[0] != "_"} == set(inspect.signature(type(made)).parameters)


def test_type_checkers_and_programs_see_the_same_names():
    block = next(it for it in ast.parse(Path(hame.__file__).read_text()).body if isinstance(it, ast.If))
    assert sorted(name.asname for line in block.body for name in line.names) == hame.__all__


def test_every_public_name_has_a_docstring_and_is_in_the_manual():
    manual = set(re.findall(r"\w+", (ROOT / "docs/python.md").read_text()))
    assert [name for name, _ in public() if name.rpartition(".")[2] not in manual] == []
    assert [
        name for name, value in public() if callable(value) and name != "hame.events.Event" and not value.__doc__
    ] == []


def test_every_key_of_the_config_file_has_a_spelling():
    top = json.loads((ROOT / "docs/hame.schema.json").read_text())
    spellings = {
        "connectors": [hame.Connector],
        "skills": [hame.RegistrySkill],
        "limits": [hame.Limits],
        "price": [hame.Price],
        "sandbox": [hame.ContainerSandbox],
        "permissions": [hame.Permissions],
        "tools": [hame.CommandTool],
        "mcp": [hame.RemoteMCP, hame.LocalMCP],
        "hooks": [hame.CommandHook],
        "fallback": [hame.ModelSpec],
        "subagents": [hame.Subagent, hame.ModelSpec],
    }

    def keys(schema):
        inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", [])]
        return set(schema.get("properties", [])).union(*(keys(it) for it in inner if isinstance(it, dict)))

    def unspelt(schema, kinds):
        return keys(schema) - {name for kind in kinds for name in inspect.signature(kind).parameters}

    missing = {key for table, schema in top["properties"].items() for key in unspelt(schema, spellings.get(table, []))}
    # The manual gives the spellings of these three.
    assert missing | unspelt(top, [hame.Agent, hame.Harness]) == {"kind", "mcp", "output_schema"}


if __name__ == "__main__":
    print(*surface(), sep="\n")
