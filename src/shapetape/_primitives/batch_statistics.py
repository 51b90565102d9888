"""Measuring the statistics of batch norm, and applying given ones. Each is one pass or two in eager mode."""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._primitives.arithmetic import add, div, mul, sub
from shapetape._primitives.builders import like_first, per_element
from shapetape._primitives.elementary import sqrt
from shapetape._primitives.layout import Shape, concat
from shapetape._primitives.reductions import accurate_sum, reduce_sum, reduced_shape


def _moments_kernel(xp: Any, x: Array, axes: Shape) -> Array:
    count = math.prod(x.shape[axis] for axis in axes)
    mean = accurate_sum(xp, x, axes, True) / count
    return xp.concatenate([mean, accurate_sum(xp, (x - mean) ** 2, axes, True) / (count - 1)])


def _expand_moments(x: Operand, axes: Shape) -> Operand:
    # The same steps as in `normalize`, so that a compiled function takes them once.
    count = math.prod(x.shape[axis] for axis in axes)
    mean = mul(reduce_sum(x, axes=axes, keepdims=True), 1 / count)
    centred = sub(x, mean)
    return concat(
        mean, mul(reduce_sum(mul(centred, centred), axes=axes, keepdims=True), 1 / (count - 1)), axis=0
    )


# The mean and the unbiased variance over `axes`, which start with 0, one after the other along axis 0.
moments = Primitive(
    "moments",
    kernel=_moments_kernel,
    infer=lambda x, axes: Spec((2, *reduced_shape(x.shape, axes, True)[1:]), x.dtype),
    expand=_expand_moments,
    work=per_element(8),
)

# (x, mean, variance, weight, bias) -> `(x - mean) / sqrt(variance + eps) * weight + bias`.
rescale = Primitive(
    "rescale",
    kernel=lambda xp, x, mean, variance, weight, bias, eps: (
        (x - mean) * (weight / xp.sqrt(variance + eps)) + bias
    ),
    infer=like_first,
    expand=lambda x, mean, variance, weight, bias, eps: add(
        mul(sub(x, mean), div(weight, sqrt(add(variance, eps)))), bias
    ),
    work=per_element(4),
)
