"""Finding the formula behind a number, from its values in captures at many sizes.

A size is a plain `int`, which `range`, `math` and NumPy read without leaving a trace, so arithmetic on it
cannot be followed. But it is nearly always simple, and a few dozen values leave one simple formula.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from shapetape._export.formulas import Formula, Sizes, applied, value_at

# One number's value in each capture.
Values: TypeAlias = tuple[Any, ...]

_LARGEST_DIVISOR = 1 << 13
# A real may have been rounded to float32 on its way.
_TOLERANCE = 1e-6


class Fitter:
    """Each integer that it has explained may be a part of later ones, as a convolution's width is."""

    def __init__(self, samples: Sequence[Sizes]) -> None:
        self._samples = samples
        self._axes = {tuple(sizes[name] for sizes in samples): Formula(name) for name in samples[0]}
        self._integers: dict[Values, Formula] = dict(self._axes)
        self._reals: dict[Values, Formula] = {}
        # The divisions whose rounding the captures may not have settled.
        self.roundings: list[Formula] = []

    def fit(self, values: Values) -> Formula | None:
        """The formula that has these values, which are not all equal, if a simple one does."""
        is_whole = all(isinstance(value, int) for value in values)
        known = self._integers if is_whole else self._reals
        if values not in known:
            candidates = self._whole(values) if is_whole else self._real(values)
            found = next((x for x in candidates if self._gives(x, values, is_whole)), None)
            if found is None:
                return None
            known[values] = found
            self.roundings += (x for x in found.parts() if x.op in ("//", "%") and x not in self.roundings)
        return known[values]

    def _gives(self, formula: Any, values: Values, exactly: bool) -> bool:
        try:
            return all(
                got == value if exactly else math.isclose(got, value, rel_tol=_TOLERANCE)
                for got, value in zip((value_at(formula, sizes) for sizes in self._samples), values)
            )
        except (ArithmeticError, ValueError):
            return False

    def _whole(self, values: Values) -> Iterator[Any]:
        """Candidates, the simplest first."""
        known = list(self._integers.items())
        yield from self._products(values, known, factors=4)
        if all(-(1 << 62) < value < 1 << 62 for value in values):
            yield _combination(values, list(self._axes.items()))
            yield from (_combination(values, pair) for pair in itertools.combinations(known, 2))
            yield from (_clamped(values, *part) for part in known)
            # A small bound, as in `min(3, length)`, leaves too few points below it for a line.
            yield from (applied("min", axis, max(values)) for axis in self._axes.values())
            for (_, one), (_, other) in itertools.permutations(known, 2):
                yield from (applied(op, one, other) for op in ("min", "max", "//", "%"))
            yield from (_rounded(values, *part) for part in known)
            yield from (x for part in known for x in _remainders(values, *part))
        # Such as the number of pairs, n * (n - 1) // 2.
        yield from (x and x // 2 for x in self._products(tuple(2 * v for v in values), known, factors=2))

    def _products(self, values: Values, known: list[tuple[Values, Formula]], factors: int) -> Iterator[Any]:
        """Known integers multiplied together, of which the last may be scaled and shifted."""
        yield from (_line(values, *part) for part in known)
        for position, (divisors, formula) in enumerate(known if factors > 1 else ()):
            if all(d and not value % d for value, d in zip(values, divisors)):
                rest = tuple(value // d for value, d in zip(values, divisors))
                later = known[position:] + known[:position]
                yield from (formula * x for x in self._products(rest, later, factors - 1) if x is not None)

    def _real(self, values: Values) -> Iterator[Any]:
        numbers, known = np.array(values, float), list(self._integers.items())
        if not np.isfinite(numbers).all():
            return
        ratios = (
            (np.divide(a, b), one / other)
            for (a, one), (b, other) in itertools.permutations(known, 2)
            if all(b)
        )
        for power in (1, -1, 2, -2):
            with np.errstate(all="ignore"):
                raised = numbers**power
            if not np.isfinite(raised).all():
                continue
            candidates: Any = [_real_line(raised, np.array(x, float), formula) for x, formula in known]
            whole = np.rint(raised)
            if np.allclose(raised, whole, _TOLERANCE, 0) and np.ptp(whole):
                candidates = itertools.chain(candidates, self._lazily(tuple(map(int, whole))))
            for inner in filter(None, candidates):
                root = inner if abs(power) == 1 else applied("sqrt", inner) * math.copysign(1, numbers[0])
                yield root * 1.0 if power > 0 else 1 / root
        yield from (_real_line(numbers, *ratio) for ratio in ratios)
        yield from (_real_line(numbers, np.log(x), applied("log", f)) for x, f in known if min(x) > 0)

    def _lazily(self, values: Values) -> Iterator[Any]:
        yield self.fit(values)


def _line(values: Values, of: Values, formula: Formula) -> Any:
    """The line through the first and last points, if its slope is whole or it divides without rounding."""
    low, high = of.index(min(of)), of.index(max(of))
    if of[low] == of[high] or values[low] == values[high]:
        return None
    slope = Fraction(values[high] - values[low], of[high] - of[low])
    start = values[low] - slope * of[low]
    if any(slope * x + start != value for x, value in zip(of, values)):
        return None
    return (slope.numerator * formula + int(start * slope.denominator)) // slope.denominator


def _combination(values: Values, parts: Sequence[tuple[Values, Formula]]) -> Any:
    """The nearest sum of whole multiples of `parts`, and a constant."""
    columns = np.array([*(of for of, _ in parts), (1,) * len(values)], float).T
    *weights, constant = (round(x) for x in np.linalg.lstsq(columns, np.array(values, float))[0])
    terms = [weight * formula for weight, (_, formula) in zip(weights, parts) if weight]
    return sum(terms) + constant if terms else None


def _clamped(values: Values, of: Values, formula: Formula) -> Any:
    """A line that is held within bounds, as `x[-block:]` holds a length."""
    bounds = [(op, bound) for op, bound in (("max", min(values)), ("min", max(values)))]
    bounds = [(op, bound) for op, bound in bounds if len({x for x, v in zip(of, values) if v == bound}) > 1]
    free = [(value, x) for value, x in zip(values, of) if all(value != bound for _, bound in bounds)]
    line = _line(tuple(v for v, _ in free), tuple(x for _, x in free), formula) if bounds and free else None
    for op, bound in bounds if line is not None else ():
        line = applied(op, line, bound)
    return line


def _rounded(values: Values, of: Values, formula: Formula) -> Any:
    """`unit * ((a * x + b) // d) + rest`. It takes the middle `b` that fits, for probes to narrow."""
    unit = math.gcd(*(value - values[0] for value in values))
    steps, x = np.array(values) // unit, np.array(of)
    if not np.ptp(x):
        return None
    slope = (steps[x.argmax()] - steps[x.argmin()]) / np.ptp(x)
    d = np.arange(2, _LARGEST_DIVISOR)
    a = np.rint(slope * d).astype(np.int64)
    shifts = np.outer(d, steps) - np.outer(a, x)
    lowest, highest = shifts.max(1), shifts.min(1) + d - 1
    for n in np.flatnonzero((a != 0) & (lowest <= highest))[:1]:
        b = int(lowest[n] + highest[n]) // 2
        return unit * ((int(a[n]) * formula + b) // int(d[n])) + values[0] % unit
    return None


def _remainders(values: Values, of: Values, formula: Formula) -> Iterator[Any]:
    """`c % x`, as in a roll, and `(b ± x) % d`, as in padding to a multiple."""
    largest, value = max(zip(of, values))
    yield from (applied("%", value, formula), applied("%", value - largest, formula))
    yield formula - applied("%", largest - value, formula)
    for sign in (1, -1):
        rests = [sign * x - value for x, value in zip(of, values)]
        if (divisor := math.gcd(*(rest - rests[0] for rest in rests))) > 1:
            yield (sign * formula + -rests[0] % divisor) % divisor


def _real_line(values: np.ndarray, of: np.ndarray, formula: Formula) -> Any:
    """The nearest line, with small values weighing as much as large ones."""
    weights = 1 / np.maximum(np.abs(values), np.abs(values).max() * 1e-9)
    slope, start = np.linalg.lstsq(np.stack([of * weights, weights], 1), values * weights)[0].tolist()
    if not slope:
        return None
    shift = round(start / slope)
    is_whole = abs(start / slope - shift) < 1e-3
    return (formula + shift) * _tidy(slope) if is_whole else formula * _tidy(slope) + _tidy(start)


def _tidy(number: float) -> float:
    """Without the noise that least squares leaves in the last digits."""
    return float(f"{number:.13g}")
