"""The activations that would otherwise take many steps, or overflow on the way."""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.primitive import Operand
from shapetape._primitives.arithmetic import add, gt, guarded_mul, mul, sub, where
from shapetape._primitives.elementary import exp, sigmoid, square
from shapetape._primitives.formulas import error_function, formula

# Every gate is exactly 0 here, so stopping at it keeps minus infinity from giving NaN.
_SHUT = -1000.0
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
# (1 + tanh(u)) / 2 is sigmoid(2 u). These are the coefficients of 2 u in GELU's approximation.
_LINEAR = 4 * _DENSITY_AT_ZERO
_CUBIC = 0.044715 * _LINEAR


def _normal_cdf(xp: Any, x: Any) -> Any:
    return error_function(xp, x * math.sqrt(0.5)) * 0.5 + 0.5


def _normal_density(x: Operand) -> Operand:
    return mul(exp(mul(square(x), -0.5)), _DENSITY_AT_ZERO)


def _gated(xp: Any, x: Any, logit: Any) -> Any:
    """`x * sigmoid(logit)`."""
    return xp.maximum(x, _SHUT) / (1 + xp.exp(-logit))


def _gelu_tanh_change(change: Operand, y: Operand, x: Operand) -> Operand:
    squared = square(x)
    gate = sigmoid(mul(x, add(mul(squared, _CUBIC), _LINEAR)))
    steepness = mul(x, add(mul(squared, 3 * _CUBIC), _LINEAR))
    return guarded_mul(change, add(gate, guarded_mul(mul(gate, sub(1, gate)), steepness)))


def _silu_change(change: Operand, y: Operand, x: Operand) -> Operand:
    gate = sigmoid(x)
    return guarded_mul(change, add(gate, guarded_mul(sub(1, gate), y)))


normal_cdf = formula("normal_cdf", _normal_cdf, lambda t, y, x: guarded_mul(t, _normal_density(x)))
gelu = formula(
    "gelu",
    lambda xp, x: xp.maximum(x, _SHUT) * _normal_cdf(xp, x),
    lambda t, y, x: guarded_mul(t, add(normal_cdf(x), guarded_mul(_normal_density(x), x))),
)
gelu_tanh = formula(
    "gelu_tanh", lambda xp, x: _gated(xp, x, x * (x * x * _CUBIC + _LINEAR)), _gelu_tanh_change
)
silu = formula("silu", lambda xp, x: _gated(xp, x, x), _silu_change)
softplus = formula(
    "softplus",
    lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))),
    lambda t, y, x: guarded_mul(t, sigmoid(x)),
)
leaky_relu = formula(
    "leaky_relu",
    lambda xp, x, slope: xp.maximum(x, 0) + xp.minimum(x, 0) * slope,
    lambda t, y, x, slope: where(gt(x, 0), t, guarded_mul(t, slope)),
)
