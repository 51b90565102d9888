"""Running a graph one primitive at a time: on arrays, on symbols, or on tensors in a transform."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from shapetape._core.primitive import Operand
from shapetape._devices import Array, device_of, transfer
from shapetape._graph.graph import Graph, Node
from shapetape._primitives.several import pick


def fits(arrays: Sequence[Array], inputs: Sequence[Node]) -> bool:
    """Whether `arrays` have the shapes, dtypes and devices that `inputs` were captured with."""
    return all(
        array.dtype == node.dtype and array.shape == node.shape and device_of(array) == node.device
        for array, node in zip(arrays, inputs)
    )


class Evaluator:
    """Calls the primitives of a graph in order, and lets go of each result after its last use.

    On arrays that computes the graph, on symbols it copies it, and on a transform's tensors it transforms it.
    """

    def __init__(self, graph: Graph) -> None:
        self._inputs = [*graph.inputs, *graph.draws]
        self._results = [*graph.outputs, *graph.updates.values()]
        self._nodes = graph.nodes()
        last_use = {source: node for node in self._nodes for source in node.sources}
        for node in self._results:
            last_use.pop(node, None)
        self._dying: dict[Node, list[Node]] = {}
        for source, node in last_use.items():
            self._dying.setdefault(node, []).append(source)

    def __call__(self, inputs: Iterable[Operand]) -> list[Operand]:
        """The outputs and then the updates, from the inputs and then the draws."""
        known = dict(zip(self._inputs, inputs, strict=True))
        for node in self._nodes:
            if node.primitive is pick:
                known[node] = known[node.operands[0]][node.params["index"]]
            elif node.primitive is not None:
                known[node] = node.primitive(
                    *[known[x] if type(x) is Node else x for x in node.operands], **node.params
                )
            elif node.array is not None:
                known[node] = node.array
            for source in self._dying.get(node, ()):
                del known[source]
        return [known[node] for node in self._results]


class Interpreter:
    """A `Runner` for any graph on any devices. It changes no array: updates follow the outputs."""

    in_place = False

    def __init__(self, graph: Graph) -> None:
        self._graph, self._evaluate = graph, Evaluator(graph)

    def run(self, arrays: tuple[Array, ...], prepared: bool = False) -> Sequence[Array] | None:
        if not prepared and not fits(arrays, self._graph.inputs):
            return None
        draws = [transfer(sample(), node.device) for node, sample in self._graph.draws.items()]
        return self._evaluate((*arrays, *draws))

    def readable(self, array: Array) -> Array:
        return array

    def writable(self, array: Array, owned: bool) -> Array:
        return array

    def explain(self, arrays: tuple[Array, ...]) -> str:
        names = [node.primitive.name for node in self._graph.nodes() if node.primitive]
        return f"{len(names)} operations, replayed one by one: {', '.join(names)}"
