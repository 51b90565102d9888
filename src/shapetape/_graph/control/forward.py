"""Forward mode through nested graphs: the same primitive, with each value's tangent right behind it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shapetape._autodiff.forward import ForwardLevel
from shapetape._core.contents import as_value
from shapetape._core.primitive import Operand
from shapetape._graph.control.dependencies import affected, differentiable, recounted
from shapetape._graph.graph import Graph, Node
from shapetape._graph.interpreter import Evaluator
from shapetape._graph.nested import captured
from shapetape._primitives.layout import zeros_like
from shapetape._primitives.several import MultiPrimitive


def pushforward(
    primitive: MultiPrimitive, tangents: Sequence[Operand | None], *operands: Operand, **params: Any
) -> tuple[Sequence[Operand], Sequence[Operand | None]]:
    """The results and their tangents, from one call."""
    bodies, given = params["bodies"], [tangent is not None for tangent in tangents]
    moving, changing = affected(bodies, given, params.get("carries", 0), differentiable)

    def push(body: Graph, inputs: list[Node]) -> Iterator[Operand]:
        with ForwardLevel(primitive.name) as level:
            outputs = Evaluator(body)(
                x if tangent is None else level.follow(as_value(x), as_value(tangent))
                for x, tangent in _pairs(inputs, moving)
            )
        boxes = list(map(level.box_of, outputs))
        values = [box.inner if box else y for box, y in zip(boxes, outputs)]
        return _interleaved(values, [box and box.tangent for box in boxes], changing)

    likes = list(_interleaved(bodies[0].inputs, bodies[0].inputs, moving))
    pushed, free = captured(primitive.name, [functools.partial(push, body) for body in bodies], likes)
    params = {**recounted(params, [1 + moves for moves in moving]), "bodies": pushed}
    pairs = list(_pairs(primitive(*_interleaved(operands, tangents, moving), *free, **params), changing))
    return [y for y, _ in pairs], [tangent for _, tangent in pairs]


def _interleaved(
    values: Iterable[Operand], tangents: Iterable[Operand | None], marks: Iterable[bool]
) -> Iterator[Operand]:
    for value, tangent, mark in zip(values, tangents, marks):
        yield value
        if mark:
            yield zeros_like(value) if tangent is None else tangent


def _pairs(interleaved: Iterable[Operand], marks: Iterable[bool]) -> Iterator[tuple[Operand, Operand | None]]:
    remaining = iter(interleaved)
    for mark in marks:
        yield next(remaining), next(remaining) if mark else None
