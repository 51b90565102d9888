"""Functions that make collections or go through them."""

import ast
import itertools
import math
from functools import partial, reduce

from shapetape._shapes.algebra import UNKNOWN
from shapetape.mypy_plugin._interpreter import (
    calls,
    conditions,
    loops,
    operators,
    sequences,
)
from shapetape.mypy_plugin._interpreter.joins import join
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model
from shapetape.mypy_plugin._interpreter.models.configuration import computed
from shapetape.mypy_plugin._interpreter.sizes import size_of, value_of
from shapetape.mypy_plugin._interpreter.values import (
    CAPACITY,
    FACTORY,
    ITEMS,
    MISSING,
    Arguments,
    List,
    Many,
    Native,
    Object,
    Sizes,
    Slots,
    Value,
    is_constant,
    is_tuple,
    number_kind,
)

model("builtins.len")(lambda m, value: sequences.length(m, value))
model("builtins.list")(lambda m, items=(): m.new_list(sequences.items_of(m, items)))
model("builtins.slice")(lambda m, *bounds: slice(*bounds) if 0 < len(bounds) < 4 else MISSING)


@model("functools.reduce")
def _fold(m: Machine, function: Value, iterable: Value, start: Value = MISSING) -> Value:
    if start is MISSING:
        items = sequences.listed(m, iterable)
        if not items:
            return MISSING
        start, iterable = items[0], items[1:]
    state = Slots(m.next_serial())
    state["total"] = start
    loops.for_each(
        m, iterable, lambda item: m.write(state, "total", calls.apply(m, function, state["total"], item))
    )
    return state["total"]


def _operator(m: Machine, op: type) -> Value:
    return Native(lambda arguments: operators.binary(m, op, *arguments.positional))


model("builtins.sum")(lambda m, items, start=0: _fold(m, _operator(m, ast.Add), items, start))
model("math.prod")(lambda m, items, start=1: _fold(m, _operator(m, ast.Mult), items, start))


def _quantifier(decisive: bool, m: Machine, iterable: Value) -> Value:
    items = sequences.listed(m, iterable)
    answers = [None] if items is None else [conditions.truth(m, item) for item in items]
    return decisive if decisive in answers else m.unknown("boolean") if None in answers else not decisive


model("builtins.any")(partial(_quantifier, True))
model("builtins.all")(partial(_quantifier, False))


@model("builtins.range", "tqdm.trange", "tqdm.auto.trange")
def _range(m: Machine, *bounds: Value, **options: Value) -> Value:
    sizes = [size_of(m, bound) for bound in bounds]
    if all(isinstance(size, int) for size in sizes):
        return computed(m, range, *sizes)
    mark = m.mark()
    item = m.unknown("integer")
    m.forget(mark)
    return m.new_list(Many(item, value_of(m, sizes[0] if len(sizes) == 1 else UNKNOWN)))


@model("builtins.tuple")
def _tuple(m: Machine, iterable: Value = ()) -> Value:
    items = sequences.items_of(m, iterable)
    return (
        iterable if isinstance(iterable, Sizes) else m.new_list(items) if isinstance(items, Many) else items
    )


@model("builtins.dict", whole=True)
def _dict(m: Machine, arguments: Arguments) -> Value:
    result = m.new_dict({})
    for source in (*arguments.positional, *[m.unknown()][: arguments.open], m.new_dict(arguments.keywords)):
        sequences.update(m, result, source)
    return result


@model("builtins.set", "builtins.frozenset")
def _set(m: Machine, iterable: Value) -> Value:
    items = iterable if isinstance(iterable, str) else sequences.listed(m, iterable)
    # A set that is kept may gain items, which is not followed. One that is sorted at once is known.
    is_known = isinstance(iterable, str) and items is not None
    return frozenset(items or ()) if is_known else m.unknown(plain=True)


@model("builtins.sorted")
def _sorted(m: Machine, iterable: Value, **options: Value) -> Value:
    items = tuple(iterable) if isinstance(iterable, frozenset) else sequences.listed(m, iterable)
    reverse = options.get("reverse", False)
    if is_constant(items) and items and "key" not in options and isinstance(reverse, bool):
        return computed(m, partial(sorted, reverse=reverse), items)
    return m.new_list(Many(sequences.any_item(m, iterable), sequences.length(m, iterable)))


@model("builtins.reversed")
def _reversed(m: Machine, iterable: Value) -> Value:
    items = sequences.items_of(m, iterable)
    return m.new_list(items if isinstance(items, Many) else items[::-1])


@model("builtins.zip", whole=True)
def _zip(m: Machine, arguments: Arguments) -> Value:
    if arguments.rest is not None:  # `zip(*samples)` gives the columns.
        row, count = sequences.any_item(m, arguments.rest), sequences.length(m, arguments.rest)
        cells = sequences.listed(m, row) if is_tuple(row) or isinstance(row, List | Object) else None
        if cells is None or arguments.positional:
            return m.unknown()
        return m.new_list(m.new_list(Many(cell, count)) for cell in cells)
    columns = [sequences.items_of(m, iterable) for iterable in arguments.positional]
    if not any(isinstance(column, Many) for column in columns):
        return m.new_list(zip(*columns))
    return m.new_list(Many(tuple(sequences.any_item(m, m.new_list(column)) for column in columns)))


@model("builtins.enumerate")
def _enumerate(m: Machine, iterable: Value, start: Value = 0) -> Value:
    items = sequences.items_of(m, iterable)
    if not isinstance(items, Many) and isinstance(start, int):
        return m.new_list(enumerate(items, start))
    index = sequences.any_item(m, _range(m, m.unknown("integer")))
    return m.new_list(Many((index, sequences.any_item(m, m.new_list(items))), getattr(items, "length", None)))


@model("builtins.map")
def _map(m: Machine, function: Value, *iterables: Value) -> Value:
    result = m.new_list(())
    rows = _zip(m, Arguments(iterables))
    loops.for_each(m, rows, lambda row: sequences.append(m, result, calls.apply(m, function, *row)))
    return result


@model("builtins.filter")
def _filter(m: Machine, function: Value, iterable: Value) -> Value:
    result = m.new_list(())

    def body(item: Value) -> None:
        test = item if function is None else calls.apply(m, function, item)
        conditions.branch(m, test, partial(sequences.append, m, result, item), lambda: None)

    loops.for_each(m, iterable, body)
    return result


@model("itertools.accumulate")
def _accumulate(m: Machine, iterable: Value, func: Value = None, initial: Value = None) -> Value:
    items = sequences.listed(m, iterable)
    if items is None:
        return m.unknown()
    step = partial(calls.apply, m, _operator(m, ast.Add) if func is None else func)
    return m.new_list(itertools.accumulate(items, step, initial=initial))


@model("itertools.repeat")
def _repeat(m: Machine, item: Value, times: Value = None) -> Value:
    return (
        m.new_list(Many(item)) if times is None else operators.binary(m, ast.Mult, m.new_list([item]), times)
    )


@model("itertools.pairwise")
def _pairwise(m: Machine, iterable: Value) -> Value:
    items = sequences.listed(m, iterable)
    return _zip(m, Arguments((iterable, iterable if items is None else items[1:])))


@model("itertools.chain")
def _chain(m: Machine, *iterables: Value) -> Value:
    return m.new_list(sequences.items_of(m, reduce(partial(sequences.concatenated, m), iterables, ())))


@model("itertools.product")
def _product(m: Machine, *iterables: Value) -> Value:
    columns = [sequences.listed(m, iterable) for iterable in iterables]
    known = [column for column in columns if column is not None]
    is_small = len(known) == len(columns) and math.prod(map(len, known)) <= 256
    return m.new_list(itertools.product(*known)) if is_small else m.unknown()


@model("builtins.iter", "itertools.cycle", "itertools.islice")
def _iterator(m: Machine, iterable: Value, *bounds: Value) -> Value:
    """An iterator, of which it is not followed how far it has come."""
    return m.new_list(Many(sequences.any_item(m, iterable)))


@model("builtins.next")
def _next(m: Machine, iterator: Value, *default: Value) -> Value:
    item = sequences.any_item(m, iterator)
    if isinstance(iterator, List):
        m.write(iterator.slots, ITEMS, Many(item))
    return join(m, [sequences.fresh(m, item), *default])


@model("collections.deque")
def _deque(m: Machine, iterable: Value = (), maxlen: Value = None) -> Value:
    result = m.new_list(())
    result.slots[CAPACITY] = maxlen
    sequences.extend(m, result, iterable)
    return result


@model("collections.defaultdict")
def _default_dict(m: Machine, factory: Value) -> Value:
    result = m.new_dict({})
    result.slots[FACTORY] = factory
    return result


@model("builtins.dict.fromkeys")
def _from_keys(m: Machine, keys: Value, value: Value = None) -> Value:
    result = m.new_dict({})
    loops.for_each(m, keys, lambda key: sequences.set_item(m, result, key, value))
    return result


@model("random.choice")
def _choice(m: Machine, population: Value) -> Value:
    return sequences.fresh(m, sequences.any_item(m, population))


@model("random.sample", "random.choices")
def _sample(m: Machine, population: Value, k: Value = 1, weights: Value = None) -> Value:
    return m.new_list(Many(sequences.any_item(m, population), k if number_kind(k) else None))


@model("random.shuffle")
def _shuffle(m: Machine, items: Value) -> Value:
    return calls.call_method(m, items, "sort", Arguments()) if isinstance(items, List) else MISSING
