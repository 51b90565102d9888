"""A loader's last batch. One batch stands for them all, but the last may be shorter."""

import ast

from shapetape._shapes.algebra import Extent
from shapetape.mypy_plugin._interpreter import expressions
from shapetape.mypy_plugin._interpreter.machine import Machine, Mark
from shapetape.mypy_plugin._interpreter.sizes import new_size
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    REST,
    Dict,
    Either,
    Many,
    Tensor,
    Value,
    is_tuple,
    options_of,
)


def as_last(m: Machine, item: Value) -> Value:
    """The last of the values that `item` stands for."""
    for size in _sizes_in(m, item):
        item = _shorter(m, item, size)
    return item


def after_loop(m: Machine, mark: Mark, item: Value) -> None:
    """What a loop over a loader leaves behind comes from the last batch."""
    for size in _sizes_in(m, item):
        places = {(id(slots), key): slots for slots, key, _, _ in m.log[mark.changes :]}
        for (_, key), slots in places.items():
            if key in slots and (isinstance(key, str) or key == ITEMS):
                start = m.mark()
                m.write(slots, key, _shorter(m, slots[key], size))
                if key == ITEMS:
                    m.forget(start)


def uses_last(m: Machine, node: ast.AST) -> bool:
    """Whether code names a last batch, whose length only a number can state."""
    values = (expressions.variable(m, name.id) for name in ast.walk(node) if isinstance(name, ast.Name))
    tensors = (option for value in values for option in options_of(value) if isinstance(option, Tensor))
    return any(size in m.last_batches for tensor in tensors for size in tensor.shape)


def _sizes_in(m: Machine, item: Value) -> list[int]:
    return [size for size in m.full_batches if _has_size(item, size)]


def _has_size(item: Value, size: int, depth: int = 3) -> bool:
    if isinstance(item, Tensor):
        return any(_is_same(own, size) for own in item.shape)
    parts = item.slots[ITEMS].values() if isinstance(item, Dict) else item if is_tuple(item) else ()
    return depth > 0 and any(_has_size(part, size, depth - 1) for part in parts)


def _is_same(own: Extent, size: int) -> bool:
    return type(own) is type(size) and own == size


def _shorter(m: Machine, value: Value, size: int, depth: int = 6) -> Value:
    def inner(part: Value) -> Value:
        return _shorter(m, part, size, depth - 1) if depth else part

    def length(axis: int, own: Extent) -> Extent:
        # A first axis may be the batch merged with others, or made from `len(x)`.
        if _is_same(own, size) or (axis == 0 and isinstance(own, int) and own % size == 0):
            own = new_size(m)
        if not isinstance(own, int):
            m.last_batches.add(own)
        return own

    if isinstance(value, Tensor):
        return value._replace(shape=tuple(length(*pair) for pair in enumerate(value.shape)))
    if isinstance(value, int) and value == size:
        return m.unknown("integer")
    if isinstance(value, Either):
        return Either(inner(value.options))
    if isinstance(value, Many):
        return value._replace(item=inner(value.item))
    if isinstance(value, dict):
        return {key: inner(part) for key, part in value.items()}
    if isinstance(value, Dict) and _has_size(value, size):
        copy = m.new_dict(inner(value.slots[ITEMS]), value.slots.get(REST, MISSING))
        copy.sources = (value,)
        return copy
    return tuple(map(inner, value)) if is_tuple(value) else value
