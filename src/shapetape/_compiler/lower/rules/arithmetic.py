"""Element-wise work and reductions: the loops that fuse."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.groups import crosses
from shapetape._compiler.lower.operations import Loop
from shapetape._compiler.lower.registry import register_lowering
from shapetape._graph.graph import Node
from shapetape._kernels.specs import expression
from shapetape._kernels.specs.nest import Combine
from shapetape._kernels.specs.view import Shape, View
from shapetape._primitives import reductions

_COMBINES: dict[Any, Combine] = {
    reductions.reduce_sum: "sum",
    reductions.reduce_prod: "prod",
    reductions.reduce_max: "max",
    reductions.reduce_min: "min",
}


def elementwise(context: LoweringContext, node: Node, /, *operands: Any, **params: Any) -> View | None:
    """The rule of every primitive that has a `fused` form."""
    assert node.primitive is not None and node.primitive.fused is not None
    reads: list[View] = []
    inputs = []
    for operand in operands:
        if type(operand) is View:
            reads.append(operand.broadcast(node.shape))
            operand = expression.input_(len(reads) - 1, operand.dtype)
        inputs.append(operand)
    try:
        value = node.primitive.fused(*inputs, **params)
    except OverflowError:
        return None  # A Python integer that the dtype cannot hold, which a comparison allows.
    target = context.allocate(node.shape, node.dtype, common_order(reads))
    loop = Loop(0, context.label, "map", target, tuple(_rearranged(context, x, target) for x in reads), value)
    context.loop(loop._replace(number=context.next_number))
    return target


def _rearranged(context: LoweringContext, view: View, like: View) -> View:
    """`view`, or a copy in the order of `like` where that is faster than reading it across memory."""
    if view.strides == like.strides or 0 in view.strides:
        return view
    moving = [axis for axis in like.order if like.shape[axis] > 1]
    return context.arranged(view, like.order) if crosses(view.permuted(moving)) else view


def common_order(views: Sequence[View]) -> Shape | None:
    """The order of most of the views that are not broadcast, so that a layout carries on downstream."""
    if len(views[0].shape) < 2 or (len(views) < 3 and views[0].is_dense()):
        return None
    whole = [v for v in views if all(stride or size == 1 for size, stride in zip(v.shape, v.strides))]
    return collections.Counter(view.order for view in whole).most_common(1)[0][0] if whole else None


@register_lowering(*_COMBINES)
def _reduce(context: LoweringContext, node: Node, x: View, axes: Shape, keepdims: bool) -> View:
    if all(x.shape[axis] == 1 for axis in axes):  # As over a microbatch of one. A loop would have no row.
        return context.reshaped(x, node.shape)
    combine = _COMBINES[node.primitive]
    kept = context.allocate(reductions.reduced_shape(x.shape, axes, True), node.dtype, x.order)
    value = expression.input_(0, x.dtype)
    context.loop(Loop(context.next_number, combine, combine, kept.broadcast(x.shape), (x,), value), x.order)
    result = kept.reshaped(node.shape)
    assert result is not None
    return result
