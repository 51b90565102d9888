"""Taking a large batch of images through a run of layers in microbatches that stay in the cache.

Convolutions, pooling and element-wise work treat each image alone, and a sum over the batch is the sum of
its microbatches' sums. Any other use needs all the microbatches, and so ends a *phase*.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

from shapetape._compiler.passes.assembly import assemble
from shapetape._graph.graph import Graph, Node, applied
from shapetape._kernels.sizes import decide
from shapetape._primitives import convolution, layout, pooling
from shapetape._primitives.arithmetic import add
from shapetape._primitives.reductions import reduce_sum

# What a thread's share of the largest activation should come to.
_BYTES_PER_THREAD = 3 << 19
# With fewer, the batch fits the cache anyway. More would take long to plan.
_FEWEST, _MOST = 3, 16
# Each microbatch prepares the weights again, so they must be this many times smaller than its images.
_IMAGES_OVER_WEIGHTS = 8

_CONVOLUTIONS = (convolution.convolve, convolution.convolve_transposed)
_POOLINGS = (pooling.max_pool, pooling.winners, pooling.unpick)


def in_microbatches(graph: Graph, threads: int) -> Graph:
    """An equivalent of the simplified `graph`, or the graph itself if microbatches would not pay."""
    nodes = graph.nodes()
    convolutions = [node for node in nodes if node.primitive in _CONVOLUTIONS]
    if all(_bytes(node) < _FEWEST * _BYTES_PER_THREAD * threads for node in convolutions):
        return graph
    largest = convolutions[decide(_position_of_largest, *map(_bytes, convolutions))]
    batch = largest.shape[0]
    count = decide(_count, _bytes(largest) // (_BYTES_PER_THREAD * threads), batch)
    return _Divider(nodes, batch, count).rebuilt(graph) if count > 1 else graph


def _count(fitting: int, batch: int) -> int:
    wanted = min(fitting, _MOST, batch)
    if wanted < _FEWEST:
        return 1
    # Microbatches of one size are balanced alike among the threads.
    return next((n for n in (*range(wanted, 2 * wanted), wanted - 1) if batch % n == 0), wanted)


def _position_of_largest(*sizes: int) -> int:
    return sizes.index(max(sizes))


def _bytes(node: Node) -> int:
    return math.prod(node.shape) * node.dtype.itemsize


class _Divider:
    def __init__(self, nodes: Sequence[Node], batch: int, count: int) -> None:
        self._nodes, self._batch = nodes, batch
        self._microbatches = list(itertools.pairwise(batch * n // count for n in range(count + 1)))
        # For each node that is computed by microbatches, the positions of the operands that it takes so.
        self._divided: dict[Node, list[int]] = {}
        # Those among them whose microbatches add up, instead of lying end to end.
        self._totals: set[Node] = set()
        self._phases: dict[Node, int] = {}
        self._parts: dict[Node, list[Node]] = {}
        self._wholes: dict[Node, Node] = {}
        earliest = 0
        for node in nodes:
            positions = self._classify(node)
            waits = (
                self._phases[x] + (x in self._divided and (at not in positions or x in self._totals))
                for at, x in enumerate(node.operands)
                if type(x) is Node
            )
            self._phases[node] = max([earliest, *waits])
            # Nothing overtakes a check or a message.
            if node.primitive is not None and node.primitive.is_effect(node.params):
                earliest = self._phases[node]

    def _classify(self, node: Node) -> list[int]:
        """Note whether `node` goes by microbatches, and give the positions of the operands that then do."""
        primitive = node.primitive
        images = [at for at, x in enumerate(node.operands) if type(x) is Node and self._is_batch(x)]
        if primitive is None or not images:
            return []
        follows = any(x in self._divided and x not in self._totals for x in node.sources)
        if primitive in _CONVOLUTIONS:
            images = [0]
            divides = self._is_batch(node) and self._outweigh((node, node.operands[0]), node.operands[1])
        elif primitive is convolution.correlate:
            divides = self._outweigh(node.operands, node)
        elif primitive is reduce_sum:
            divides = follows and 0 in node.params["axes"]
        else:
            divides = follows and self._is_batch(node) and bool(primitive.fused or primitive in _POOLINGS)
        if not divides:
            return []
        self._divided[node] = images
        if primitive in (convolution.correlate, reduce_sum):
            self._totals.add(node)
        return images

    def _is_batch(self, node: Node) -> bool:
        return len(node.shape) == 4 and node.shape[0] == self._batch and 0 not in node.shape

    def _outweigh(self, images: Iterable[Node], weight: Node) -> bool:
        return sum(map(_bytes, images)) >= _bytes(weight) * len(self._microbatches) * _IMAGES_OVER_WEIGHTS

    def rebuilt(self, graph: Graph) -> Graph:
        """Each phase does its whole nodes, and then all the others for one microbatch after another."""
        phase_of = self._phases.__getitem__
        for _, phase in itertools.groupby(sorted(self._nodes, key=phase_of), phase_of):
            nodes = list(phase)
            for node in nodes:
                if node not in self._divided:
                    self._wholes[node] = self._again(node)
            for number, node in itertools.product(range(len(self._microbatches)), nodes):
                if node in self._divided:
                    self._parts.setdefault(node, []).append(self._again(node, number))
        effects, outputs = ([self._whole(node) for node in own] for own in (graph.effects, graph.outputs))
        updates = {at: self._whole(node) for at, node in graph.updates.items()}
        return Graph(graph.inputs, graph.draws, effects, outputs, updates)

    def _again(self, node: Node, number: int = 0) -> Node:
        """`node` in the new graph: its microbatch `number`, if it has microbatches."""
        if node.primitive is None:
            return node
        divided = self._divided.get(node, ())
        operands = [
            self._part(x, number) if at in divided else self._whole(x) if type(x) is Node else x
            for at, x in enumerate(node.operands)
        ]
        return applied(node.primitive, operands, node.params)

    def _part(self, node: Node, number: int) -> Node:
        if node in self._divided and node not in self._totals:
            return self._parts[node][number]
        start, stop = self._microbatches[number]
        window = {"starts": (start, 0, 0, 0), "sizes": (stop - start, *node.shape[1:]), "steps": (1,) * 4}
        return applied(layout.slice_, [self._whole(node)], window)

    def _whole(self, node: Node) -> Node:
        if node not in self._wholes:
            parts = self._parts[node]
            if node in self._totals:
                self._wholes[node] = functools.reduce(lambda a, b: applied(add, [a, b], {}), parts)
            else:
                windows = tuple(((start, 0, 0, 0), (1,) * 4) for start, _ in self._microbatches)
                self._wholes[node] = applied(assemble, parts, {"shape": node.shape, "windows": windows})
        return self._wholes[node]
