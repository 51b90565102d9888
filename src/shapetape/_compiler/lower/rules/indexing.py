"""Checking indices, and reading and adding at them."""

from __future__ import annotations

import functools
from collections.abc import Callable

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.operations import Loop
from shapetape._compiler.lower.registry import register_lowering
from shapetape._devices.dtypes import BOOL
from shapetape._graph.graph import Node
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.view import View
from shapetape._primitives import indexing
from shapetape._primitives.layout import with_size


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
    whole = context.allocate(node.shape, node.dtype)
    cleared, jump = context.clear(whole), (whole.strides[axis], size)
    base, indices = pair(whole, indices, axis)
    loop = Loop(context.next_number, context.label, "scatter", base, (updates, indices), jump=jump)
    context.loop(loop, range(len(base.shape)), cleared)
    return whole


register_lowering(indexing.gather)(functools.partial(_lookup, _by_slices))
register_lowering(indexing.take_along)(functools.partial(_lookup, _by_elements))
register_lowering(indexing.scatter_add)(functools.partial(_scatter, _by_slices))
register_lowering(indexing.scatter_along)(functools.partial(_scatter, _by_elements))
