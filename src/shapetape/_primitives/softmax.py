"""Softmax and log-sum-exp.

Where every score is minus infinity, as in a fully masked row, each probability is 0 and so is its gradient.
"""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.primitive import Operand, Primitive
from shapetape._devices import Array
from shapetape._devices.dtypes import largest
from shapetape._primitives.arithmetic import add, div, guarded_mul, maximum, minimum, mul, sub
from shapetape._primitives.builders import each, like_first, per_element
from shapetape._primitives.elementary import exp, log
from shapetape._primitives.layout import Shape, full_like, past_batch, reshape_to
from shapetape._primitives.reductions import accurate_sum, reduce_max, reduce_sum, reduced_shape, weighted


def _sum(x: Operand, axes: Shape) -> Operand:
    return reduce_sum(x, axes=axes, keepdims=True)


def _peak(x: Operand, axes: Shape) -> Operand:
    """The maximum, kept finite below. `exp(x - peak)` adds up to at least 1, or else to 0."""
    return maximum(reduce_max(x, axes=axes, keepdims=True), -largest(x.dtype))


def _peak_of_array(xp: Any, x: Array, axes: Shape) -> Array:
    return xp.maximum(x.max(axes, None, True), -largest(x.dtype))


def _softmax_kernel(xp: Any, x: Array, axes: Shape) -> Array:
    if not x.size:
        return x
    weights = xp.exp(x - _peak_of_array(xp, x, axes))
    weights /= xp.maximum(accurate_sum(xp, weights, axes, True), 1)
    return weights


def _expand_softmax(x: Operand, axes: Shape) -> Operand:
    if 0 in x.shape:
        return x
    weights = exp(sub(x, _peak(x, axes)))
    return mul(weights, div(1, maximum(_sum(weights, axes), 1)))


def _softmax_change(change: Operand, y: Operand, x: Operand, axes: Shape) -> Operand:
    """The Jacobian is symmetric, so this serves both modes."""
    shares = guarded_mul(change, y)
    return sub(shares, guarded_mul(_sum(shares, axes), y))


softmax: Primitive = Primitive(
    "softmax",
    kernel=_softmax_kernel,
    infer=like_first,
    pullback=each(_softmax_change),
    pushforward=lambda tangents, y, x, axes: _softmax_change(tangents[0], y, x, axes),
    batch=lambda batched, x, axes: softmax(x, axes=past_batch(axes)),
    expand=_expand_softmax,
    work=per_element(8),
)


def _logsumexp_kernel(xp: Any, x: Array, axes: Shape, keepdims: bool) -> Array:
    shape = reduced_shape(x.shape, axes, keepdims)
    if not x.size:
        return xp.full(shape, -math.inf, x.dtype)
    peak = xp.minimum(_peak_of_array(xp, x, axes), largest(x.dtype))
    return (peak + xp.log(accurate_sum(xp, xp.exp(x - peak), axes, True))).reshape(shape)


def _expand_logsumexp(x: Operand, axes: Shape, keepdims: bool) -> Operand:
    shape = reduced_shape(x.shape, axes, keepdims)
    if 0 in x.shape:
        return full_like(x, -math.inf, shape)
    peak = minimum(_peak(x, axes), largest(x.dtype))
    return reshape_to(add(peak, log(_sum(exp(sub(x, peak)), axes))), shape)


# Its derivative is not exp(x - result): beside large scores, the result has lost the digits that matter.
logsumexp = weighted("logsumexp", _logsumexp_kernel, lambda y, x, axes: softmax(x, axes=axes))
logsumexp.expand, logsumexp.work = _expand_logsumexp, softmax.work
