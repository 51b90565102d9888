"""A product or a standardisation together with its bias.

The compiler would fuse the parts anyway. In eager mode, one primitive saves a pass over the result, an array
on the tape and a round of dispatch in each direction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._primitives.arithmetic import add, div, guarded_mul, mul, sub
from shapetape._primitives.builders import like_first
from shapetape._primitives.elementary import sqrt
from shapetape._primitives.layout import Shape, broadcast_to, reshape, sum_to
from shapetape._primitives.normalization import standardize, standardize_change
from shapetape._primitives.products import matmul, product
from shapetape._primitives.reductions import reduce_sum


def _linear_kernel(xp: Any, x: Array, weight: Array, bias: Array) -> Array:
    result = matmul.kernel(xp, x, weight, False, True)
    result += bias
    return result


def _linear_pullback(
    needed: Sequence[bool], g: Operand, _: Operand, x: Operand, weight: Operand, bias: Operand
) -> list[Operand | None]:
    by_x = matmul(g, weight, transpose_a=False, transpose_b=False) if needed[0] else None
    if len(x.shape) > 2:
        rows = math.prod(x.shape[:-1])
        g, x = reshape(g, shape=(rows, g.shape[-1])), reshape(x, shape=(rows, x.shape[-1]))
    return [
        by_x,
        matmul(g, x, transpose_a=True, transpose_b=False) if needed[1] else None,
        reduce_sum(g, axes=(0,), keepdims=False) if needed[2] else None,
    ]


# (x, weight, bias) -> `x @ weight.T + bias`, for `(..., rows, in)`, `(out, in)` and `(out,)`.
linear: Primitive = Primitive(
    "linear",
    kernel=_linear_kernel,
    infer=lambda x, weight, bias: Spec((*x.shape[:-1], weight.shape[0]), x.dtype),
    pullback=_linear_pullback,
    expand=lambda x, weight, bias: add(product(x, weight, False, True), bias),
    work=lambda x, weight, bias: (x.size * len(weight) + weight.size) // 4 + x.shape[-2] * len(weight),
)


def _normalize_kernel(xp: Any, x: Array, weight: Array, bias: Array, axes: Shape, eps: float) -> Array:
    result = standardize.kernel(xp, x, axes, eps) * weight
    result += bias
    return result


class _ByChannel:
    """The statistics of `x`, for weights that are the same along some of its axes, as all along a picture.

    Sums go over those axes first, and the rest of the work is done on one number for each channel. So a pass
    over `x` stays simple, and never has to follow the groups of a group norm through its channels.
    """

    def __init__(self, x: Operand, weight: Operand, shared: Shape, axes: Shape, eps: float) -> None:
        self._shared, self._others = shared, tuple(axis for axis in axes if axis not in shared)
        self._count = max(1, math.prod(x.shape[axis] for axis in axes))
        self.centred = sub(x, self.mean(self.sum(x)))
        self.scale = div(1, sqrt(add(self.mean(self.sum(mul(self.centred, self.centred))), eps)))
        self.gain = mul(self.scale, weight)

    def sum(self, x: Operand) -> Operand:
        """One sum for each channel."""
        return reduce_sum(x, axes=self._shared, keepdims=True)

    def mean(self, sums: Operand) -> Operand:
        """From those sums, the mean of each channel's group."""
        totals = reduce_sum(sums, axes=self._others, keepdims=True) if self._others else sums
        return mul(broadcast_to(totals, sums.shape), 1 / self._count)


def _by_channel(x: Operand, weight: Operand, bias: Operand, axes: Shape, eps: float) -> _ByChannel | None:
    """None if the weights differ along all the axes, as in layer norm."""
    rank = len(x.shape)
    sizes = [(1,) * (rank - len(vector.shape)) + vector.shape for vector in (weight, bias)]
    shared = tuple(axis for axis in axes if sizes[0][axis] == sizes[1][axis] == 1)
    return _ByChannel(x, weight, shared, axes, eps) if any(x.shape[axis] > 1 for axis in shared) else None


def _expand_normalize(x: Operand, weight: Operand, bias: Operand, **params: Any) -> Operand:
    if channels := _by_channel(x, weight, bias, **params):
        return add(mul(channels.centred, channels.gain), bias)
    return add(mul(standardize(x, **params), weight), bias)


def _normalize_pullback(
    needed: Sequence[bool], g: Operand, _: Operand, x: Operand, weight: Operand, bias: Operand, **params: Any
) -> list[Operand | None]:
    if channels := _by_channel(x, weight, bias, **params):
        return _pull_by_channel(needed, g, channels, weight, bias)
    standard = standardize(x, **params)
    return [
        standardize_change(guarded_mul(g, weight), standard, x, **params) if needed[0] else None,
        sum_to(guarded_mul(g, standard), weight.shape) if needed[1] else None,
        sum_to(g, bias.shape) if needed[2] else None,
    ]


def _pull_by_channel(
    needed: Sequence[bool], g: Operand, channels: _ByChannel, weight: Operand, bias: Operand
) -> list[Operand | None]:
    """The two sums that give the gradients of the bias and the weight give that of `x` too."""
    by_bias = channels.sum(g)
    by_weight = guarded_mul(channels.sum(guarded_mul(g, channels.centred)), channels.scale)
    by_x = None
    if needed[0]:
        shift, slope = (channels.mean(guarded_mul(sums, channels.gain)) for sums in (by_bias, by_weight))
        correction = add(shift, mul(channels.centred, mul(slope, channels.scale)))
        by_x = sub(guarded_mul(g, channels.gain), correction)
    return [
        by_x,
        sum_to(by_weight, weight.shape) if needed[1] else None,
        sum_to(by_bias, bias.shape) if needed[2] else None,
    ]


# (x, weight, bias) -> `standardize(x) * weight + bias`. The last two broadcast to the first.
normalize: Primitive = Primitive(
    "normalize",
    kernel=_normalize_kernel,
    infer=like_first,
    pullback=_normalize_pullback,
    expand=_expand_normalize,
    work=standardize.work,
)
