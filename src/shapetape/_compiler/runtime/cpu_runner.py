"""The CPU back end: a plan as native programs, between the steps that only an array kernel can do."""

from __future__ import annotations

import itertools
import operator
import time
from collections.abc import Callable, Sequence

import numpy as np

from shapetape._compiler.lower.operations import ArrayCall
from shapetape._compiler.lower.plan import Step, plan_for
from shapetape._compiler.lower.report import report
from shapetape._compiler.runtime.pool import Demand, writable
from shapetape._core.references import COUNTS_ARE_EXACT
from shapetape._devices import CPU
from shapetape._graph.graph import Graph
from shapetape._kernels.cpu.ops.catalogue import KERNELS, code_for
from shapetape._kernels.cpu.runtime.array_check import array_check
from shapetape._kernels.cpu.runtime.program import Arrays, KernelFault, Launch, Place, Program
from shapetape._kernels.cpu.target import current_target
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.view import Shape
from shapetape._primitives.indexing import index_error

_TIMED_RUNS = 5


class CpuRunner:
    """A `Runner` that makes one native call, unless the graph has primitives without a native form."""

    in_place = True

    def __init__(
        self, graph: Graph, strides: Sequence[Shape] | None = None, demand: Demand | None = None
    ) -> None:
        self.plan = plan = plan_for(graph, CPU, KERNELS, strides)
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
        self._segments: list[tuple[Program | _ArrayStep, list[Step]]] = []
        for on_arrays, run in itertools.groupby(plan.steps, lambda step: type(step.spec) is ArrayCall):
            steps = list(run)
            self._segments += (
                [(_ArrayStep(x), [x]) for x in steps] if on_arrays else [(_program(steps), steps)]
            )

    def run(self, arrays: Arrays, prepared: bool = False) -> Sequence[np.ndarray] | None:
        if not prepared and not self._accepts(arrays):
            return None
        if self._draws:
            arrays += tuple([_drawn(sample(), node.shape, node.dtype) for node, sample in self._draws])
        outputs = list(map(operator.call, self._outputs))
        arrays = (*arrays, *outputs, self._arena(), *self._constants)
        for segment, steps in self._segments:
            try:
                segment(arrays)
            except KernelFault as fault:
                raise _error(fault, steps[fault.launch]) from None
        return outputs

    def bound(self, arrays: Arrays) -> Callable[[], object]:
        """`run` as `Program.bound`, for one native program that only updates its prepared arguments."""
        ((program, _),) = self._segments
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
        programs = [segment for segment, _ in self._segments if isinstance(segment, Program)]
        try:
            runs = [
                [t for segment, _ in self._segments for t in segment.timed(arrays)]
                for _ in range(_TIMED_RUNS)
            ]
        except KernelFault:
            runs = [[float("nan")] * len(self.plan.steps)]
        workspace = max((program.workspace_bytes for program in programs), default=0)
        return report(self.plan, list(map(min, zip(*runs))), workspace)


def _program(steps: Sequence[Step]) -> Program:
    target = current_target()
    specs = dict.fromkeys(step.spec for step in steps)
    kernels = {spec: code_for(spec, target) for spec in specs}
    return Program([Launch(kernels[x.spec], tuple(Place(*place) for place in x.places)) for x in steps])


def _drawn(sample: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return np.asarray(sample, dtype, order="C").reshape(shape)


def _error(fault: KernelFault, step: Step) -> Exception:
    check = step.spec
    return index_error(check.what, fault.detail, check.size) if isinstance(check, IndexCheck) else fault


class _ArrayStep:
    """Runs a primitive's NumPy kernel on views of the plan's memory."""

    def __init__(self, step: Step) -> None:
        assert isinstance(step.spec, ArrayCall)
        self._call = step.spec
        self._views = [
            (view.shape, view.dtype, place, tuple(stride * view.dtype.itemsize for stride in view.strides))
            for view, place in zip(step.views, step.places)
        ]

    def __call__(self, arrays: Arrays) -> None:
        views = (
            np.ndarray(shape, dtype, arrays[array], offset, strides)
            if 0 not in shape
            else np.empty(shape, dtype)
            for shape, dtype, (array, offset), strides in self._views
        )
        primitive, operands, params = self._call
        computed = primitive.run_on_host([next(views) if x is None else x for x in operands], params)
        for place, result in zip(views, computed if primitive.multiple else [computed]):
            place[...] = result

    def timed(self, arrays: Arrays) -> list[float]:
        """The seconds that it takes. One with an effect, such as talking to other processes, is left out."""
        if self._call.primitive.is_effect(self._call.params):
            return [float("nan")]
        start = time.perf_counter()
        try:
            self(arrays)
        except (ArithmeticError, ValueError):
            return [float("nan")]  # It refuses the stand-in data, as a solver does a matrix of zeros.
        return [time.perf_counter() - start]
