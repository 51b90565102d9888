"""Reductions over sorted axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._devices.dtypes import FLOAT32, FLOAT64, INT64, is_half, is_real
from shapetape._primitives.arithmetic import cast, div, eq, guarded_mul, mul, ne
from shapetape._primitives.bits import bit_or
from shapetape._primitives.builders import each, linear_in_each, per_element
from shapetape._primitives.layout import (
    Shape,
    broadcast_to,
    concat,
    full_like,
    narrow,
    past_batch,
    permute,
    reshape_to,
    with_size,
)

# Up to this many float32 terms added one by one stay within a few parts in a million.
_SHORT_SUM = 1024


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    """What a reduction leaves of `shape`."""
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def restore_axes(reduced: Operand, x: Operand, axes: Shape) -> Operand:
    """A reduction of `x`, shaped to broadcast against it."""
    return reshape_to(reduced, reduced_shape(x.shape, axes, True))


def _reduction(
    name: str, kernel: Callable[..., Array], dtype: np.dtype | None = None, **rules: Any
) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        kernel=kernel,
        infer=lambda x, axes, keepdims: Spec(reduced_shape(x.shape, axes, keepdims), dtype or x.dtype),
        batch=lambda batched, x, axes, keepdims: primitive(x, axes=past_batch(axes), keepdims=keepdims),
        work=per_element(2),
        **rules,
    )
    return primitive


def weighted(name: str, kernel: Callable[..., Array], partials: Callable[..., Operand]) -> Primitive:
    """A reduction with `partials(result, x, axes)`, the result's derivative by each element."""
    return _reduction(
        name,
        kernel,
        pullback=each(
            lambda g, y, x, axes, keepdims: guarded_mul(restore_axes(g, x, axes), partials(y, x, axes))
        ),
        pushforward=lambda tangents, y, x, axes, keepdims: reduce_sum(
            guarded_mul(tangents[0], partials(y, x, axes)), axes=axes, keepdims=keepdims
        ),
    )


def accurate_sum(xp: Any, x: Array, axes: Shape, keepdims: bool) -> Array:
    """The kernel of `reduce_sum`: a long sum does not stall where its total dwarfs each term."""
    accumulator = x.dtype
    if is_half(accumulator):
        accumulator = FLOAT64
    elif x.size > _SHORT_SUM and accumulator == FLOAT32 and axes:
        # NumPy adds pairwise only along contiguous memory.
        pairwise = x.flags.c_contiguous and axes[0] == x.ndim - len(axes)
        if not pairwise and math.prod(x.shape[axis] for axis in axes) > _SHORT_SUM:
            accumulator = FLOAT64
    # NumPy's `sum` is a Python function around this one.
    total = (xp.add.reduce if xp is np else xp.sum)(x, axes, accumulator, None, keepdims)
    return total if accumulator is x.dtype else total.astype(x.dtype)


def _product(xp: Any, x: Array, axes: Shape, keepdims: bool) -> Array:
    return x.prod(axes, FLOAT32 if is_half(x.dtype) else x.dtype, None, keepdims).astype(x.dtype, copy=False)


def _share_among_ties(extreme: Operand, x: Operand, axes: Shape) -> Operand:
    # A NaN is what made the result NaN, though it does not equal it.
    winners = cast(bit_or(eq(x, restore_axes(extreme, x, axes)), ne(x, x)), dtype=x.dtype)
    return div(winners, reduce_sum(winners, axes=axes, keepdims=True))


def _product_of_others(_: Operand, x: Operand, axes: Shape) -> Operand:
    """Multiplies instead of dividing the result by `x`, so zeros are right at every order."""
    kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
    order = (*axes, *kept)
    moved = permute(x, axes=order)
    count = math.prod(moved.shape[: len(axes)])
    rows = reshape_to(moved, (count, *moved.shape[len(axes) :]))
    if count:
        before = _products_before(rows)
        after = narrow(_products_before(narrow(rows, 0, count - 1, count, -1)), 0, count - 1, count, -1)
        rows = mul(before, after)
    return permute(reshape_to(rows, moved.shape), axes=tuple(map(order.index, range(len(order)))))


def _shifted(x: Operand, axis: int, distance: int) -> Operand:
    """`x` moved towards the end of an axis, with ones coming in."""
    ones = full_like(x, 1, with_size(x.shape, axis, distance))
    return concat(ones, narrow(x, axis, 0, x.shape[axis] - distance), axis=axis)


def _running_product(x: Operand, axis: int) -> Operand:
    """In a logarithmic number of steps, and with no division, so that its derivatives are right at zeros."""
    for power in range(max(x.shape[axis] - 1, 0).bit_length()):
        x = mul(x, _shifted(x, axis, 1 << power))
    return mul(x, 1) if x.shape[axis] < 2 else x


def _products_before(rows: Operand) -> Operand:
    """For each row, the product of the rows above it."""
    return _running_product(_shifted(rows, 0, 1), 0)


reduce_sum: Primitive = linear_in_each(
    _reduction(
        "sum",
        accurate_sum,
        pullback=each(lambda g, y, x, axes, keepdims: broadcast_to(restore_axes(g, x, axes), x.shape)),
    )
)

# The sum of masks or integers as int64, with no copy of them in that dtype, up to eight times their size.
integer_sum: Primitive = _reduction(
    "integer_sum",
    lambda xp, x, axes, keepdims: x.sum(axes, INT64, None, keepdims),
    INT64,
    expand=lambda x, axes, keepdims: reduce_sum(cast(x, dtype=INT64), axes=axes, keepdims=keepdims),
)

reduce_max = weighted("max", lambda xp, x, axes, keepdims: x.max(axes, None, keepdims), _share_among_ties)
reduce_min = weighted("min", lambda xp, x, axes, keepdims: x.min(axes, None, keepdims), _share_among_ties)
reduce_prod = weighted("prod", _product, _product_of_others)

# These two take exactly one axis, and give the first position among ties.
argmax = _reduction("argmax", lambda xp, x, axes, keepdims: x.argmax(axes[0], keepdims=keepdims), INT64)
argmin = _reduction("argmin", lambda xp, x, axes, keepdims: x.argmin(axes[0], keepdims=keepdims), INT64)


def _cumsum(xp: Any, x: Array, axis: int) -> Array:
    return x.cumsum(axis, FLOAT64 if is_real(x.dtype) else x.dtype).astype(x.dtype, copy=False)


def _reverse(x: Operand, axis: int) -> Operand:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


cumsum: Primitive = linear_in_each(
    Primitive(
        "cumsum",
        kernel=_cumsum,
        infer=lambda x, axis: Spec(x.shape, x.dtype),
        pullback=each(lambda g, y, x, axis: _reverse(cumsum(_reverse(g, axis), axis=axis), axis)),
        batch=lambda batched, x, axis: cumsum(x, axis=axis + 1),
        work=per_element(16),
    )
)

cumprod: Primitive = Primitive(
    "cumprod",
    kernel=lambda xp, x, axis: x.cumprod(axis, FLOAT64 if is_real(x.dtype) else x.dtype).astype(x.dtype),
    infer=lambda x, axis: Spec(x.shape, x.dtype),
    expand=_running_product,
)
