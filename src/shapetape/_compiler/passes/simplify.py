"""Rebuilding a graph without repeated, constant or dead work, from primitives that have native forms."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from shapetape._compiler.passes.bodies import inlined, tidied
from shapetape._compiler.passes.patterns import uniform_value
from shapetape._compiler.passes.rewrites import rewritten
from shapetape._core.context import Capture, tracing
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._devices import CPU, Array
from shapetape._graph.control.primitives import Control
from shapetape._graph.graph import Graph, Node, applied, input_like
from shapetape._kernels.templates import lift_over
from shapetape._primitives import indexing, layout
from shapetape._primitives.several import Bundle, pick

VIEWS = frozenset((layout.reshape, layout.permute, layout.broadcast, layout.slice_))
# A larger constant would cost more to keep and load than to compute where it is used.
_FOLDED_ELEMENTS = 1 << 16


def simplified(graph: Graph, is_native: Callable[[Node], bool]) -> Graph:
    """An equivalent graph, in which a primitive is expanded unless `is_native` accepts its node."""
    simplifier = _Simplifier(is_native)
    new: dict[Node, Node] = {}
    with tracing(cast(Capture, simplifier), ()):
        for node in graph.nodes():
            if node.primitive is not None:
                operands = [new[x] if type(x) is Node else x for x in node.operands]
                new[node] = simplifier.apply(node.primitive, operands, node.params)
            else:
                new[node] = node if node.array is None else simplifier.folded(node, node.array)
    outputs = [new[node] for node in graph.outputs]
    updates = {at: new[node] for at, node in graph.updates.items() if new[node] is not graph.inputs[at]}
    return Graph(graph.inputs, graph.draws, simplifier.effects, outputs, updates)


class _Simplifier:
    """Acts as the capture, so that rewrites and `expand` rules are ordinary calls of primitives."""

    def __init__(self, is_native: Callable[[Node], bool]) -> None:
        self.effects: list[Node] = []
        self._is_native = is_native
        self._known: dict[Hashable, Node] = {}
        # The nodes that depend on no input and are cheap to evaluate now.
        self._static: set[Node] = set()

    def constant(self, array: Array) -> Node:
        return self.folded(input_like(array), array)

    def is_outside(self, data: Any) -> bool:
        """Never: a rule that works on tensors makes them of nodes."""
        return False

    def folded(self, like: Node, array: Array) -> Node:
        """The node that is always `array`, which has the shape of `like`."""
        if math.prod(like.shape) == 1:
            return self._filled(like, lift_over(operator.methodcaller("item"), array))
        if id(array) not in self._known:
            node = self._known[id(array)] = Node(like.shape, like.dtype, like.device)
            node.array = array
            self._static.add(node)
        return self._known[id(array)]

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Any:
        if primitive is pick and type(operands[0]) is Bundle:
            result = operands[0][params["index"]]
            return result if type(result) is Node else self.constant(result)
        operands = [x if type(x) is Node or type(x) in NUMBERS else self.constant(x) for x in operands]
        if isinstance(primitive, Control):
            return self._control(applied(primitive, operands, params))
        if primitive.is_effect(params) and primitive is not indexing.check_index:
            self.effects.append(applied(primitive, operands, params))
            return self.effects[-1]
        key = (primitive, *map(_key, operands), *((name, _key(params[name])) for name in sorted(params)))
        if key not in self._known:
            self._known[key] = self._simplify(applied(primitive, operands, params))
        return self._known[key]

    def _control(self, node: Node) -> Node | Bundle:
        if (results := inlined(node, self._is_native(node))) is not None:
            return Bundle(results)
        node = tidied(node, lambda body: simplified(body, self._is_native))
        if any(body.effects for body in node.params["bodies"]):
            self.effects.append(node)
        return node

    def _simplify(self, node: Node) -> Node:
        primitive = node.primitive
        assert primitive is not None
        if (primitive.fused or primitive in VIEWS) and (uniform := self._fold_uniform(node)):
            return uniform
        if self._static.issuperset(node.sources) and not primitive.multiple:
            if primitive in VIEWS or primitive in (layout.full, layout.iota):
                self._static.add(node)
                return node
            if all(math.prod(x.shape) <= _FOLDED_ELEMENTS for x in (node, *node.sources)):
                return self.folded(node, lift_over(_evaluate, _recipe(node)))
        if primitive is indexing.check_index:
            self.effects.append(node)
        if (replacement := rewritten(node)) is not None:
            return replacement
        if primitive.expand is not None and primitive.fused is None and not self._is_native(node):
            expanded: Node = primitive.expand(*node.operands, **node.params)
            return expanded
        return node

    def _fold_uniform(self, node: Node) -> Node | None:
        """Element-wise work on arrays that are the same everywhere is done once, on one element."""
        assert node.primitive is not None
        values = {x: uniform_value(x) for x in node.sources}
        if None in values.values():
            return None
        value = values[node.sources[0]]
        if node.primitive.fused:
            operands = [_element(values[x], x.dtype) if type(x) is Node else x for x in node.operands]
            value = lift_over(lambda x: _evaluate(x).item(), _Recipe(node.primitive, operands, node.params))
        return self._filled(node, value)

    def _filled(self, like: Node, value: Any) -> Node:
        filled: Node = layout.full_like(like, value)
        return filled


class _Recipe(NamedTuple):
    """A primitive on numbers, arrays and other recipes. One with sizes is worked out for each length."""

    primitive: Primitive
    operands: Sequence[Any]
    params: Mapping[str, Any]


def _recipe(node: Operand) -> Any:
    if type(node) is not Node:
        return node
    if node.primitive is None:
        return node.array
    return _Recipe(node.primitive, list(map(_recipe, node.operands)), node.params)


def _element(value: Any, dtype: np.dtype) -> _Recipe:
    return _Recipe(layout.full, (), {"shape": (), "dtype": dtype, "value": value, "device": CPU})


def _evaluate(recipe: Any) -> Any:
    if type(recipe) is not _Recipe:
        return recipe
    with tracing(None, ()):
        return recipe.primitive.run(list(map(_evaluate, recipe.operands)), recipe.params)


def _key(value: Any) -> Hashable:
    """Keeps 0.0 apart from -0.0, and 1 from 1.0."""
    return repr(value).encode() if type(value) in NUMBERS else cast(Hashable, value)
