"""Element-wise primitives whose one formula is both their kernel and their fused form."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._core.primitive import Primitive
from shapetape._devices import Array
from shapetape._devices.dtypes import FLOAT32, is_half
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.expression import Expression
from shapetape._primitives.builders import Rule, pointwise

# A formula makes many passes, so on the host it takes this many elements at a time, which stay in the cache.
_BLOCK = 1 << 15

# erf(x) = tanh(x P(x * x)) on [-4, 4], within 1e-7, and 1 at the end. Highest power first.
_SINGLE_LIMIT = 4.0
_SINGLE = (
    5.42098537e-9,
    2.75910751e-8,
    -4.79473717e-6,
    8.45971164e-5,
    -6.14839267e-4,
    -1.95287276e-4,
    0.102769864,
    1.12837925,
)
_DOUBLE_LIMIT = 6.0
_DOUBLE_DEGREE = 30


class _Fused:
    """Stands in for the array module, and builds expressions."""

    where = staticmethod(expression.select)

    def __getattr__(self, name: str) -> Callable[..., Expression]:
        return functools.partial(
            expression.call, {"less": "lt", "equal": "eq", "rint": "round"}.get(name, name)
        )


_FUSED = _Fused()


def formula(name: str, compute: Callable[..., Any], scaling: Rule, kernel: str | None = None) -> Primitive:
    """A function of one real operand, from `compute(array module, x)`. `kernel` may name NumPy's own.

    It may use only functions that have a native form, and any further parameters must be numbers. Half
    precision is computed in single precision, and rounded once.
    """

    def on_arrays(xp: Any, x: Array, **params: Any) -> Array:
        if is_half(x.dtype):
            return on_arrays(xp, x.astype(FLOAT32), **params).astype(x.dtype)
        if xp is not np or x.size <= _BLOCK:
            return compute(xp, x, **params)
        flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
        for start in range(0, x.size, _BLOCK):
            result[start : start + _BLOCK] = compute(xp, flat[start : start + _BLOCK], **params)
        return result.reshape(x.shape)

    def fused(x: Expression, **params: Any) -> Expression:
        widened = expression.cast(x, FLOAT32) if is_half(x.dtype) else x
        return expression.cast(compute(_FUSED, widened, **params), x.dtype)

    # Small arrays never reach the native form, so a function that has none would fail only on a large one.
    fused(expression.input_(0, FLOAT32), **dict.fromkeys(list(inspect.signature(compute).parameters)[2:], 1))
    return pointwise(name, scaling, kernel=kernel or on_arrays, fused=fused, cost=8)


def error_function(xp: Any, x: Any) -> Any:
    """erf, for a formula. NumPy has none."""
    if xp is _FUSED:
        return xp.erf(x)
    if x.dtype == FLOAT32:
        x = xp.minimum(xp.maximum(x, -_SINGLE_LIMIT), _SINGLE_LIMIT)
        return xp.tanh(x * _polynomial(x * x, _SINGLE))
    size = xp.minimum(xp.abs(x), _DOUBLE_LIMIT)
    decay = size * _polynomial(size * (2 / _DOUBLE_LIMIT) - 1, _double_coefficients())
    return xp.copysign(xp.expm1(-decay), x)


def _polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    result = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        result += coefficient
        result *= x
    result += coefficients[-1]
    return result


@functools.cache
def _double_coefficients() -> tuple[float, ...]:
    """Of -log(erfc(x)) / x, which is smooth and far from zero, with [0, 6] mapped to [-1, 1]."""

    def decay(mapped: float) -> float:
        x = (mapped + 1) * _DOUBLE_LIMIT / 2
        return -(math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x

    chebyshev = np.polynomial.chebyshev
    points = chebyshev.chebpts1(8 * _DOUBLE_DEGREE)
    values = np.array([decay(point) for point in points])
    series = chebyshev.chebfit(points, values, _DOUBLE_DEGREE)
    series += chebyshev.chebfit(points, values - chebyshev.chebval(points, series), _DOUBLE_DEGREE)
    return tuple(chebyshev.cheb2poly(series)[::-1].tolist())
