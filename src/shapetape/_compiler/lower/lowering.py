"""From a simplified graph to loops and calls over buffers. Views cost nothing: they become strides."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from shapetape._compiler.lower.context import LoweringContext, Unsupported
from shapetape._compiler.lower.groups import crosses
from shapetape._compiler.lower.operations import ArrayCall, Constant, Counting, Loop, Lowered
from shapetape._compiler.passes.rewrites import Window, assemble
from shapetape._core.primitive import Primitive
from shapetape._devices.dtypes import BOOL, FLOAT32, FLOAT64
from shapetape._graph.graph import Graph, Node
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.nest import Combine
from shapetape._kernels.specs.product import MatrixProduct
from shapetape._kernels.specs.view import Buffer, Shape, View, dense_strides
from shapetape._primitives import indexing, layout, products, reductions
from shapetape._primitives.layout import with_size


def lower(
    graph: Graph, device: str, kinds: Collection[type], strides: Sequence[Shape] | None = None
) -> Lowered:
    """The operations of `graph`, for a back end that runs these kinds of kernel spec.

    Given the `strides` of the inputs, the outputs also stay in whatever order they come.
    """
    context = LoweringContext(device, kinds)
    views = {node: context.allocate(node.shape, node.dtype) for node in (*graph.inputs, *graph.draws)}
    views.update((node, _strided(node, own)) for node, own in zip(graph.inputs, strides or ()))
    lowered = context.lowered
    lowered.inputs = [view.buffer for view in views.values()]
    for node in graph.nodes():
        if node.primitive is not None:
            context.label = node.primitive.name
            views[node] = _lower(context, node, [views[x] if type(x) is Node else x for x in node.operands])
        elif node.array is not None:
            array = node.array if node.array.flags.c_contiguous else node.array.copy()
            views[node] = View(Constant(array.size, node.dtype, array), node.shape, dense_strides(node.shape))
    taken = set(lowered.inputs)

    def own_buffer(view: View, order: Shape | None = None) -> Buffer:
        buffer = view.buffer
        if (
            type(buffer) is not Buffer
            or buffer in taken
            or view.size != buffer.size
            or not view.is_dense(order)
        ):
            copy = context.allocate(view.shape, view.dtype, order)
            context.copy(view, copy)
            buffer = copy.buffer
        taken.add(buffer)
        return buffer

    lowered.updates = {position: own_buffer(views[node]) for position, node in graph.updates.items()}
    for node in graph.outputs:
        order = None if strides is None else views[node].order
        lowered.outputs.append(own_buffer(views[node], order))
        lowered.output_strides.append(dense_strides(node.shape, order))
    return lowered


def _strided(node: Node, strides: Shape) -> View:
    """An input that starts at its first element. It may have gaps, repeat itself or run backwards."""
    extent = 1 + sum((size - 1) * abs(stride) for size, stride in zip(node.shape, strides))
    return View(Buffer(extent, node.dtype), node.shape, strides)


def has_native_rule(device: str, kinds: Collection[type], node: Node) -> bool:
    """Whether the primitive's own rule accepts this node, as a dry run tells."""
    assert node.primitive is not None
    if node.primitive.native is None or any(0 in x.shape for x in (node, *node.sources)):
        return False
    context = LoweringContext(device, kinds)
    operands = [context.allocate(x.shape, x.dtype) if type(x) is Node else x for x in node.operands]
    return _try_rule(context, node, operands) is not None


def _lower(context: LoweringContext, node: Node, operands: Sequence[Any]) -> View:
    primitive = node.primitive
    assert primitive is not None
    if 0 in node.shape and not primitive.has_effect:
        return context.allocate(node.shape, node.dtype)
    reads = [x for x in operands if type(x) is View]
    result = _try_rule(context, node, operands) if all(view.size for view in reads) else None
    if result is None:
        result = context.allocate(node.shape, node.dtype)
        call = ArrayCall(primitive, [None if type(x) is View else x for x in operands], node.params)
        context.call(call, reads, [result], primitive.has_effect)
    return result


def _try_rule(context: LoweringContext, node: Node, operands: Sequence[Any]) -> View | None:
    primitive = node.primitive
    assert primitive is not None
    try:
        if primitive in _RULES:
            return _RULES[primitive](context, node, *operands, **node.params)
        if primitive.native and (result := primitive.native(context, *operands, **node.params)):
            return result  # type: ignore[no-any-return]
    except Unsupported:
        pass
    return _pointwise(context, node, operands) if primitive.fused else None


def _pointwise(context: LoweringContext, node: Node, operands: Sequence[Any]) -> View | None:
    assert node.primitive is not None and node.primitive.fused is not None
    reads: list[View] = []
    inputs = []
    for operand in operands:
        if type(operand) is View:
            reads.append(operand.broadcast(node.shape))
            operand = expression.input_(len(reads) - 1, operand.dtype)
        inputs.append(operand)
    try:
        value = node.primitive.fused(*inputs, **node.params)
    except OverflowError:
        return None  # A Python integer that the dtype cannot hold, which a comparison allows.
    target = context.allocate(node.shape, node.dtype, _common_order(reads))
    loop = Loop(0, context.label, "map", target, tuple(_rearranged(context, x, target) for x in reads), value)
    context.loop(loop._replace(number=context.next_number))
    return target


def _rearranged(context: LoweringContext, view: View, like: View) -> View:
    """`view`, or a copy in the order of `like` where that is faster than reading it across memory."""
    if view.strides == like.strides or 0 in view.strides:
        return view
    moving = [axis for axis in like.order if like.shape[axis] > 1]
    return context.arranged(view, like.order) if crosses(view.permuted(moving)) else view


def _common_order(views: Sequence[View]) -> Shape | None:
    """The order of most of the views that are not broadcast, so that a layout carries on downstream."""
    if len(views[0].shape) < 2 or (len(views) < 3 and views[0].is_dense()):
        return None
    whole = [v for v in views if all(stride or size == 1 for size, stride in zip(v.shape, v.strides))]
    return collections.Counter(view.order for view in whole).most_common(1)[0][0] if whole else None


def _reshape(context: LoweringContext, _: Node, x: View, shape: Shape) -> View | None:
    return x.reshaped(shape) or context.arranged(x).reshaped(shape)


def _assemble(
    context: LoweringContext, node: Node, *pieces: View, shape: Shape, windows: tuple[Window, ...]
) -> View:
    whole = context.allocate(shape, node.dtype, _common_order(pieces))
    places = [whole.window(starts, x.shape, steps) for x, (starts, steps) in zip(pieces, windows)]
    context.assemble(whole, list(zip(pieces, places)))
    return whole


def _reduce(
    combine: Combine, context: LoweringContext, node: Node, x: View, axes: Shape, keepdims: bool
) -> View:
    kept = context.allocate(reductions.reduced_shape(x.shape, axes, True), node.dtype, x.order)
    value = expression.input_(0, x.dtype)
    context.loop(Loop(context.next_number, combine, combine, kept.broadcast(x.shape), (x,), value), x.order)
    result = kept.reshaped(node.shape)
    assert result is not None
    return result


def _matmul(
    context: LoweringContext, node: Node, a: View, b: View, transpose_a: bool, transpose_b: bool
) -> View | None:
    if node.dtype not in (FLOAT32, FLOAT64):
        return None
    a, b = _transposed(a) if transpose_a else a, _transposed(b) if transpose_b else b
    *batch, rows, columns = node.shape
    depth = a.shape[-1]
    if batch and math.prod(b.shape[:-2]) == 1:
        # One matrix for a whole batch: one tall product.
        batch, rows = [], math.prod(batch) * rows
        flat = _reshape(context, node, a, (rows, depth)), b.reshaped((depth, columns))
        assert flat[0] is not None and flat[1] is not None
        a, b = flat[0], flat[1]
    result = context.allocate((*batch, rows, columns), node.dtype)

    def describe(left: Access, right: Access, epilogue: Epilogue) -> MatrixProduct:
        return MatrixProduct(tuple(batch), rows, columns, depth, left, right, epilogue)

    reads = a.broadcast((*batch, rows, depth)), b.broadcast((*batch, depth, columns))
    context.kernel_with_epilogue(describe, reads, result)
    return result.reshaped(node.shape)


def _transposed(x: View) -> View:
    rank = len(x.shape)
    return x.permuted((*range(rank - 2), rank - 1, rank - 2))


def _check_index(
    context: LoweringContext, _: Node, indices: View, size: int, wrap: bool, what: str
) -> View | None:
    flat = _reshape(context, _, indices.permuted(indices.order), (indices.size,))
    assert flat is not None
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


_RULES: dict[Primitive, Callable[..., View | None]] = {
    layout.full: lambda context, _, shape, dtype, value, device: context.filled(shape, dtype, value),
    layout.iota: lambda context, _, size, dtype, device: View(Counting(size, dtype), (size,), (1,)),
    layout.reshape: _reshape,
    layout.permute: lambda context, _, x, axes: x.permuted(axes),
    layout.broadcast: lambda context, _, x, shape: x.broadcast(shape),
    layout.slice_: lambda context, _, x, starts, sizes, steps: x.window(starts, sizes, steps),
    assemble: _assemble,
    reductions.reduce_sum: functools.partial(_reduce, "sum"),
    reductions.reduce_prod: functools.partial(_reduce, "prod"),
    reductions.reduce_max: functools.partial(_reduce, "max"),
    reductions.reduce_min: functools.partial(_reduce, "min"),
    products.matmul: _matmul,
    indexing.check_index: _check_index,
    indexing.gather: functools.partial(_lookup, _by_slices),
    indexing.take_along: functools.partial(_lookup, _by_elements),
    indexing.scatter_add: functools.partial(_scatter, _by_slices),
    indexing.scatter_along: functools.partial(_scatter, _by_elements),
}
