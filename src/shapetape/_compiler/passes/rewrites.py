"""Replacements that make a primitive cheaper, or put it in terms that fuse.

A rewrite takes a primitive's operands and parameters, and returns the replacement or None.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import CPU, Array
from shapetape._devices.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, is_real
from shapetape._graph.graph import Node
from shapetape._primitives import arithmetic, bits, indexing, layout, pooling, products, reductions
from shapetape._primitives.arithmetic import add, eq, gt, lt, mul, ne, where
from shapetape._primitives.layout import Shape, broadcast_to, reshape_to, with_size
from shapetape._primitives.reductions import reduce_max, reduce_min, reduce_sum, reduced_shape

# Where a piece goes: its start and its step along each axis.
Window = tuple[Shape, Shape]


def _assemble(xp: Any, *pieces: Array, shape: Shape, windows: tuple[Window, ...]) -> Array:
    parts = (layout.unslice.kernel(xp, x, shape, *window) for x, window in zip(pieces, windows))
    return functools.reduce(xp.add, parts)


# Zeros of `shape`, with each operand in its window. No two windows overlap.
assemble = Primitive(
    "assemble", kernel=_assemble, infer=lambda *pieces, shape, windows: Spec(shape, pieces[0].dtype)
)


def uniform_value(x: Operand) -> Any:
    """The number that `x` is everywhere, or None."""
    if type(x) is not Node:
        return x
    return x.params["value"] if x.primitive is layout.full else None


def _cast(x: Node, dtype: np.dtype) -> Operand:
    return x if x.dtype == dtype else arithmetic.cast(x, dtype=dtype)


def _positions(x: Node, axis: int, size: int) -> Operand:
    """0 to `size` along `axis`, to broadcast against `x`. Narrow ones take fewer registers."""
    counts = layout.iota(size=size, dtype=INT32 if size < 2**31 else INT64, device=x.device)
    return reshape_to(counts, with_size((1,) * len(x.shape), axis, size))


def _one_hot(indices: Node, axis: int, size: int) -> Operand:
    positions = _positions(indices, axis, size)
    return eq(positions, _cast(indices, positions.dtype))


def _mul(a: Operand, b: Operand) -> Operand | None:
    for one, other in ((a, b), (b, a)):
        if uniform_value(one) == 1 and type(other) is Node:
            return broadcast_to(other, mul.infer(a, b).shape)
    return None


def _guarded_mul(change: Operand, partial: Operand) -> Operand | None:
    value = uniform_value(change)
    return mul(change, partial) if value is not None and value != 0 else None


def _add(a: Operand, b: Operand) -> Operand | None:
    """The gradients of slices that do not overlap go side by side, instead of each into its own zeros."""
    if not all(type(x) is Node and x.primitive is assemble for x in (a, b)) or a.shape != b.shape:
        return None
    if any(_may_overlap(one, other) for one in _extents(a) for other in _extents(b)):
        return None
    windows = a.params["windows"] + b.params["windows"]
    return assemble(*a.operands, *b.operands, shape=a.shape, windows=windows)


def _extents(node: Node) -> list[list[range]]:
    return [
        [range(start, start + size * step, step) for start, step, size in zip(*window, piece.shape)]
        for piece, window in zip(node.operands, node.params["windows"])
    ]


def _may_overlap(one: list[range], other: list[range]) -> bool:
    def apart(a: range, b: range) -> bool:
        interleaved = a.step == b.step and (a.start - b.start) % a.step != 0
        return interleaved or max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1])

    return not any(map(apart, one, other))


def _unslice(x: Node, shape: Shape, starts: Shape, steps: Shape) -> Operand:
    if 0 in x.shape:
        return layout.full_like(x, 0, shape)
    return assemble(x, shape=shape, windows=((starts, steps),))


def _concat(*parts: Node, axis: int) -> Operand | None:
    pieces = [part for part in parts if 0 not in part.shape]
    if len(pieces) < 2:
        return pieces[0] if pieces else None
    rank, start, windows = len(pieces[0].shape), 0, []
    for piece in pieces:
        windows.append((with_size((0,) * rank, axis, start), (1,) * rank))
        start += piece.shape[axis]
    return assemble(*pieces, shape=with_size(pieces[0].shape, axis, start), windows=tuple(windows))


def _permute(x: Node, axes: Shape) -> Operand | None:
    """Stack slices straight into the permuted layout, as for the gradients of queries, keys and values."""
    if x.primitive is not assemble:
        return None
    if any(size not in (1, whole) for piece in x.operands for size, whole in zip(piece.shape, x.shape)):
        return None

    def permuted(values: Shape) -> Shape:
        return tuple(values[axis] for axis in axes)

    windows = tuple((permuted(starts), permuted(steps)) for starts, steps in x.params["windows"])
    pieces = (layout.permute(piece, axes=axes) for piece in x.operands)
    return assemble(*pieces, shape=permuted(x.shape), windows=windows)


def _reduce(primitive: Primitive, x: Node, axes: Shape, keepdims: bool) -> Operand | None:
    shape = reduced_shape(x.shape, axes, keepdims)
    if all(x.shape[axis] == 1 for axis in axes):
        return reshape_to(x, shape)
    if x.dtype in (BOOL, FLOAT16):
        wide = _cast(x, INT32 if x.dtype == BOOL else FLOAT32)
        return _cast(primitive(wide, axes=axes, keepdims=keepdims), x.dtype)
    if primitive is reduce_sum and x.primitive is _spread and axes == (x.params["axis"],):
        return reshape_to(x.operands[1], shape)
    if primitive is reduce_sum and {2, 3} <= set(axes) and _pooled_image(x) is not None:
        return reduce_sum(x.operands[0], axes=axes, keepdims=keepdims)
    return None


def _pooled_image(x: Operand) -> Node | None:
    """The image that was max-pooled, if `x` is its gradient: each window's, moved to the winner."""
    if type(x) is not Node or x.primitive is not pooling.unpick:
        return None
    if any(along.dilation > 1 for along in x.params["windows"]):
        return None  # A dilated window can hold nothing but padding, and so have no winner.
    taps = x.operands[1]
    return taps.operands[0] if taps.primitive is pooling.winners and taps.params == x.params else None


def _where(mask: Operand, change: Operand, other: Operand) -> Operand | None:
    """A ReLU's gradient before max pooling asks only about winners, so the full image need not be kept."""
    image = _pooled_image(change)
    if image is None or type(other) is Node or other != 0 or type(mask) is not Node:
        return None
    if mask.primitive is not gt or mask.operands[0] is not image or type(mask.operands[1]) is Node:
        return None
    pooled, taps = change.operands
    passes = gt(pooling.max_pool(image, **change.params), mask.operands[1])
    return pooling.unpick(where(passes, pooled, other), taps, **change.params)


def _argument_of(extreme: Primitive, x: Node, axes: Shape, keepdims: bool) -> Operand | None:
    if 0 in x.shape:
        return None
    size = x.shape[axes[0]]
    wins = bits.bit_or(eq(x, extreme(x, axes=axes, keepdims=True)), ne(x, x))
    candidates = where(wins, _positions(x, axes[0], size), size)
    return _cast(reduce_min(candidates, axes=axes, keepdims=keepdims), INT64)


def _matmul(a: Node, b: Node, **flags: bool) -> Operand | None:
    if a.dtype != FLOAT16 or a.device != CPU:  # cuBLAS multiplies half precision as it is.
        return None
    return _cast(products.matmul(_cast(a, FLOAT32), _cast(b, FLOAT32), **flags), FLOAT16)


def _check_index(indices: Node, size: int, wrap: bool, what: str) -> Operand:
    """The check runs apart, before anything that trusts it. What is left fuses with the indices' user."""
    positions = _cast(indices, INT64)
    return where(lt(positions, 0), add(positions, size), positions) if wrap else positions


def _take_along(x: Node, indices: Node, axis: int) -> Operand | None:
    """Picking one element from each computed row, as a loss does, need not store the rows."""
    is_computed = x.primitive is not None and x.primitive.fused is not None
    if not is_computed or not is_real(x.dtype) or indices.shape[axis] != 1 or 0 in x.shape:
        return None
    return reduce_sum(where(_one_hot(indices, axis, x.shape[axis]), x, 0), axes=(axis,), keepdims=True)


# `where(one_hot, values, 0)`, for a mask that is true once along `axis`: its sum along it is `values`.
_spread = Primitive(
    "where",
    kernel=lambda xp, one_hot, values, axis: where.kernel(xp, one_hot, values, 0),
    infer=lambda one_hot, values, axis: where.infer(one_hot, values, 0),
    fused=lambda one_hot, values, axis: where.fused(one_hot, values, 0),  # type: ignore[misc]
)


def _scatter_along(updates: Node, indices: Node, axis: int, size: int) -> Operand | None:
    if indices.shape[axis] != 1 or updates.dtype == BOOL:
        return None
    return _spread(_one_hot(indices, axis, size), updates, axis=axis)


REWRITES: dict[Primitive, Callable[..., Node | None]] = {
    arithmetic.add: _add,
    arithmetic.mul: _mul,
    arithmetic.where: _where,
    arithmetic.guarded_mul_p: _guarded_mul,
    arithmetic.cast: lambda x, dtype: x if x.dtype == dtype else None,
    layout.reshape: lambda x, shape: x if x.shape == shape else None,
    layout.permute: _permute,
    layout.unslice: _unslice,
    layout.concat: _concat,
    reduce_sum: functools.partial(_reduce, reduce_sum),
    reduce_max: functools.partial(_reduce, reduce_max),
    reduce_min: functools.partial(_reduce, reduce_min),
    reductions.reduce_prod: functools.partial(_reduce, reductions.reduce_prod),
    reductions.argmax: functools.partial(_argument_of, reduce_max),
    reductions.argmin: functools.partial(_argument_of, reduce_min),
    products.matmul: _matmul,
    indexing.check_index: _check_index,
    indexing.take_along: _take_along,
    indexing.scatter_along: _scatter_along,
}
