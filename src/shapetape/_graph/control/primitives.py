"""The primitives that hold graphs.

Each has the parameter `bodies`: graphs with one input for each operand, and one output for each result. A
loop's operands start with its `carries`, which are also its first results. Any that are left over after those
described below stay the same in every round.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._core import offload
from shapetape._core.context import current_capture, trace_context
from shapetape._core.primitive import Operand, Spec
from shapetape._devices import device_of
from shapetape._devices.hollow import dry
from shapetape._graph.control import batching, forward, reverse
from shapetape._graph.graph import Graph
from shapetape._graph.interpreter import Evaluator
from shapetape._primitives.layout import concat, full, narrow, reshape
from shapetape._primitives.several import Bundle, MultiPrimitive


class Control(MultiPrimitive):
    """Its rules get the primitive itself first: each answers with a call of it on transformed bodies."""

    __slots__ = ()

    def __init__(
        self,
        name: str,
        run: Callable[..., Sequence[Operand]],
        infer: Callable[..., Sequence[Spec]],
        pullback: Callable[..., Any],
        batch: Callable[..., Any],
    ) -> None:
        super().__init__(
            name,
            kernel=lambda xp, *arrays, **params: run(*arrays, **params),
            infer=infer,
            pullback=functools.partial(pullback, self),
            pushforward=functools.partial(forward.pushforward, self),
            batch=functools.partial(batch, self),
            effectful=lambda bodies, **_: any(body.effects for body in bodies),
        )

    def run(self, operands: Sequence[Operand], params: Mapping[str, Any]) -> Operand:
        # A dry run knows no condition, and needs only one round of a loop.
        if current_capture() is not None or (dry.get() is not None and self is not checkpoint):
            return super().run(operands, params)
        # The primitives inside see to devices and observers themselves.
        return Bundle(self.kernel(None, *operands, **params))


def _like_outputs(*_: Operand, bodies: tuple[Graph, ...], **__: Any) -> list[Spec]:
    return [Spec(y.shape, y.dtype) for y in bodies[0].outputs]


def _infer_scan(*_: Operand, bodies: tuple[Graph], carries: int, length: int, **__: Any) -> list[Spec]:
    specs = _like_outputs(bodies=bodies)
    return [*specs[:carries], *(Spec((length, *shape), dtype) for shape, dtype in specs[carries:])]


def unrolled(
    *operands: Operand, bodies: tuple[Graph], carries: int, scanned: int, length: int, reverse: bool
) -> list[Operand]:
    """The results of `scan`, from one call of each primitive in each round."""
    (body,) = bodies
    state, xs, fixed = (
        operands[:carries],
        operands[carries : carries + scanned],
        operands[carries + scanned :],
    )
    if not length:
        empty = (
            full(shape=(0, *y.shape), dtype=y.dtype, value=0, device=device_of(y))
            for y in body.outputs[carries:]
        )
        return [*state, *empty]
    evaluate, order, rows = Evaluator(body), -1 if reverse else 1, []
    for position in range(length)[::order]:
        slices = [reshape(narrow(x, 0, position, 1), shape=x.shape[1:]) for x in xs]
        outputs = evaluate((*state, *slices, *fixed))
        state = tuple(outputs[:carries])
        rows.append([reshape(y, shape=(1, *y.shape)) for y in outputs[carries:]])
    return [*state, *(concat(*column, axis=0) for column in zip(*rows[::order]))]


def _run_scan(*operands: Operand, **params: Any) -> Sequence[Operand]:
    """A long scan over host arrays is one native call."""
    on_host = trace_context.get() is None and all(type(x) is np.ndarray for x in operands)
    work = 2 * params["length"] * sum(math.prod(node.shape) for node in params["bodies"][0].nodes())
    results = offload.native().nested(scan, operands, params) if on_host and work >= offload.LARGE else None
    return results or unrolled(*operands, **params)


def _run_while(*operands: Operand, bodies: tuple[Graph], carries: int) -> Sequence[Operand]:
    evaluate, state = Evaluator(bodies[0]), list(operands[:carries])
    while state[0]:
        state = evaluate((*state, *operands[carries:]))
    return state


# `length` rounds. After the carries come `scanned` operands, of which each round gets one slice along the
# first axis, starting from the end if `reverse`. The other outputs are stacked in the order of the slices.
scan: Control = Control("scan", _run_scan, _infer_scan, reverse.pull_scan, batching.batch_scan)

# Rounds for as long as the first carry, a boolean scalar, is true.
while_loop = Control("while_loop", _run_while, _like_outputs, reverse.pull_while, batching.batch_while)

# `bodies[1]` if the first operand, a boolean scalar, is true, and otherwise `bodies[0]`.
cond = Control(
    "cond",
    lambda *operands, bodies: Evaluator(bodies[bool(operands[0])])(operands),
    _like_outputs,
    reverse.pull_by_recomputing,
    batching.batch_cond,
)

# One run of the body, of which a derivative keeps only the operands. The compiler merges the body into the
# graph around it, unless it is `opaque`, as a recomputation must be: that would merge with the first run.
checkpoint = Control(
    "checkpoint",
    lambda *operands, bodies, opaque: Evaluator(bodies[0])(operands),
    _like_outputs,
    reverse.pull_by_recomputing,
    batching.batch_bodies,
)
