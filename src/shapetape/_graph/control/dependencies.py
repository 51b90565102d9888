"""Which inputs of nested graphs reach which outputs, over any number of rounds.

The first `carries` outputs of a body are its first inputs in the next round. Several bodies are alternatives,
whose inputs and outputs correspond.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from shapetape._devices.dtypes import is_real
from shapetape._graph.graph import Graph, Node
from shapetape._primitives.layout import stop_gradient

Marks = list[bool]


def always(node: Node) -> bool:
    """Lets every dependence count."""
    return True


def undetached(node: Node) -> bool:
    """Whether a tape would pass through `node`."""
    return node.primitive is not stop_gradient


def differentiable(node: Node) -> bool:
    """Whether a derivative would pass through `node`."""
    return is_real(node.dtype) and undetached(node)


def downstream(
    nodes: Iterable[Node], sources: Iterable[Node], through: Callable[[Node], bool] = always
) -> set[Node]:
    """`sources`, and those of `nodes`, operands first, that depend on one."""
    reached = set(sources)
    for node in nodes:
        if through(node) and not reached.isdisjoint(node.sources):
            reached.add(node)
    return reached


def upstream(roots: Iterable[Node], through: Callable[[Node], bool] = always) -> set[Node]:
    """`roots` and what they depend on."""
    reached = set(filter(through, roots))
    pending = list(reached)
    while pending:
        fresh = set(filter(through, pending.pop().sources)) - reached
        reached |= fresh
        pending += fresh
    return reached


def affected(
    bodies: Sequence[Graph], inputs: Sequence[bool], carries: int, through: Callable[[Node], bool] = always
) -> tuple[Marks, Marks]:
    """The inputs and the outputs that depend on the marked `inputs`."""
    marks = list(inputs)
    while True:
        reached = [downstream(body.nodes(), chosen(body.inputs, marks), through) for body in bodies]
        outputs = _any_of([y in found for y in body.outputs] for body, found in zip(bodies, reached))
        carried = _any_of([marks[:carries], outputs[:carries]])
        if carried == marks[:carries]:
            return marks, carried + outputs[carries:]
        marks[:carries] = carried


def required(
    bodies: Sequence[Graph],
    outputs: Sequence[bool],
    carries: int,
    through: Callable[[Node], bool] = always,
    effects: bool = False,
) -> tuple[Marks, Marks]:
    """The inputs and the outputs on which the marked `outputs` depend, and with `effects`, those too."""
    marks = list(outputs)
    while True:
        roots = ([*chosen(body.outputs, marks), *(body.effects if effects else ())] for body in bodies)
        reached = [upstream(own, through) for own in roots]
        inputs = _any_of([x in found for x in body.inputs] for body, found in zip(bodies, reached))
        carried = _any_of([marks[:carries], inputs[:carries]])
        if carried == marks[:carries]:
            return carried + inputs[carries:], marks
        marks[:carries] = carried


def chosen(items: Iterable[Any], marks: Iterable[Any]) -> list[Any]:
    """The items that are marked."""
    return [item for item, mark in zip(items, marks) if mark]


def spread(items: Iterable[Any], marks: Iterable[Any]) -> list[Any]:
    """The reverse of `chosen`, with None where there is no mark."""
    remaining = iter(items)
    return [next(remaining) if mark else None for mark in marks]


def recounted(params: Mapping[str, Any], copies: Sequence[int]) -> dict[str, Any]:
    """The parameters of a loop once each operand has been replaced by so many."""
    carries, new = params.get("carries", 0), dict(params)
    if "carries" in params:
        new["carries"] = sum(copies[:carries])
    if "scanned" in params:
        new["scanned"] = sum(copies[carries : carries + params["scanned"]])
    return new


def _any_of(rows: Iterable[Sequence[bool]]) -> Marks:
    return list(map(any, zip(*rows)))
