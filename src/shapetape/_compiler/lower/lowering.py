"""From a simplified graph to loops and calls over buffers. Views cost nothing: they become strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from shapetape._compiler.lower.context import LoweringContext, Unsupported
from shapetape._compiler.lower.operations import ArrayCall, Constant, Lowered, Nested, Plan
from shapetape._compiler.lower.rules import LOWERINGS, elementwise
from shapetape._graph.control.primitives import Control
from shapetape._graph.graph import Graph, Node
from shapetape._kernels.specs.view import Buffer, Shape, View, dense_strides
from shapetape._kernels.templates import lift_over
from shapetape._primitives.several import pick


def lower(
    graph: Graph,
    device: str,
    kinds: Collection[type],
    strides: Sequence[Shape] | None,
    plan_body: Callable[[Graph], Plan],
) -> Lowered:
    """The operations of `graph`, for a back end that runs these kinds of kernel spec.

    Given the `strides` of the inputs, the outputs also stay in whatever order they come.
    """
    context = LoweringContext(device, kinds, plan_body)
    views: dict[Node, Any] = {
        node: context.allocate(node.shape, node.dtype) for node in (*graph.inputs, *graph.draws)
    }
    views.update((node, _strided(node, own)) for node, own in zip(graph.inputs, strides or ()))
    lowered = context.lowered
    lowered.inputs = [view.buffer for view in views.values()]
    for node in graph.nodes():
        if node.primitive is not None:
            context.label = node.primitive.name
            views[node] = _lower(context, node, [views[x] if type(x) is Node else x for x in node.operands])
        elif node.array is not None:
            array = lift_over(lambda x: x if x.flags.c_contiguous else x.copy(), node.array)
            buffer = Constant(math.prod(node.shape), node.dtype, array)
            views[node] = View(buffer, node.shape, dense_strides(node.shape))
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
    """Whether the primitive's lowering rule accepts this node, as a dry run tells."""
    if isinstance(node.primitive, Control):
        return Nested in kinds
    if node.primitive not in LOWERINGS or any(0 in x.shape for x in (node, *node.sources)):
        return False
    context = LoweringContext(device, kinds)
    operands = [context.allocate(x.shape, x.dtype) if type(x) is Node else x for x in node.operands]
    return _try_rule(context, node, operands) is not None


def _lower(context: LoweringContext, node: Node, operands: Sequence[Any]) -> Any:
    """The view of the node's result, or a sequence of views for a bundle."""
    primitive = node.primitive
    assert primitive is not None
    if primitive is pick:
        return operands[0][node.params["index"]]
    has_effect = primitive.is_effect(node.params)
    if 0 in node.shape and not has_effect:
        return context.allocate(node.shape, node.dtype)
    reads = [x for x in operands if type(x) is View]
    if all(view.size for view in reads) and (result := _try_rule(context, node, operands)) is not None:
        return result
    results = [context.allocate(x.shape, x.dtype) for x in (node.specs if primitive.multiple else [node])]
    call = ArrayCall(primitive, [None if type(x) is View else x for x in operands], node.params)
    context.call(call, reads, results, has_effect)
    return results if primitive.multiple else results[0]


def _try_rule(context: LoweringContext, node: Node, operands: Sequence[Any]) -> Any:
    assert node.primitive is not None
    rule = LOWERINGS.get(node.primitive, elementwise if node.primitive.fused else None)
    try:
        return rule and rule(context, node, *operands, **node.params)
    except Unsupported:
        return None
