"""Making and moving arrays. Most of it only changes strides."""

from __future__ import annotations

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.operations import Counting
from shapetape._compiler.lower.registry import register_lowering
from shapetape._compiler.lower.rules.arithmetic import common_order
from shapetape._compiler.passes.assembly import Window, assemble
from shapetape._graph.graph import Node
from shapetape._kernels.specs.view import Shape, View
from shapetape._primitives import layout

register_lowering(layout.full)(
    lambda context, _, shape, dtype, value, device: context.filled(shape, dtype, value)
)
register_lowering(layout.iota)(
    lambda context, _, size, dtype, device: View(Counting(size, dtype), (size,), (1,))
)
register_lowering(layout.permute)(lambda context, _, x, axes: x.permuted(axes))
register_lowering(layout.broadcast)(lambda context, _, x, shape: x.broadcast(shape))
register_lowering(layout.slice_)(lambda context, _, x, starts, sizes, steps: x.window(starts, sizes, steps))


@register_lowering(layout.reshape)
def _reshape(context: LoweringContext, _: Node, x: View, shape: Shape) -> View:
    return context.reshaped(x, shape)


@register_lowering(assemble)
def _assemble(
    context: LoweringContext, node: Node, *pieces: View, shape: Shape, windows: tuple[Window, ...]
) -> View:
    if len(pieces) == 1 and set(windows[0][1]) == {1}:
        before = windows[0][0]
        after = tuple(size - start - own for size, start, own in zip(shape, before, pieces[0].shape))
        return context.padded(pieces[0], before, after, common_order(pieces))
    whole = context.allocate(shape, node.dtype, common_order(pieces))
    places = [whole.window(starts, x.shape, steps) for x, (starts, steps) in zip(pieces, windows)]
    context.assemble(whole, list(zip(pieces, places)))
    return whole
