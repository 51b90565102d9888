"""Checking indices, and reading, adding and writing at them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.operations import Loop
from shapetape._compiler.lower.registry import register_lowering
from shapetape._devices import CPU
from shapetape._devices.dtypes import BOOL, INT64, is_real
from shapetape._graph.graph import Node
from shapetape._kernels.specs.expression import call, constant, input_
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.segment_sum import MOST_KEYS, IndexSort
from shapetape._kernels.specs.view import Shape, View, coalesced
from shapetape._primitives import indexing, replacing
from shapetape._primitives.layout import with_size

# A smaller array is better chosen from element by element, which fuses with its neighbours.
_WORTH_TWO_KERNELS = 1 << 12
_FEW_INDICES = 8


@register_lowering(indexing.check_index)
def _check_index(
    context: LoweringContext, _: Node, indices: View, size: int, wrap: bool, what: str
) -> View | None:
    flat = context.reshaped(indices.permuted(indices.order), (indices.size,))
    lowest = -size if wrap else 0
    context.call(lambda access: IndexCheck(access, flat.size, lowest, size, what), [flat], has_effect=True)
    return indices


def _by_slices(table: View, indices: View, axis: int) -> tuple[View, View]:
    """The slice of `table` at index zero, and the indices, both over the shape of the gathered slices."""
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    shape = (*before, *indices.shape, *after)
    strides = (*table.strides[:axis], *(0,) * len(indices.shape), *table.strides[axis + 1 :])
    index_strides = (*(0,) * len(before), *indices.strides, *(0,) * len(after))
    return View(table.buffer, shape, strides, table.offset), View(
        indices.buffer, shape, index_strides, indices.offset
    )


def _by_elements(table: View, indices: View, axis: int) -> tuple[View, View]:
    """Likewise, where each index picks a single element."""
    return View(table.buffer, indices.shape, with_size(table.strides, axis, 0), table.offset), indices


Pairing = Callable[[View, View, int], tuple[View, View]]


def _lookup(pair: Pairing, context: LoweringContext, node: Node, x: View, indices: View, axis: int) -> View:
    target, jump = context.allocate(node.shape, node.dtype), (x.strides[axis], x.shape[axis])
    reads = pair(context.in_memory(x), indices, axis)
    context.loop(Loop(context.next_number, context.label, "lookup", target, reads, jump=jump))
    return target


def _scatter(
    pair: Pairing, context: LoweringContext, node: Node, updates: View, indices: View, axis: int, size: int
) -> View | None:
    if node.dtype == BOOL:
        return None
    zeros = context.filled(node.shape, node.dtype, 0)
    return _added(pair, context, node, zeros, updates, indices, axis)


def _added(
    pair: Pairing, context: LoweringContext, node: Node, x: View, updates: View, indices: View, axis: int
) -> View:
    sorts = context.device == CPU and _sums_apart(node, indices, axis)
    if sorts:
        indices = _sorted_keys(context, indices, x.shape[axis])
    whole, copied = _copy_to_edit(context, x)
    base, indices = pair(whole, indices, axis)
    kind: Literal["segments", "scatter"] = "segments" if sorts else "scatter"
    jump = whole.strides[axis], whole.shape[axis]
    loop = Loop(context.next_number, context.label, kind, base, (updates, indices), jump=jump)
    context.loop(loop, range(len(base.shape)), copied)
    return whole


def _sums_apart(node: Node, indices: View, axis: int) -> bool:
    """Whether terms need sorting, to be summed before they meet a value that each alone might not change."""
    is_rounded = node.primitive is indexing.add_at and is_real(node.dtype)
    return is_rounded and _FEW_INDICES < indices.size <= MOST_KEYS and node.shape[axis] <= MOST_KEYS


def _sorted_keys(context: LoweringContext, indices: View, size: int) -> View:
    flat, keys = context.reshaped(indices, (indices.size,)), context.allocate((indices.size,), INT64)
    (keys,) = context.kernel(
        lambda *accesses: IndexSort(accesses[0], accesses[1], flat.size, size), [flat], [keys]
    )
    return context.reshaped(keys, indices.shape)


def _copy_to_edit(context: LoweringContext, x: View) -> tuple[View, int]:
    """A copy, and the number of its loop. `edit_in_place` removes it if nothing needs `x` afterwards."""
    whole = context.allocate(x.shape, x.dtype)
    context.copy(x, whole)
    return whole, context.next_number - 1


@register_lowering(replacing.replace_slice)
def _replace_slice(
    context: LoweringContext, _: Node, x: View, part: View, starts: Shape, steps: Shape
) -> View | None:
    if x.size < _WORTH_TWO_KERNELS:
        return None
    whole, copied = _copy_to_edit(context, x)
    context.copy(part, whole.window(starts, part.shape, steps), copied)
    return whole


@register_lowering(replacing.replace_gathered)
def _replace_gathered(
    context: LoweringContext, _: Node, x: View, slices: View, indices: View, part: replacing.Part
) -> View | None:
    if context.device != CPU:
        return None  # A GPU's threads keep no order, so the last of equal indices might not win.
    whole, copied = _copy_to_edit(context, x)
    view = whole.window(part.starts, part.sizes, part.steps).reshaped(part.view)
    assert view is not None, "axes of size 1 come and go without a copy"
    view, end = view.permuted(part.order), part.place + part.picked
    axes = coalesced(zip(view.shape[part.place : end], view.strides[part.place : end])) or [(1, 0)]
    if len(axes) > 1:
        indices, axes = _distances(context, indices, axes), [(whole.size, 1)]
    ((size, stride),) = axes
    strides = (*view.strides[: part.place], stride, *view.strides[end:])
    base, indices = _by_slices(
        View(view.buffer, part.merged(size), strides, view.offset), indices, part.place
    )
    loop = Loop(context.next_number, context.label, "put", base, (slices, indices), jump=(stride, size))
    context.loop(loop, range(len(base.shape)), copied)
    return whole


def _distances(context: LoweringContext, indices: View, axes: Sequence[tuple[int, int]]) -> View:
    """How far into memory row-major `indices` lead, along axes of these sizes and strides."""
    rest, distance = input_(0, indices.dtype), constant(0, indices.dtype)
    for size, stride in reversed(axes):
        rest, distance = call("floor_divide", rest, size), distance + call("remainder", rest, size) * stride
    result = context.allocate(indices.shape, indices.dtype)
    context.loop(Loop(context.next_number, context.label, "map", result, (indices,), distance))
    return result


register_lowering(indexing.add_at)(functools.partial(_added, _by_slices))
register_lowering(indexing.gather)(functools.partial(_lookup, _by_slices))
register_lowering(indexing.take_along)(functools.partial(_lookup, _by_elements))
register_lowering(indexing.scatter_add)(functools.partial(_scatter, _by_slices))
register_lowering(indexing.scatter_along)(functools.partial(_scatter, _by_elements))
