"""Rules for loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._devices.dtypes import BOOL, INT64
from shapetape._export.onnx.emitter import Emitter
from shapetape._export.onnx.registry import emit, exports
from shapetape._export.template import Template, TemplateNode
from shapetape._graph.control import primitives
from shapetape._primitives import several

# A body of ONNX's `Loop` first takes the number of the round and whether to go on, and gives the latter.
_ROUND, _GO_ON = (INT64, 0), (BOOL, 0)


def _types(steps: Sequence[TemplateNode]) -> list[tuple[np.dtype, int]]:
    return [(step.dtype, len(step.shape)) for step in steps]


@exports(several.pick)
def _pick(e: Emitter, _: TemplateNode, bundle: Sequence[str], index: int) -> str:
    return bundle[index]


@exports(primitives.checkpoint)
def _checkpoint(
    e: Emitter, _: TemplateNode, *operands: str, bodies: tuple[Template], opaque: bool
) -> list[str]:
    return emit(e, bodies[0], operands)


@exports(primitives.cond)
def _cond(e: Emitter, _: TemplateNode, *operands: str, bodies: tuple[Template, Template]) -> list[str]:
    def branch(body: Template) -> Any:
        return e.body([], _types(body.outputs), lambda: emit(e, body, operands))

    count = len(bodies[0].outputs)
    return e.several("If", count, operands[0], else_branch=branch(bodies[0]), then_branch=branch(bodies[1]))


@exports(primitives.while_loop)
def _while_loop(
    e: Emitter, _: TemplateNode, *operands: str, bodies: tuple[Template], carries: int
) -> list[str]:
    def one_round(_round: str, _go_on: str, *state: str) -> list[str]:
        results = emit(e, bodies[0], (*state, *operands[carries:]))
        return [results[0], *results]

    types = _types(bodies[0].outputs)
    body = e.body([_ROUND, _GO_ON, *types], [_GO_ON, *types], one_round)
    return e.several("Loop", carries, "", operands[0], *operands[:carries], body=body)


@exports(primitives.scan)
def _scan(
    e: Emitter,
    _: TemplateNode,
    *operands: str,
    bodies: tuple[Template],
    carries: int,
    scanned: int,
    length: Any,
    reverse: bool,
) -> list[str]:
    outputs, last = bodies[0].outputs, e.number(length - 1)

    def one_round(number: str, go_on: str, *state: str) -> list[str]:
        position = e("Sub", last, number) if reverse else number
        slices = [e("Gather", x, position) for x in operands[carries : carries + scanned]]
        return [go_on, *emit(e, bodies[0], (*state, *slices, *operands[carries + scanned :]))]

    body = e.body([_ROUND, _GO_ON, *_types(outputs[:carries])], [_GO_ON, *_types(outputs)], one_round)
    results = e.several(
        "Loop", len(outputs), e.number(length), e.number(True, BOOL), *operands[:carries], body=body
    )
    # The shapes are given again for a loop of no rounds, which shows none.
    stacks = [e.reshape(x, [length, *step.shape]) for x, step in zip(results[carries:], outputs[carries:])]
    if reverse:
        stacks = [e("Gather", x, e("Sub", last, e.positions(length))) for x in stacks]
    return [*results[:carries], *stacks]
