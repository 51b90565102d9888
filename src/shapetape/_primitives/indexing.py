"""Reading and adding at positions that are data. Every index has been through `check_index`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.context import trace_context, tracing
from shapetape._core.primitive import Operand, Primitive, SparseCotangent, Spec
from shapetape._devices import CPU, Array, device_of
from shapetape._devices.dtypes import FLOAT32, INT32, INT64, is_half
from shapetape._primitives.arithmetic import add, cast, mul
from shapetape._primitives.builders import each, like_first, linear_in_each, per_element, total
from shapetape._primitives.layout import Shape, fill_batches, iota, move_axis, reshape_to, with_size

# A smaller table stays in the cache. Each reading of a sparse one takes kernels of its own.
_LEAST_SPARSE, _MOST_READINGS = 1 << 18, 8


class Requirement(str):
    """As the `what` of `check_index`: the whole message of a check that is not about indices."""

    __slots__ = ()


def index_error(what: str, index: int, size: int) -> Exception:
    """The error of `check_index`, wherever it runs. `what` reads like "gather: index"."""
    if isinstance(what, Requirement):
        return ValueError(str(what))
    return IndexError(f"{what} {index} is out of range for an axis of size {size}")


def _check_index(xp: Any, indices: Array, size: int, wrap: bool, what: str) -> Array:
    indices = indices.astype(INT64, copy=False)
    if not indices.size:
        return indices
    lowest, highest = indices.min(), indices.max()
    # A GPU is waited for once, not twice.
    lowest, highest = (int(lowest), int(highest)) if xp is np else xp.stack((lowest, highest)).tolist()
    if highest >= size or lowest < (-size if wrap else 0):
        raise index_error(what, highest if highest >= size else lowest, size)
    return xp.where(indices < 0, indices + size, indices) if lowest < 0 else indices


# Gives int64 positions in [0, size). With `wrap`, negative ones count from the end.
check_index: Primitive = Primitive(
    "check_index",
    kernel=_check_index,
    infer=lambda indices, size, wrap, what: Spec(indices.shape, INT64),
    batch=lambda batched, indices, **params: check_index(indices, **params),
    has_effect=True,
)


def added_up(scatter: Primitive, updates: Operand, indices: Operand, **params: Any) -> Operand:
    """`scatter_add` or `scatter_along`, with half precision summed in single. A sum of ones would stall."""
    if not is_half(updates.dtype):
        return scatter(updates, indices, **params)
    return cast(scatter(cast(updates, dtype=FLOAT32), indices, **params), dtype=updates.dtype)


def _added_into_zeros(xp: Any, shape: Shape, index: tuple[Any, ...], updates: Array) -> Array:
    # CuPy cannot add atomically to single bytes.
    result = xp.zeros(shape, updates.dtype if xp is np or updates.itemsize > 1 else INT32)
    xp.add.at(result, index, updates)
    return result.astype(updates.dtype, copy=False)


def _scatter_add(xp: Any, updates: Array, indices: Array, axis: int, size: int) -> Array:
    shape = _scattered_shape(updates, indices, axis, size)
    return _added_into_zeros(xp, shape, (*(slice(None),) * axis, indices), updates)


def _scattered_shape(updates: Operand, indices: Operand, axis: int, size: int) -> Shape:
    return (*updates.shape[:axis], size, *updates.shape[axis + len(indices.shape) :])


def _side_by_side(indices: Operand, size: int) -> Operand:
    """A batch of indices, each into an axis of `size`, as indices into those axes laid end to end."""
    count = indices.shape[0]
    offsets = mul(iota(size=count, dtype=INT64, device=device_of(indices)), int(size))
    return add(indices, reshape_to(offsets, (count, *(1,) * (len(indices.shape) - 1))))


def _batch_gather(batched: Sequence[bool], x: Operand, indices: Operand, axis: int) -> Operand:
    if not batched[1]:
        return gather(x, indices, axis=axis + 1)
    if batched[0]:
        indices = _side_by_side(indices, x.shape[axis + 1])
        x = move_axis(x, 0, axis)
        x = reshape_to(x, (*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))
    return move_axis(gather(x, indices, axis=axis), axis, 0)


def _batch_scatter_add(
    batched: Sequence[bool], updates: Operand, indices: Operand, axis: int, size: int
) -> Operand:
    if not batched[1]:
        return scatter_add(updates, indices, axis=axis + 1, size=size)
    updates, indices = fill_batches(batched, (updates, indices))
    count = indices.shape[0]
    joined = scatter_add(
        move_axis(updates, 0, axis), _side_by_side(indices, size), axis=axis, size=count * size
    )
    return move_axis(
        reshape_to(joined, (*joined.shape[:axis], count, size, *joined.shape[axis + 1 :])), axis, 0
    )


class ScatteredRows(SparseCotangent):
    """The cotangent of a large host table of which few rows were read. Plain SGD never needs it `dense`.

    `parts` are the cotangents of the rows and their indices, in turn, for each reading.
    """

    __slots__ = ("dtype", "parts", "shape")
    device = CPU

    def __init__(self, shape: Shape, *parts: Operand) -> None:
        self.shape, self.parts, self.dtype = shape, parts, parts[0].dtype

    def added_to(self, total: Operand | None, owned: bool) -> Operand:
        if type(total) is not ScatteredRows:
            return self if total is None else add(total, self.dense())
        joined = ScatteredRows(self.shape, *total.parts, *self.parts)
        return joined if len(joined.parts) <= 2 * _MOST_READINGS else joined.dense()

    def dense(self) -> Array:
        """The whole array, computed at once even under a capture."""
        with tracing(None, ()):
            return summed_rows(self.shape[0], *self.parts)


def summed_rows(size: int, *parts: Operand) -> Operand:
    """What the `parts` of `ScatteredRows` stand for."""
    return total(scatter_add(*pair, axis=0, size=size) for pair in zip(parts[::2], parts[1::2]))


def _pull_gather(g: Operand, _: Operand, x: Operand, indices: Operand, axis: int) -> Operand:
    on_host = type(g) is type(x) is type(indices) is np.ndarray and trace_context.get() is None
    if on_host and not axis and not is_half(g.dtype) and x.size >= max(_LEAST_SPARSE, g.size) and g.size:
        return ScatteredRows(x.shape, g, indices)
    return added_up(scatter_add, g, indices, axis=axis, size=x.shape[axis])


# Whole slices: the axes of `indices` take the place of `axis`.
gather: Primitive = linear_in_each(
    Primitive(
        "gather",
        kernel=lambda xp, x, indices, axis: x.take(indices, axis),
        infer=lambda x, indices, axis: Spec((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype),
        pullback=each(
            _pull_gather,
            None,
        ),
        batch=_batch_gather,
        work=lambda x, indices, axis: 4 * x.size // max(x.shape[axis], 1) * indices.size,
    )
)

# The transpose of `gather`: adds slices into zeros that have `size` along `axis`.
scatter_add: Primitive = linear_in_each(
    Primitive(
        "scatter_add",
        kernel=_scatter_add,
        infer=lambda updates, indices, axis, size: Spec(
            _scattered_shape(updates, indices, axis, size), updates.dtype
        ),
        pullback=each(lambda g, y, updates, indices, axis, size: gather(g, indices, axis=axis), None),
        batch=_batch_scatter_add,
        work=per_element(16),
    )
)


def _along(xp: Any, indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index that follows `indices` along `axis`, and runs straight along the others."""
    ones = (1,) * indices.ndim
    return tuple(
        indices if other == axis else xp.arange(size).reshape(with_size(ones, other, size))
        for other, size in enumerate(indices.shape)
    )


def _scatter_along(xp: Any, updates: Array, indices: Array, axis: int, size: int) -> Array:
    shape, index = with_size(updates.shape, axis, size), _along(xp, indices, axis)
    if indices.shape[axis] != 1:
        return _added_into_zeros(xp, shape, index, updates)
    result = xp.zeros(shape, updates.dtype)
    result[index] = updates  # No two can collide.
    return result


# Single elements: `indices` has the operand's shape, except along `axis`.
take_along: Primitive = linear_in_each(
    Primitive(
        "take_along",
        kernel=lambda xp, x, indices, axis: x[_along(xp, indices, axis)],
        infer=lambda x, indices, axis: Spec(indices.shape, x.dtype),
        pullback=each(
            lambda g, y, x, indices, axis: added_up(scatter_along, g, indices, axis=axis, size=x.shape[axis]),
            None,
        ),
        batch=lambda batched, *operands, axis: take_along(*fill_batches(batched, operands), axis=axis + 1),
    )
)

# The transpose of `take_along`.
scatter_along: Primitive = linear_in_each(
    Primitive(
        "scatter_along",
        kernel=_scatter_along,
        infer=lambda updates, indices, axis, size: Spec(with_size(updates.shape, axis, size), updates.dtype),
        pullback=each(lambda g, y, updates, indices, axis, size: take_along(g, indices, axis=axis), None),
        batch=lambda batched, *operands, axis, size: scatter_along(
            *fill_batches(batched, operands), axis=axis + 1, size=size
        ),
    )
)


# (x, updates, indices) -> `x + scatter_add(updates, indices)`, for which the compiler need not copy `x`.
add_at: Primitive = Primitive(
    "add_at",
    kernel=lambda xp, x, updates, indices, axis: x + _scatter_add(xp, updates, indices, axis, x.shape[axis]),
    infer=like_first,
)
