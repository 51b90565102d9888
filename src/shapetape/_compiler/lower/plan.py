"""The whole route from a graph to kernels and their memory, for any back end."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shapetape._compiler.lower.fusion import fused_groups
from shapetape._compiler.lower.groups import Group
from shapetape._compiler.lower.kernel_specs import Place, describe
from shapetape._compiler.lower.lowering import has_native_rule, lower
from shapetape._compiler.lower.memory_plan import arrange, stored_buffers
from shapetape._compiler.lower.operations import ArrayCall, Constant
from shapetape._compiler.lower.recompute import recompute_cheap_values
from shapetape._compiler.lower.schedule import schedule
from shapetape._compiler.passes.microbatches import in_microbatches
from shapetape._compiler.passes.simplify import simplified
from shapetape._devices import CPU, Array
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.target import current_target
from shapetape._kernels.specs.view import Buffer, Shape, View


class Step(NamedTuple):
    """A kernel spec, and the place of each of its slots.

    For an `ArrayCall`, `views` says how to see each place as an array: the reads, and then the results.
    """

    label: str
    spec: Hashable
    places: Sequence[Place]
    views: Sequence[View] = ()


@dataclass
class Plan:
    """Steps to run in order, on these row-major arrays: the graph's inputs, its draws, new arrays for its
    outputs, an arena of `arena_bytes` aligned to 64, and the `constants`. Updates overwrite their inputs.
    """

    steps: list[Step]
    arena_bytes: int
    constants: list[Array]
    # Row-major, unless the plan was given the strides of its inputs.
    output_strides: list[Shape]


def plan_for(
    graph: Graph, device: str, kinds: Collection[type], strides: Sequence[Shape] | None = None
) -> Plan:
    """Plan `graph` for a back end that runs `LoopNest`, `IndexCheck` and these other kernel specs."""
    graph = simplified(graph, functools.partial(has_native_rule, device, kinds))
    if device == CPU and strides is None:
        graph = in_microbatches(graph, current_target().threads)
    lowered = lower(graph, device, kinds, strides)
    groups = fused_groups(lowered)
    recompute_cheap_values(groups, lowered)
    groups, replaces = schedule(groups, lowered)
    homes = {buffer: Place(array, 0) for array, buffer in enumerate((*lowered.inputs, *lowered.outputs))}
    arena = len(homes)
    homes.update((new, homes[old]) for new, old in replaces.items())
    stored = stored_buffers(groups, homes)
    offsets, arena_bytes = arrange(groups, {x for x in stored if type(x) is Buffer and x not in homes})
    homes.update((buffer, Place(arena, offset)) for buffer, offset in offsets.items())
    constants: list[Array] = []

    def locate(view: View) -> Place:
        buffer = view.buffer
        if isinstance(buffer, Constant) and buffer not in homes:
            constants.append(buffer.array)
            homes[buffer] = Place(arena + len(constants), 0)
        array, offset = homes[buffer]
        return Place(array, offset + view.offset * buffer.dtype.itemsize)

    return Plan(
        [_step(group, stored, locate) for group in groups], arena_bytes, constants, lowered.output_strides
    )


def _step(group: Group, stored: Collection[Buffer], locate: Callable[[View], Place]) -> Step:
    call = group.call
    if call and isinstance(call.describe, ArrayCall):
        views = [*call.reads, *call.writes]
        return Step(f"{call.label} (array kernel)", call.describe, list(map(locate, views)), views)
    names = collections.Counter([call.label] if call else [])
    names.update(loop.label for loop in group.loops if loop.kind != "result")
    shape = group.shape if group.loops else (*group.writes(), *group.reads())[0].shape
    label = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in names.items())
    return Step(f"{list(shape)} {label}", *describe(group, stored, locate))
