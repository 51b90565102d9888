"""The questions that rules ask about sizes. Each takes ints, `Dim`s and symbolic sizes alike.

An answer is `True`, `False`, or `None` for "cannot tell", and a rule fails only on a definite one.
A symbol stands for every size, so `M` differs from `N` and from 3: the code must hold for them all.
A loose symbol is some size, so it differs only from what it cannot equal: `w` from `4 * w`, but not from `h`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from shapetape._shapes.algebra import (
    UNKNOWN,
    Extent,
    Polynomial,
    Symbol,
    Symbolic,
    as_atom,
    atoms_in,
    exact_quotient,
    substitute,
)
from shapetape._shapes.dim import Dim, StandIn, same_name
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sampling import agree_when_divisible, never_equal

Shape: TypeAlias = tuple[Extent, ...]

MAX_RANK = 8

_required: ContextVar[list[tuple[Extent, Extent]] | None] = ContextVar("shapetape.required", default=None)
_assumed: ContextVar[Callable[[], dict[Symbol, Extent]] | None] = ContextVar(
    "shapetape.assumed", default=None
)


@dataclass(frozen=True)
class Many:
    """Results of one shape, where the type checker cannot tell how many. Never returned at run time."""

    shape: Shape


def equal(a: Extent, b: Extent) -> bool | None:
    """Whether two sizes match."""
    if isinstance(a, int) and isinstance(b, int):
        if isinstance(a, StandIn) or isinstance(b, StandIn):
            return None
        return a == b and (not (isinstance(a, Dim) and isinstance(b, Dim)) or same_name(type(a), type(b)))
    if a is UNKNOWN or b is UNKNOWN:
        return None
    if a == b:
        return True
    if is_loose(a) or is_loose(b):
        return False if never_equal(a, b) else None
    if agree_when_divisible(a, b) is not False:
        return None
    values = assumed() if (assumed := _assumed.get()) else {}
    if values:
        with assuming(dict):
            return False if equal(substitute(a, values), substitute(b, values)) is False else None
    return False


def differ(a: Extent, b: Extent) -> bool:
    """Whether two sizes that an operation needs to be equal certainly are not.

    Where one of them may also be 1, ask `equal`: the plugin goes on to assume that these two are the same.
    """
    answer = equal(a, b)
    if answer is None and (required := _required.get()) is not None:
        required.append((a, b))
    return answer is False


@contextmanager
def requirements() -> Iterator[list[tuple[Extent, Extent]]]:
    """Collects the pairs of sizes that rules need to be equal, and cannot tell to be."""
    pairs: list[tuple[Extent, Extent]] = []
    token = _required.set(pairs)
    try:
        yield pairs
    finally:
        _required.reset(token)


@contextmanager
def assuming(values: Callable[[], dict[Symbol, Extent]]) -> Iterator[None]:
    """Lets sizes match that do once some symbols have `values()`, which is asked only before failing."""
    token = _assumed.set(values)
    try:
        yield
    finally:
        _assumed.reset(token)


def is_loose(size: Extent) -> bool:
    """Whether a plain `int` of the program has a part in this size."""
    return isinstance(size, Polynomial) and any(isinstance(a, Symbol) and a.loose for a in atoms_in(size))


def divides(divisor: Extent, size: Extent) -> bool | None:
    """Whether `size` is a multiple of `divisor`."""
    if isinstance(divisor, int) and isinstance(size, int):
        return size % divisor == 0 if divisor else size == 0
    if divisor is UNKNOWN or size is UNKNOWN:
        return None
    if exact_quotient(size, divisor) is not None:
        return True
    if isinstance(divisor, int) and divisor:
        step = math.gcd(divisor, *(factor for monomial, factor in size.terms.items() if monomial))
        if size.terms.get((), 0) % step:
            return False
    return None


def less(a: Extent, b: Extent) -> bool | None:
    """Whether `a < b`, given that no symbol is negative."""
    gap = b - a
    if isinstance(gap, int):
        return gap > 0
    if gap is UNKNOWN or not all(isinstance(atom, Symbol) for atom in atoms_in(gap)):
        return None
    if all(factor < 0 for factor in gap.terms.values()):
        return False
    return True if () in gap.terms and all(factor > 0 for factor in gap.terms.values()) else None


def merge(a: Extent, b: Extent) -> Extent:
    """The more telling of two sizes that match: a name beats a number, and anything beats unknown."""
    if a is UNKNOWN or (isinstance(b, Dim) and not isinstance(a, Dim)):
        return b
    if is_loose(a) or is_loose(b):
        return b if isinstance(b, int) else a
    return b if isinstance(a, Polynomial) and is_name(b) else a


def is_one(size: Extent) -> bool:
    """Whether this is an unnamed 1. A named axis never stretches, even in a batch of one."""
    return type(size) is int and size == 1


def is_name(size: Extent) -> bool:
    """Whether this is a named axis or a generic size, with no arithmetic."""
    return isinstance(size, Dim) or isinstance(as_atom(size), Symbol)


def product(sizes: Iterable[Extent]) -> Extent:
    """The product, which keeps a name that is multiplied by nothing but 1."""
    factors = [size for size in sizes if not is_one(size)]
    return factors[0] if len(factors) == 1 else math.prod(factors)


def resized(old: Extent, new: Extent) -> Extent:
    """`new`, under the name of `old` if an operation turned out to leave that axis as long as it was."""
    return old if isinstance(old, Dim) and old == new else new


def replaced(shape: Shape, position: int, *sizes: Extent) -> Shape:
    """`shape` with `sizes`, which may be none, in place of one axis."""
    return (*shape[:position], *sizes, *shape[position + 1 :])


def checked_size(op: str, size: object, what: str = "a size", minimum: int = 0) -> Extent:
    """A user's integer argument as an `int`, or as it is if named or symbolic."""
    if isinstance(size, Symbolic):
        return size
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise ShapeError(f"{op}: {what} must be an integer, not {size!r}")
    value = size if isinstance(size, Dim | StandIn) else operator.index(size)
    if value < minimum:
        limit = f"must be at least {minimum}" if minimum else "cannot be negative"
        raise ShapeError(f"{op}: {what} {limit}: {value}")
    return value


def checked_sizes(op: str, sizes: Iterable[object]) -> Shape:
    """A user's sizes as a shape."""
    return within_rank(op, tuple(checked_size(op, size) for size in sizes))


def within_rank(op: str, shape: Sequence[Extent]) -> Shape:
    """`shape`, unless it has too many axes."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{op}: a tensor has at most {MAX_RANK} axes, not {len(shape)}")
    return tuple(shape)
