"""A function as a tool: its schema, its arguments, its results and its failures."""

from __future__ import annotations

import array
import asyncio
import contextvars
import dataclasses
import datetime
import enum
import functools
import json
import random
import sys
import threading
import traceback
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest
from scenes import agent_of, call, results_of

import hame


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Tree:
    name: str
    children: list[Tree] = dataclasses.field(default_factory=list)


T = TypeVar("T")


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]
    next: Page[T] | None = None


@dataclasses.dataclass
class Order:
    count: int = pydantic.Field(gt=0)


@dataclasses.dataclass
class Scaled:
    size: int
    times: dataclasses.InitVar[int]

    def __post_init__(self, times):
        self.size *= times


class Point(NamedTuple):
    x: int
    y: int = 0


class Options(TypedDict, total=False):
    colour: Colour


class Address(pydantic.BaseModel):
    city: str


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)
    address: Address

    @pydantic.field_validator("age")
    @classmethod
    def lucky(cls, age):
        if age == 13:
            raise ValueError("unlucky")
        return age


def taking(hint, seen):
    def take(value):
        seen.append(value)

    take.__annotations__ = {"value": hint}
    return hame.tool(take)


@pytest.mark.parametrize(
    ("hint", "given", "expected", "misfit"),
    [
        (int, 2.0, 2, "two"),
        (int, 2**63 + 1, 2**63 + 1, 1e30),
        (float, 2, 2.0, True),
        (bool, True, True, 1),
        (str | None, None, None, [1]),
        (float | int, 2, 2, "two"),
        (Literal["a", 1], 1, 1, "b"),
        (Colour, "red", Colour.RED, "green"),
        (list[Colour], ["blue"], [Colour.BLUE], "blue"),
        (set[int], [1], {1}, [1, 1]),
        (tuple[int, str], [1, "a"], (1, "a"), [1]),
        (tuple[int, ...], [1, 2], (1, 2), ["a"]),
        (dict[int, Colour], {"1": "red"}, {1: Colour.RED}, {"one": "red"}),
        (dict[str, Any], {"a": [None]}, {"a": [None]}, []),
        (datetime.date, "2026-01-02", datetime.date(2026, 1, 2), "soon"),
        (datetime.datetime, "2026-01-02T00:00:00Z", datetime.datetime(2026, 1, 2, tzinfo=datetime.timezone.utc), 5),
        (uuid.UUID, str(uuid.UUID(int=7)), uuid.UUID(int=7), "7"),
        (Decimal, "0.10", Decimal("0.10"), "ten"),
        (Path, "a/b", Path("a/b"), [1]),
        (Point, {"x": 1}, Point(1, 0), {"x": 1, "z": 2}),
        (Options, {"colour": "red"}, {"colour": Colour.RED}, {"color": "red"}),
        (Tree, {"name": "a", "children": [{"name": "b"}]}, Tree("a", [Tree("b")]), {"name": "a", "children": [{}]}),
        (
            tuple[Page[Colour], Page[int]],
            [{"items": [], "next": {"items": ["red"]}}, {"items": [1]}],
            (Page([], Page([Colour.RED])), Page([1])),
            [{"items": []}, {"items": ["red"]}],
        ),
        (Order, {"count": 1}, Order(1), {"count": 0}),
        (Scaled, {"size": 2, "times": 3}, Scaled(6, 1), {"size": 2, "times": "three"}),
        (Point | Tree, {"name": "a"}, Tree("a"), {}),
        (Annotated[int, pydantic.Field(gt=0)], 1, 1, 0),
        (
            list[Person],
            [{"age": 1, "address": {"city": "Oslo"}}],
            [Person(age=1, address=Address(city="Oslo"))],
            [{"age": 13, "address": {"city": "Oslo"}}],
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
async def test_an_argument_arrives_as_its_type_and_a_misfit_names_the_field(hint, given, expected, misfit):
    seen = []
    _, refused = await results_of(call("take", value=given), call("take", value=misfit), tools=[taking(hint, seen)])
    assert seen == [expected] and type(seen[0]) is type(expected)
    assert refused.startswith("error") and "value" in refused


@pytest.mark.parametrize(
    "docstring",
    [
        "Finds a city.\n\nArgs:\n    name (str): What it\n        is called.\n    limit: How many.",
        "Finds a city.\n\nParameters\n----------\nname : str\n    What it is called.\nlimit : int\n    How many.",
        "Finds a city.\n\n:param str name: What it\n    is called.\n:param limit: How many.\n:type limit: int",
    ],
)
def test_the_docstring_describes_the_tool_and_its_parameters(docstring):
    def find(ctx: hame.Context[NotImported], name: str, limit: int = 3): ...  # noqa: F821

    find.__doc__ = docstring
    made = hame.tool(find)
    assert (made.description, repr(made)) == ("Finds a city.", "Tool(find(name, limit), risk='write')")
    assert made.parameters == {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "What it is called."},
            "limit": {"type": "integer", "description": "How many.", "default": 3},
        },
        "required": ["name"],
        "additionalProperties": False,
    }


def test_any_docstring_is_read_and_keeps_its_summary():
    def find(name: str): ...

    lines = ["Args:", "Parameters", "---", "", "name: a", "name (x", ":param name:", ":type", "name : str", "Returns:"]
    chance = random.Random(1)
    for _ in range(500):
        body = [" " * chance.randrange(9) + line for line in chance.choices(lines, k=chance.randrange(8))]
        find.__doc__ = "\n".join(["Finds.", *body])
        assert hame.tool(find).description.startswith("Finds.")


async def test_two_models_of_one_name_keep_their_own_fields():
    other_address = pydantic.create_model("Address", street=(str, ...))

    class Firm(pydantic.BaseModel):
        address: other_address

    def hire(person: Person, firm: Firm) -> str:
        return f"{person.address.city} {firm.address.street}"

    arguments = {"person": {"age": 1, "address": {"city": "Oslo"}}, "firm": {"address": {"street": "High"}}}
    assert await results_of(call("hire", arguments), tools=[hire]) == ["Oslo High"]


def test_a_function_that_cannot_be_a_tool_is_refused_where_it_is_defined():
    def lock(value: threading.Thread): ...
    def many(*values: int): ...
    def unknown(value: Missing): ...  # noqa: F821
    def misspelt(value: datetime.dat): ...
    def stream():
        yield

    for function, words in [
        (lock, "value: JSON cannot"),
        (many, "take a list"),
        (unknown, "Missing"),
        (misspelt, "is no type"),
        (stream, "generator"),
        (dict, "function of your own"),
    ]:
        with pytest.raises(hame.ConfigError, match=words):
            hame.tool(function)


async def test_methods_partials_and_every_kind_of_parameter_work():
    class Till:
        total = 5

        @hame.tool
        def add(self, amount: int) -> int:
            return self.total + amount

    def greet(name: str = "you", /, *, token: str, loud: bool = pydantic.Field(True), **more: str) -> str:
        return f"{name} {token} {loud} {more}"

    tools = [Till().add, functools.partial(greet, token="ours")]
    calls = [call("add", amount=1), call("greet", extra="x"), call("greet", token="theirs")]
    added, greeted, refused = await results_of(*calls, tools=tools)
    assert (added, greeted, Till().add(2)) == ("6", "you ours True {'extra': 'x'}", 7) and refused.startswith("error")
    with pytest.raises(hame.ConfigError, match="from an instance"):
        hame.Harness(tools=[Till.add])


async def test_an_object_that_can_be_called_is_a_tool():
    class Paint:
        async def __call__(self, colour: Colour) -> str:
            return colour.name

    assert await results_of(call("Paint", colour="red"), tools=[Paint()]) == ["RED"]


def test_a_tool_that_is_made_of_another_keeps_its_risk_and_what_was_bound():
    def transfer(dollars: int, token: str): ...

    pay = hame.tool(functools.partial(transfer, token="ours"), name="pay", risk="irreversible", seconds=5)
    decorated = functools.wraps(pay)(lambda **named: pay(**named))
    for made in hame.Harness(tools=[functools.partial(pay), decorated, hame.tool(pay, description="Pays.")]).tools:
        assert (repr(made), made.seconds) == ("Tool(pay(dollars), risk='irreversible')", 5)
    assert hame.tool(pay, risk="write").risk == "write"


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"é": [1.5, None], 2: Colour.RED}, '{"é":[1.5,null],"2":"red"}'),
        (Tree("a"), '{"name":"a","children":[]}'),
        (Address(city="Oslo"), '{"city":"Oslo"}'),
        (datetime.date(2026, 1, 2), "2026-01-02"),
        (0, "0"),
        ({"a": 1}.values(), "[1]"),
        (array.array("i", [1, 2]), "[1,2]"),
        (complex(1, 2), "(1+2j)"),
        (hame.Output("no", is_error=True), "error: no"),
    ],
)
async def test_a_result_reaches_the_model_as_text_or_json(result, text):
    assert await results_of(call("give"), tools=[hame.tool(lambda: result, name="give")]) == [text]


async def test_a_file_name_that_is_not_utf8_is_no_failure():
    (result,) = await results_of(call("give"), tools=[hame.tool(lambda: "caf\udce9", name="give")])
    assert result.startswith("caf\ufffd")


async def test_an_image_reaches_the_model_as_an_image():
    agent = agent_of(call("draw"), tools=[hame.tool(lambda: hame.Image(b"\x89PNG\r\n\x1a\n"), name="draw")])
    await agent.run("go")
    assert agent.model.requests[-1].messages[-1].images == (hame.Image(b"\x89PNG\r\n\x1a\n", "image/png"),)


async def test_images_in_a_list_reach_the_model_as_images_of_their_own_type():
    parts = ["Two.", hame.Image(b"\xff\xd8\xff\xe0"), hame.Image(b"RIFF\n\0\0\0WEBP")]
    agent = agent_of(call("draw"), tools=[hame.tool(lambda: parts, name="draw")])
    await agent.run("go")
    result = agent.model.requests[-1].messages[-1]
    assert (result.text, [image.media_type for image in result.images]) == ("Two.", ["image/jpeg", "image/webp"])


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it has no task groups")
async def test_the_model_is_told_what_failed_inside_a_task_group():
    async def fetch():
        raise TimeoutError("the shop is slow")

    async def both():
        async with asyncio.TaskGroup() as group:
            group.create_task(fetch())

    assert await results_of(call("both"), tools=[both]) == ["error: TimeoutError: the shop is slow"]


async def test_an_exception_is_an_error_for_the_model_and_keeps_its_traceback(caplog):
    def broken(expected: bool):
        raise hame.ToolError("try later") if expected else KeyError("lost")

    agent = agent_of(call("broken", expected=True), call("broken", expected=False), tools=[broken])
    (error,) = (await agent.run("go")).exceptions
    assert agent.model.requests[-1].results == ["error: try later", "error: KeyError: 'lost'"]
    assert traceback.extract_tb(error.__traceback__)[-1].name == "broken"
    assert [record.exc_info[1] for record in caplog.records] == [error]


async def test_each_run_has_its_callers_loop_variables_context_and_deps():
    variable, loop = contextvars.ContextVar("variable"), asyncio.get_running_loop()

    async def on_loop(ctx: hame.Context) -> list:
        assert asyncio.get_running_loop() is loop
        return [variable.get(), ctx.context, ctx.deps()]

    def in_thread() -> int:
        assert threading.current_thread() is not threading.main_thread()
        return variable.get()

    async def run(number):
        variable.set(number)
        agent = agent_of(call("on_loop").and_call("in_thread"), tools=[on_loop, in_thread])
        await agent.run("go", context={"user": number}, deps=lambda: number)
        return [json.loads(result) for result in agent.model.requests[-1].results]

    assert await asyncio.gather(*map(run, range(20))) == [[[n, {"user": n}, n], n] for n in range(20)]


async def test_more_blocking_tools_run_at_once_than_a_pool_would_allow():
    everyone = threading.Barrier(50, timeout=60)
    meet = hame.tool(lambda: everyone.wait() >= 0, name="meet")
    assert await asyncio.gather(*(results_of(call("meet"), tools=[meet]) for _ in range(50))) == [["true"]] * 50


async def test_a_tool_that_runs_out_of_time_is_cancelled():
    began, ended = asyncio.Event(), asyncio.Event()

    @hame.tool(seconds=0.5)
    async def slow():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            ended.set()

    assert "timed out" in (await results_of(call("slow"), tools=[slow]))[0]
    assert ended.is_set() == began.is_set()


async def test_a_tool_can_run_another_agent():
    async def delegate() -> str:
        return (await agent_of("inner").run("go")).text

    def delegate_blocking() -> str:
        return agent_of("blocking").run_sync("go").text

    calls = call("delegate").and_call("delegate_blocking")
    assert await results_of(calls, tools=[delegate, delegate_blocking]) == ["inner", "blocking"]
