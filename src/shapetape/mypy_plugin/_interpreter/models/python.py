"""Python's built-in functions, and those of `math`, `itertools`, `functools` and `typing`."""

import ast
import builtins
import itertools
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from shapetape._shapes.algebra import UNKNOWN, maximum, minimum
from shapetape.mypy_plugin._interpreter import calls, conditions, loops, objects, operators, sequences
from shapetape.mypy_plugin._interpreter.joins import join
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model
from shapetape.mypy_plugin._interpreter.models.configuration import from_python
from shapetape.mypy_plugin._interpreter.sizes import size_of, value_of
from shapetape.mypy_plugin._interpreter.values import (
    CONSTANTS,
    EPOCH,
    ITEMS,
    MISSING,
    Applied,
    Arguments,
    Class,
    Descriptor,
    Dict,
    External,
    List,
    Many,
    Native,
    Object,
    Sizes,
    Slots,
    Super,
    Tensor,
    TypeVariable,
    Unknown,
    Value,
    is_constant,
    is_tuple,
    number_kind,
    options_of,
)

_REAL = ["sqrt", "log", "log2", "log10", "exp", "sin", "cos", "tan", "tanh", "pow"]
_WHOLE = ["ceil", "floor", "isqrt", "gcd", "lcm"]
_BUILT_IN = ("int", "float", "str", "bool", "tuple", "list", "dict")


def _computed(m: Machine, function: Callable[..., Any], *values: Value) -> Value:
    """What a function of Python gives, if all its arguments are known."""
    if not is_constant(values):
        return MISSING
    try:
        return from_python(m, function(*values))
    except (ArithmeticError, TypeError, ValueError):
        return m.unknown()


def _of_numbers(function: Callable[..., Any], kind: str | None) -> Callable[..., Value]:
    def result(m: Machine, *values: Value) -> Value:
        if (known := _computed(m, function, *values)) is not MISSING:
            return known
        return m.unknown(kind, plain=True, free=any(map(conditions.is_free, values)))

    return result


for _name in (*_REAL, *_WHOLE):
    model(f"math.{_name}")(_of_numbers(getattr(math, _name), "real" if _name in _REAL else "integer"))
for _name, _kind in {"float": "real", "str": None, "ord": "integer"}.items():
    model(f"builtins.{_name}")(_of_numbers(getattr(builtins, _name), _kind))
model("random.random", "random.uniform")(lambda m, *bounds: m.unknown("real", free=True))
model("random.randint", "random.randrange")(lambda m, *bounds: m.unknown("integer", free=True))
model("builtins.len")(lambda m, value: sequences.length(m, value))
model("builtins.list")(lambda m, items=(): m.new_list(sequences.items_of(m, items)))
model("builtins.slice")(lambda m, *bounds: slice(*bounds) if 0 < len(bounds) < 4 else MISSING)
model("builtins.pow")(lambda m, a, b: operators.binary(m, ast.Pow, a, b))
model("builtins.divmod")(
    lambda m, a, b: tuple(operators.binary(m, op, a, b) for op in (ast.FloorDiv, ast.Mod))
)
model("typing.cast")(lambda m, form, value: value)
model("typing.TypeVar", "typing.TypeVarTuple")(
    lambda m, name, *_, bound=None, **__: TypeVariable(str(name), bound)
)


@model("typing.assert_type", "typing.reveal_type", "builtins.reveal_type", "tqdm.tqdm", "tqdm.auto.tqdm")
def _first(m: Machine, value: Value, *rest: Value, **options: Value) -> Value:
    return value


@model("abc.abstractmethod", "typing.final", "typing.override", "functools.cache", "functools.lru_cache")
def _decorator(m: Machine, function: Value = None, **options: Value) -> Value:
    return _wraps(m, None) if isinstance(function, int | None) else function


@model("functools.wraps")
def _wraps(m: Machine, wrapped: Value) -> Value:
    return Native(lambda arguments: arguments.positional[0])


for _name in ("property", "staticmethod", "classmethod"):
    model(f"builtins.{_name}")(partial(lambda kind, m, function: Descriptor(kind, function), _name))
model("functools.cached_property")(lambda m, function: Descriptor("property", function))


@model("functools.partial", whole=True)
def _partial(m: Machine, first: Arguments) -> Value:
    if not first.positional or first.rest is not None:
        return MISSING

    def run(then: Arguments) -> Value:
        both = then._replace(keywords=first.keywords | then.keywords, open=first.open or then.open)
        return calls.call(m, first.positional[0], both.after(*first.positional[1:]))

    return Native(run, first.positional)


@model("builtins.int", "builtins.round")
def _integer(m: Machine, value: Value = 0) -> Value:
    rounds = getattr(getattr(m.frame.node, "func", None), "id", "") == "round"
    if (known := _computed(m, round if rounds else int, value)) is not MISSING:
        return known
    if isinstance(value, Unknown) and value.kind in (None, "integer") and not value.free:
        return value_of(m, size_of(m, value))
    if isinstance(value, Tensor) and rounds:
        return value
    return m.unknown("integer", free=conditions.is_free(value))


@model("builtins.bool")
def _boolean(m: Machine, value: Value = False) -> Value:
    return conditions.negated(m, conditions.negated(m, value))


@model("builtins.abs")
def _absolute(m: Machine, value: Value) -> Value:
    if isinstance(value, int | float):
        return abs(value)
    return value if isinstance(value, Tensor) else m.unknown(number_kind(value))


def _extreme(function: Callable[..., Any], m: Machine, *values: Value) -> Value:
    items = values if len(values) != 1 else sequences.listed(m, values[0])
    if not items:
        return sequences.fresh(m, sequences.any_item(m, values[0])) if values else MISSING
    if (known := _computed(m, function, items)) is not MISSING:
        return known
    if all(number_kind(item) == "integer" for item in items):
        return value_of(
            m, reduce(minimum if function is min else maximum, (size_of(m, item) for item in items))
        )
    return join(m, items)


model("builtins.min")(partial(_extreme, min))
model("builtins.max")(partial(_extreme, max))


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
model("operator.add")(lambda m, a, b: operators.binary(m, ast.Add, a, b))
model("operator.mul")(lambda m, a, b: operators.binary(m, ast.Mult, a, b))
model("operator.rshift")(lambda m, a, b: operators.binary(m, ast.RShift, a, b))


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
        return _computed(m, range, *sizes)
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
    if items is not None and not options and (known := _computed(m, sorted, items)) is not MISSING:
        return known
    return m.new_list(Many(sequences.any_item(m, iterable), sequences.length(m, iterable)))


@model("builtins.reversed")
def _reversed(m: Machine, iterable: Value) -> Value:
    items = sequences.items_of(m, iterable)
    return m.new_list(items if isinstance(items, Many) else items[::-1])


@model("builtins.zip", whole=True)
def _zip(m: Machine, arguments: Arguments) -> Value:
    if arguments.rest is not None:
        return m.unknown()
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


@model("builtins.super")
def _super(m: Machine, owner: Value = None, receiver: Value = None) -> Value:
    frame = m.frame
    owner, receiver = owner or frame.owner, receiver or next(iter(frame.arguments), None)
    if not isinstance(receiver, Object | Class) or owner not in receiver.order:
        return MISSING
    return Super(receiver.order[receiver.order.index(owner) + 1 :], receiver)


@model("builtins.eval", "builtins.exec", "builtins.locals", "builtins.globals", whole=True)
def _reflection(m: Machine, arguments: Arguments) -> Value:
    objects.escape(
        m, tuple(value for value in m.frame.scope.slots.values() if isinstance(value, List | Dict | Object))
    )
    return m.unknown()


@model("builtins.type")
def _type(m: Machine, value: Value) -> Value:
    return value.order[0] if isinstance(value, Object) else m.unknown()


@model("builtins.vars")
def _variables(m: Machine, value: Value) -> Value:
    if not isinstance(value, Object) or EPOCH in value.slots:
        return m.unknown(plain=sequences.is_plain(value))
    if isinstance(m.frame.node, ast.Call) and value.order[0] != External("argparse.Namespace"):
        return MISSING
    return m.new_dict({name: item for name, item in value.slots.items() if isinstance(name, str)})


@model("builtins.getattr")
def _get_attribute(m: Machine, owner: Value, name: Value, default: Value = MISSING) -> Value:
    if not isinstance(name, str):
        return m.unknown()
    if default is MISSING or not isinstance(owner, Object):
        return objects.attribute(m, owner, name)
    return join(
        m, [default if option is MISSING else option for option in options_of(objects.find(m, owner, name))]
    )


@model("builtins.hasattr")
def _has_attribute(m: Machine, owner: Value, name: Value) -> Value:
    if not (isinstance(owner, Object) and isinstance(name, str)):
        return m.unknown("boolean")
    options = options_of(objects.find(m, owner, name))
    is_sure = name in owner.slots or not any(isinstance(option, Unknown | Native) for option in options)
    return join(m, [option is not MISSING for option in options]) if is_sure else m.unknown("boolean")


@model("builtins.setattr", "builtins.object.__setattr__")
def _set_attribute(m: Machine, owner: Value, name: Value, value: Value) -> Value:
    if isinstance(name, str):
        objects.set_attribute(m, owner, name, value)
    elif isinstance(owner, Unknown):  # It may be any part of any model.
        m.write(m.clobbered, EPOCH, True)
    else:
        objects.escape(m, owner)
    return None


@model("builtins.isinstance")
def _is_instance(m: Machine, value: Value, kinds: Value) -> Value:
    while isinstance(kinds, Applied) and kinds.origin == "typing.Union":
        kinds = kinds.arguments
    each_kind = kinds if is_tuple(kinds) else (kinds,)
    answers = []
    for option in options_of(value):
        found = [_is_of(m, option, kind) for kind in each_kind]
        answers.append(True if any(found) else m.unknown("boolean") if None in found else False)
    return join(m, answers)


def _is_of(m: Machine, value: Value, kind: Value) -> bool | None:
    name = kind.name.removeprefix("builtins.") if isinstance(kind, External) else ""
    if isinstance(value, Object):
        if kind in value.order or name == "shapetape.nn.Module":
            return (
                True
                if kind in value.order or any(m.library.is_layer(getattr(b, "name", "")) for b in value.order)
                else None
            )
        is_closed = all(isinstance(base, Class) or base.name.startswith("shapetape.") for base in value.order)
        return (
            False
            if isinstance(kind, Class) or (is_closed and (name in _BUILT_IN or m.library.is_layer(name)))
            else None
        )
    if isinstance(value, Tensor):
        if name == "shapetape.Tensor" and value.library == "shapetape":
            return True
        return False if name in _BUILT_IN or isinstance(kind, Class) else None
    if isinstance(value, Unknown) and value.kind == "integer" and name in ("tuple", "list", "str"):
        return False
    if isinstance(value, CONSTANTS) or is_tuple(value) or isinstance(value, Dict):
        actual = dict if isinstance(value, Dict) else type(value)
        # `Sequence` is known as `list`, so a tuple may be one.
        if name in _BUILT_IN and not (name == "list" and actual in (tuple, str, range)):
            return issubclass(actual, getattr(builtins, name))
        return False if isinstance(kind, Class) or name == "shapetape.Tensor" else None
    return (
        False
        if isinstance(value, List | Sizes) and name in ("int", "float", "str", "dict", "shapetape.Tensor")
        else None
    )
