"""All that the CPU needs to run a plan, as plain data. Made on sizes, it is a template for other lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapetape._compiler.lower.operations import Nested, Plan, Step
from shapetape._compiler.lower.plan import plan_for
from shapetape._compiler.runtime.segments import with_code
from shapetape._devices import CPU
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.ops.catalogue import KERNELS
from shapetape._kernels.specs.view import Shape
from shapetape._kernels.templates import Deferred

_KINDS = frozenset((*KERNELS, Nested))


class Layout(NamedTuple):
    """An array's shape and dtype, and its strides in elements."""

    shape: Shape
    dtype: np.dtype
    strides: Shape


class Blueprint(NamedTuple):
    """The arrays at a plan's edges, and its steps with their code."""

    inputs: list[tuple[Shape, np.dtype]]
    updated: list[int]
    draws: list[tuple[Shape, np.dtype]]
    outputs: list[Layout]
    arena_bytes: int
    constants: list[np.ndarray]
    steps: Sequence[Step]
    plan: Deferred[Plan]


def blueprint_for(graph: Graph, strides: Sequence[Shape] | None = None) -> Blueprint:
    """Plan `graph`, and write the code of its kernels. `strides` are as for `plan_for`."""
    plan = plan_for(graph, CPU, _KINDS, strides)
    return Blueprint(
        [(node.shape, node.dtype) for node in graph.inputs],
        list(graph.updates),
        [(node.shape, node.dtype) for node in graph.draws],
        [Layout(node.shape, node.dtype, own) for node, own in zip(graph.outputs, plan.output_strides)],
        plan.arena_bytes,
        plan.constants,
        with_code(plan.steps),
        Deferred(plan),
    )
