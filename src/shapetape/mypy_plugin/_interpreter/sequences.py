"""Tuples, lists and dicts: their items, whether or not those can be listed."""

import ast
from collections.abc import Sequence

from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.dim import Dim
from shapetape._shapes.stars import star_position
from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._interpreter import batches, calls, expressions, objects, operators
from shapetape.mypy_plugin._interpreter.control import each
from shapetape.mypy_plugin._interpreter.findings import fail
from shapetape.mypy_plugin._interpreter.joins import Joiner, join, summary
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import modules, tensors
from shapetape.mypy_plugin._interpreter.sizes import (
    as_tensor,
    new_tensor,
    resolved_shape,
    shape_value,
    size_of,
    value_of,
    with_rank,
)
from shapetape.mypy_plugin._interpreter.values import (
    CAPACITY,
    CONSTANTS,
    EPOCH,
    FACTORY,
    ITEMS,
    MISSING,
    REST,
    Applied,
    Arguments,
    Class,
    Dict,
    Either,
    External,
    List,
    Many,
    Object,
    Rank,
    Sizes,
    Tensor,
    TypeVariable,
    Unknown,
    Value,
    is_constant,
    is_tuple,
    number_kind,
    options_of,
)

_MOST_LISTED = 512
_MOST_ROWS = 16  # Of a tensor that is iterated over.


def is_plain(value: Value) -> bool:
    """Whether a value is sure to be no tensor, and to hold none."""
    return isinstance(value, (*CONSTANTS, Rank)) or (isinstance(value, Unknown) and value.plain)


def items_of(m: Machine, value: Value) -> tuple[Value, ...] | Many:
    """What iterating over a value gives."""
    if is_tuple(value):
        return tuple(value)
    if isinstance(value, Object) and objects.own_member(value, "__iter__") is not MISSING:
        return items_of(m, calls.call_method(m, value, "__iter__", Arguments()))
    if isinstance(value, Class) and objects.is_enum(value):
        return tuple(member for member in value.slots.values() if isinstance(member, Object))
    if isinstance(value, List | Object) and ITEMS in value.slots:
        items: tuple[Value, ...] | Many = value.slots[ITEMS]
        return items
    if isinstance(value, range | str | bytes):
        if len(value[: _MOST_LISTED + 1]) <= _MOST_LISTED:
            return tuple(value)
        return Many(
            _for_each(m, None if isinstance(value, str) else "integer", True, free=True), length(m, value)
        )
    if isinstance(value, Dict):
        entries = value.slots[ITEMS]
        is_sure = REST not in value.slots and all(expressions.present(v) is v for v in entries.values())
        return tuple(entries) if is_sure else Many(_for_each(m))
    if isinstance(value, Sizes):
        known = shape_value(m, value.shape)
        return known if is_tuple(known) else Many(_for_each(m, "integer"))
    if isinstance(value, Tensor) and (shape := resolved_shape(m, value.shape)) and star_position(shape) != 0:
        row = new_tensor(m, shape[1:], value.kind, value.library)
        is_short = isinstance(shape[0], int) and shape[0] <= _MOST_ROWS
        return (row,) * shape[0] if is_short else Many(row, value_of(m, shape[0]))
    if isinstance(value, Either):
        sides = [items_of(m, option) for option in value.options if option is not None]
        joiner, items = Joiner(m), sides[0]
        for side in sides[1:]:
            items = joiner.contents(items, side)
        return items
    return Many(_for_each(m, plain=is_plain(value)), length(m, value) if isinstance(value, Unknown) else None)


def listed(m: Machine, value: Value) -> tuple[Value, ...] | None:
    """The items of a value, if they can be listed."""
    items = items_of(m, value)
    return None if isinstance(items, Many) else items


def any_item(m: Machine, value: Value) -> Value:
    """What holds for each item of a value."""
    item = summary(m, items_of(m, value))
    return _for_each(m) if item is MISSING else item


def fresh(m: Machine, item: Value) -> Value:
    """One of the values that `item` stands for, which is the same at each use."""
    if isinstance(item, Unknown) and item.born in m.forgotten:
        return m.unknown(item.kind, item.label, item.plain, item.free)
    if isinstance(item, Tensor):
        return item._replace(shape=new_tensor(m, resolved_shape(m, item.shape)).shape, padded=False)
    return tuple(fresh(m, part) for part in item) if is_tuple(item) else item


def length(m: Machine, value: Value) -> Value:
    """`len(value)`."""
    if isinstance(value, Either):
        return each(m, value, lambda option: length(m, option))
    if isinstance(value, range | str | bytes | frozenset):
        return len(value) if not isinstance(value, range) or abs(value.stop) < 2**62 else m.unknown("integer")
    if isinstance(value, Unknown):
        return objects.part(m, value, len, f"len({value.label})", "integer")
    if isinstance(value, Tensor):
        size = item(m, shape_value(m, value.shape), 0) if value.shape else m.unknown("integer")
        return int(size) if isinstance(size, Dim) else size
    if isinstance(value, Sizes) and star_position(shape := resolved_shape(m, value.shape)) is not None:
        return Rank(shape)
    if isinstance(value, Object) and objects.own_member(value, "__len__") is not MISSING:
        return calls.call_method(m, value, "__len__", Arguments())
    items = items_of(m, value)
    if not isinstance(items, Many):
        return len(items)
    return m.unknown("integer") if items.length is None else items.length


def starred(m: Machine, value: Value) -> Value:
    """What `*value` puts into a display."""
    return (Applied("typing.Unpack", (value,)),) if isinstance(value, TypeVariable | Applied) else value


def concatenated(m: Machine, a: Value, b: Value) -> Value:
    """The items of two sequences: a tuple if they can be listed."""
    sides = [items_of(m, a), items_of(m, b)]
    if is_tuple(sides[0]) and is_tuple(sides[1]):
        return (*sides[0], *sides[1])
    for own, other in ((a, sides[1]), (b, sides[0])):
        if isinstance(own, Sizes) and is_tuple(other) and all(isinstance(x, int | Unknown) for x in other):
            sizes = tuple(size_of(m, size) for size in other)
            return Sizes((*own.shape, *sizes) if own is a else (*sizes, *own.shape))
    counts = [length(m, side) for side in (a, b)]
    items = [
        x for side in sides for x in ([side.item] if isinstance(side, Many) else side) if x is not MISSING
    ]
    return m.new_list(Many(summary(m, items), operators.binary(m, ast.Add, *counts)))


def append(m: Machine, target: List | Object, value: Value) -> None:
    """`target.append(value)`."""
    extend(m, target, (value,))


def extend(m: Machine, target: List | Object, values: Value) -> None:
    """`target.extend(values)`."""
    items = items_of(m, concatenated(m, m.new_list(target.slots[ITEMS]), values))
    if (most := target.slots.get(CAPACITY)) is not None:
        is_known = is_tuple(items) and isinstance(most, int)
        items = items[max(len(items) - most, 0) :] if is_known else Many(summary(m, items))
    m.write(target.slots, ITEMS, items)


def update(m: Machine, target: Dict, other: Value) -> None:
    """`target.update(other)`."""
    if isinstance(other, Dict) and is_tuple(items_of(m, other)):
        m.write(target.slots, ITEMS, target.slots[ITEMS] | other.slots[ITEMS])
        return
    pairs = listed(m, other) if is_tuple(other) or isinstance(other, List) else None
    for pair in [(m.unknown(), m.unknown(plain=is_plain(other)))] if pairs is None else pairs:
        set_item(m, target, *unpack(m, pair, 2, None))


def unpack(m: Machine, value: Value, count: int, star: int | None) -> Sequence[Value]:
    """The values of `count` targets, of which the one at `star` takes a list."""
    if isinstance(value, Either):
        parts = each(m, value, lambda option: tuple(unpack(m, option, count, star)))
        return parts if is_tuple(parts) else [m.unknown() for _ in range(count)]
    if isinstance(value, Sizes):
        if star is None:
            value = shape_value(m, with_rank(m, value.shape, count))
        else:
            after = count - star - 1
            rest = item(m, value, slice(star or None, -after or None))
            return [
                *(item(m, value, i) for i in range(star)),
                rest,
                *(item(m, value, i) for i in range(-after, 0)),
            ]
    if isinstance(value, Unknown) and star is None:
        return [item(m, value, position) for position in range(count)]
    items = items_of(m, value)
    if isinstance(items, Many):
        one = any_item(m, value)
        parts = [m.new_list(Many(one)) if i == star else fresh(m, one) for i in range(count)]
        return [*parts[:-1], *(batches.as_last(m, part) for part in parts[-1:])]
    if star is not None and len(items) >= count - 1:
        end = len(items) - (count - star - 1)
        return [*items[:star], m.new_list(items[star:end]), *items[end:]]
    if len(items) == count:
        return items
    if shape := _as_shape(m, value):
        fail(m, f"shape: {shape} has {len(items)} axes, not {count}")
    elif items and all(isinstance(part, Tensor) and part.library == "shapetape" for part in items):
        fail(m, f"unpack: there are {len(items)} tensors, not {count}")
    return [m.unknown() for _ in range(count)]


def item(m: Machine, container: Value, index: Value) -> Value:
    """`container[index]`."""
    if isinstance(container, Either):
        return each(m, container, lambda option: item(m, option, index))
    if isinstance(container, Tensor):
        return tensors.method(m, container, "__getitem__", Arguments((index,)))
    if isinstance(container, External):
        return Applied(container.name, index if is_tuple(index) else (index,))
    if isinstance(container, Class):
        return container
    index = _settled(m, index)
    if isinstance(container, Unknown):
        if is_constant(index) and not is_tuple(index) and index is not None and index is not ...:
            return objects.part(m, container, index, f"{container.label}[{index!r}]")
        if not container.plain and is_tuple(index) and any(isinstance(part, slice) for part in index):
            return item(m, as_tensor(m, container), index)
        return m.unknown(plain=container.plain)
    if isinstance(container, Dict):
        if FACTORY in container.slots:
            set_item(
                m, container, index, entry(m, container, index, calls.apply(m, container.slots[FACTORY]))
            )
        return entry(m, container, index)
    if isinstance(container, Sizes):
        return _size_at(m, container, index)
    if isinstance(container, Object):
        return calls.call_method(m, container, "__getitem__", Arguments((index,)))
    if not (is_tuple(container) or isinstance(container, List | range | str)):
        return m.unknown()
    found = _item_of_sequence(m, container, index)
    is_last = isinstance(container, List) and isinstance(container.slots[ITEMS], Many) and index == -1
    return batches.as_last(m, found) if is_last else found


def entry(m: Machine, container: Dict, key: Value, default: Value = MISSING) -> Value:
    """`container.get(key, default)`, or `container[key]` without a default."""
    entries, rest = container.slots[ITEMS], container.slots.get(REST, MISSING)
    if is_constant(key):
        options = list(options_of(entries.get(key, MISSING)))
    else:
        options = [*(option for value in entries.values() for option in options_of(value)), MISSING]
    if any(option is MISSING for option in options):
        options += [MISSING if rest is MISSING else fresh(m, rest), default]
    return join(m, [option for option in options if option is not MISSING] or [m.unknown()])


def set_item(m: Machine, container: Value, index: Value, value: Value) -> None:
    """`container[index] = value`."""
    if isinstance(container, Either):
        each(m, container, lambda option: set_item(m, option, index, value))
    elif isinstance(container, Tensor):
        tensors.method(m, container, "__setitem__", Arguments((index, value)))
    elif isinstance(container, Object):
        calls.call_method(m, container, "__setitem__", Arguments((index, value)))
    elif isinstance(container, List | Dict):
        with objects.editing(m, container):
            if isinstance(container, List):
                replace(m, container, index, value)
            else:
                _set_entry(m, container, _settled(m, index), value)
    else:
        objects.escape(m, container)
        if isinstance(value, Object) and modules.is_module(m, value):  # It may go into any model.
            m.write(m.clobbered, EPOCH, True)


def _set_entry(m: Machine, container: Dict, key: Value, value: Value) -> None:
    entries = container.slots[ITEMS]
    if is_constant(key):
        m.write(container.slots, ITEMS, entries | {key: value})
    else:
        m.write(container.slots, ITEMS, {other: join(m, [old, value]) for other, old in entries.items()})
        m.write(container.slots, REST, summary(m, [container.slots.get(REST, value), value]))


def replace(m: Machine, container: List | Object, index: Value, value: Value) -> None:
    """Put a value in the place of one item."""
    items, index = container.slots[ITEMS], _settled(m, index)
    objects.note_replaced(m, value)
    if isinstance(index, slice):
        items = Many(_for_each(m))
    elif isinstance(items, Many):
        items = Many(summary(m, [value if items.item is MISSING else items.item, value]), items.length)
    elif isinstance(index, int) and -len(items) <= index < len(items):
        items = (*items[:index], value, *items[index:][1:])
    else:
        items = tuple(join(m, [old, value]) for old in items)
    m.write(container.slots, ITEMS, items)


def _for_each(m: Machine, kind: str | None = None, plain: bool = False, free: bool = False) -> Value:
    """An unknown value that stands for each of many."""
    mark = m.mark()
    value = m.unknown(kind, plain=plain, free=free)
    m.forget(mark)
    return value


def _settled(m: Machine, index: Value) -> Value:
    """An index, with the values that have been learnt."""
    if isinstance(index, slice):
        return slice(*(_settled(m, bound) for bound in (index.start, index.stop, index.step)))
    size = size_of(m, index) if isinstance(index, Unknown) and index.size is not None else UNKNOWN
    return size if isinstance(size, int) else index


def _is_known(index: slice) -> bool:
    return (
        all(isinstance(bound, int | None) for bound in (index.start, index.stop, index.step))
        and index.step != 0
    )


def _item_of_sequence(m: Machine, container: Value, index: Value) -> Value:
    items = container if isinstance(container, range | str) else listed(m, container)
    if isinstance(index, slice):
        if items is None or not _is_known(index):
            return (
                m.unknown(plain=True)
                if isinstance(container, str)
                else m.new_list(Many(any_item(m, container)))
            )
        return m.new_list(items[index]) if isinstance(container, List) else items[index]
    if items is None or not isinstance(index, int):
        return fresh(m, any_item(m, container))
    if items[index : index + 1 or None]:
        return items[index]
    if shape := _as_shape(m, container):
        fail(m, f"shape: axis {index} is out of range for {shape}")
    return m.unknown()


def _size_at(m: Machine, sizes: Sizes, index: Value) -> Value:
    """An item or a slice of a shape of unknown rank."""
    shape = sizes.shape
    if isinstance(index, int):
        shape = with_rank(m, shape, index + 1 if index >= 0 else -index, at_least=True, front=index >= 0)
    elif isinstance(index, slice) and _is_known(index) and index.step is None:
        for bound in filter(None, (index.start, index.stop)):  # A program takes only axes that are there.
            shape = with_rank(m, shape, abs(bound), at_least=True, front=bound > 0)
    else:
        return m.unknown(plain=True)
    star = star_position(shape)
    if star is None:
        return item(m, shape_value(m, shape), index)
    after = len(shape) - star - 1
    if isinstance(index, int):
        return value_of(m, shape[index] if -after <= index < star else UNKNOWN)
    if all(bound is None or -after <= bound <= star for bound in (index.start, index.stop)):
        return shape_value(m, shape[index])
    return m.unknown(plain=True)


def _as_shape(m: Machine, value: Value) -> str | None:
    """A tuple in words, if the statement at hand has taken it from a tensor's shape."""
    node = m.frame.node
    written = node.value if isinstance(node, ast.Subscript | ast.Assign) else None
    if isinstance(written, ast.Attribute) and written.attr == "shape" and is_tuple(value):
        return format_shape(size_of(m, size) for size in value) if all(map(number_kind, value)) else None
    return None
