"""Dropping what nothing needs from nested graphs, and merging a scan with its derivative's rerun of it."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from dataclasses import replace

from shapetape._graph.control import primitives
from shapetape._graph.control.dependencies import chosen, recounted, required
from shapetape._graph.graph import Graph, Node, applied, reapplied
from shapetape._primitives.several import pick


def pruned(graph: Graph) -> Graph:
    """An equivalent graph whose control primitives have only the operands and results that are needed."""
    nodes = graph.nodes()
    if not any(isinstance(node.primitive, primitives.Control) for node in nodes):
        return graph
    live = {*graph.effects, *graph.outputs, *graph.updates.values()}
    picks: dict[Node, list[Node]] = collections.defaultdict(list)
    twins: dict[Hashable, list[Node]] = collections.defaultdict(list)
    for node in reversed(nodes):
        if node not in live:
            continue
        if isinstance(node.primitive, primitives.Control):
            twins[_identity(node)].append(node)
            live.update(chosen(node.operands, _needs(node, node.params["bodies"], _indices(picks[node]))[0]))
        else:
            live.update(node.sources)
            if node.primitive is pick:
                picks[node.operands[0]].append(node)
    new: dict[Node, Node] = {}
    for node in nodes:
        if node in live and node not in new:
            if isinstance(node.primitive, primitives.Control):
                _merge(twins[_identity(node)], picks, new)
            else:
                new[node] = reapplied(node, new)
    return replace(
        graph,
        effects=list(dict.fromkeys(new[node] for node in graph.effects)),
        outputs=[new[node] for node in graph.outputs],
        updates={at: new[node] for at, node in graph.updates.items()},
    )


def _identity(node: Node) -> Hashable:
    """Equal for scans that go through the same rounds, and differ only in what they stack."""
    if node.primitive is not primitives.scan:
        return node
    (body,) = node.params["bodies"]
    return (
        tuple(node.operands),
        tuple(body.inputs),
        tuple(body.outputs[: node.params["carries"]]),
        tuple(body.effects),
    )


def _indices(picks: Sequence[Node]) -> set[int]:
    return {node.params["index"] for node in picks}


def _needs(node: Node, bodies: Sequence[Graph], results: set[int]) -> tuple[list[bool], list[bool]]:
    """The operands and the results that it takes to give these results."""
    results = results | {0} if node.primitive is primitives.while_loop else results
    marks = [at in results for at in range(len(bodies[0].outputs))]
    inputs, outputs = required(bodies, marks, node.params.get("carries", 0), effects=True)
    if node.primitive is primitives.cond:
        inputs[0] = True
    return inputs, outputs


def _merge(twins: Sequence[Node], picks: dict[Node, list[Node]], new: dict[Node, Node]) -> None:
    """Enter one node in place of all the `twins`, and new picks in place of theirs."""
    first = twins[0]
    assert first.primitive is not None
    bodies, carries = first.params["bodies"], first.params.get("carries", 0)
    index_of = {x: x.params["index"] for twin in twins for x in picks[twin]}
    if first.primitive is primitives.scan:
        stacked = {
            x: x.operands[0].params["bodies"][0].outputs[at] for x, at in index_of.items() if at >= carries
        }
        ys = list(dict.fromkeys(stacked.values()))
        index_of.update((x, carries + ys.index(y)) for x, y in stacked.items())
        bodies = [replace(bodies[0], outputs=[*bodies[0].outputs[:carries], *ys])]
    inputs, outputs = _needs(first, bodies, set(index_of.values()))
    cut = (
        replace(body, inputs=chosen(body.inputs, inputs), outputs=chosen(body.outputs, outputs))
        for body in bodies
    )
    params = {**recounted(first.params, inputs), "bodies": tuple(map(pruned, cut))}
    merged = applied(first.primitive, [new[x] for x in chosen(first.operands, inputs)], params)
    new.update(dict.fromkeys(twins, merged))
    new.update((x, applied(pick, [merged], {"index": sum(outputs[:at])})) for x, at in index_of.items())
