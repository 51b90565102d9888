"""Normalising along axes: log-softmax, and the standardisation inside the norm layers."""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.primitive import Operand, Primitive
from shapetape._devices import Array
from shapetape._primitives.arithmetic import add, cast, div, eq, guarded_mul, mul, sub
from shapetape._primitives.builders import each, like_first, per_element
from shapetape._primitives.elementary import exp, log1p, sqrt
from shapetape._primitives.layout import Shape, past_batch
from shapetape._primitives.reductions import accurate_sum, reduce_max, reduce_sum


def log_total(shifted: Operand, axis: int) -> Operand:
    """`log(sum(exp(shifted)))`, for scores less their maximum.

    The maxima are counted apart, since beside a 1 the small terms of a confident prediction would vanish.
    """
    peaks = cast(eq(shifted, 0), dtype=shifted.dtype)
    return log1p(add(_sum(sub(exp(shifted), peaks), (axis,)), sub(_sum(peaks, (axis,)), 1)))


def log_total_kernel(xp: Any, shifted: Array, axis: int) -> Array:
    """`log_total` within a kernel."""
    terms = xp.exp(shifted)
    peaks = xp.floor(terms)
    terms -= peaks
    return xp.log1p(accurate_sum(xp, terms, (axis,), True) + (peaks.sum(axis, None, None, True) - 1))


def _log_softmax_kernel(xp: Any, x: Array, axis: int) -> Array:
    if not x.size:
        return x
    shifted = x - x.max(axis, None, True)
    shifted -= log_total_kernel(xp, shifted, axis)
    return shifted


def _expand_log_softmax(x: Operand, axis: int) -> Operand:
    if 0 in x.shape:
        return x
    shifted = sub(x, reduce_max(x, axes=(axis,), keepdims=True))
    return sub(shifted, log_total(shifted, axis))


def _sum(x: Operand, axes: Shape) -> Operand:
    return reduce_sum(x, axes=axes, keepdims=True)


def _mean(x: Operand, axes: Shape) -> Operand:
    return mul(_sum(x, axes), 1 / max(1, math.prod(x.shape[axis] for axis in axes)))


log_softmax: Primitive = Primitive(
    "log_softmax",
    kernel=_log_softmax_kernel,
    infer=like_first,
    pullback=each(lambda g, y, x, axis: sub(g, guarded_mul(_sum(g, (axis,)), exp(y)))),
    pushforward=lambda tangents, y, x, axis: sub(
        tangents[0], _sum(guarded_mul(tangents[0], exp(y)), (axis,))
    ),
    batch=lambda batched, x, axis: log_softmax(x, axis=axis + 1),
    expand=_expand_log_softmax,
    work=per_element(8),
)


def _centre(x: Operand, axes: Shape, eps: float) -> tuple[Operand, Operand]:
    """`x` less its mean, and the reciprocal of its standard deviation."""
    centred = sub(x, _mean(x, axes))
    return centred, div(1, sqrt(add(_mean(mul(centred, centred), axes), eps)))


def _standardize_kernel(xp: Any, x: Array, axes: Shape, eps: float) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    centred = x - accurate_sum(xp, x, axes, True) / count
    centred *= 1 / xp.sqrt(accurate_sum(xp, centred * centred, axes, True) / count + eps)
    return centred


def standardize_change(change: Operand, y: Operand, x: Operand, axes: Shape, eps: float) -> Operand:
    """The Jacobian is symmetric, so this serves both modes."""
    projected = sub(sub(change, _mean(change, axes)), mul(y, _mean(mul(change, y), axes)))
    return mul(projected, _centre(x, axes, eps)[1])


# (x - mean) / sqrt(variance + eps) over `axes`: layer, group and batch norm before their weights.
standardize: Primitive = Primitive(
    "standardize",
    kernel=_standardize_kernel,
    work=per_element(8),
    infer=like_first,
    pullback=each(standardize_change),
    pushforward=lambda tangents, y, x, axes, eps: standardize_change(tangents[0], y, x, axes, eps),
    batch=lambda batched, x, axes, eps: standardize(x, axes=past_batch(axes), eps=eps),
    expand=lambda x, axes, eps: mul(*_centre(x, axes, eps)),
)
