"""Loops and branches. Each body is planned by itself, and becomes part of one call in the plan around it.

A carry is copied once, and then updated in place. A body reads its slice of a scanned operand, and writes its
slice of a stacked result, where they lie.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._compiler.lower.context import LoweringContext
from shapetape._compiler.lower.operations import Constant, Nested, Placement, Plan, Step
from shapetape._compiler.lower.registry import register_lowering
from shapetape._devices import Array
from shapetape._devices.dtypes import UINT8
from shapetape._graph.control import primitives
from shapetape._graph.graph import Graph, Node
from shapetape._kernels.sizes import largest, lift, present
from shapetape._kernels.specs.view import View


@register_lowering(primitives.scan, primitives.while_loop, primitives.cond, primitives.checkpoint)
def _nested(
    context: LoweringContext,
    node: Node,
    *operands: View,
    bodies: tuple[Graph, ...],
    carries: int = 0,
    scanned: int = 0,
    length: int | None = None,
    reverse: bool = False,
    **_: Any,
) -> list[View]:
    plans = [context.plan_body(_updating(body, carries)) for body in bodies]
    results = [context.allocate(*spec) for spec in node.specs]
    for first, carry in zip(operands, results[:carries]):
        context.copy(first, carry)
    # Each slot's first view, and the bytes by which it moves in a round.
    inputs = [
        *((carry, 0) for carry in results[:carries]),
        *(_sliced(_with_dense_slices(context, x), reverse) for x in operands[carries : carries + scanned]),
        *((context.arranged(x), 0) for x in operands[carries + scanned :]),
    ]
    outputs = [(y, 0) if length is None else _sliced(y, reverse) for y in results[carries:]]
    arena = context.allocate((largest(*(plan.arena_bytes for plan in plans)),), UINT8)
    constants = [_holding(array) for plan in plans for array in plan.constants]

    # A plan's arrays are its inputs, outputs, arena and constants. A call's slots are its reads and writes.
    reads, first_constant = len(inputs) + len(constants), len(inputs)
    steps = []
    for plan in plans:
        own = range(first_constant, first_constant + len(plan.constants))
        steps.append(_renumbered(plan, [*range(len(inputs)), *range(reads, reads + len(outputs) + 1), *own]))
        first_constant += len(plan.constants)
    slots = [*inputs, *((x, 0) for x in constants), *outputs, (arena, 0), *inputs[:carries]]
    rounds = 1 if node.primitive is primitives.checkpoint else length
    views, strides = zip(*slots)
    context.label += "" if length is None else f" of {length} rounds"
    has_effect = any(body.effects for body in bodies)
    context.call(Nested(tuple(steps), strides, rounds), views[:reads], views[reads:], has_effect)
    return results


def _holding(array: Array) -> View:
    size = lift(np.size, array)
    return View(Constant(size, present(array).dtype, array), (size,), (1,))


def _updating(body: Graph, carries: int) -> Graph:
    """`body`, with its new carries as updates of the old."""
    updates = dict(enumerate(body.outputs[:carries]))
    return Graph(body.inputs, effects=body.effects, outputs=body.outputs[carries:], updates=updates)


def _with_dense_slices(context: LoweringContext, stack: View) -> View:
    first = View(stack.buffer, stack.shape[1:], stack.strides[1:])
    return context.in_memory(stack if first.is_dense() else context.arranged(stack))


def _sliced(stack: View, reverse: bool) -> tuple[View, int]:
    stride = stack.strides[0]
    offset = stack.offset + (stack.shape[0] - 1) * stride if reverse else stack.offset
    first = View(stack.buffer, stack.shape[1:], stack.strides[1:], offset)
    return first, (-stride if reverse else stride) * stack.dtype.itemsize


def _renumbered(plan: Plan, slots: Sequence[int]) -> tuple[Step, ...]:
    return tuple(
        step._replace(places=tuple(Placement(slots[array], offset) for array, offset in step.places))
        for step in plan.steps
    )
