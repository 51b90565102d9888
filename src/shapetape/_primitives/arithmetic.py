"""Element-wise arithmetic, comparison and choice."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapetape._core.primitive import NUMBERS, Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._devices.dtypes import BOOL, is_half, is_real
from shapetape._kernels.specs import expression
from shapetape._primitives import layout
from shapetape._primitives.builders import like_first, pointwise


def guarded_mul(change: Operand, partial: Operand) -> Operand:
    """`change * partial`, but 0 wherever `change` is 0, even if `partial` is infinite or NaN.

    Every derivative multiplies this way, so a branch that `where` did not take cannot spoil a gradient.
    """
    if type(partial) in NUMBERS and math.isfinite(partial):
        return mul(change, partial)
    return guarded_mul_p(change, partial)


def _guarded_mul(xp: Any, change: Array, partial: Array) -> Array:
    product = change * partial
    # Looking for NaN is cheaper than choosing, except on a GPU, where looking waits for the device.
    # `argmax` stops at the first NaN.
    if xp is np and not (product.size and math.isnan(product.item(product.argmax()))):
        return product
    return xp.where(change == 0, product.dtype.type(0), product)


def _zero_with(change: expression.Expression, product: expression.Expression) -> expression.Expression:
    return expression.select(expression.call("eq", change, 0), 0, product)


def _where(xp: Any, condition: Array, a: Any, b: Any) -> Array:
    # NumPy branches at every element, and guesses wrong at half of a ReLU's or a dropout's. Choosing
    # against zero, as every gradient does, is a product of the bits.
    if xp is np and type(b) is int and b == 0 and a.size > 256 and is_real(a.dtype):
        return (a.view(f"i{a.itemsize}") * condition).view(a.dtype)
    # Here, unlike in arithmetic, NumPy lets a Python float widen bfloat16.
    if type(a) is float and type(b) is np.ndarray and is_half(b.dtype):
        a = b.dtype.type(a)
    elif type(b) is float and type(a) is np.ndarray and is_half(a.dtype):
        b = a.dtype.type(b)
    return xp.where(condition, a, b)


def no_change(change: Operand, *_: Operand) -> Operand:
    """The scaling of a function that is flat wherever it has a derivative."""
    return layout.zeros_like(change)


def _comparison(name: str, kernel: str) -> Primitive:
    return pointwise(name, None, None, kernel=kernel, dtype=lambda a, b: BOOL)


def _share(change: Operand, wins: Operand, a: Operand, b: Operand) -> Operand:
    """All of `change` where an operand wins, and half where the two tie."""
    return where(eq(a, b), mul(change, 0.5), where(wins, change, 0))


add: Primitive = pointwise("add", lambda t, y, a, b: t, lambda t, y, a, b: t)
sub: Primitive = pointwise("sub", lambda t, y, a, b: t, lambda t, y, a, b: neg(t), kernel="subtract")
mul: Primitive = pointwise(
    "mul", lambda t, y, a, b: guarded_mul(t, b), lambda t, y, a, b: guarded_mul(t, a), kernel="multiply"
)
guarded_mul_p: Primitive = pointwise(
    "guarded_mul",
    lambda t, y, a, b: guarded_mul(t, b),
    lambda t, y, a, b: mul_of_changes(t, a),
    kernel=_guarded_mul,
    fused=lambda a, b: _zero_with(a, a * b),
)
# The product of two changes: 0 wherever either is. Choosing that with `where` would lose its derivative at 0.
mul_of_changes: Primitive = pointwise(
    "mul_of_changes",
    lambda t, y, a, b: mul_of_changes(t, b),
    lambda t, y, a, b: mul_of_changes(t, a),
    kernel=lambda xp, a, b: xp.where(b == 0, b.dtype.type(0), _guarded_mul(xp, a, b)),
    fused=lambda a, b: _zero_with(b, _zero_with(a, a * b)),
)
div: Primitive = pointwise(
    "div",
    lambda t, y, a, b: guarded_mul(t, reciprocal(b)),
    lambda t, y, a, b: guarded_mul(t, neg(div(y, b))),
    kernel="true_divide",
)
neg: Primitive = pointwise("neg", lambda t, y, x: neg(t), kernel="negative")
sign: Primitive = pointwise("sign", no_change)
absolute: Primitive = pointwise("abs", lambda t, y, x: guarded_mul(t, sign(x)))
maximum: Primitive = pointwise(
    "maximum", lambda t, y, a, b: _share(t, gt(a, b), a, b), lambda t, y, a, b: _share(t, gt(b, a), a, b)
)
minimum: Primitive = pointwise(
    "minimum", lambda t, y, a, b: _share(t, lt(a, b), a, b), lambda t, y, a, b: _share(t, lt(b, a), a, b)
)

eq: Primitive = _comparison("eq", "equal")
ne: Primitive = _comparison("ne", "not_equal")
lt: Primitive = _comparison("lt", "less")
le: Primitive = _comparison("le", "less_equal")
gt: Primitive = _comparison("gt", "greater")
ge: Primitive = _comparison("ge", "greater_equal")

# At most one of the two choices may be a Python number.
where: Primitive = pointwise(
    "where",
    None,
    lambda t, y, condition, a, b: where(condition, t, 0),
    lambda t, y, condition, a, b: where(condition, 0, t),
    kernel=_where,
    fused=expression.select,
)

cast: Primitive = pointwise(
    "cast",
    lambda t, y, x, dtype: cast(t, dtype=dtype),
    kernel=lambda xp, x, dtype: x.astype(dtype),
    fused=expression.cast,
    dtype=lambda x, dtype: dtype,
)
# The one element-wise primitive whose two modes differ: each casts towards its own end.
cast.pullback = lambda needed, cotangent, y, x, dtype: [cast(cotangent, dtype=x.dtype)]


def _exact_cast(xp: Any, x: Array, dtype: np.dtype, what: str) -> Array:
    result = x.astype(dtype)
    if (changed := result != x).any():
        raise ValueError(
            f"{what}: {x[changed][0]} does not fit in {dtype}; convert the tensor with .to('int64') first"
        )
    return result


# `cast` between integers, which raises instead of wrapping around.
exact_cast: Primitive = Primitive(
    "exact_cast",
    kernel=_exact_cast,
    infer=lambda x, dtype, what: Spec(x.shape, dtype),
    batch=lambda batched, x, **params: exact_cast(x, **params),
    has_effect=True,
)


def reciprocal(x: Operand) -> Operand:
    """`1 / x`, for an operand or a Python number."""
    if type(x) in NUMBERS:
        return 1 / x if x else math.copysign(math.inf, x)
    return div(1, x)


# (weight, rate, gradient) -> `weight - rate * gradient`, where a gradient of zero may be left out.
descend: Primitive = Primitive(
    "descend",
    kernel=lambda xp, weight, rate, gradient: weight - rate * gradient,
    infer=like_first,
    expand=lambda weight, rate, gradient: sub(weight, mul(rate, gradient)),
)


def _flush(x: expression.Expression, change: expression.Expression, least: float) -> expression.Expression:
    is_small = expression.call("lt", expression.call("abs", x), least)
    return expression.select(is_small, _zero_with(change, x), x)


# (x, change, a number) -> `x`, but 0 where it is smaller than the number and `change` is 0.
flush: Primitive = pointwise(
    "flush",
    lambda t, y, x, change, least: t,
    None,
    None,
    kernel=lambda xp, x, change, least: xp.where((abs(x) < least) & (change == 0), 0, x),
    fused=_flush,
)
