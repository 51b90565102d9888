"""The methods of lists, dicts and strings."""

import re
from collections.abc import Callable
from contextlib import nullcontext

from shapetape.mypy_plugin._interpreter import calls, objects, sequences
from shapetape.mypy_plugin._interpreter.joins import summary
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import run
from shapetape.mypy_plugin._interpreter.models.configuration import from_python
from shapetape.mypy_plugin._interpreter.source import MUTATORS
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    REST,
    Arguments,
    Dict,
    List,
    Many,
    Value,
    is_constant,
    is_tuple,
)

_OF_STRINGS = frozenset(
    {
        "split",
        "rsplit",
        "splitlines",
        "partition",
        "rpartition",
        "join",
        "format",
        "replace",
        "encode",
        "count",
    }
    | {"strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "lower", "upper", "capitalize"}
    | {"startswith", "endswith", "isdigit"}
)


def method(m: Machine, receiver: List | Dict | str, name: str, arguments: Arguments) -> Value:
    """The result of a method."""
    if isinstance(receiver, str):
        return _of_string(m, receiver, name, arguments)
    model = (_OF_LISTS if isinstance(receiver, List) else _OF_DICTS).get(name)
    with objects.editing(m, receiver) if name in MUTATORS else nullcontext():
        result = run(m, model, False, arguments.after(receiver)) if model else MISSING
    if result is MISSING:
        objects.escape(m, receiver, depth=1)
        return calls.unknown_call(m, arguments)
    return result


def is_narrow(template: str) -> bool:
    """Whether formatting by a template looks nothing up, and asks for no great width."""
    return not re.search(r"\d{3}|\*|{[^}]*[.\[{]", template)


def _of_string(m: Machine, text: str, name: str, arguments: Arguments) -> Value:
    given = arguments.positional
    if name == "join" and len(given) == 1:
        given = (sequences.listed(m, given[0]) or m.unknown(),)
    is_known = is_constant((*given, *arguments.keywords.values())) and arguments.rest is None
    if name not in _OF_STRINGS or not is_known or (name == "format" and not is_narrow(text)):
        return m.unknown(plain=True)
    try:
        return from_python(m, getattr(text, name)(*given, **arguments.keywords))
    except (TypeError, ValueError, LookupError):
        return m.unknown(plain=True)


def _index(m: Machine, target: List, value: Value) -> Value:
    items = target.slots[ITEMS]
    return items.index(value) if is_constant((items, value)) and value in items else m.unknown("integer")


def _pop(m: Machine, target: List, index: Value = -1) -> Value:
    items, item = target.slots[ITEMS], sequences.item(m, target, index)
    if is_tuple(items) and isinstance(index, int) and -len(items) <= index < len(items):
        m.write(target.slots, ITEMS, (*items[:index], *items[index:][1:]))
    else:
        m.write(target.slots, ITEMS, Many(summary(m, items)))
    return item


def _insert(m: Machine, target: List, index: Value, value: Value) -> None:
    items = target.slots[ITEMS]
    if is_tuple(items) and isinstance(index, int):
        m.write(target.slots, ITEMS, (*items[:index], value, *items[index:]))
    else:
        sequences.append(m, target, value)
        _shuffle(m, target)


def _reverse(m: Machine, target: List) -> None:
    if is_tuple(target.slots[ITEMS]):
        m.write(target.slots, ITEMS, target.slots[ITEMS][::-1])


def _shuffle(m: Machine, target: List, **options: Value) -> None:
    m.write(target.slots, ITEMS, Many(summary(m, target.slots[ITEMS]), sequences.length(m, target)))


def _view(part: Callable[[Value, Value], Value]) -> Callable[[Machine, Dict], Value]:
    def view(m: Machine, target: Dict) -> Value:
        keys = sequences.items_of(m, target)
        if not isinstance(keys, Many):
            return m.new_list(part(key, target.slots[ITEMS][key]) for key in keys)
        mark = m.mark()
        item = part(keys.item, sequences.entry(m, target, keys.item))
        m.forget(mark)
        return m.new_list(Many(item))

    return view


def _update(m: Machine, target: Dict, other: Value = (), /, **entries: Value) -> None:
    for source in (other, m.new_dict(entries)):
        sequences.update(m, target, source)


def _take(m: Machine, target: Dict, key: Value, default: Value = MISSING) -> Value:
    if not is_constant(key):
        return MISSING
    value = sequences.entry(m, target, key, default)
    m.write(target.slots, ITEMS, {other: item for other, item in target.slots[ITEMS].items() if other != key})
    return value


def _set_default(m: Machine, target: Dict, key: Value, default: Value = None) -> Value:
    value = sequences.entry(m, target, key, default)
    sequences.set_item(m, target, key, value)
    return value


_OF_LISTS: dict[str, Callable[..., Value]] = {
    "append": lambda m, target, value: sequences.append(m, target, value),
    "extend": lambda m, target, values: sequences.extend(m, target, values),
    "insert": _insert,
    "pop": _pop,
    "reverse": _reverse,
    "sort": _shuffle,
    "clear": lambda m, target: m.write(target.slots, ITEMS, ()),
    "copy": lambda m, target: m.new_list(target.slots[ITEMS]),
    "index": _index,
    "count": lambda m, target, value: m.unknown("integer"),
    "popleft": lambda m, target: _pop(m, target, 0),
}
_OF_DICTS: dict[str, Callable[..., Value]] = {
    "get": lambda m, target, key, default=None: sequences.entry(m, target, key, default),
    "keys": _view(lambda key, value: key),
    "values": _view(lambda key, value: value),
    "items": _view(lambda key, value: (key, value)),
    "update": _update,
    "pop": _take,
    "setdefault": _set_default,
    "copy": lambda m, target: m.new_dict(target.slots[ITEMS], target.slots.get(REST, MISSING)),
}
