"""Values as sizes and back, and what a run has learnt of them.

An operation that does not raise has shown its sizes to fit. So after `Linear(w, 10)(x)`, the last axis of `x`
is `w`, whatever else is known of it.
"""

from shapetape._shapes.algebra import (
    UNKNOWN,
    Extent,
    Polynomial,
    Symbol,
    as_atom,
    bounded,
    cancel,
    from_atom,
    substitute,
    symbols_in,
)
from shapetape._shapes.sizes import MAX_RANK, Shape
from shapetape._shapes.stars import ANY_AXES, is_tentative, star_of, star_position
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.values import Axis, Library, Sizes, Tensor, Unknown, Value


def new_size(m: Machine, label: str = "?", born: int | None = None, starred: bool = False) -> Extent:
    """A size that is the same as no other, for all that is known."""
    serial = m.next_serial()
    return from_atom(Symbol(f"{serial:08}", label, origin=born or serial, loose=True, starred=starred))


def new_star(m: Machine, born: int | None = None) -> Extent:
    """Any number of axes."""
    return new_size(m, "...", born, starred=True)


def new_tensor(
    m: Machine, shape: Shape | None = None, kind: str | None = None, library: Library = "shapetape"
) -> Tensor:
    """A tensor, each of whose axes has an identity from here on. Without a shape, its rank is unknown."""

    def axis(size: Extent) -> Extent:
        if isinstance(size, int):
            return Axis(size) if type(size) is int and size > 1 else size
        if bounded(size) is UNKNOWN:
            return new_size(m)
        return new_star(m) if star_of(size) == ANY_AXES else size

    return Tensor((new_star(m),) if shape is None else tuple(map(axis, shape)), kind, library)


def as_tensor(m: Machine, value: Unknown) -> Tensor:
    """An unknown value, taken to be a tensor."""
    if value.tensor is None:
        value.tensor = Tensor((new_star(m, value.born),), None, "unsure")
    return value.tensor


def size_of(m: Machine, value: Value) -> Extent:
    """A value, taken to be a size."""
    if isinstance(value, int):
        return value
    if not isinstance(value, Unknown) or value.kind in ("real", "boolean"):
        return UNKNOWN
    if value.size is None:
        value.size = new_size(m, value.label, value.born)
    return resolved(m, value.size)


def value_of(m: Machine, size: Extent, kind: str | None = "integer") -> Value:
    """A size as a value of the program."""
    if isinstance(size, int):
        return size
    value = m.unknown(kind)
    if bounded(size) is not UNKNOWN:
        value.size = size
    return value


def give_name(value: Value, name: str) -> None:
    """Let errors call an unknown value what the program does, if it has no name yet."""
    if isinstance(value, Unknown) and value.label == "?" and name != "_":
        value.label = name
        if isinstance(symbol := as_atom(value.size), Symbol) and symbol.label == "?":
            object.__setattr__(symbol, "label", name)  # The label is no part of a symbol's identity.


def shape_value(m: Machine, shape: Shape) -> Value:
    """A shape as a value of the program."""
    shape = resolved_shape(m, shape)
    return tuple(value_of(m, size) for size in shape) if star_position(shape) is None else Sizes(shape)


def resolved(m: Machine, size: Extent) -> Extent:
    """A size, given all that has been learnt."""
    if not isinstance(size, Polynomial):
        return size
    values = {}
    for symbol in size.atoms:
        if not isinstance(symbol, Symbol):
            continue
        if symbol.origin in m.forgotten:
            return UNKNOWN
        if symbol in m.facts:
            values[symbol] = resolved(m, m.facts[symbol])
    if not values:
        return size
    atom = as_atom(size)
    return values[atom] if isinstance(atom, Symbol) else bounded(substitute(size, values))


def resolved_shape(m: Machine, shape: Shape) -> Shape:
    """A shape, given all that has been learnt."""
    sizes: list[Extent] = []
    for size in shape:
        if isinstance(size, int):
            sizes.append(size)
        elif (star := star_of(size)) is None:
            sizes.append(resolved(m, size))
        elif star.origin in m.forgotten:
            sizes.append(new_star(m))
        else:
            sizes += resolved_shape(m, m.facts[star]) if star in m.facts else [size]
    return tuple(sizes)


def learn_equal(m: Machine, a: Extent, b: Extent) -> None:
    """Take two sizes to be equal from here on, if that gives the value of a symbol."""
    a, b = resolved(m, a), resolved(m, b)
    if m.muted or a is UNKNOWN or b is UNKNOWN or is_tentative(a) or is_tentative(b):
        return
    if not (as_atom(a) or as_atom(b)) and isinstance(a, Polynomial) and isinstance(b, Polynomial):
        a, b = cancel(a, b)
    solved = [
        (symbol, other)
        for size, other in ((a, b), (b, a))
        if isinstance(symbol := as_atom(size), Symbol) and symbol not in symbols_in(other)
    ]
    if solved:  # The name that stays is one that the program wrote, and then the older.
        symbol, other = max(solved, key=lambda pair: (pair[0].label == "?", pair[0].key))
        m.write(m.facts, symbol, other)


def with_rank(m: Machine, shape: Shape, rank: int, at_least: bool = False, front: bool = False) -> Shape:
    """`shape`, which has turned out to have `rank` axes. With `at_least`, they are its last or first."""
    shape = resolved_shape(m, shape)
    position = star_position(shape)
    if position is None:
        return shape
    known = (position if front else len(shape) - position - 1) if at_least else len(shape) - 1
    if not known + at_least <= rank <= MAX_RANK:
        return shape
    axes = tuple(new_size(m) for _ in range(rank - known))
    if at_least:
        if len(shape) - 1 > known:  # The axes asked for may be those on the star's other side.
            return shape
        axes = (*axes, new_star(m)) if front else (new_star(m), *axes)
    if not m.muted:
        m.write(m.facts, star_of(shape[position]), axes)
    return (*shape[:position], *axes, *shape[position + 1 :])
