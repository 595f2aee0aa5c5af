"""A type hint as a JSON Schema, with the function that makes a value of that type from JSON that fits."""

from __future__ import annotations

import collections.abc as abc
import enum
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._errors import ConfigError

Schema = dict[str, Any]
Load = Callable[[Any], Any]
Shape = tuple[Schema, Load]
# A name, a type hint, whether it is required, and its default if that can be shown.
Field = tuple[str, Any, bool, Any]

# A class, and the type arguments that it was given, in writing.
Record = tuple[type, str]

NO_DEFAULT: Any = inspect.Parameter.empty

_SCALARS: dict[Any, tuple[str, tuple[type, ...]]] = {
    str: ("string", (str,)),
    int: ("integer", (int, float)),
    float: ("number", (int, float)),
    bool: ("boolean", (bool,)),
    type(None): ("null", (type(None),)),
}
# Known by name, so that none of their modules is imported for a program that does not use them.
_STRINGS = {
    "datetime.datetime": "date-time",
    "datetime.date": "date",
    "datetime.time": "time",
    "uuid.UUID": "uuid",
    "decimal.Decimal": None,
    "pathlib.Path": None,
    "pathlib.PurePath": None,
    "pathlib.PurePosixPath": None,
}
_LISTS: dict[Any, type] = {
    list: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Iterable: list,
    abc.Collection: list,
}
_SETS: dict[Any, type] = {set: set, frozenset: frozenset, abc.Set: frozenset, abc.MutableSet: set}
_WRAPPERS = ("Required", "NotRequired", "ReadOnly", "Final")


def resolve(hint: Any, module: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    """A hint with the names in its strings looked up."""
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, module, dict(scope), include_extras=True)["hint"]
    except NameError as error:
        raise ConfigError(f"{error}; import or define it before this, and not only under TYPE_CHECKING") from None
    except (SyntaxError, AttributeError, TypeError) as error:
        raise ConfigError(f"the annotation {hint!r} is no type: {error}") from None


class Shapes:
    """Makes the parts of one schema."""

    def __init__(self) -> None:
        self._definitions: dict[str, Schema] = {}
        # The classes that are being described, each with its name in the definitions and a slot for its loader.
        self._open: dict[Record, tuple[str, list[Load]]] = {}
        self._recursive: set[Record] = set()
        self.is_plain = True
        """Whether every value is as JSON gives it."""

    def whole(self, schema: Schema) -> Schema:
        """`schema`, with the definitions that it refers to."""
        if set(schema) == {"$ref"}:
            schema = self._definitions[schema["$ref"].rpartition("/")[2]]
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def of(self, hint: Any) -> Shape:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is typing.Annotated:
            return self._annotated(hint, arguments[0], arguments[1:])
        if hint is Any or hint is object or hint is NO_DEFAULT or isinstance(hint, typing.TypeVar):
            return {}, _same
        if hint is None or (isinstance(hint, type) and hint in _SCALARS):
            return _scalar(hint or type(None))
        if origin is typing.Literal:
            return self._choice({_json_of(choice): choice for choice in arguments})
        if origin is typing.Union or origin is types.UnionType:
            return self._union(arguments)
        if getattr(origin, "_name", None) in _WRAPPERS:
            return self.of(arguments[0])
        if type(hint).__name__ == "InitVar":
            return self.of(hint.type)
        if hasattr(hint, "__supertype__"):
            return self.of(hint.__supertype__)
        if isinstance(origin, type) and (shape := self._class(origin, arguments)):
            return shape
        return self._by_pydantic(hint)

    def _class(self, kind: type, arguments: tuple[Any, ...]) -> Shape | None:
        name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
        if kind in _LISTS or kind in _SETS or (kind is tuple and (not arguments or arguments[-1] is ...)):
            return self._array(_LISTS.get(kind) or _SETS.get(kind) or tuple, arguments[0] if arguments else Any)
        if kind is tuple:
            return self._tuple(arguments)
        if kind in (dict, abc.Mapping, abc.MutableMapping):
            return self._mapping(*(arguments or (str, Any)))
        if issubclass(kind, enum.Enum):
            return self._choice({member.value: member for member in kind})
        if name in _STRINGS:
            self.is_plain = False
            return _written(kind, _STRINGS[name])
        is_record = any(
            hasattr(kind, mark) for mark in ("__dataclass_fields__", "__required_keys__", "_field_defaults")
        )
        is_pydantics = hasattr(kind, "__pydantic_core_schema__") or any(
            type(it.default).__name__ == "FieldInfo" for it in getattr(kind, "__dataclass_fields__", {}).values()
        )
        return self._record(kind, arguments) if is_record and not is_pydantics else None

    def _annotated(self, whole: Any, hint: Any, notes: tuple[Any, ...]) -> Shape:
        if any(type(note).__module__.startswith(("pydantic", "annotated_types")) for note in notes):
            schema, load = self._by_pydantic(whole)
        else:
            schema, load = self.of(hint)
        words = [note for note in notes if isinstance(note, str)]
        return ({**schema, "description": " ".join(words)} if words else schema), load

    def _choice(self, choices: dict[Any, Any]) -> Shape:
        self.is_plain &= not any(isinstance(choice, enum.Enum) for choice in choices.values())
        kinds = {_SCALARS[type(choice)][0] if type(choice) in _SCALARS else None for choice in choices}
        if None in kinds:
            raise ConfigError(f"the choices {list(choices)} are not all strings, numbers, booleans or None")

        def load(value: Any) -> Any:
            if isinstance(value, (list, dict)) or value not in choices:
                raise ValueError(f"{value!r} is none of {list(choices)}")
            return choices[value]

        return {**({"type": kinds.pop()} if len(kinds) == 1 else {}), "enum": list(choices)}, load

    def _union(self, hints: tuple[Any, ...]) -> Shape:
        shapes = [self.of(hint) for hint in hints]

        def load(value: Any) -> Any:
            if type(value) in hints and type(value) in _SCALARS:
                return value
            problems = []
            for _, load_member in shapes:
                try:
                    return load_member(value)
                except ValueError as error:
                    problems.append(str(error))
            raise ValueError("; or ".join(problems))

        return {"anyOf": [schema for schema, _ in shapes]}, load

    def _array(self, make: Any, hint: Any) -> Shape:
        self.is_plain &= make is list
        schema, load = self.of(hint)
        unique = {"uniqueItems": True} if make in (set, frozenset) else {}
        return {"type": "array", "items": schema, **unique}, lambda value: make(map(load, _expect(value, list)))

    def _tuple(self, hints: tuple[Any, ...]) -> Shape:
        self.is_plain = False
        schemas, loads = zip(*map(self.of, hints), strict=True)
        schema = {"type": "array", "prefixItems": list(schemas), "minItems": len(hints), "maxItems": len(hints)}
        return schema, lambda value: tuple(load(item) for load, item in zip(loads, _expect(value, list), strict=True))

    def _mapping(self, key: Any, hint: Any) -> Shape:
        names, load_key = ({"pattern": "^-?[0-9]+$"}, int) if key is int else self.of(key)
        if names.get("type", "string") != "string":
            raise ConfigError(f"the keys of a JSON object are strings, so they cannot be {key!r}")
        self.is_plain &= key is not int
        values, load = self.of(hint)
        schema = {"type": "object", "additionalProperties": values or True}
        if names and names != {"type": "string"}:
            schema["propertyNames"] = names
        return schema, lambda value: {load_key(name): load(item) for name, item in _expect(value, dict).items()}

    def fields(self, fields: Iterable[Field], others: Any = None) -> tuple[Schema, Callable[[Any], dict[str, Any]]]:
        """An object with these fields. `others` is the hint of any further ones, which are refused without it."""
        properties, loads, required = {}, {}, []
        for name, hint, is_required, default in fields:
            try:
                schema, loads[name] = self.of(hint)
            except ConfigError as error:
                raise ConfigError(f"{name}: {error}") from None
            shown = _json_of(default)
            is_shown = type(shown) in _SCALARS and shown not in (float("inf"), float("-inf")) and shown == shown
            properties[name] = {**schema, "default": shown} if is_shown else schema
            required += [name] if is_required else []
        rest, load_rest = (False, _unexpected) if others is None else self.of(others)

        def load(value: Any) -> dict[str, Any]:
            loaded = {}
            for name, item in _expect(value, dict).items():
                try:
                    loaded[name] = loads.get(name, load_rest)(item)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
            if missing := [name for name in required if name not in loaded]:
                raise ValueError(f"{missing[0]} is missing")
            return loaded

        schema = {"type": "object", "properties": properties, "required": required}
        return {**schema, "additionalProperties": rest if rest != {} else True}, load

    def _record(self, kind: type, arguments: tuple[Any, ...]) -> Shape:
        """A dataclass, a TypedDict or a NamedTuple. It is written in place unless it holds itself."""
        record = (kind, repr(arguments))
        if record in self._open:
            self._recursive.add(record)
            name, slot = self._open[record]
            return {"$ref": f"#/$defs/{name}"}, lambda value: slot[0](value)
        self.is_plain &= issubclass(kind, dict)
        name, slot = self._open[record] = (self._free_name(kind.__name__), [])
        schema, load_fields = self.fields(self._fields_of(kind, arguments))
        slot.append(lambda value: kind(**load_fields(value)))
        # A dataclass with no docstring of its own is given its signature as one.
        if kind.__doc__ and not kind.__doc__.startswith(f"{kind.__name__}("):
            schema["description"] = inspect.cleandoc(kind.__doc__)
        if record not in self._recursive:
            del self._open[record]
            return schema, slot[0]
        self._definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}, slot[0]

    def _fields_of(self, kind: Any, arguments: tuple[Any, ...]) -> list[Field]:
        try:
            hints = typing.get_type_hints(kind, localns={**local_names(kind), kind.__name__: kind}, include_extras=True)
        except NameError as error:
            raise ConfigError(f"in {kind.__name__}, {error}; import or define it before this") from None
        given = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
        hints = {name: _filled(hint, given) for name, hint in hints.items()}
        if hasattr(kind, "__required_keys__"):
            # In strings, Required and NotRequired are invisible to the class itself.
            marks = {name: getattr(typing.get_origin(hint), "_name", None) for name, hint in hints.items()}
            wanted = {name for name in hints if name in kind.__required_keys__ or marks[name] == "Required"}
            return [
                (name, hint, name in wanted and marks[name] != "NotRequired", NO_DEFAULT)
                for name, hint in hints.items()
            ]
        parameters = inspect.signature(kind).parameters.values()
        return [(it.name, hints.get(it.name, Any), it.default is NO_DEFAULT, it.default) for it in parameters]

    def _free_name(self, name: str) -> str:
        while name in self._definitions or any(name == taken for taken, _ in self._open.values()):
            name += "_"
        return name

    def _by_pydantic(self, hint: Any) -> Shape:
        cannot = f"JSON cannot describe {inspect.formatannotation(hint)}"
        remedy = "use strings, numbers, lists, dicts, enums, dataclasses, TypedDicts or Pydantic models"
        if type(hint).__name__ == "TypeAliasType" and "pydantic" not in sys.modules:
            try:
                return self.of(hint.__value__)
            except RecursionError:
                raise ConfigError(f"{cannot}, an alias that holds itself; use a dataclass or a TypedDict") from None
        pydantic = sys.modules.get("pydantic")
        if pydantic is None or not hasattr(pydantic, "TypeAdapter"):
            raise ConfigError(f"{cannot}; {remedy}")
        import json

        self.is_plain = False
        # Models of one name from two modules must not share a definition.
        suffix = f"_{len(self._definitions)}" if self._definitions else ""
        try:
            adapter = pydantic.TypeAdapter(hint)
            schema = adapter.json_schema(ref_template=f"#/$defs/{{model}}{suffix}")
        except Exception as error:
            raise ConfigError(f"{cannot}; {remedy}") from error
        self._definitions.update({name + suffix: part for name, part in schema.pop("$defs", {}).items()})

        def load(value: Any) -> Any:
            try:
                return adapter.validate_json(json.dumps(value))
            except pydantic.ValidationError as error:
                problems = (": ".join([*map(str, it["loc"]), it["msg"]]) for it in error.errors())
                raise ValueError("; ".join(problems)) from None

        return schema, load


def _filled(hint: Any, given: dict[Any, Any]) -> Any:
    """The hint of a field, with the types that its class was given in place of their variables."""
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, hint)
    variables = getattr(hint, "__parameters__", ()) if given and typing.get_origin(hint) else ()
    return hint[tuple(given.get(it, it) for it in variables)] if variables else hint


def _scalar(kind: type) -> Shape:
    name, accepted = _SCALARS[kind]

    def load(value: Any) -> Any:
        if type(value) is kind:
            return value
        # JSON has one kind of number: 2.0 is an integer, and 2 is a float.
        if type(value) not in accepted or (kind is int and value != int(value)):
            raise ValueError(f"{value!r} is no {name}")
        if kind is int and abs(value) > 2**53:
            raise ValueError(f"{value!r} has too many digits to arrive exactly")
        return kind(value)

    return {"type": name}, load


def _written(kind: Any, format: str | None) -> Shape:
    def load(value: Any) -> Any:
        text = _expect(value, str)
        try:
            # Python 3.10 does not read a Z.
            return kind.fromisoformat(text.replace("Z", "+00:00")) if hasattr(kind, "fromisoformat") else kind(text)
        except (ValueError, ArithmeticError):
            raise ValueError(f"{text!r} is no {format or kind.__name__}") from None

    return {"type": "string", **({"format": format} if format else {})}, load


def _json_of(choice: Any) -> Any:
    return choice.value if isinstance(choice, enum.Enum) else choice


def _expect(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"a {type(value).__name__} is no {kind.__name__}")
    return value


def _same(value: Any) -> Any:
    return value


def _unexpected(_: Any) -> Any:
    raise ValueError("there is no such field")


def local_names(owner: object) -> Mapping[str, Any]:
    """The variables of the functions, as far as they are still running, in which a function or a class was defined."""
    around = getattr(owner, "__qualname__", "").split(".")[:-1]
    names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame and around:
        if frame.f_code.co_name in around and frame.f_globals.get("__name__") == getattr(owner, "__module__", None):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names
