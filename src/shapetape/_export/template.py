"""One graph that stands for captures at many sizes: where their numbers differ, it has a formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapetape._core.primitive import Primitive
from shapetape._devices import CPU
from shapetape._devices.dtypes import FLOAT64, INT64, is_real
from shapetape._export.formulas import Formula, Sizes, value_at
from shapetape._graph.graph import Graph, Node, applied, constant
from shapetape._primitives import arithmetic, layout


@dataclass(eq=False)
class TemplateNode:
    """A `Node` whose shape, parameters and number operands may hold formulas."""

    shape: tuple[Any, ...]
    dtype: np.dtype
    primitive: Primitive | None = None
    operands: Sequence[Any] = ()
    params: dict[str, Any] = field(default_factory=dict)
    array: np.ndarray | None = None


@dataclass(eq=False)
class Template:
    """A `Graph` of steps, in order."""

    inputs: list[TemplateNode]
    steps: list[TemplateNode]
    outputs: list[TemplateNode]


class Unexplained(Exception):
    """A number or a constant of `node` changes with the sizes, and no formula was found for it."""

    def __init__(self, node: Node) -> None:
        self.node = node


def outline(graph: Graph) -> list[Hashable]:
    """For each node, all but its numbers. Graphs with equal outlines can be merged."""
    nodes = _nodes(graph)
    position = {node: n for n, node in enumerate(nodes)}

    def blank(x: Any) -> Hashable:
        if type(x) is Node:
            return "node", position[x]
        if type(x) is Graph:
            return tuple(outline(x))
        if isinstance(x, tuple):
            return tuple(map(blank, x))
        return "number" if _is_number(x) else x

    described = (
        (node.primitive, node.dtype, len(node.shape), blank((*node.operands, *sorted(node.params.items()))))
        for node in nodes
    )
    return [*described, blank(tuple(graph.outputs))]


def first_difference(one: Graph, other: Graph) -> Node:
    """The node of `one` at which the two part ways."""
    nodes = _nodes(one)
    return next((node for node, a, b in zip(nodes, outline(one), outline(other)) if a != b), nodes[-1])


def merged(graphs: Sequence[Graph], fit: Callable[[tuple[Any, ...]], Formula | None]) -> Template:
    """The template of graphs that have one outline."""
    steps: dict[Node, TemplateNode] = {}
    ordered: list[TemplateNode] = []

    def merge(items: Sequence[Any]) -> Any:
        first = items[0]
        if type(first) is Node:
            return steps[first]
        if type(first) is Graph:
            return merged(items, fit)
        if isinstance(first, tuple):
            return _like(first, map(merge, zip(*items)))
        if not _is_number(first):
            return first
        values = tuple(map(_plain, items))
        if all(value == values[0] for value in values) or all(value != value for value in values):
            return values[0]
        if (formula := fit(values)) is None:
            raise Unexplained(nodes[0])
        return formula

    for nodes in zip(*map(_nodes, graphs)):
        first = nodes[0]
        params = {name: merge(_parameter(nodes, name)) for name in first.params}
        shape, operands = (merge([tuple(getattr(x, name)) for x in nodes]) for name in ("shape", "operands"))
        made = [TemplateNode(shape, first.dtype, first.primitive, operands, params, first.array)]
        if first.array is not None and not all(_is_same(first.array, node.array) for node in nodes):
            try:
                made = _progression(made[0], [node.array for node in nodes], merge)
            except ValueError:
                raise Unexplained(first) from None
        steps[first] = made[-1]
        ordered += made
    inputs = [steps[node] for node in graphs[0].inputs]
    return Template(inputs, ordered[len(inputs) :], [steps[node] for node in graphs[0].outputs])


def _parameter(nodes: Sequence[Node], name: str) -> list[Any]:
    """Its value in each capture. A slice of one element forgets its step, so it takes that of the others."""
    values = [node.params[name] for node in nodes]
    if name != "steps":
        return values
    windows = [node.params.get("sizes") or node.operands[-1].shape for node in nodes]
    columns = []
    for steps, sizes in zip(zip(*values), zip(*windows)):
        telling = {step for step, size in zip(steps, sizes) if size > 1}
        columns.append((*telling,) * len(steps) if len(telling) == 1 else steps)
    return list(zip(*columns)) or values


def _progression(
    step: TemplateNode, arrays: Sequence[Any], merge: Callable[[Sequence[Any]], Any]
) -> list[TemplateNode]:
    """The steps that make constants of evenly spaced numbers, such as those of `arange` and `linspace`."""
    wide = FLOAT64 if is_real(step.dtype) else INT64
    rows = [np.asarray(array, wide).ravel() for array in arrays]
    if not all(row.size for row in rows):
        raise ValueError
    strides = [(row[-1] - row[0]) / max(1, row.size - 1) for row in rows]
    for row, stride in zip(rows, strides):
        slack = 4 * np.spacing(np.abs(row).max().astype(step.dtype)) if is_real(step.dtype) else 0
        if not (np.abs(row[0] + stride * np.arange(row.size) - row) <= slack).all():
            raise ValueError
    # Rounding leaves noise in a stride. That of the longest row has the least.
    best = max(zip(rows, strides), key=lambda pair: pair[0].size)[1]
    strides = [best if math.isclose(stride, best, rel_tol=1e-6) else stride for stride in strides]
    count = math.prod(step.shape)
    steps = [TemplateNode((count,), wide, layout.iota, (), {"size": count, "dtype": wide, "device": CPU})]
    for primitive, numbers in ((arithmetic.mul, strides), (arithmetic.add, [row[0] for row in rows])):
        steps.append(
            TemplateNode((count,), wide, primitive, (steps[-1], merge(list(map(wide.type, numbers)))))
        )
    steps.append(TemplateNode((count,), step.dtype, arithmetic.cast, steps[-1:], {"dtype": step.dtype}))
    return [*steps, TemplateNode(step.shape, step.dtype, layout.reshape, steps[-1:], {"shape": step.shape})]


def instantiated(template: Template, sizes: Sizes) -> Graph:
    """The graph that the template stands for at these sizes."""

    def filled(x: Any) -> Any:
        if isinstance(x, TemplateNode):
            return nodes[x]
        if isinstance(x, Template):
            return instantiated(x, sizes)
        return _like(x, map(filled, x)) if isinstance(x, tuple) else value_at(x, sizes)

    nodes: dict[TemplateNode, Node] = {}
    nodes.update((step, Node(filled(step.shape), step.dtype, CPU)) for step in template.inputs)
    for step in template.steps:
        if step.primitive is None:
            nodes[step] = constant(step.array)
        else:
            params = {name: filled(x) for name, x in step.params.items()}
            nodes[step] = applied(step.primitive, list(map(filled, step.operands)), params)
    return Graph(
        [nodes[step] for step in template.inputs], outputs=[nodes[step] for step in template.outputs]
    )


def _nodes(graph: Graph) -> list[Node]:
    """The inputs, used or not, and then the rest."""
    inputs = set(graph.inputs)
    return [*graph.inputs, *(node for node in graph.nodes() if node not in inputs)]


def _is_number(x: Any) -> bool:
    return isinstance(x, (int, float, np.number)) and not isinstance(x, bool)


def _plain(number: Any) -> int | float:
    return int(number) if isinstance(number, (int, np.integer)) else float(number)


def _like(original: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
    return original._make(items) if hasattr(original, "_make") else tuple(items)


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (one.shape == other.shape and one.tobytes() == other.tobytes())
