"""One primitive, or one rule made of primitives, as native kernels for one layout of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._compiler.lower.operations import ArrayCall
from shapetape._compiler.passes.simplify import VIEWS
from shapetape._compiler.runtime.cpu_runner import CpuRunner
from shapetape._compiler.runtime.pool import OpenDemand
from shapetape._core.context import tracing
from shapetape._core.primitive import Operand
from shapetape._graph.graph import Graph, Node, input_like
from shapetape._graph.tracer import Recording

Rule = Callable[..., Sequence[Operand | None]]


class SingleCall:
    """The code of a rule. It takes the arrays among the operands, with the strides that it was made for."""

    def __init__(self, graph: Graph, results: Sequence[Node | None], arrays: Sequence[np.ndarray]) -> None:
        strides = [tuple(stride // array.itemsize for stride in array.strides) for array in arrays]
        self.runner = CpuRunner(graph, strides, OpenDemand())
        # A result may be an operand, as in the derivative of a sum, or the same as another result.
        self._picks = list(map([*graph.outputs, *graph.inputs, None].index, results))
        self._only_outputs = self._picks == list(range(len(graph.outputs)))

    def __call__(self, arrays: tuple[np.ndarray, ...]) -> Sequence[Any]:
        outputs: Any = self.runner.run(arrays, True)
        if self._only_outputs:
            return outputs  # type: ignore[no-any-return]
        choices = (*outputs, *arrays, None)
        return [choices[pick] for pick in self._picks]


def compile_call(rule: Rule, operands: Sequence[Operand], updated: int = 0) -> SingleCall | None:
    """The code of `rule(*operands)`, or None if it only makes views, or needs NumPy for some part.

    Operands other than arrays are baked in. With `updated`, the rule gives the new contents of that many
    last operands, which must be row-major, and the code overwrites them.
    """
    arrays = [x for x in operands if type(x) is np.ndarray]
    if not all(x.size and math.gcd(*x.strides) % x.itemsize == 0 for x in arrays):
        return None
    recording = Recording(())
    graph = recording.graph
    graph.inputs += map(input_like, arrays)
    symbols = map(recording.handle, graph.inputs)
    with tracing(recording, ()):
        given = rule(*[next(symbols) if type(x) is np.ndarray else x for x in operands])
    nodes = [None if x is None else recording.node(x, "eager") for x in given]
    computed = [node for node in nodes if node is not None]
    if updated:
        graph.updates, nodes = dict(enumerate(computed, len(arrays) - updated)), []
    else:
        graph.outputs = [node for node in dict.fromkeys(computed) if node not in graph.inputs]
    array_of = dict(zip(graph.inputs, arrays))
    if all(_is_free(node, array_of) for node in graph.nodes()):
        return None
    call = SingleCall(graph, nodes, arrays)
    return None if any(type(step.spec) is ArrayCall for step in call.runner.plan.steps) else call


def _is_free(node: Node, array_of: Mapping[Node, np.ndarray]) -> bool:
    """Whether NumPy would get it without touching an element. A reshape may have to copy."""
    primitive = node.primitive
    if primitive in VIEWS and primitive.work and node.operands[0] in array_of:
        return not primitive.work(array_of[node.operands[0]], **node.params)
    return primitive is None or primitive in VIEWS
