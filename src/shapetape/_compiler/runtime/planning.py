"""From a graph to its blueprint. A process that finds its blueprints on disk never loads this."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from shapetape._compiler.lower.operations import ArrayCall, Nested, Step
from shapetape._compiler.lower.plan import plan_for
from shapetape._compiler.runtime.blueprint import Blueprint, DeferredPlan, Layout, NativeSpec
from shapetape._compiler.runtime.outline import holds_sizes
from shapetape._devices import CPU
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.code import KernelCode
from shapetape._kernels.cpu.ops.catalogue import KERNELS, code_for
from shapetape._kernels.cpu.target import current_target
from shapetape._kernels.specs.view import Shape

_KINDS = frozenset((*KERNELS, Nested))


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
        _with_code(plan.steps),
        DeferredPlan(plan),
    )


def _with_code(steps: Sequence[Step]) -> tuple[Step, ...]:
    target, codes = current_target(), dict[Hashable, KernelCode]()

    def coded(step: Step) -> Step:
        spec = step.spec
        if isinstance(spec, Nested):
            spec = spec._replace(bodies=tuple(map(_with_code, spec.bodies)))
        elif not isinstance(spec, ArrayCall):
            if (code := codes.get(spec)) is None:
                code = codes[spec] = code_for(spec, target)
            spec = NativeSpec(code, spec if hasattr(spec, "what") else None)
        elif holds_sizes(spec.params.get("bodies", ())):
            raise TypeError("a graph that NumPy runs cannot be filled in")
        return Step("", spec, tuple(step.places), step.views)

    return tuple(map(coded, steps))
