"""One primitive, or one rule made of primitives, as native kernels for one layout of its operands."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._compiler.lower.operations import ArrayCall
from shapetape._compiler.runtime.blueprint import Blueprint
from shapetape._compiler.runtime.cpu_runner import CpuRunner
from shapetape._compiler.runtime.plans import Plans
from shapetape._compiler.runtime.pool import OpenClaim
from shapetape._core.context import tracing
from shapetape._core.primitive import Operand
from shapetape._devices import CPU
from shapetape._devices.dtypes import is_real
from shapetape._graph.graph import Node
from shapetape._graph.tracer import Recording
from shapetape._kernels.specs.view import Buffer, Shape, View
from shapetape._primitives.layout import broadcast, permute, reshape, slice_

# (operation, settings, *operands) -> results.
Rule = Callable[..., Sequence[Operand | None]]


_FAMILIES = 1024
# The first calls of an operation are for the layers of a model, which the next process will have too.
_KEPT_OF_A_FAMILY = 6


class _Strided(NamedTuple):
    """An operand that is an array, without its elements."""

    shape: Shape
    dtype: np.dtype
    strides: Shape


class SingleCall:
    """The code of a rule. It takes the arrays among the operands, with the strides that it was made for."""

    def __init__(self, blueprint: Blueprint, picks: list[int]) -> None:
        self.runner = CpuRunner(blueprint, (), OpenClaim())
        self._picks = picks
        self._only_outputs = picks == list(range(len(blueprint.outputs)))

    def __call__(self, arrays: tuple[np.ndarray, ...]) -> Sequence[Any]:
        outputs: Any = self.runner.run(arrays, True)
        if self._only_outputs:
            return outputs  # type: ignore[no-any-return]
        choices = (*outputs, *arrays, None)
        return [choices[pick] for pick in self._picks]


class SingleCalls:
    """Makes the calls of rules. Those that differ only in sizes share a plan."""

    def __init__(self) -> None:
        self._plans: Plans[tuple[Blueprint, list[int]] | None] = Plans()
        # Holding the latest families keeps their templates.
        self._families: collections.deque[object] = collections.deque(maxlen=_FAMILIES)

    def make(
        self, rule: Rule, operation: Hashable, settings: Hashable, operands: Sequence[Operand], updated: int
    ) -> SingleCall | None:
        """The code of a rule, or None if it only makes views, or needs NumPy for some part.

        Operands other than arrays are baked in. With `updated`, the rule gives the new contents of that many
        last operands, which must be row-major, and the code overwrites them.
        """
        arrays = [x for x in operands if type(x) is np.ndarray]
        if not all(x.size and math.gcd(*x.strides) % x.itemsize == 0 for x in arrays):
            return None
        layouts = [_without_elements(x) if type(x) is np.ndarray else x for x in operands]
        # Parameters keep their shapes, so an update has sizes only if it comes with indices.
        takes_sizes = not updated or not all(is_real(x.dtype) for x in arrays)
        call = rule, operation, updated, settings, *layouts
        planned, family = self._plans.get(call, _planned, _KEPT_OF_A_FAMILY, takes_sizes)
        if family.calls == 1:
            self._families.append(family)
        return planned and SingleCall(*planned)


def _without_elements(array: np.ndarray) -> _Strided:
    return _Strided(array.shape, array.dtype, tuple([stride // array.itemsize for stride in array.strides]))


def _planned(call: Sequence[Any]) -> tuple[Blueprint, list[int]] | None:
    """The blueprint, and where each result is among its outputs, its inputs and None."""
    from shapetape._compiler.runtime.planning import blueprint_for  # Loads the planner and every kernel.

    rule, operation, updated, settings, *operands = call
    arrays = [x for x in operands if type(x) is _Strided]
    recording = Recording(())
    graph = recording.graph
    graph.inputs += [Node(x.shape, x.dtype, CPU) for x in arrays]
    symbols = map(recording.handle, graph.inputs)
    with tracing(recording, ()):
        given = rule(operation, settings, *[next(symbols) if type(x) is _Strided else x for x in operands])
    nodes = [None if x is None else recording.node(x, "eager") for x in given]
    computed = [node for node in nodes if node is not None]
    if updated:
        graph.updates, nodes = dict(enumerate(computed, len(arrays) - updated)), []
    else:
        graph.outputs = [node for node in dict.fromkeys(computed) if node not in graph.inputs]
    layouts = dict(zip(graph.inputs, arrays))
    if all(_is_free(node, layouts) for node in graph.nodes()):
        return None
    blueprint = blueprint_for(graph, [x.strides for x in arrays])
    if any(type(step.spec) is ArrayCall for step in blueprint.steps):
        return None
    # A result may be an operand, as in the derivative of a sum, or the same as another result.
    return blueprint, list(map([*graph.outputs, *graph.inputs, None].index, nodes))


def _is_free(node: Node, layouts: Mapping[Node, _Strided]) -> bool:
    """Whether NumPy would get it without touching an element. A reshape may have to copy."""
    if node.primitive is reshape and (x := layouts.get(node.operands[0])):
        return View(Buffer(0, x.dtype), x.shape, x.strides).reshaped(node.shape) is not None
    return node.primitive is None or node.primitive in (reshape, permute, broadcast, slice_)
