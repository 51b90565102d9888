"""The GPU back end: a plan as CUDA graphs, between the steps that only one of CuPy's kernels can do."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapetape._compiler.lower.operations import ArrayCall, Step
from shapetape._compiler.lower.plan import plan_for
from shapetape._compiler.lower.report import report
from shapetape._core.references import unshared
from shapetape._devices import Array, copy_of, namespace, run_on, transfer
from shapetape._devices.cuda_graph import Launch, captured, compiled, new_arena, seconds_each, strided_view
from shapetape._devices.placement import check_dtype
from shapetape._graph.graph import Graph
from shapetape._kernels.cuda.catalogue import KERNELS, module_source
from shapetape._kernels.cuda.code import FAULT_WORDS, THREADS, Scratch, place_argument, rounded_up
from shapetape._kernels.cuda.prelude import OPTIONS
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.view import dense_strides
from shapetape._primitives.indexing import index_error

Arrays = tuple[Array, ...]

_TIMED_REPEATS = 8


class CudaRunner:
    """A `Runner` that sends the GPU the addresses of a call's arrays, and then launches one graph.

    It waits for the GPU only if the graph checks indices, to learn the verdict.
    """

    in_place = True

    def __init__(self, graph: Graph, device: str) -> None:
        for node in graph.nodes():
            check_dtype(device, node.dtype)
        self.plan = plan = plan_for(graph, device, KERNELS)
        self._device, self._number = device, int(device.partition(":")[2])
        self._cupy = namespace(device)
        self._layouts = [
            (
                x.dtype,
                x.shape,
                tuple(step * x.dtype.itemsize for step in dense_strides(x.shape)),
                self._number,
            )
            for x in graph.inputs
        ]
        self._updated = list(graph.updates)
        self._draws = list(graph.draws.items())
        self._outputs = [(node.shape, node.dtype) for node in graph.outputs]
        self._constants = list(map(self.readable, plan.constants))
        # Calls take turns with the table: on the host by this lock, and on the GPU by the event `_done`.
        self._lock = threading.RLock()
        run_on(device, self._build)

    def run(self, arrays: Arrays, prepared: bool = False) -> Sequence[Array] | None:
        if not prepared and not self._accepts(arrays):
            return None
        draws = [
            transfer(np.asarray(sample(), node.dtype).reshape(node.shape), self._device)
            for node, sample in self._draws
        ]
        outputs: list[Array] = self._in_turn(self._launch, (*arrays, *draws))
        return outputs

    def readable(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else copy_of(array)

    def writable(self, array: Array, owned: bool) -> Array:
        return array if owned and array.flags.c_contiguous else copy_of(array)

    def explain(self, arrays: Arrays) -> str:
        return report(self.plan, self._in_turn(self._time_steps, arrays), self._scratch_bytes)

    def _in_turn(self, work: Callable[[Arrays], Any], arrays: Arrays) -> Any:
        """Do `work` on the runner's device, once the GPU has finished the last call, on whichever stream."""

        def ordered(cupy: Any) -> Any:
            # Waiting for the whole device instead would spoil a capture in another thread.
            cupy.cuda.get_current_stream().wait_event(self._done)
            try:
                return work(arrays)
            finally:
                self._done.record()

        with self._lock:
            return run_on(self._device, ordered)

    def _launch(self, inputs: Arrays) -> list[Array]:
        outputs, arrays = self._bind(inputs)
        for segment in self._segments:
            if isinstance(segment, Step):
                self._run_array_kernel(segment, arrays)
                continue
            graph, has_check = segment
            graph.launch()
            if has_check:
                self._raise_fault()
        return outputs

    def _time_steps(self, inputs: Arrays) -> list[float]:
        # Ones, since drawing would advance the user's generators.
        draws = [self._cupy.full(node.shape, 1, node.dtype) for node, _ in self._draws]
        _, arrays = self._bind((*inputs, *draws))
        seconds = [self._timed(number, arrays) for number in range(len(self.plan.steps))]
        return [math.nan] * len(seconds) if self._fault.tolist()[0] else seconds

    def _build(self, cupy: Any) -> None:
        """Compile every kernel, and capture each run of them between array kernels."""
        steps, arena = self.plan.steps, len(self._layouts) + len(self._draws) + len(self._outputs)
        self._table = cupy.empty(FAULT_WORDS + arena + 1 + len(self._constants), np.int64)
        self._fault = self._table[:FAULT_WORDS]
        self._done = cupy.cuda.Event(disable_timing=True)
        generated = [number for number, step in enumerate(steps) if type(step.spec) is not ArrayCall]
        scratches = {steps[number].spec: Scratch() for number in generated}
        stages = {kernel: KERNELS[type(kernel)](kernel, scratch) for kernel, scratch in scratches.items()}
        source, names = module_source(itertools.chain(*stages.values()))
        functions = compiled(source, OPTIONS, names.values())
        # Kernels run one after another, so they share their scratch memory, which follows the arena.
        self._scratch_start = rounded_up(self.plan.arena_bytes, 64)
        self._scratch_bytes = max((scratch.nbytes for scratch in scratches.values()), default=0)

        def launches(number: int) -> list[Launch]:
            _, kernel, places, _ = steps[number]
            arguments = {slot: place_argument(*place) for slot, place in enumerate(places)}
            for slot, offset in scratches[kernel].offsets.items():
                arguments[slot] = place_argument(arena, self._scratch_start + offset)
            return [
                Launch(
                    functions[names[text]],
                    blocks,
                    THREADS,
                    self._table,
                    [number, *map(arguments.__getitem__, slots)],
                )
                for text, blocks, slots in stages[kernel]
            ]

        self._launches = {number: launches(number) for number in generated}
        self._segments: list[Step | tuple[Any, bool]] = []
        for is_generated, run in itertools.groupby(range(len(steps)), self._launches.__contains__):
            numbers = list(run)
            if is_generated:
                has_check = any(type(steps[number].spec) is IndexCheck for number in numbers)
                self._segments.append((captured(x for n in numbers for x in self._launches[n]), has_check))
            else:
                self._segments += (steps[number] for number in numbers)

    def _accepts(self, arrays: Arrays) -> bool:
        # Besides this list, the tensor and the tuple of arguments hold each.
        written = [arrays[position] for position in self._updated]
        if len(list(unshared(written, holders=2))) < len(written):
            return False
        kind = self._cupy.ndarray
        found = [(x.dtype, x.shape, x.strides, x.data.device_id) for x in arrays if type(x) is kind]
        # A view shares its memory with its base.
        return found == self._layouts and all(arrays[position].base is None for position in self._updated)

    def _bind(self, inputs: Arrays) -> tuple[list[Array], Arrays]:
        """The new outputs, and all the plan's arrays, whose addresses are then in the table."""
        cupy = self._cupy
        outputs = [cupy.empty(shape, dtype) for shape, dtype in self._outputs]
        # A pool lends freed memory only to the same stream, so the arena may go before the work ends.
        arena = new_arena(self._scratch_start + self._scratch_bytes)
        arrays = (*inputs, *outputs, arena, *self._constants)
        self._table.set(np.array([0] * FAULT_WORDS + [array.data.ptr for array in arrays], np.int64))
        return outputs, arrays

    def _raise_fault(self) -> None:
        failed, index = self._fault.tolist()
        if failed:
            check = self.plan.steps[failed - 1].spec
            assert isinstance(check, IndexCheck)
            raise index_error(check.what, index, check.size)

    def _run_array_kernel(self, step: Step, arrays: Arrays) -> None:
        """Run a primitive's CuPy kernel on views of the plan's memory."""
        assert isinstance(step.spec, ArrayCall)
        views = (
            strided_view(arrays[array], offset, view.shape, view.dtype, view.strides)
            for view, (array, offset) in zip(step.views, step.places)
        )
        primitive, operands, params = step.spec
        computed = primitive.kernel(
            self._cupy, *(next(views) if x is None else x for x in operands), **params
        )
        for place, result in zip(views, computed if primitive.multiple else [computed]):
            place[...] = result

    def _timed(self, number: int, arrays: Arrays) -> float:
        """The seconds of one step. One with an effect, such as talking to other processes, is left out."""
        step = self.plan.steps[number]
        if not isinstance(step.spec, ArrayCall):
            return seconds_each(self._launches[number], _TIMED_REPEATS)
        if step.spec.primitive.is_effect(step.spec.params):
            return math.nan
        start = time.perf_counter()
        try:
            self._run_array_kernel(step, arrays)
        except (ArithmeticError, ValueError):
            return math.nan  # It refuses the stand-in data.
        self._cupy.cuda.get_current_stream().synchronize()
        return time.perf_counter() - start
