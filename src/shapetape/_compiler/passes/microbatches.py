"""Taking a large batch of images through a run of layers in microbatches that stay in the cache.

Convolutions, pooling, element-wise work and most views and reductions treat each image alone, and a sum over
the batch is the sum of its microbatches' sums. Any other use needs all the microbatches, and so ends a
*phase*.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

from shapetape._compiler.passes.assembly import Window, assemble
from shapetape._graph.graph import Graph, Node, applied
from shapetape._kernels.sizes import decide, divides
from shapetape._primitives import convolution, layout, pooling
from shapetape._primitives.arithmetic import add
from shapetape._primitives.layout import with_size
from shapetape._primitives.reductions import reduce_max, reduce_min, reduce_sum

# What a thread's share of the largest activation should come to.
_BYTES_PER_THREAD = 1 << 19
# Batch statistics end a phase at every layer, so that little stays in the nearest caches anyway.
_LARGER_FOR_SHORT_PHASES = 4
# With fewer, the batch fits the cache anyway. More would take long to plan.
_FEWEST, _MOST = 4, 16
# Each microbatch prepares the weights again, so they must be this many times smaller than its images.
_IMAGES_OVER_WEIGHTS = 8
# Putting microbatches together is a copy, which may come to this share of what the convolutions write.
_MOST_COPIED = 0.5

_CONVOLUTIONS = (convolution.convolve, convolution.convolve_transposed)
_POOLINGS = (pooling.max_pool, pooling.winners, pooling.unpick)
_REDUCTIONS = (reduce_sum, reduce_max, reduce_min)


def in_microbatches(graph: Graph, threads: int) -> Graph:
    """An equivalent of the simplified `graph`, or the graph itself if microbatches would not pay."""
    nodes = graph.nodes()
    convolutions = [node for node in nodes if node.primitive in _CONVOLUTIONS]
    if all(_bytes(node) < _FEWEST * _BYTES_PER_THREAD * threads for node in convolutions):
        return graph
    largest = convolutions[decide(_position_of_largest, *map(_bytes, convolutions))]
    batch = largest.shape[0]
    for share in (_BYTES_PER_THREAD, _BYTES_PER_THREAD * _LARGER_FOR_SHORT_PHASES):
        if (count := decide(_count, _bytes(largest) // (share * threads), batch)) == 1:
            return graph
        divider = _Divider(nodes, batch, count)
        if divider.has_long_phases():
            break
    return divider.rebuilt(graph) if divider.copies_little(graph) else graph


def _count(fitting: int, batch: int) -> int:
    wanted = min(fitting, _MOST, batch)
    if fitting < _FEWEST or wanted == 1:
        return 1
    # Microbatches of one size are balanced alike among the threads.
    return next((n for n in (*range(wanted, 2 * wanted), wanted - 1) if batch % n == 0), wanted)


def _position_of_largest(*sizes: int) -> int:
    return sizes.index(max(sizes))


def _bytes(node: Node) -> int:
    return math.prod(node.shape) * node.dtype.itemsize


def _window(start: int, rank: int) -> Window:
    return with_size((0,) * rank, 0, start), (1,) * rank


def _keeps_first_axis(node: Node) -> bool:
    """Whether each part of the result, along its first axis, comes from that part of every operand."""
    primitive, params, first = node.primitive, node.params, node.sources[0]
    if primitive is layout.reshape or primitive in _POOLINGS:
        return True
    if primitive in _REDUCTIONS:
        return 0 not in params["axes"]
    if primitive is layout.permute:
        return bool(params["axes"][0] == 0)
    if len(first.shape) != len(node.shape) or any(x.shape[0] != node.shape[0] for x in node.sources):
        return False
    if primitive is layout.slice_:
        return bool(params["steps"][0] == 1)
    if primitive is assemble:
        return all(steps[0] == 1 for _, steps in params["windows"])
    return primitive is layout.broadcast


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
        is_total = primitive is convolution.correlate or (
            primitive is reduce_sum and 0 in node.params["axes"]
        )
        if primitive in _CONVOLUTIONS:
            images = [0]
            is_divided = self._is_batch(node) and self._outweigh((node, node.operands[0]), node.operands[1])
        elif primitive is convolution.correlate:
            is_divided = self._outweigh(node.operands, node)
        elif primitive.fused:
            is_divided = follows and self._is_batch(node)
            images = [at for at in images if len(node.operands[at].shape) == len(node.shape)]
            is_divided = is_divided and bool(images)
        else:
            is_divided = follows and (is_total or (self._is_batch(node) and _keeps_first_axis(node)))
        if not is_divided:
            return []
        self._divided[node] = images
        if is_total:
            self._totals.add(node)
        return images

    def _is_batch(self, node: Node) -> bool:
        """Whether its first axis could be the batch, alone or joined with those after it."""
        return bool(node.shape) and 0 not in node.shape and divides(self._batch, node.shape[0])

    def _rows(self, node: Node, number: int) -> tuple[int, int]:
        """Where a microbatch starts along the first axis of `node`, and its length."""
        (start, stop), each = self._microbatches[number], node.shape[0] // self._batch
        return start * each, (stop - start) * each

    def _outweigh(self, images: Iterable[Node], weight: Node) -> bool:
        return sum(map(_bytes, images)) >= _bytes(weight) * len(self._microbatches) * _IMAGES_OVER_WEIGHTS

    def has_long_phases(self) -> bool:
        """Whether a microbatch meets two convolutions in a phase, on average. Two phases may be shorter."""
        heavy = sum(node.primitive in (*_CONVOLUTIONS, convolution.correlate) for node in self._divided)
        return len({self._phases[node] for node in self._divided}) <= 2 + heavy // 2

    def copies_little(self, graph: Graph) -> bool:
        """Whether few of the results that come in microbatches are also needed whole."""
        whole = [*graph.outputs, *graph.updates.values()]
        for node in self._nodes:
            divided = self._divided.get(node, ())
            whole += [x for at, x in enumerate(node.operands) if type(x) is Node and at not in divided]
        copied = sum(_bytes(x) for x in dict.fromkeys(whole) if x in self._divided and x not in self._totals)
        return copied <= _MOST_COPIED * sum(_bytes(x) for x in self._divided if x.primitive in _CONVOLUTIONS)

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
        params = dict(node.params)
        for name in params.keys() & ("shape", "sizes") if divided else ():
            params[name] = with_size(node.shape, 0, self._rows(node, number)[1])
        return applied(node.primitive, operands, params)

    def _part(self, node: Node, number: int) -> Node:
        if node in self._divided and node not in self._totals:
            return self._parts[node][number]
        (start, length), rank = self._rows(node, number), len(node.shape)
        starts, steps = _window(start, rank)
        window = {"starts": starts, "sizes": with_size(node.shape, 0, length), "steps": steps}
        return applied(layout.slice_, [self._whole(node)], window)

    def _whole(self, node: Node) -> Node:
        if node not in self._wholes:
            parts = self._parts[node]
            if node in self._totals:
                self._wholes[node] = functools.reduce(lambda a, b: applied(add, [a, b], {}), parts)
            else:
                windows = tuple(_window(self._rows(node, n)[0], len(node.shape)) for n in range(len(parts)))
                self._wholes[node] = applied(assemble, parts, {"shape": node.shape, "windows": windows})
        return self._wholes[node]
