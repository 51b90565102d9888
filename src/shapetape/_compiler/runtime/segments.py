"""A plan's steps on the CPU: native programs, between the steps that only an array kernel can do."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from shapetape._compiler.lower.operations import ArrayCall, Nested, Step
from shapetape._compiler.runtime.blueprint import NativeSpec
from shapetape._kernels.cpu.runtime.commands import ArrayOffset, Branch, Item, Launch, Repeat, While
from shapetape._kernels.cpu.runtime.program import Arrays, KernelFault, Program
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.small_matrices import Defect, SmallMatrices
from shapetape._primitives.indexing import index_error
from shapetape._primitives.matrix_tools import matrix_error


class Segments:
    """Runs a blueprint's steps in as few native calls as can be. Each part comes with its innermost steps."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.parts: list[tuple[Program | _PythonStep, list[Step]]] = []
        for in_python, run in itertools.groupby(steps, _needs_python):
            own = list(run)
            if in_python:
                self.parts += [((_NestedStep if type(x.spec) is Nested else _ArrayStep)(x), [x]) for x in own]
            else:
                self.parts.append((Program(list(map(_item, own))), list(_innermost(own))))
        # A bound method is quicker to call than its object, which a step of a few microseconds notices.
        self._calls = [(part.__call__, steps) for part, steps in self.parts]

    def run(self, arrays: Arrays) -> None:
        """Run every step, and word a kernel's fault as its NumPy form would."""
        for call, steps in self._calls:
            try:
                call(arrays)
            except KernelFault as fault:
                raise _error(fault, steps[fault.launch]) from None


def _innermost(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step.spec, Nested):
            yield from _innermost([x for body in step.spec.bodies for x in body])
        else:
            yield step


def _needs_python(step: Step) -> bool:
    return type(step.spec) is not NativeSpec and any(type(x.spec) is ArrayCall for x in _innermost([step]))


def _item(step: Step) -> Item:
    spec, places = step.spec, cast(tuple[ArrayOffset, ...], step.places)
    if not isinstance(spec, Nested):
        return Launch(cast(NativeSpec, spec).code, places)
    bodies = [list(map(_item, body)) for body in spec.bodies]
    if len(bodies) == 2:
        return Branch(bodies[0], bodies[1], places)
    return (
        While(bodies[0], places)
        if spec.rounds is None
        else Repeat(bodies[0], places, spec.strides, spec.rounds)
    )


def _error(fault: KernelFault, step: Step) -> Exception:
    spec = cast(NativeSpec, step.spec).check
    if isinstance(spec, SmallMatrices):
        return matrix_error(spec.what, Defect(fault.code), spec.batch, fault.detail)
    return index_error(spec.what, fault.detail, spec.size) if isinstance(spec, IndexCheck) else fault


class _PythonStep:
    """A step that is not all native."""

    def __init__(self, step: Step) -> None:
        calls = [x.spec for x in _innermost([step]) if isinstance(x.spec, ArrayCall)]
        self._has_effect = any(call.primitive.is_effect(call.params) for call in calls)

    def __call__(self, arrays: Arrays) -> None:
        raise NotImplementedError

    def timed(self, arrays: Arrays) -> list[float]:
        """The seconds that it takes. One with an effect, such as talking to other processes, is left out."""
        if self._has_effect:
            return [float("nan")]
        start = time.perf_counter()
        try:
            self(arrays)
        except (ArithmeticError, IndexError, ValueError):
            return [float("nan")]  # It refuses the stand-in data, as a solver does a matrix of zeros.
        return [time.perf_counter() - start]


class _ArrayStep(_PythonStep):
    """Runs a primitive's NumPy kernel on views of the plan's memory."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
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


class _NestedStep(_PythonStep):
    """A loop or a branch that Python drives, because an array kernel is in it. The rest is still native."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        assert isinstance(step.spec, Nested)
        self._spec, self._places = step.spec, step.places
        self._bodies = [Segments(body).run for body in step.spec.bodies]

    def __call__(self, arrays: Arrays) -> None:
        memory = [(np.frombuffer(arrays[array], np.uint8), offset) for array, offset in self._places]

        def places(number: int) -> Arrays:
            return tuple(
                x[offset + number * stride :] for (x, offset), stride in zip(memory, self._spec.strides)
            )

        first = places(0)
        if len(self._bodies) == 2:
            self._bodies[bool(first[0][0])](first)
        elif self._spec.rounds is None:
            while first[0][0]:
                self._bodies[0](first)
        else:
            for number in range(self._spec.rounds):
                self._bodies[0](places(number))
