"""Iterators, which are followed to their end at once and stand for the list of their items.

That is right only for the first reader, and only if nothing that they read changes while they wait.
"""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from shapetape.mypy_plugin._interpreter import objects
from shapetape.mypy_plugin._interpreter.joins import summary
from shapetape.mypy_plugin._interpreter.machine import Machine, Mark
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    UNREAD,
    Bound,
    Class,
    Dict,
    External,
    Function,
    List,
    Many,
    Native,
    Scope,
    Value,
    is_tuple,
    number_kind,
    options_of,
)

ITERATORS = frozenset(
    [f"builtins.{name}" for name in ("zip", "map", "filter", "enumerate", "reversed")]
    + [f"itertools.{name}" for name in ("accumulate", "chain", "pairwise", "product", "repeat")]
)


def as_iterator(value: Value) -> Value:
    """A new list, marked as one that reading uses up."""
    if isinstance(value, List):
        value.slots[UNREAD] = True
    return value


def note_use(m: Machine, value: Value) -> None:
    """From the second mention of an iterator on, it is not known which of its items are left."""
    for option in options_of(value):
        if isinstance(option, List) and UNREAD in option.slots:
            items = option.slots[ITEMS]
            if option.slots[UNREAD] is True:
                m.write(option.slots, UNREAD, False)
            elif is_tuple(items) or items.length is not None:
                m.write(option.slots, ITEMS, Many(summary(m, items)))


def forget_changes(m: Machine, mark: Mark) -> None:
    """An iterator that was followed from `mark` may have done only part of what it does to older values."""
    for slots, key, old, _ in m.log[mark.changes :]:
        if slots.born > mark.serial or not slots.born or key not in slots:
            continue
        if isinstance(key, str):
            m.write(slots, key, m.unknown(number_kind(slots[key])))
        elif key == ITEMS and is_tuple(old) and is_tuple(slots[key]):
            m.write(slots, key, Many(summary(m, (*old, *slots[key]))))


@contextmanager
def deferred(m: Machine, arguments: tuple[Value, ...] = (), since: int | None = None) -> Iterator[None]:
    """Follow code that in truth runs at another time. Scopes made after `since` are its own."""
    caller = m.frame.scope
    for name in caller.source.changing_names.intersection(caller.slots):
        value = caller.slots[name]
        if isinstance(value, List | Dict) and any(value is argument for argument in arguments):
            objects.escape(m, value, depth=1)
    outer, m.deferred = m.deferred, m.deferred or since or m.next_serial()
    try:
        yield
    finally:
        m.deferred = outer


def read_later(m: Machine, node: ast.Name | ast.Attribute, value: Value) -> Value:
    """What deferred code finds in a variable or attribute that now holds `value`."""
    if isinstance(value, Function | Bound | Native | Class | External | Scope):
        return value
    if isinstance(node, ast.Attribute):
        may_change = any(node.attr in frame.scope.source.changed_attributes for frame in m.frames)
    else:
        scope = m.frame.scope
        while scope.parent and node.id not in scope.slots:
            scope = scope.parent
        may_change = scope.slots.born < m.deferred and node.id in scope.source.changing_names
    if not may_change:
        return value
    if isinstance(value, List | Dict):  # An edit through the result would not reach it.
        objects.escape(m, value, depth=1)
    return m.unknown(number_kind(value))
