"""The questions that rules ask about sizes. Each takes ints, `Dim`s and symbolic sizes alike.

An answer is `True`, `False`, or `None` for "cannot tell", and a rule fails only on a definite one.
A symbol stands for every size, so `M` differs from `N` and from 3: the code must hold for them all.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from shapetape._shapes.algebra import (
    UNKNOWN,
    Extent,
    Polynomial,
    Quotient,
    Symbol,
    Symbolic,
    as_atom,
    atoms_in,
    exact_quotient,
    from_atom,
    substitute,
)
from shapetape._shapes.dim import Dim, same_name
from shapetape._shapes.errors import ShapeError

Shape: TypeAlias = tuple[Extent, ...]

MAX_RANK = 8
_DIVISIBLE = 2**12 * 3**4 * 5**2 * 7**2 * 11 * 13
_PRIMES = (17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)


@dataclass(frozen=True)
class Many:
    """Results of one shape, where the type checker cannot tell how many. Never returned at run time."""

    shape: Shape


def equal(a: Extent, b: Extent) -> bool | None:
    """Whether two sizes match."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b and (not (isinstance(a, Dim) and isinstance(b, Dim)) or same_name(type(a), type(b)))
    if a is UNKNOWN or b is UNKNOWN:
        return None
    return True if a == b else None if _vanishes_when_divisible(a - b) else False


def differ(a: Extent, b: Extent) -> bool:
    """Whether two sizes certainly do not match."""
    return equal(a, b) is False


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
    value = size if isinstance(size, Dim) else operator.index(size)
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


def restores(size: Extent, symbol: Symbol) -> bool:
    """Whether `size` divides `symbol` and multiplies it back, as `H * (D // H)` does with `D`."""
    return _vanishes_when_divisible(size - from_atom(symbol), exactly=True)


def _vanishes_when_divisible(gap: Extent, exactly: bool = False) -> bool:
    """Whether `gap` is zero for sizes that divide suitably, as `D - H * (D // H)` is.

    The sample sizes are large and unrelated, so that nothing else vanishes by chance.
    """
    atoms = list(atoms_in(gap))
    quotients = [atom for atom in atoms if isinstance(atom, Quotient)]
    if not quotients:
        return False
    symbols = sorted({atom for atom in atoms if isinstance(atom, Symbol)}, key=lambda symbol: symbol.key)
    divisors = {atom for quotient in quotients for atom in atoms_in(quotient.denominator)}
    if len(symbols) > len(_PRIMES):
        return not exactly
    small = {symbol: prime for symbol, prime in zip(symbols, _PRIMES) if symbol in divisors}
    for quotient in quotients:
        if isinstance(quotient.numerator, int) and isinstance(
            divisor := as_atom(quotient.denominator), Symbol
        ):
            small[divisor] = quotient.numerator
    multiple = _DIVISIBLE * math.prod(small.values()) ** 2
    multiple *= math.prod(q.denominator for q in set(quotients) if isinstance(q.denominator, int))
    for offset in (0,) if exactly else range(-8, 9):
        large = {symbol: multiple * prime + offset for symbol, prime in zip(symbols, _PRIMES)}
        value = substitute(gap, large | small)
        if value is UNKNOWN or value == 0:
            return True
    # A divisor that is itself divided, as D in `E // D` beside `D // H`, got no suitable sample.
    return not exactly and any(atom in divisors for q in quotients for atom in atoms_in(q.numerator))
