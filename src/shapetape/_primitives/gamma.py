"""The logarithm of the gamma function, and its derivatives of every order. NumPy has none of them.

Each moves its argument up by the recurrence until Stirling's series is exact, and reflects a negative one.
The terms cancel near the roots, so the primitives take double precision only.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive
from shapetape._devices.dtypes import FLOAT64
from shapetape._primitives.arithmetic import cast, guarded_mul
from shapetape._primitives.formulas import formula

# Bernoulli's numbers from the second on, without the odd ones. From `_FAR` up, they give 15 digits.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_FAR = 10


def _horner(x: Any, coefficients: Sequence[float]) -> Any:
    """A polynomial of degree 1 or more, lowest power first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _log_gamma(xp: Any, x: Any) -> Any:
    is_negative = xp.less(x, 0)
    y = xp.where(is_negative, 1 - x, x)
    is_near = xp.less(y, _FAR)
    z = xp.where(is_near, y + _FAR, y)
    steps = xp.where(is_near, math.prod((y + step for step in range(1, _FAR)), start=y), 1.0)
    series = _horner(1 / (z * z), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]) / z
    value = (z - 0.5) * (xp.log(z) - 1) + series + (math.log(2 * math.pi) - 1) / 2 - xp.log(steps)
    value = xp.where(xp.equal((y - 1) * (y - 2), 0), 0.0, value)
    reflected = math.log(math.pi) - xp.log(xp.abs(xp.sin(math.pi * (x - xp.rint(x))))) - value
    return xp.where(is_negative, xp.where(xp.equal(x, -math.inf), math.inf, reflected), value)


def _polygamma(xp: Any, x: Any, order: int) -> Any:
    def power(base: Any, exponent: int) -> Any:
        return math.prod([base] * (exponent - 1), start=base)

    is_negative = xp.less(x, 0)
    y = xp.where(is_negative, 1 - x, x)
    count = _FAR + 2 * order
    inverse = 1 / (y + count)
    steps = sum((power(1 / (y + step), order + 1) for step in reversed(range(count))), 0.0)
    terms = [
        b * math.factorial(2 * k + order - 1) / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1)
    ]
    rest = math.factorial(order) * steps + power(inverse, order + 1) * (
        math.factorial(order) / 2 + inverse * _horner(inverse * inverse, terms)
    )
    first = math.factorial(order - 1) * power(inverse, order) if order else xp.log(inverse)
    value = (first + rest) * (-1) ** (order + 1)
    fraction = x - xp.rint(x)
    reflected = value * (-1) ** order - _horner(1 / xp.tan(math.pi * fraction), _cotangent_derivative(order))
    # At a pole, the two sides agree only for odd orders.
    at_pole = xp.where(xp.equal(fraction, 0), math.inf if order % 2 else math.nan, reflected)
    return xp.where(is_negative, at_pole, value)


def _cotangent_derivative(order: int) -> list[float]:
    """A derivative of `pi * cot(pi * x)`, as a polynomial in that cotangent."""
    polynomial = np.polynomial.Polynomial((0, math.pi))
    for _ in range(order):
        polynomial = polynomial.deriv() * np.polynomial.Polynomial((-math.pi, 0, -math.pi))
    return list(map(float, polynomial.coef))


_lgamma: Primitive = formula("lgamma", _log_gamma, lambda t, y, x: guarded_mul(t, polygamma(x, 0)))
_derivative: Primitive = formula(
    "polygamma", _polygamma, lambda t, y, x, order: guarded_mul(t, polygamma(x, order + 1))
)


def _in_double(primitive: Primitive, x: Operand, **params: int) -> Operand:
    if x.dtype == FLOAT64:
        return primitive(x, **params)
    return cast(primitive(cast(x, dtype=FLOAT64), **params), dtype=x.dtype)


def lgamma(x: Operand) -> Operand:
    """The logarithm of the size of the gamma function."""
    return _in_double(_lgamma, x)


def polygamma(x: Operand, order: int) -> Operand:
    """That derivative of the digamma function, which is itself the first of `lgamma`."""
    return _in_double(_derivative, x, order=order)
