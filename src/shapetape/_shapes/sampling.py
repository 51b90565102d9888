"""Questions about symbolic sizes that their spelling does not settle, answered by trying values."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from shapetape._shapes.algebra import (
    UNKNOWN,
    Atom,
    Extent,
    Extremum,
    Polynomial,
    Quotient,
    Symbol,
    as_atom,
    atoms_in,
    from_atom,
    symbols_in,
    terms_of,
)

_DIVISIBLE = 2**12 * 3**4 * 5**2 * 7**2 * 11 * 13
_PRIMES = (17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)
_MOST_SYMBOLS = 6  # Of a grid of samples, which grows by a factor with each.


def value_at(size: Extent, values: Mapping[Symbol, int]) -> int:
    """The number that `size` is when its symbols have these values. May raise `ZeroDivisionError`."""
    if not isinstance(size, Polynomial):
        return int(size)

    def value(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return values[atom]
        if isinstance(atom, Quotient):
            return value_at(atom.numerator, values) // value_at(atom.denominator, values)
        return (min if atom.name == "min" else max)(value_at(atom.left, values), value_at(atom.right, values))

    return sum(math.prod(map(value, monomial), start=factor) for monomial, factor in size.terms.items())


def signs(size: Extent) -> set[int]:
    """Which of -1 and 1 `size` can have as its sign, once one of its symbols is large and none is 0."""
    symbols = symbols_in(size)
    if size is UNKNOWN or len(symbols) > _MOST_SYMBOLS:
        return {-1, 1}
    points = list(_grid(symbols, (1, _DIVISIBLE)))
    try:
        values = [value_at(size, point) for point in points[1:] or points]
    except ZeroDivisionError:
        return {-1, 1}
    return {1 if value > 0 else -1 for value in values if value}


def never_equal(a: Extent, b: Extent) -> bool:
    """Whether two sizes differ for all values of their symbols, but for those that leave both empty.

    That is so if one of them stays the larger, over small and huge values in every combination.
    """
    for one, other in ((a, b), (b, a)):  # The commonest question, which needs no samples.
        is_size = isinstance(other, Polynomial) or other > 0
        if is_size and isinstance(symbol := as_atom(one), Symbol) and symbol not in atoms_in(other):
            return False
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    symbols = symbols_in(a, b)
    if len(symbols) > _MOST_SYMBOLS:
        return False
    # Terms that pull against each other may meet between any two samples, unless they are straight lines.
    terms = {monomial: factor for monomial, factor in gap.terms.items() if monomial}
    if len({factor > 0 for factor in terms.values()}) > 1 and not _is_linear(gap):
        return False
    rounds = any(not isinstance(atom, Symbol) for atom in atoms_in(gap))
    found = set()
    for point in _grid(symbols, (1, _DIVISIBLE, 0, 2) if len(symbols) > 3 else (1, _DIVISIBLE, 0, 2, 3)):
        try:
            left, right = value_at(a, point), value_at(b, point)
        except ZeroDivisionError:
            continue
        if left == right <= 0:
            continue
        found.add(left > right)
        if left == right or len(found) > 1:
            return False
        # A gap that stays small comes from rounding, and some remainder that was not tried may close it.
        if rounds and min(point.values()) == _DIVISIBLE and abs(left - right) < 2**12:
            return False
    return bool(found)


def restores(size: Extent, symbol: Symbol) -> bool:
    """Whether `size` divides `symbol` and multiplies it back, as `H * (D // H)` does with `D`."""
    return bool(agree_when_divisible(size, from_atom(symbol), offsets=(0,)))


def agree_when_divisible(a: Extent, b: Extent, offsets: Sequence[int] = range(-8, 9)) -> bool | None:
    """Whether two sizes are equal when their symbols divide suitably, as `D` and `H * (D // H)` are.

    The samples are large and unrelated, so that nothing else agrees by chance. `None` if there is no sample.
    """
    gap = a - b
    quotients = [atom for atom in atoms_in(gap) if isinstance(atom, Quotient)]
    if not quotients:
        return False
    symbols = sorted(symbols_in(gap), key=lambda symbol: symbol.key)
    if len(symbols) > len(_PRIMES) or any(isinstance(atom, Extremum) for atom in atoms_in(gap)):
        return None
    primes = dict(zip(symbols, _PRIMES))
    divisors = symbols_in(*(quotient.denominator for quotient in quotients))
    divided = symbols_in(*(quotient.numerator for quotient in quotients))
    small = {symbol: primes[symbol] for symbol in divisors if symbol not in divided}
    for quotient in quotients:
        if isinstance(quotient.numerator, int) and isinstance(only := as_atom(quotient.denominator), Symbol):
            small[only] = quotient.numerator
    multiple = _DIVISIBLE * math.prod(small.values()) ** 2
    multiple *= math.prod(q.denominator for q in set(quotients) if isinstance(q.denominator, int))
    # A divisor that is itself divided, as D in `E // D` beside `D // H`, lies between the others.
    middle = {symbol: multiple * primes[symbol] for symbol in divisors if symbol not in small}
    multiple *= math.prod(middle.values()) ** 2
    for offset in offsets:
        point = {symbol: multiple * prime + offset for symbol, prime in primes.items()} | middle | small
        try:
            if value_at(gap, point) == 0:
                return True
        except ZeroDivisionError:
            return None
    return None if middle else False


def _is_linear(size: Extent) -> bool:
    """Whether a size is a sum of multiples of symbols, but for rounding."""

    def is_straight(atom: Atom) -> bool:
        if isinstance(atom, Quotient):
            return isinstance(atom.denominator, int) and _is_linear(atom.numerator)
        return isinstance(atom, Symbol)

    return all(len(monomial) <= 1 and all(map(is_straight, monomial)) for monomial in terms_of(size))


def _grid(symbols: Sequence[Symbol], values: Sequence[int]) -> Iterator[dict[Symbol, int]]:
    return (dict(zip(symbols, point)) for point in itertools.product(values, repeat=len(symbols)))
