"""Weighted sums of a few slices along an axis, as in interpolation and in pooling over unequal bins."""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._primitives.arithmetic import guarded_mul
from shapetape._primitives.builders import each, linear_in_each, total
from shapetape._primitives.indexing import gather
from shapetape._primitives.layout import narrow, reshape_to, with_size
from shapetape._primitives.reductions import reduce_sum

# More taps than this are summed in a loop.
_MOST_UNROLLED = 8


def _expand(x: Operand, positions: Operand, weights: Operand, *_: Operand, axis: int) -> Operand:
    (taps, size), ones = positions.shape, (1,) * (len(x.shape) - axis - 1)
    # Row-major, by a copy if need be, so that slices move whole. Gathering single elements is far slower.
    x = reshape_to(reshape_to(x, (math.prod(x.shape),)), x.shape)
    if taps > _MOST_UNROLLED:
        terms = guarded_mul(reshape_to(weights, (taps, size, *ones)), gather(x, positions, axis=axis))
        return reduce_sum(terms, axes=(axis,), keepdims=False)
    return total(
        guarded_mul(
            reshape_to(narrow(weights, 0, tap, 1), (size, *ones)),
            gather(x, reshape_to(narrow(positions, 0, tap, 1), (size,)), axis=axis),
        )
        for tap in range(taps)
    )


def _work(x: Any, positions: Any, *_: Any, axis: int) -> int:
    return int(4 * x.size // max(1, x.shape[axis]) * positions.size)


# (x, positions, weights, the same two for the transpose) -> the sum over taps of `weights * x[positions]`.
# The tables are constants, with a row for each tap, and a weight of zero leaves its tap out. With the
# transpose at hand, the gradient gathers too, which is several times as fast as scattering.
resample: Primitive = linear_in_each(
    Primitive(
        "resample",
        kernel=lambda xp, *operands, axis: _expand(*operands, axis=axis),
        infer=lambda x, positions, *_, axis: Spec(with_size(x.shape, axis, positions.shape[1]), x.dtype),
        pullback=each(
            lambda g, y, x, *tables, axis: resample(g, *tables[2:], *tables[:2], axis=axis), *[None] * 4
        ),
        expand=_expand,
        work=_work,
    )
)
