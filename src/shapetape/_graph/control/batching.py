"""Batching nested graphs. Where the examples disagree on a condition, each takes only its own results."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from shapetape._autodiff.batching import BatchLevel
from shapetape._core.contents import as_value
from shapetape._core.primitive import Operand
from shapetape._devices import device_of
from shapetape._devices.dtypes import INT32
from shapetape._graph.control.dependencies import affected
from shapetape._graph.graph import Graph, Node
from shapetape._graph.interpreter import Evaluator
from shapetape._graph.nested import captured
from shapetape._primitives.arithmetic import cast, eq, where
from shapetape._primitives.indexing import gather
from shapetape._primitives.layout import broadcast, full, move_axis, reshape_to
from shapetape._primitives.reductions import argmax, reduce_max
from shapetape._primitives.several import MultiPrimitive

Batched = tuple[Sequence[Operand], Sequence[bool]]


def batch_bodies(
    primitive: MultiPrimitive, batched: Sequence[bool], *operands: Operand, **params: Any
) -> Batched:
    """The same primitive on batched bodies, for when every example takes the same path."""
    size = operands[batched.index(True)].shape[0]
    return _with_batched_bodies(primitive, size, batched, operands, params)


def batch_scan(scan: MultiPrimitive, batched: Sequence[bool], *operands: Operand, **params: Any) -> Batched:
    """Likewise, with the batch axis behind that of the rounds while the loop runs."""
    size, carries = operands[batched.index(True)].shape[0], params["carries"]
    sliced = range(carries, carries + params["scanned"])
    moved = [move_axis(x, 0, 1) if batched[at] and at in sliced else x for at, x in enumerate(operands)]
    results, have_axis = _with_batched_bodies(scan, size, batched, moved, params)
    return [
        move_axis(y, 1, 0) if have_axis[at] and at >= carries else y for at, y in enumerate(results)
    ], have_axis


def batch_while(
    loop: MultiPrimitive, batched: Sequence[bool], *operands: Operand, bodies: tuple[Graph], carries: int
) -> Batched:
    """The loop goes on while any example does, and the others keep their carries."""
    size, (body,) = operands[batched.index(True)].shape[0], bodies
    if not affected(bodies, batched, carries)[0][0]:
        return batch_bodies(loop, batched, *operands, bodies=bodies, carries=carries)
    marks = [True] * carries + list(batched[carries:])
    filled = _filled(size, operands, batched, marks)
    if not size:
        return filled[:carries], marks[:carries]

    def step(inputs: list[Node]) -> list[Operand]:
        _, running, *_ = inputs
        outputs = _for_some(loop.name, body, running, inputs[1:], marks)
        state = [_where_rows(running, new, old) for new, old in zip(outputs, inputs[1:])]
        return [_any(state[0]), *state]

    start = [_any(filled[0]), *filled]
    stepped, free = captured(loop.name, [step], start)
    return loop(*start, *free, bodies=stepped, carries=carries + 1)[1:], marks[:carries]


def batch_cond(
    cond: MultiPrimitive, batched: Sequence[bool], *operands: Operand, bodies: tuple[Graph, Graph]
) -> Batched:
    """Each branch runs if some example takes it."""
    if not batched[0]:
        return batch_bodies(cond, batched, *operands, bodies=bodies)
    predicate = operands[0]

    def zeros(_: object) -> list[Operand]:
        shapes = ((y, (predicate.shape[0], *y.shape)) for y in bodies[0].outputs)
        return [full(shape=shape, dtype=y.dtype, value=0, device=device_of(y)) for y, shape in shapes]

    def branch(body: Graph, takes_it: Operand) -> Sequence[Operand]:
        start = [_any(takes_it), takes_it, *operands[1:]]
        choices, free = captured(
            cond.name, [zeros, lambda x: _for_some(cond.name, body, x[1], x[1:], batched)], start
        )
        return cond(*start, *free, bodies=choices)

    if not predicate.shape[0]:
        results = zeros(None)
    else:
        pairs = zip(branch(bodies[1], predicate), branch(bodies[0], eq(predicate, False)))
        results = [_where_rows(predicate, *pair) for pair in pairs]
    return results, [True] * len(results)


def _with_batched_bodies(
    primitive: MultiPrimitive,
    size: int,
    batched: Sequence[bool],
    operands: Sequence[Operand],
    params: dict[str, Any],
) -> Batched:
    bodies = params["bodies"]
    inputs, outputs = affected(bodies, batched, params.get("carries", 0))
    likes = [
        Node((size, *x.shape), x.dtype, x.device) if has else x for x, has in zip(bodies[0].inputs, inputs)
    ]
    functions = [functools.partial(_mapped, primitive.name, body, size, inputs, outputs) for body in bodies]
    mapped, free = captured(primitive.name, functions, likes)
    return primitive(
        *_filled(size, operands, batched, inputs), *free, **{**params, "bodies": mapped}
    ), outputs


def _mapped(
    name: str,
    body: Graph,
    size: int,
    batched: Sequence[bool],
    wanted: Sequence[bool],
    inputs: Sequence[Operand],
) -> list[Operand]:
    """The outputs of `body` for a batch. The `wanted` ones have the batch axis."""
    with BatchLevel(name) as level:
        outputs = Evaluator(body)(level.follow(as_value(x)) if has else x for x, has in zip(inputs, batched))
    boxes = list(map(level.box_of, outputs))
    return _filled(size, [box.inner if box else y for box, y in zip(boxes, outputs)], boxes, wanted)


def _for_some(
    name: str, body: Graph, chosen: Operand, inputs: Sequence[Operand], batched: Sequence[bool]
) -> list[Operand]:
    """The outputs of `body` for a batch, of which only the `chosen` rows mean anything. There must be one.

    The others repeat the first such row. On their own data they might raise, never end, or put NaN in a
    gradient.
    """
    first = argmax(cast(chosen, dtype=INT32), axes=(0,), keepdims=False)
    safe = [_where_rows(chosen, x, gather(x, first, axis=0)) if has else x for x, has in zip(inputs, batched)]
    return _mapped(name, body, chosen.shape[0], batched, [True] * len(body.outputs), safe)


def _filled(
    size: int, operands: Sequence[Operand], have: Sequence[Any], want: Sequence[bool]
) -> list[Operand]:
    """The operands, with the batch axis added to those that `want` it and do not `have` it."""
    return [
        broadcast(x, shape=(size, *x.shape)) if wants and not has else x
        for x, has, wants in zip(operands, have, want)
    ]


def _where_rows(mask: Operand, batch: Operand, other: Operand) -> Operand:
    return where(reshape_to(mask, (mask.shape[0], *(1,) * (len(batch.shape) - 1))), batch, other)


def _any(mask: Operand) -> Operand:
    return reduce_max(mask, axes=(0,), keepdims=False)
