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
from shapetape._primitives.arithmetic import add, guarded_mul, mul
from shapetape._primitives.builders import like_first
from shapetape._primitives.layout import Shape, reshape, sum_to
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


def _normalize_pullback(
    needed: Sequence[bool], g: Operand, _: Operand, x: Operand, weight: Operand, bias: Operand, **params: Any
) -> list[Operand | None]:
    standard = standardize(x, **params)
    return [
        standardize_change(guarded_mul(g, weight), standard, x, **params) if needed[0] else None,
        sum_to(guarded_mul(g, standard), weight.shape) if needed[1] else None,
        sum_to(g, bias.shape) if needed[2] else None,
    ]


# (x, weight, bias) -> `standardize(x) * weight + bias`. The last two broadcast to the first.
normalize: Primitive = Primitive(
    "normalize",
    kernel=_normalize_kernel,
    infer=like_first,
    pullback=_normalize_pullback,
    expand=lambda x, weight, bias, **params: add(mul(standardize(x, **params), weight), bias),
    work=standardize.work,
)
