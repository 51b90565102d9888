"""The CPU back end: a plan as native programs, between the steps that only an array kernel can do."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from shapetape._compiler.lower.operations import Nested
from shapetape._compiler.lower.plan import plan_for
from shapetape._compiler.lower.report import report
from shapetape._compiler.runtime.pool import Demand, writable
from shapetape._compiler.runtime.segments import Segments
from shapetape._core.references import COUNTS_ARE_EXACT
from shapetape._devices import CPU
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.ops.catalogue import KERNELS
from shapetape._kernels.cpu.runtime.array_check import array_check
from shapetape._kernels.cpu.runtime.program import Arrays, KernelFault, Program
from shapetape._kernels.specs.view import Shape

_KINDS = frozenset((*KERNELS, Nested))
_TIMED_RUNS = 5


class CpuRunner:
    """A `Runner` that makes one native call, unless the graph has primitives without a native form."""

    in_place = True

    def __init__(
        self, graph: Graph, strides: Sequence[Shape] | None = None, demand: Demand | None = None
    ) -> None:
        self.plan = plan = plan_for(graph, CPU, _KINDS, strides)
        self._accepts = array_check([(node.shape, node.dtype) for node in graph.inputs], graph.updates)
        if graph.updates and not COUNTS_ARE_EXACT:
            self._accepts = lambda arrays: False
        self._draws = list(graph.draws.items())
        demand = demand or Demand()
        self._outputs = [
            demand.results(node.shape, node.dtype, own)
            for node, own in zip(graph.outputs, plan.output_strides)
        ]
        self._arena = demand.arena(plan.arena_bytes)
        self._constants = list(map(self.readable, plan.constants))
        self._segments = Segments(plan.steps)

    def run(self, arrays: Arrays, prepared: bool = False) -> Sequence[np.ndarray] | None:
        if not prepared and not self._accepts(arrays):
            return None
        if self._draws:
            arrays += tuple([_drawn(sample(), node.shape, node.dtype) for node, sample in self._draws])
        outputs = list(map(operator.call, self._outputs))
        arrays = (*arrays, *outputs, self._arena(), *self._constants)
        self._segments(arrays)
        return outputs

    def bound(self, arrays: Arrays) -> Callable[[], object]:
        """`run` as `Program.bound`, for one native program that only updates its prepared arguments."""
        ((program, _),) = self._segments.parts
        assert isinstance(program, Program) and not (self._draws or self._outputs)
        # Many such calls wait at once, and would each hold a block of the pool for nothing.
        arena = self._arena() if self.plan.arena_bytes else arrays[0]
        return program.bound((*arrays, arena, *self._constants))

    def readable(self, array: np.ndarray) -> np.ndarray:
        return np.require(array, requirements=("C", "A", "E"))

    def writable(self, array: np.ndarray, owned: bool) -> np.ndarray:
        return writable(array, owned)

    def explain(self, arrays: Arrays) -> str:
        # Ones, since drawing would advance the user's generators.
        draws = [np.ones(node.shape, node.dtype) for node, _ in self._draws]
        arrays = (*arrays, *draws, *map(operator.call, self._outputs), self._arena(), *self._constants)
        programs = [segment for segment, _ in self._segments.parts if isinstance(segment, Program)]
        try:
            runs = [
                [t for segment, _ in self._segments.parts for t in segment.timed(arrays)]
                for _ in range(_TIMED_RUNS)
            ]
        except KernelFault:
            runs = [[float("nan")] * len(self.plan.steps)]
        workspace = max((program.workspace_bytes for program in programs), default=0)
        return report(self.plan, list(map(min, zip(*runs))), workspace)


def _drawn(sample: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.asarray(sample, dtype, order="C").reshape(shape)
