"""Telling that two captures differ only in their sizes, so that one plan can serve both.

The user's Python may do anything with a length, so it runs for each new one. Only the graphs that come out
are compared. A graph splits into its *outline*, which must be equal, and a list of numbers, which may differ.
"""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any, cast

import numpy as np

from shapetape._graph.graph import Graph, Node, applied
from shapetape._kernels.sizes import Size, lift

# Smaller integers are part of the outline. Axes and flags are among them, which rules may use as keys.
_SMALLEST_SIZE = 9


class ConstantArray:
    """A constant array among the numbers. Two are equal if their elements are."""

    __slots__ = ("_digest", "array")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._digest = array.shape, hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).digest()

    def __eq__(self, other: object) -> bool:
        return type(other) is ConstantArray and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a key on disk."""
        return tuple, (self._digest,)


def is_number(leaf: Any) -> bool:
    """Whether this may differ between calls that share a plan."""
    if isinstance(leaf, int):
        return abs(leaf) >= _SMALLEST_SIZE
    return type(leaf) is Size or (type(leaf) is float and leaf != 0 and math.isfinite(leaf))


class Splitter:
    """Takes the `numbers` out of parameters, shapes and graphs, and leaves their outlines."""

    def __init__(self) -> None:
        self.numbers: list[Any] = []
        # Strings, to differ from numbers. The bodies of loops share nodes, which are described only once.
        self._names: dict[Node, str] = {}

    def outline(self, tree: Any) -> Hashable:
        """What is left of `tree`. It tells 1 from 1.0 and True, and 0.0 from -0.0."""
        return cast(Hashable, self._outlines((tree,))[0])

    def _outlines(self, parts: Iterable[Any]) -> list[Any]:
        """A loop, and not a call for each part, as it goes over a whole graph for each new length."""
        outlines = []
        for part in parts:
            kind = type(part)
            if kind is int:
                if not -_SMALLEST_SIZE < part < _SMALLEST_SIZE:
                    self.numbers.append(part)
                    part = int
            elif kind is Node:
                part = self._names[part]
            elif isinstance(part, tuple):
                part = kind, *self._outlines(part)
            elif kind is Graph:
                part = self._graph(part)
            elif kind is not str and isinstance(part, (int, float, np.generic, Size)):
                if is_number(part):
                    self.numbers.append(int(part) if isinstance(part, int) else part)
                    part = float if kind is float else int
                else:
                    part = kind, repr(part)
            outlines.append(part)
        return outlines

    def _graph(self, graph: Graph) -> Hashable:
        outlines, names, rows = self._outlines, self._names, list[Hashable]()
        for node in _nodes(graph):
            if node in names:
                continue
            if node.primitive is None:
                rows.append((*outlines(node.shape), node.dtype, node.array is None))
                self.numbers += () if node.array is None else [lift(ConstantArray, node.array)]
            else:
                params = node.params
                rows.append((node.primitive, tuple(params), *outlines((*node.operands, *params.values()))))
            names[node] = str(len(names))
        ends = graph.inputs, graph.draws, graph.effects, graph.outputs, graph.updates.values()
        return tuple(graph.updates), *(tuple([names[node] for node in nodes]) for nodes in ends), *rows


def holds_sizes(tree: Any) -> bool:
    """Whether `tree` has been refilled with sizes."""
    splitter = Splitter()
    splitter.outline(tree)
    return Size in map(type, splitter.numbers)


def refilled(tree: Any, numbers: Iterable[Any]) -> Any:
    """`tree` with `numbers` in place of those that a `Splitter` takes out of it."""
    given, new = iter(numbers), dict[Node, Node]()

    def refill(tree: Any) -> Any:
        if isinstance(tree, tuple):
            return tuple.__new__(type(tree), list(map(refill, tree)))
        if type(tree) is not Graph:
            return next(given) if is_number(tree) else tree
        for node in _nodes(tree):
            if node not in new:
                new[node] = refill_node(node)
        return Graph(
            [new[node] for node in tree.inputs],
            {new[node]: sample for node, sample in tree.draws.items()},
            [new[node] for node in tree.effects],
            [new[node] for node in tree.outputs],
            {position: new[node] for position, node in tree.updates.items()},
        )

    def refill_node(node: Node) -> Node:
        if node.primitive is not None:
            operands = [new[x] if type(x) is Node else refill(x) for x in node.operands]
            return applied(node.primitive, operands, {name: refill(x) for name, x in node.params.items()})
        leaf = Node(refill(node.shape), node.dtype, node.device)
        leaf.array = None if node.array is None else lift(operator.attrgetter("array"), next(given))
        return leaf

    return refill(tree)


def _nodes(graph: Graph) -> Iterable[Node]:
    return *graph.inputs, *graph.draws, *graph.nodes()
