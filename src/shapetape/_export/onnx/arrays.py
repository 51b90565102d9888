"""Rules for the primitives that arrange, pick and reduce elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapetape._devices.dtypes import BOOL, INT32, INT64
from shapetape._export.onnx.emitter import Emitter, held_as
from shapetape._export.onnx.registry import exports
from shapetape._export.template import TemplateNode
from shapetape._primitives import arithmetic, indexing, layout, linear_algebra, reductions, replacing, sorting

Shape = Sequence[Any]

_REDUCTIONS = {
    reductions.reduce_sum: "ReduceSum",
    reductions.reduce_max: "ReduceMax",
    reductions.reduce_min: "ReduceMin",
    reductions.reduce_prod: "ReduceProd",
}


def _on_numbers(write: Callable[..., str]) -> Callable[..., str]:
    """For operators that take no masks: the first operand, if it is one, goes through int32."""

    @functools.wraps(write)
    def converted(e: Emitter, step: TemplateNode, x: str, *rest: Any, **params: Any) -> str:
        result = write(e, step, e.cast(x, INT32) if step.operands[0].dtype == BOOL else x, *rest, **params)
        return e.cast(result, BOOL) if step.dtype == BOOL else result

    return converted


def _zeros(e: Emitter, shape: Shape, dtype: np.dtype) -> str:
    return e.full(shape, 0, INT32 if dtype == BOOL else dtype)


@exports(layout.full)
def _full(e: Emitter, _: TemplateNode, shape: Shape, dtype: np.dtype, value: Any, device: str) -> str:
    return e.full(shape, value, dtype)


@exports(layout.iota)
def _iota(e: Emitter, _: TemplateNode, size: Any, dtype: np.dtype, device: str) -> str:
    return e.positions(size) if dtype == INT64 else e.cast(e.positions(size), held_as(dtype))


@exports(arithmetic.exact_cast)
def _exact_cast(e: Emitter, _: TemplateNode, x: str, dtype: np.dtype, what: str) -> str:
    return e.cast(x, held_as(dtype))


@exports(layout.reshape)
def _reshape(e: Emitter, _: TemplateNode, x: str, shape: Shape) -> str:
    return e.reshape(x, shape)


@exports(layout.permute)
def _permute(e: Emitter, _: TemplateNode, x: str, axes: Shape) -> str:
    return e("Transpose", x, perm=axes) if axes else x


@exports(layout.broadcast)
def _broadcast(e: Emitter, _: TemplateNode, x: str, shape: Shape) -> str:
    return e("Expand", x, e.vector(shape))


@exports(layout.concat)
def _concat(e: Emitter, _: TemplateNode, *parts: str, axis: int) -> str:
    return e("Concat", *parts, axis=axis)


@exports(layout.slice_)
def _slice(e: Emitter, step: TemplateNode, x: str, starts: Shape, sizes: Shape, steps: Shape) -> str:
    if 0 in sizes:
        return e.full(sizes, 0, step.dtype)
    whole = step.operands[0].shape
    axes = [n for n in range(len(sizes)) if (starts[n], sizes[n], steps[n]) != (0, whole[n], 1)]
    if not axes:
        return x
    # Counted from the end when going backwards, since -1 would mean the last position.
    stops = [starts[n] + sizes[n] * steps[n] - (whole[n] if e.is_negative(steps[n]) else 0) for n in axes]
    bounds = ([starts[n] for n in axes], stops, axes, [steps[n] for n in axes])
    return e("Slice", x, *map(e.vector, bounds))


@exports(layout.unslice)
@_on_numbers
def _unslice(e: Emitter, step: TemplateNode, x: str, shape: Shape, starts: Shape, steps: Shape) -> str:
    sizes = list(step.operands[0].shape)
    if 0 in sizes:
        return _zeros(e, shape, step.dtype)
    before = list(starts)
    for axis in (axis for axis, stride in enumerate(steps) if stride != 1):
        places = e("Add", e("Mul", e.positions(sizes[axis]), e.number(steps[axis])), e.number(starts[axis]))
        x = _scattered(e, x, sizes, places, axis, shape[axis], step.dtype)
        sizes[axis], before[axis] = shape[axis], 0
    after = [whole - size - start for whole, size, start in zip(shape, sizes, before)]
    return e("Pad", x, e.vector([*before, *after])) if shape else x


def _scattered(e: Emitter, x: str, shape: Shape, places: str, axis: int, size: Any, dtype: np.dtype) -> str:
    """The slices of `x` along `axis`, added into zeros at a vector of `places`."""
    column = e.reshape(places, [shape[axis], *[1] * (len(shape) - axis - 1)])
    zeros = _zeros(e, [*shape[:axis], size, *shape[axis + 1 :]], dtype)
    return e("ScatterElements", zeros, e("Expand", column, e.vector(shape)), x, axis=axis, reduction="add")


@exports(indexing.check_index)
def _check_index(e: Emitter, step: TemplateNode, indices: str, size: Any, wrap: bool, what: str) -> str:
    """A runtime reports an index that is out of range when it uses it."""
    indices = indices if step.operands[0].dtype == INT64 else e.cast(indices, INT64)
    return (
        e("Where", e("Less", indices, e.number(0)), e("Add", indices, e.number(size)), indices)
        if wrap
        else indices
    )


@exports(indexing.gather)
def _gather(e: Emitter, _: TemplateNode, x: str, indices: str, axis: int) -> str:
    return e("Gather", x, indices, axis=axis)


@exports(indexing.take_along)
def _take_along(e: Emitter, _: TemplateNode, x: str, indices: str, axis: int) -> str:
    return e("GatherElements", x, indices, axis=axis)


@exports(indexing.scatter_add)
@_on_numbers
def _scatter_add(e: Emitter, step: TemplateNode, updates: str, indices: str, axis: int, size: Any) -> str:
    shape = [*step.shape[:axis], math.prod(step.operands[1].shape), *step.shape[axis + 1 :]]
    return _scattered(e, e.reshape(updates, shape), shape, indices, axis, size, step.dtype)


@exports(indexing.scatter_along)
@_on_numbers
def _scatter_along(e: Emitter, step: TemplateNode, updates: str, indices: str, axis: int, size: Any) -> str:
    return e(
        "ScatterElements", _zeros(e, step.shape, step.dtype), indices, updates, axis=axis, reduction="add"
    )


@exports(replacing.last_mention)
def _last_mention(e: Emitter, step: TemplateNode, indices: str, size: Any) -> str:
    mentions = e.positions(step.operands[0].shape[0])
    return e("ScatterElements", e.full([size], -1, INT64), indices, mentions, reduction="max")


@exports(*_REDUCTIONS)
@_on_numbers
def _reduce(e: Emitter, step: TemplateNode, x: str, axes: Shape, keepdims: bool) -> str:
    assert step.primitive is not None
    return e(_REDUCTIONS[step.primitive], x, e.vector(axes), keepdims=int(keepdims)) if axes else x


@exports(reductions.argmax, reductions.argmin)
@_on_numbers
def _arg_reduce(e: Emitter, step: TemplateNode, x: str, axes: Shape, keepdims: bool) -> str:
    """Several axes count as one, in row-major order."""
    op, shape = "ArgMax" if step.primitive is reductions.argmax else "ArgMin", step.operands[0].shape
    if len(axes) == 1:
        return e(op, x, axis=axes[0], keepdims=int(keepdims))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    rows = [*(shape[axis] for axis in kept), math.prod(shape[axis] for axis in axes)]
    return e.reshape(e(op, e.reshape(_permute(e, step, x, [*kept, *axes]), rows), axis=-1), step.shape)


@exports(reductions.cumsum)
@_on_numbers
def _cumsum(e: Emitter, _: TemplateNode, x: str, axis: int) -> str:
    return e("CumSum", x, e.number(axis))


@exports(sorting.argsort)
@_on_numbers
def _argsort(e: Emitter, _: TemplateNode, x: str, axis: int, count: Any, descending: bool) -> str:
    return e.several("TopK", 2, x, e.vector([count]), axis=axis, largest=int(descending))[1]


@exports(linear_algebra.fourier)
def _fourier(e: Emitter, step: TemplateNode, x: str, inverse: bool) -> str:
    rows = e.reshape(x, [math.prod(step.shape[:-2]), *step.shape[-2:]])
    spectrum = e.reshape(e("DFT", rows, inverse=int(inverse)), step.shape)
    return e("Mul", spectrum, e.number(step.shape[-2], step.dtype)) if inverse else spectrum
