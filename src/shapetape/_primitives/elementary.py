"""Exponentials, logarithms, roots and powers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._devices import Array
from shapetape._devices.dtypes import FLOAT64
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.expression import Expression
from shapetape._primitives.arithmetic import (
    add,
    div,
    eq,
    ge,
    gt,
    guarded_mul,
    guarded_mul_p,
    mul,
    mul_of_changes,
    neg,
    sub,
    where,
)
from shapetape._primitives.bits import bit_and
from shapetape._primitives.builders import pointwise
from shapetape._primitives.formulas import error_function, formula


def _logarithm(base: int) -> Primitive:
    def fused(x: Expression) -> Expression:
        # In double precision, so that a power of the base gives a whole number.
        return expression.cast(expression.call("log", expression.cast(x, FLOAT64)) / math.log(base), x.dtype)

    return pointwise(f"log{base}", lambda t, y, x: guarded_mul(t, div(1 / math.log(base), x)), fused=fused)


def _saturating(name: str, slope: Callable[[Any], Any], tilt: int) -> tuple[Primitive, Primitive]:
    """`t * slope(y)`, where the slope is `c + tilt * y - y * y`, and `s` times the derivative of that by `y`.

    Each is one primitive, since a loss that holds derivatives would have eager mode store every step of their
    formulas, and go back through each.
    """

    def first(xp: Any, t: Any, y: Any) -> Any:
        return _applied(guarded_mul_p, xp, t, slope(y))

    def second(xp: Any, s: Any, t: Any, y: Any) -> Any:
        return _applied(guarded_mul_p, xp, _applied(mul_of_changes, xp, s, t), tilt - (y + y))

    bend: Primitive = pointwise(
        f"{name}_second_change",
        lambda r, _, s, t, y: bend(r, t, y),
        lambda r, _, s, t, y: bend(r, s, y),
        lambda r, _, s, t, y: mul(mul_of_changes(r, mul_of_changes(s, t)), -2),
        kernel=second,
        fused=functools.partial(second, None),
    )
    change: Primitive = pointwise(
        f"{name}_change",
        lambda s, _, t, y: change(s, y),
        lambda s, _, t, y: bend(s, t, y),
        kernel=first,
        fused=functools.partial(first, None),
    )
    return change, bend


def _applied(primitive: Primitive, xp: Any, *operands: Any) -> Any:
    """On arrays, or without an array module, on expressions."""
    return primitive.kernel(xp, *operands) if xp else primitive.fused(*operands)  # type: ignore[misc]


exp: Primitive = pointwise("exp", lambda t, y, x: guarded_mul(t, y))
expm1: Primitive = pointwise("expm1", lambda t, y, x: guarded_mul(t, exp(x)))
log: Primitive = pointwise("log", lambda t, y, x: guarded_mul(t, div(1, x)))
log1p: Primitive = pointwise("log1p", lambda t, y, x: guarded_mul(t, div(1, add(x, 1))))
log2 = _logarithm(2)
log10 = _logarithm(10)
sqrt: Primitive = pointwise("sqrt", lambda t, y, x: guarded_mul(t, div(0.5, y)))
rsqrt = formula("rsqrt", lambda xp, x: 1 / xp.sqrt(x), lambda t, y, x: guarded_mul(t, div(mul(y, -0.5), x)))
square: Primitive = pointwise("square", lambda t, y, x: guarded_mul(t, add(x, x)), fused=lambda x: x * x)
erf = formula(
    "erf", error_function, lambda t, y, x: guarded_mul(t, mul(exp(neg(square(x))), 2 / math.sqrt(math.pi)))
)
tanh_change, tanh_second_change = _saturating("tanh", lambda y: 1 - y * y, 0)
sigmoid_change, sigmoid_second_change = _saturating("sigmoid", lambda y: y * (1 - y), 1)
tanh: Primitive = pointwise("tanh", lambda t, y, x: tanh_change(t, y))
sigmoid: Primitive = pointwise(
    "sigmoid", lambda t, y, x: sigmoid_change(t, y), kernel=lambda xp, x: 1 / (1 + xp.exp(-x))
)
relu: Primitive = pointwise(
    "relu",
    lambda t, y, x: where(gt(y, 0), t, 0),
    kernel=lambda xp, x: xp.maximum(x, 0),
    fused=lambda x: expression.call("maximum", x, 0),
)


def _power_kernel(xp: Any, base: Array, exponent: Array) -> Array:
    if type(exponent) in NUMBERS or exponent.dtype.kind != "i":
        result = xp.power(base, exponent)
        if xp is not np or not (exponent == 0.5 if type(exponent) in NUMBERS else (exponent == 0.5).any()):
            return result
        # NumPy takes a square root if it sees that the exponent is a half. That differs from C's `pow`,
        # and so from native code, at minus infinity and at minus zero.
        return np.where((exponent == 0.5) & ((base == -math.inf) | (base == 0)), abs(base), result)
    # NumPy refuses a negative power of an integer, which a compiled loop cannot: both truncate it.
    result = xp.power(base, xp.where(exponent < 0, exponent & 1, exponent))
    return xp.where((exponent < 0) & (base != 1) & (base != -1), result.dtype.type(0), result)


def _by_base(change: Operand, _: Operand, base: Operand, exponent: Operand) -> Operand:
    if type(exponent) not in NUMBERS:
        return guarded_mul(change, guarded_mul(exponent, power(base, sub(exponent, 1))))
    return guarded_mul(change, mul(raised(base, exponent - 1), exponent) if exponent else 0)


def _by_exponent(change: Operand, result: Operand, base: Operand, exponent: Operand) -> Operand:
    """A power of zero is flat in its exponent, though the logarithm of zero is infinite."""
    if type(base) in NUMBERS:
        return guarded_mul(change, mul(result, math.log(base) if base > 0 else 0 if base == 0 else math.nan))
    flat = bit_and(eq(base, 0), ge(exponent, 0))
    return guarded_mul(change, mul(result, log(where(flat, 1, base))))


power: Primitive = pointwise("pow", _by_base, _by_exponent, kernel=_power_kernel)

_CHEAP_POWERS: dict[float, Callable[[Operand], Operand]] = {
    1: lambda x: mul(x, 1),
    2: square,
    3: lambda x: mul(square(x), x),
    4: lambda x: square(square(x)),
}


def raised(base: Operand, exponent: float) -> Operand:
    """`base` to the power of a Python number, by multiplying where that is many times faster."""
    cheap = _CHEAP_POWERS.get(exponent)
    return cheap(base) if cheap else power(base, exponent)
