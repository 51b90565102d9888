"""All that the CPU needs to run a plan, as plain data. Made on sizes, it is a template for other lengths."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shapetape._compiler.lower.operations import Nested, Plan, Step
from shapetape._kernels.cpu.code import KernelCode
from shapetape._kernels.specs.view import Shape
from shapetape._kernels.templates import Deferred


class NativeSpec(NamedTuple):
    """In place of a kernel spec: its code, and the spec itself if that says `what` to blame for a fault."""

    code: KernelCode
    check: Hashable


class DeferredPlan(Deferred[Plan]):
    """The plan, for `explain()`. On disk only what that shows is kept."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        plan = self.get()
        return DeferredPlan, (replace(plan, steps=list(_labels(plan.steps))),)


def _labels(steps: Sequence[Step]) -> Iterator[Step]:
    for label, spec, *_ in steps:
        bodies = spec.bodies if isinstance(spec, Nested) else None
        yield Step(label, bodies and Nested(tuple(tuple(_labels(x)) for x in bodies), (), None), ())


class Layout(NamedTuple):
    """An array's shape and dtype, and its strides in elements."""

    shape: Shape
    dtype: np.dtype
    strides: Shape


class Blueprint(NamedTuple):
    """The arrays at a plan's edges, and its steps, with `NativeSpec` in place of each kernel spec."""

    inputs: list[tuple[Shape, np.dtype]]
    updated: list[int]
    draws: list[tuple[Shape, np.dtype]]
    outputs: list[Layout]
    arena_bytes: int
    constants: list[np.ndarray]
    steps: Sequence[Step]
    plan: DeferredPlan
