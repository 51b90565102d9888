"""The circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._primitives.arithmetic import add, div, eq, guarded_mul, mul, neg, sub, where
from shapetape._primitives.builders import pointwise
from shapetape._primitives.elementary import rsqrt, square
from shapetape._primitives.formulas import formula

# Beyond this, 1 is lost beside the square even in double precision.
_HUGE = 1e9


def _one_less_square(x: Operand) -> Operand:
    """As a product, which loses nothing near 1."""
    return mul(sub(1, x), add(1, x))


def _over_squared_radius(numerator: Operand, a: Operand, b: Operand) -> Operand:
    """A partial derivative of `atan2`, which is 0 at the origin."""
    squared = add(*(x * x if type(x) in NUMBERS else square(x) for x in (a, b)))
    return div(numerator, where(eq(squared, 0), 1, squared))


def _asinh(xp: Any, x: Any) -> Any:
    size = xp.abs(x)
    moderate = xp.log1p(size + size * size / (1 + xp.sqrt(1 + size * size)))
    return xp.sign(x) * xp.where(xp.less(size, _HUGE), moderate, xp.log(size) + math.log(2))


def _acosh(xp: Any, x: Any) -> Any:
    moderate = xp.log1p((x - 1) + xp.sqrt(x - 1) * xp.sqrt(x + 1))
    return xp.where(xp.less(x, _HUGE), moderate, xp.log(x) + math.log(2))


sin: Primitive = pointwise("sin", lambda t, y, x: guarded_mul(t, cos(x)))
cos: Primitive = pointwise("cos", lambda t, y, x: guarded_mul(t, neg(sin(x))))
tan: Primitive = pointwise("tan", lambda t, y, x: guarded_mul(t, add(square(y), 1)))
asin = pointwise("asin", lambda t, y, x: guarded_mul(t, rsqrt(_one_less_square(x))), kernel="arcsin")
acos = pointwise("acos", lambda t, y, x: guarded_mul(t, neg(rsqrt(_one_less_square(x)))), kernel="arccos")
atan = pointwise("atan", lambda t, y, x: guarded_mul(t, div(1, add(square(x), 1))), kernel="arctan")
atan2 = pointwise(
    "atan2",
    lambda t, y, a, b: guarded_mul(t, _over_squared_radius(b, a, b)),
    lambda t, y, a, b: guarded_mul(t, neg(_over_squared_radius(a, a, b))),
    kernel="arctan2",
)
sinh: Primitive = pointwise("sinh", lambda t, y, x: guarded_mul(t, cosh(x)))
cosh: Primitive = pointwise("cosh", lambda t, y, x: guarded_mul(t, sinh(x)))
asinh = formula("asinh", _asinh, lambda t, y, x: guarded_mul(t, div(1, cosh(y))), kernel="arcsinh")
acosh = formula("acosh", _acosh, lambda t, y, x: guarded_mul(t, div(1, sinh(y))), kernel="arccosh")
atanh = formula(
    "atanh",
    lambda xp, x: (xp.log1p(x) - xp.log1p(-x)) * 0.5,
    lambda t, y, x: guarded_mul(t, div(1, _one_less_square(x))),
    kernel="arctanh",
)
