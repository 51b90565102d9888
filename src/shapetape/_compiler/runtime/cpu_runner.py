"""The CPU back end: a plan as native programs, between the steps that only an array kernel can do."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from shapetape._compiler.lower.operations import Plan, has_while
from shapetape._compiler.lower.report import report
from shapetape._compiler.runtime.blueprint import Blueprint
from shapetape._compiler.runtime.plans import Plans
from shapetape._compiler.runtime.pool import Claim, writable
from shapetape._compiler.runtime.segments import Segments
from shapetape._core.references import COUNTS_ARE_EXACT
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.runtime.array_check import array_check
from shapetape._kernels.cpu.runtime.program import Arrays, KernelFault, Program

_TIMED_RUNS = 5


def cpu_runner(graph: Graph, plans: Plans[Blueprint]) -> CpuRunner:
    """The runner of `graph`. It shares its plan with those in `plans` that differ from it only in sizes."""
    blueprint, family = plans.get(graph, _planned, kept=1)
    runner = CpuRunner(blueprint, graph.draws.values(), Claim(may_grow=family.calls > 1))
    runner.family = family
    return runner


def _planned(graph: Graph) -> Blueprint:
    from shapetape._compiler.runtime.planning import blueprint_for  # Loads the planner and every kernel.

    return blueprint_for(graph)


class CpuRunner:
    """A `Runner` that makes one native call, unless the graph has primitives without a native form."""

    in_place = True
    # The family of its graph in `Plans`, which it keeps alive.
    family: object = None

    def __init__(
        self, blueprint: Blueprint, samplers: Iterable[Callable[[], np.ndarray]], claim: Claim
    ) -> None:
        self._plan, self._arena_bytes = blueprint.plan, blueprint.arena_bytes
        self._inputs = blueprint.inputs, blueprint.updated
        self._draws = list(zip(samplers, blueprint.draws))
        self._outputs = [claim.results(*layout) for layout in blueprint.outputs]
        self._arena = claim.arena(blueprint.arena_bytes)
        self._constants = list(map(self.readable, blueprint.constants))
        self._segments = Segments(blueprint.steps)

    @property
    def plan(self) -> Plan:
        """The plan, at this runner's sizes."""
        return self._plan.get()

    @functools.cached_property
    def _accepts(self) -> Callable[[Arrays], bool]:
        specs, updated = self._inputs
        return array_check(specs, set(updated)) if COUNTS_ARE_EXACT or not updated else lambda arrays: False

    def run(self, arrays: Arrays, prepared: bool = False) -> Sequence[np.ndarray] | None:
        if not prepared and not self._accepts(arrays):
            return None
        if self._draws:
            arrays += tuple([_drawn(sample(), *spec) for sample, spec in self._draws])
        outputs = list(map(operator.call, self._outputs))
        arrays = (*arrays, *outputs, self._arena(), *self._constants)
        self._segments.run(arrays)
        return outputs

    def bound(self, arrays: Arrays) -> Callable[[], object]:
        """`run` as `Program.bound`, for one native program that only updates its prepared arguments."""
        ((program, _),) = self._segments.parts
        assert isinstance(program, Program) and not (self._draws or self._outputs)
        # Many such calls wait at once, and would each hold a block of the pool for nothing.
        arena = self._arena() if self._arena_bytes else arrays[0]
        return program.bound((*arrays, arena, *self._constants))

    def readable(self, array: np.ndarray) -> np.ndarray:
        return np.require(array, requirements=("C", "A", "E"))

    def writable(self, array: np.ndarray, owned: bool) -> np.ndarray:
        return writable(array, owned)

    def explain(self, arrays: Arrays) -> str:
        # Ones, since drawing would advance the user's generators.
        draws = [np.ones(*spec) for _, spec in self._draws]
        arrays = (*arrays, *draws, *map(operator.call, self._outputs), self._arena(), *self._constants)
        programs = [segment for segment, _ in self._segments.parts if isinstance(segment, Program)]
        runs = [[float("nan")] * len(self.plan.steps)]
        # On stand-in data, a kernel may refuse, and a `while_loop` may never end.
        with contextlib.suppress(KernelFault):
            if not has_while(self.plan.steps):
                parts = [part for part, _ in self._segments.parts]
                runs = [[t for part in parts for t in part.timed(arrays)] for _ in range(_TIMED_RUNS)]
        workspace = max((program.workspace_bytes for program in programs), default=0)
        return report(self.plan, list(map(min, zip(*runs))), workspace)


def _drawn(sample: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.asarray(sample, dtype, order="C").reshape(shape)
