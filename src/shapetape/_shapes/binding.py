"""Holding the arguments of a call against a signature that is generic in sizes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shapetape._shapes.algebra import (
    UNKNOWN,
    Extent,
    Extremum,
    Quotient,
    Symbol,
    as_atom,
    atoms_in,
    from_atom,
    substitute,
    terms_of,
)
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.reshaping import counts_differ
from shapetape._shapes.sizes import Shape, differ, divides, less, merge
from shapetape._shapes.wording import format_shape, format_size, mismatch


@dataclass(frozen=True)
class DeclaredShape:
    """The shape that a parameter declares, and the one it got. A size is a shape of one with `is_size`.

    `written` is how errors show the declared shape, where that has a star: `(*Lead, D)`.
    """

    name: str
    declared: Shape
    actual: Shape
    is_size: bool = False
    written: str = ""


def solve(free: Collection[Symbol], demands: Sequence[DeclaredShape]) -> dict[Symbol, Extent]:
    """The values of those free sizes that the demands mention: `UNKNOWN` where they do not settle it."""
    pairs = [pair for d in demands if len(d.declared) == len(d.actual) for pair in zip(d.declared, d.actual)]
    values: dict[Symbol, Extent] = {}
    for declared, actual in pairs:
        symbol = as_atom(declared)
        if isinstance(symbol, Symbol) and symbol in free and actual is not UNKNOWN:
            known = values.setdefault(symbol, actual)
            values[symbol] = known if differ(known, actual) else merge(known, actual)
    while found := next(filter(None, (_invert(*pair, free, values) for pair in pairs)), None):
        values.update(found)
    mentioned = (atom for demand in demands for size in demand.declared for atom in atoms_in(size))
    return {atom: UNKNOWN for atom in mentioned if isinstance(atom, Symbol) and atom in free} | values


def check(op: str, demand: DeclaredShape, values: dict[Symbol, Extent]) -> None:
    """Raise a `ShapeError` unless the argument is as declared, given the values of the free sizes."""
    show = (lambda shape: format_size(shape[0])) if demand.is_size else format_shape
    problem = (
        f"{op}: {demand.name} must be {demand.written or show(demand.declared)}, not {show(demand.actual)}"
    )
    if len(demand.declared) != len(demand.actual):
        raise ShapeError(problem)
    for position, (declared, actual) in enumerate(zip(demand.declared, demand.actual)):
        symbol = as_atom(declared)
        wanted = values.get(symbol, declared) if isinstance(symbol, Symbol) else substitute(declared, values)
        if differ(wanted, actual) and (as_atom(wanted) or _products_differ(wanted, actual)):
            if not demand.is_size:
                problem += f": axis {position} differs"
            bound = [a for a in dict.fromkeys(atoms_in(declared)) if isinstance(a, Symbol) and a in values]
            bound = [a for a in bound if a.label != format_size(values[a])]
            if bound:
                problem += ", with " + ", ".join(f"{a.label} = {format_size(values[a])}" for a in bound)
            raise mismatch(problem, wanted, actual)


def _products_differ(wanted: Extent, actual: Extent) -> bool:
    return isinstance(wanted, int) or counts_differ(wanted, actual)


def _invert(
    declared: Extent, actual: Extent, free: Collection[Symbol], values: dict[Symbol, Extent]
) -> dict[Symbol, Extent]:
    """The one unsolved size in `declared`, if that is linear in it. `check` finds a value that is off."""
    declared = substitute(declared, values)
    unsolved = {atom for atom in atoms_in(declared) if isinstance(atom, Symbol) and atom in free}
    if len(unsolved) != 1 or actual is UNKNOWN:
        return {}
    (symbol,) = unsolved
    quotients = [atom for atom in atoms_in(declared) if isinstance(atom, Quotient)]
    if any(symbol in (*atoms_in(q.numerator), *atoms_in(q.denominator)) for q in quotients):
        return {}
    if any(isinstance(atom, Extremum) and symbol in atoms_in(from_atom(atom)) for atom in atoms_in(declared)):
        return {}
    if any(monomial.count(symbol) > 1 for monomial in terms_of(declared)):
        return {}
    offset = substitute(declared, {symbol: 0})
    slope = substitute(declared, {symbol: 1}) - offset
    if isinstance(actual, int) and not isinstance(slope, int) and divides(slope, actual) is None:
        return {symbol: UNKNOWN}
    value = (actual - offset) // slope
    return {symbol: 0 if less(value, 0) and isinstance(value, int) else value}
