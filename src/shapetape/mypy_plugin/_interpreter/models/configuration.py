"""Where sizes are configured: dataclasses, JSON, argparse and namespaces."""

import ast
import json
from collections.abc import Callable
from typing import Any

from shapetape.mypy_plugin._interpreter import calls, classes, objects, sequences
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model, run
from shapetape.mypy_plugin._interpreter.values import (
    EPOCH,
    ITEMS,
    MISSING,
    Arguments,
    Class,
    Dict,
    External,
    Field,
    List,
    Native,
    Object,
    Unknown,
    Value,
    is_constant,
    is_tuple,
)

_PARSER, _NAMESPACE = "argparse.ArgumentParser", "argparse.Namespace"
_OPTIONS = ("options",)  # A parser's options: for each flag, its destination and its type.
_KINDS = {"builtins.int": "integer", "builtins.float": "real"}
_MOST_JSON = 20_000  # Characters.


def member(m: Machine, base: str, receiver: Object | Class, name: str) -> Value:
    """What an instance has from a class that is not one of our layers."""
    if base == _PARSER and isinstance(receiver, Object) and name in _PARSER_METHODS:
        return Native(lambda arguments: _parser_method(m, receiver, name, arguments), receiver)
    if base == "typing.NamedTuple" and name == "__getitem__" and ITEMS in receiver.slots:
        return Native(lambda arguments: sequences.item(m, receiver.slots[ITEMS], arguments.positional[0]))
    if base == _NAMESPACE:
        return MISSING
    return (
        Native(lambda arguments: calls.unknown_call(m, arguments.after(receiver)), receiver)
        if _is_method(m)
        else m.unknown()
    )


def from_python(m: Machine, data: Any) -> Value:
    """A value for what a function of Python has really returned."""
    if isinstance(data, dict):
        return m.new_dict({key: from_python(m, item) for key, item in data.items()})
    if isinstance(data, list | tuple):
        items = tuple(from_python(m, item) for item in data)
        return items if isinstance(data, tuple) else m.new_list(items)
    return data if is_constant(data) else m.unknown(plain=True)


def computed(m: Machine, function: Callable[..., Any], *values: Value) -> Value:
    """What a function of Python gives, if all its arguments are known."""
    if not is_constant(values):
        return MISSING
    try:
        return from_python(m, function(*values))
    except (ArithmeticError, TypeError, ValueError):
        return m.unknown()


def _is_method(m: Machine) -> bool:
    return isinstance(m.frame.node, ast.Call)


@model("dataclasses.dataclass")
def _dataclass(m: Machine, cls: Value = MISSING, **options: Value) -> Value:
    if cls is MISSING:
        return Native(lambda arguments: _dataclass(m, *arguments.positional))
    return classes.make_record(m, cls) if isinstance(cls, Class) else MISSING


@model("dataclasses.field")
def _field(
    m: Machine, default: Value = MISSING, default_factory: Value = MISSING, init: Value = True, **_: Value
) -> Value:
    return Field(ast.Constant(None), m.frame.scope, default, default_factory, init is not False)


@model("dataclasses.replace")
def _replace(m: Machine, instance: Value, /, **changes: Value) -> Value:
    fields = _fields(m, instance)
    if fields is None:
        return MISSING
    given = {name: value for name, value in fields.items() if instance.order[0].fields[name].init}
    return calls.call(m, instance.order[0], Arguments((), given | changes))


@model("dataclasses.fields")
def _list_fields(m: Machine, record: Value) -> Value:
    fields = getattr(record.order[0], "fields", None) if isinstance(record, Object | Class) else None
    if fields is None:
        return m.unknown(plain=True)
    found = tuple(Object(m.next_serial(), [External("dataclasses.Field")]) for _ in fields)
    for field, name in zip(found, fields):
        field.slots["name"] = name
    return found


@model("collections.namedtuple")
def _named_tuple(m: Machine, name: Value, fields: Value) -> Value:
    names = (
        tuple(fields.replace(",", " ").split()) if isinstance(fields, str) else sequences.listed(m, fields)
    )
    if not (isinstance(name, str) and names and all(isinstance(field, str) for field in names)):
        return m.unknown()
    node = ast.parse("class _: ...").body[0]
    assert isinstance(node, ast.ClassDef)
    node.name = name
    made = Class(m.next_serial(), node, m.frame.scope)
    made.order.append(External("typing.NamedTuple"))
    made.fields = dict.fromkeys(names, Field(ast.Constant(None), m.frame.scope))
    return made


@model("dataclasses.asdict")
def _as_dict(m: Machine, instance: Value) -> Value:
    fields = _fields(m, instance)
    if fields is None or any(isinstance(value, Object) for value in fields.values()):
        return m.unknown(plain=True)
    return m.new_dict(fields)


def _fields(m: Machine, instance: Value) -> dict[str, Value] | None:
    fields = getattr(instance.order[0], "fields", None) if isinstance(instance, Object) else None
    return None if fields is None else {name: objects.attribute(m, instance, name) for name in fields}


@model("json.loads")
def _loads(m: Machine, text: Value) -> Value:
    try:
        return (
            from_python(m, json.loads(text))
            if isinstance(text, str) and len(text) < _MOST_JSON
            else _load(m, text)
        )
    except ValueError:
        return _load(m, text)


@model("json.load")
def _load(m: Machine, file: Value) -> Value:
    return m.unknown(plain=True)


@model("types.SimpleNamespace", _NAMESPACE, whole=True)
def _namespace(m: Machine, arguments: Arguments) -> Value:
    if arguments.open or arguments.positional:
        return m.unknown()
    namespace = Object(m.next_serial(), [External(_NAMESPACE)], m.frame.node)
    namespace.slots.update(arguments.keywords)
    return namespace


@model("copy.copy")
def _copy(m: Machine, value: Value) -> Value:
    return _copied(m, value, {}, depth=1)


@model("copy.deepcopy")
def _deep_copy(m: Machine, value: Value) -> Value:
    return _copied(m, value, {}, depth=32)


def _copied(m: Machine, value: Value, copies: dict[int, Value], depth: int) -> Value:
    m.step()
    if id(value) in copies or not depth:
        return copies.get(id(value), value)
    if isinstance(value, Object | List | Dict):
        born = m.next_serial()
        copy = (
            Object(born, value.order, value.site)
            if isinstance(value, Object)
            else type(value)(born, value.site)
        )
        copies[id(value)] = copy
        for key, held in value.slots.items():
            is_held = isinstance(key, str) or key == ITEMS
            copy.slots[key] = _copied(m, held, copies, depth - isinstance(key, str)) if is_held else held
        return copy
    if isinstance(value, dict):
        return {key: _copied(m, item, copies, depth - 1) for key, item in value.items()}
    if is_tuple(value):
        return tuple(_copied(m, item, copies, depth - 1) for item in value)
    return (
        m.unknown(value.kind, plain=value.plain) if isinstance(value, Unknown) and not value.kind else value
    )


@model(_PARSER, whole=True)
def _parser(m: Machine, arguments: Arguments) -> Value:
    if {"parents", "argument_default"} & arguments.keywords.keys():
        return m.unknown(plain=True)
    parser = Object(m.next_serial(), [External(_PARSER)], m.frame.node)
    parser.slots[_OPTIONS] = m.new_dict({})
    return parser


def _parser_method(m: Machine, parser: Object, name: str, arguments: Arguments) -> Value:
    result = (
        MISSING if EPOCH in parser.slots else run(m, _PARSER_METHODS[name], False, arguments.after(parser))
    )
    if result is MISSING:
        objects.escape(m, parser)
    return m.unknown(plain=True) if result is MISSING else result


def _add_argument(m: Machine, parser: Object, *flags: Value, **options: Value) -> Value:
    if not flags or not all(isinstance(flag, str) for flag in flags):
        return MISSING
    longest = next((flag for flag in flags if flag.startswith("--")), flags[0])
    name = options.get("dest", longest.lstrip("-").replace("-", "_"))
    action, convert = options.get("action"), options.get("type")
    default = options.get(
        "default", action == "store_false" if action in ("store_true", "store_false") else None
    )
    if isinstance(default, str) and convert is not None:
        default = calls.apply(m, convert, default)
    is_single = action is None and "nargs" not in options
    # An option without a default is one that the user is to give.
    if default is None:
        kind = _KINDS.get(convert.name) if isinstance(convert, External) and is_single else None
        default = m.unknown(
            kind if options.get("required") or longest[0] != "-" else None, f"args.{name}", plain=True
        )
    if not isinstance(name, str) or isinstance(default, External):
        return MISSING
    if name not in parser.slots:
        m.write(parser.slots, name, default)
    for flag in flags:
        sequences.set_item(m, parser.slots[_OPTIONS], flag, (name, convert if is_single else MISSING, action))
    return None


def _set_defaults(m: Machine, parser: Object, **defaults: Value) -> None:
    for name, value in defaults.items():
        m.write(parser.slots, name, value)


def _parse_args(m: Machine, parser: Object, args: Value = None) -> Value:
    """The declared defaults, with what a list of constant arguments changes."""
    values = {name: value for name, value in parser.slots.items() if isinstance(name, str)}
    words = list(sequences.listed(m, args) or ()) if is_tuple(args) or isinstance(args, List) else []
    if not all(isinstance(word, str) for word in words):
        return MISSING
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    while words:
        option = parser.slots[_OPTIONS].slots[ITEMS].get(words.pop(0))
        if not is_tuple(option):
            return MISSING
        name, convert, action = option
        if action in ("store_true", "store_false"):
            values[name] = action == "store_true"
        elif convert is MISSING or not words:
            return MISSING
        else:
            values[name] = words.pop(0) if convert is None else calls.apply(m, convert, words.pop(0))
    # A branch on a value that the user gives may go with other values than the defaults.
    m.provisional += any(isinstance(value, Unknown) for value in values.values())
    return _namespace(m, Arguments((), values))


_PARSER_METHODS: dict[str, Any] = {
    "add_argument": _add_argument,
    "set_defaults": _set_defaults,
    "parse_args": _parse_args,
    "parse_known_args": lambda m, parser: (_parse_args(m, parser), m.unknown(plain=True)),
    **dict.fromkeys(
        ("add_argument_group", "add_mutually_exclusive_group"), lambda m, parser, *_, **__: parser
    ),
    "error": lambda m, parser, message: None,
}
