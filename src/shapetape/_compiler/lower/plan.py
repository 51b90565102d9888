"""The whole route from a graph to kernels and their memory, for any back end."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Sequence

from shapetape._compiler.lower.fusion import fused_groups
from shapetape._compiler.lower.groups import Group
from shapetape._compiler.lower.in_place import edit_in_place
from shapetape._compiler.lower.kernel_specs import describe
from shapetape._compiler.lower.lowering import has_native_rule, lower
from shapetape._compiler.lower.memory_plan import arrange, stored_buffers
from shapetape._compiler.lower.operations import ArrayCall, Constant, Nested, Placement, Plan, Step
from shapetape._compiler.lower.recompute import recompute_cheap_values
from shapetape._compiler.lower.schedule import schedule
from shapetape._compiler.passes.microbatches import in_microbatches
from shapetape._compiler.passes.pruning import pruned
from shapetape._compiler.passes.simplify import simplified
from shapetape._devices import CPU, Array
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.target import current_target
from shapetape._kernels.specs.view import Buffer, Shape, View


def plan_for(
    graph: Graph, device: str, kinds: Collection[type], strides: Sequence[Shape] | None = None
) -> Plan:
    """Plan `graph` for a back end that runs `LoopNest`, `IndexCheck` and these other kernel specs."""
    graph = simplified(pruned(graph), functools.partial(has_native_rule, device, kinds))
    if device == CPU and strides is None:
        graph = in_microbatches(graph, current_target().threads)
    lowered = lower(graph, device, kinds, strides, lambda body: plan_for(body, device, kinds))
    groups = fused_groups(lowered)
    recompute_cheap_values(groups, lowered)
    groups, replaces = schedule(edit_in_place(groups, lowered), lowered)
    homes = {buffer: Placement(array, 0) for array, buffer in enumerate((*lowered.inputs, *lowered.outputs))}
    arena = len(homes)
    homes.update((new, homes[old]) for new, old in replaces.items())
    stored = stored_buffers(groups, homes)
    offsets, arena_bytes = arrange(groups, {x for x in stored if type(x) is Buffer and x not in homes})
    homes.update((buffer, Placement(arena, offset)) for buffer, offset in offsets.items())
    constants: list[Array] = []

    def locate(view: View) -> Placement:
        buffer = view.buffer
        if isinstance(buffer, Constant) and buffer not in homes:
            constants.append(buffer.array)
            homes[buffer] = Placement(arena + len(constants), 0)
        array, offset = homes[buffer]
        return Placement(array, offset + view.offset * buffer.dtype.itemsize)

    return Plan(
        [_step(group, stored, locate) for group in groups], arena_bytes, constants, lowered.output_strides
    )


def _step(group: Group, stored: Collection[Buffer], locate: Callable[[View], Placement]) -> Step:
    call = group.call
    if call and isinstance(call.describe, ArrayCall):
        views = [*call.reads, *call.writes]
        return Step(f"{call.label} (array kernel)", call.describe, list(map(locate, views)), views)
    if call and isinstance(call.describe, Nested):
        return Step(call.label, call.describe, list(map(locate, (*call.reads, *call.writes))))
    names = collections.Counter([call.label] if call else [])
    names.update(loop.label for loop in group.loops if loop.kind != "result")
    shape = group.shape if group.loops else (*group.writes(), *group.reads())[0].shape
    label = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in names.items())
    return Step(f"{list(shape)} {label}", *describe(group, stored, locate))
