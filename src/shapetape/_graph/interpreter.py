"""Replaying a graph one array kernel at a time, where no native back end applies."""

from __future__ import annotations

from collections.abc import Sequence

from shapetape._devices import Array, device_of, transfer
from shapetape._graph.graph import Graph, Node


def fits(arrays: Sequence[Array], inputs: Sequence[Node]) -> bool:
    """Whether `arrays` have the shapes, dtypes and devices that `inputs` were captured with."""
    return all(
        array.dtype == node.dtype and array.shape == node.shape and device_of(array) == node.device
        for array, node in zip(arrays, inputs)
    )


class Interpreter:
    """A `Runner` for any graph on any devices. It changes no array: updates follow the outputs."""

    in_place = False

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._results = [*graph.outputs, *graph.updates.values()]
        self._nodes = graph.nodes()
        last_use = {source: node for node in self._nodes for source in node.sources}
        for node in self._results:
            last_use.pop(node, None)
        self._dying: dict[Node, list[Node]] = {}
        for source, node in last_use.items():
            self._dying.setdefault(node, []).append(source)

    def run(self, arrays: tuple[Array, ...], prepared: bool = False) -> Sequence[Array] | None:
        graph = self._graph
        if not prepared and not fits(arrays, graph.inputs):
            return None
        known = dict(zip(graph.inputs, arrays))
        known.update((node, transfer(sample(), node.device)) for node, sample in graph.draws.items())
        for node in self._nodes:
            if node.primitive is not None:
                operands = [known[x] if type(x) is Node else x for x in node.operands]
                known[node] = node.primitive.run(operands, node.params)
                for source in self._dying.get(node, ()):
                    del known[source]
            elif node.array is not None:
                known[node] = node.array
        return [known[node] for node in self._results]

    def readable(self, array: Array) -> Array:
        return array

    def writable(self, array: Array, owned: bool) -> Array:
        return array

    def explain(self, arrays: tuple[Array, ...]) -> str:
        names = [node.primitive.name for node in self._nodes if node.primitive]
        return f"{len(names)} operations, replayed one by one: {', '.join(names)}"
