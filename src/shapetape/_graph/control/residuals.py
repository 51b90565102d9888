"""What the backward pass of a scan keeps from each round, and what it leaves until after the last."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from shapetape._core.primitive import Operand
from shapetape._graph.control.dependencies import downstream
from shapetape._graph.graph import Graph, Node, needed_by
from shapetape._primitives import indexing, layout, products
from shapetape._primitives.arithmetic import add

_VIEWS = (layout.reshape, layout.permute, layout.broadcast, layout.slice_, layout.stop_gradient)


def residuals(
    body: Graph, forward: Sequence[Node], carries: int, fixed: int, roots: Sequence[Node]
) -> list[Node]:
    """The nodes of the `forward` pass to stack, so that `roots` can be computed with little work done twice.

    The inputs from `carries` on are at hand anyway, and those from `fixed` on are the same in every round.
    """
    varying = downstream(forward, body.inputs[:fixed]) - set(body.inputs[carries:])
    used = [node for node in needed_by(roots, varying) if node in varying]
    saved = {node for node in used if not _is_cheap(node)}
    for node in filter(_is_cheap, used):
        stops = {x for x in varying if x in saved or not _is_cheap(x)}
        missing = [x for x in needed_by([node], stops) if x in stops and x not in saved]
        # Between equals, a view gives way to its base, which other views may share.
        pays = _bytes(missing) < _bytes([node]) + (node.primitive in _VIEWS)
        saved.update(missing if pays else [node])
    return sorted(saved, key=lambda node: node.number)


def stacked_already(
    body: Graph, forward: Sequence[Node], carries: int, fixed: int, roots: Sequence[Node]
) -> list[Node] | None:
    """Like `residuals`, from the body's stacked outputs, or None if cheap work on those is not enough."""
    varying = downstream(forward, body.inputs[:fixed]) - set(body.inputs[carries:])
    stacked = varying.intersection(body.outputs[carries:])
    used = [node for node in needed_by(roots, stacked) if node in varying]
    return [x for x in used if x in stacked] if all(x in stacked or _is_cheap(x) for x in used) else None


class StackedTerm(NamedTuple):
    """A term of a sum over the rounds that is one operation on the stacked values of its operands."""

    operands: Sequence[Node]
    over_all_rounds: Callable[..., Operand]


def deferred_terms(share: Node) -> tuple[list[Node], list[StackedTerm]]:
    """The terms of `share` to add up round by round, and those that are cheaper for all rounds at once.

    Those are the gradients of a large weight or table, of which a round would otherwise rewrite the whole.
    """
    running, deferred, pending = [], [], [share]
    while pending:
        term = pending.pop()
        if term.primitive is add and all(type(x) is Node and x.shape == term.shape for x in term.operands):
            pending += term.operands
        elif _bytes(term.sources) < _bytes([term]) and (at_once := _over_all_rounds(term)):
            deferred.append(StackedTerm(term.operands, at_once))
        else:
            running.append(term)
    return running, deferred


def _over_all_rounds(term: Node) -> Callable[..., Operand] | None:
    if term.primitive is indexing.scatter_add and term.params["axis"] == 0:
        return lambda updates, indices: indexing.scatter_add(updates, indices, **term.params)
    if term.primitive is products.matmul and len(term.shape) == 2:
        of_a, of_b = term.params["transpose_a"], not term.params["transpose_b"]
        return lambda a, b: products.product(_as_rows(a, of_a), _as_rows(b, of_b), transpose_a=True)
    return None


def _as_rows(stack: Operand, sums_over_rows: bool) -> Operand:
    """Stacked matrices as one, whose rows run over the rounds and the axis that the product sums."""
    stack = stack if sums_over_rows else layout.move_axis(stack, 2, 1)
    rounds, depth, width = stack.shape
    return layout.reshape(stack, shape=(rounds * depth, width))


def _is_cheap(node: Node) -> bool:
    return node.primitive is not None and (node.primitive.fused is not None or node.primitive in _VIEWS)


def _bytes(nodes: Iterable[Node]) -> int:
    return sum(math.prod(node.shape) * node.dtype.itemsize for node in nodes)
