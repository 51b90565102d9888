"""Reverse mode through nested graphs.

A branch or a checkpoint is computed again. A scan becomes two: one runs the body again and stacks what the
derivative needs from each round, and the other takes the rounds backwards. The first shares its nodes with
the original, by which the compiler knows to merge the two.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from shapetape._autodiff.reverse import propagate
from shapetape._core.axes import axes_of
from shapetape._core.errors import TapeError
from shapetape._core.primitive import Operand
from shapetape._core.value import Record
from shapetape._devices.dtypes import FLOAT32, is_half
from shapetape._graph.control.dependencies import affected, chosen, differentiable, required, spread
from shapetape._graph.control.residuals import deferred_terms, residuals, stacked_already
from shapetape._graph.graph import Graph, Node, applied, needed_by, subgraph
from shapetape._graph.nested import NestedCapture
from shapetape._primitives.arithmetic import add, cast
from shapetape._primitives.builders import total
from shapetape._primitives.layout import zeros_like
from shapetape._primitives.several import Bundle, MultiPrimitive, pick

Shares = Sequence[Operand | None]


def pull_while(*_: Any, **__: Any) -> NoReturn:
    """Refuses, as the backward pass would need room for any number of rounds."""
    raise TapeError(
        "while_loop: reverse mode needs a bound on the number of rounds; give max_steps=, use forward mode "
        "(st.jvp), or detach() the result"
    )


def pull_by_recomputing(
    primitive: MultiPrimitive,
    needed: Sequence[bool],
    cotangents: Shares,
    _: object,
    *operands: Operand,
    **params: Any,
) -> Shares:
    """The same primitive, on bodies that go forward again and then backward."""
    bodies, seeded = params["bodies"], [g is not None for g in cotangents]
    used, _ = required(bodies, seeded, 0, differentiable)
    wanted = [need and use for need, use in zip(needed, used)]
    if not any(wanted):
        return [None] * len(operands)
    capture = NestedCapture(primitive.name, repeats=True)
    seeds = list(map(capture.input_like, chosen(cotangents, seeded)))
    graphs = []
    with capture.active():
        for body in bodies:
            shares, _ = _pulled(capture, body, zip(chosen(body.outputs, seeded), seeds), wanted)
            outputs = map(_or_zeros, shares, chosen(body.inputs, wanted))
            graphs.append(capture.graph([*body.inputs, *seeds], list(outputs)))
    params["bodies"], free = capture.closed(graphs)
    if "opaque" in params:
        params["opaque"] = True
    return spread(primitive(*operands, *chosen(cotangents, seeded), *free, **params), wanted)


def pull_scan(
    scan: MultiPrimitive,
    needed: Sequence[bool],
    cotangents: Shares,
    forward_results: Sequence[Operand],
    *operands: Operand,
    bodies: tuple[Graph],
    carries: int,
    scanned: int,
    length: int,
    reverse: bool,
) -> Shares:
    """A scan the other way, which carries the carries' cotangents and the sums for the fixed operands."""
    (body,), fixed = bodies, carries + scanned
    moving, changing = affected(bodies, needed, carries, differentiable)
    used, seeded = required(bodies, [g is not None for g in cotangents], carries, differentiable)
    wanted = [moves and use for moves, use in zip(moving, used)]
    seeded = [changes and seed for changes, seed in zip(changing, seeded)]
    if not any(wanted):
        return [None] * len(operands)
    carried, sliced = sum(wanted[:carries]), sum(wanted[carries:fixed])

    capture = NestedCapture(scan.name, repeats=True)
    seeds = list(map(capture.input_like, chosen(body.outputs, seeded)))
    with capture.active():
        shares, forward = _pulled(capture, body, zip(chosen(body.outputs, seeded), seeds), wanted)
        outputs = list(map(_or_zeros, shares[: carried + sliced], chosen(body.inputs, wanted)))
        sums = [_Sum(capture, share) for share in shares[carried + sliced :]]
    running = [each for each in sums if each.before is not None]
    stacked = [node for each in sums for term in each.deferred for node in term.operands]
    outputs = [*outputs[:carried], *(each.after for each in running), *outputs[carried:], *stacked]
    outputs = list(map(capture.node, outputs))
    _, free = capture.closed([])

    roots = [*outputs, *capture.effects]
    if (saved := stacked_already(body, forward, carries, fixed, roots)) is not None:
        stacks = [forward_results[body.outputs.index(node, carries)] for node in saved]
    else:
        saved = residuals(body, forward, carries, fixed, roots)
        saving = Graph(body.inputs, effects=body.effects, outputs=[*body.outputs[:carries], *saved])
        layout = {"carries": carries, "scanned": scanned, "length": length}
        stacks = scan(*operands, bodies=(saving,), reverse=reverse, **layout)[carries:]

    # Each input of the backward body, with its operand.
    given = [_or_zeros(g, y) for g, y in chosen(zip(cotangents, body.outputs), seeded)]
    state = [*zip(seeds[:carried], given), *((each.before, zeros_like(each.before)) for each in running)]
    reached = set(needed_by(roots, set(saved)))
    xs = [*zip(seeds[carried:], given[carried:]), *zip(saved, stacks)]
    xs += [pair for pair in zip(body.inputs[carries:fixed], operands[carries:]) if pair[0] in reached]
    others = [pair for pair in zip(body.inputs[fixed:], operands[fixed:]) if pair[0] in reached]
    others += zip((each.input for each in capture.free.values()), free)
    # What goes in a slice at a time need not come out stacked again.
    known = dict(xs)
    emitted = [y for y in dict.fromkeys(outputs[len(state) :]) if y not in known]
    inputs, arguments = zip(*state, *xs, *others)
    backward = subgraph(inputs, [*outputs[: len(state)], *emitted], capture.effects)
    results = scan(
        *arguments,
        bodies=(backward,),
        carries=len(state),
        scanned=len(xs),
        length=length,
        reverse=not reverse,
    )
    known.update(zip(emitted, results[len(state) :]))
    totals = iter(results[carried : len(state)])
    pulled = [
        *results[:carried],
        *(known[y] for y in outputs[len(state) : len(state) + sliced]),
        *(each.finished(totals, known) for each in sums),
    ]
    return [share if need else None for share, need in zip(spread(pulled, wanted), needed)]


class _Sum:
    """The cotangent of an operand that every round uses: a running sum, and terms left for the end."""

    def __init__(self, capture: NestedCapture, share: Operand | None) -> None:
        terms, self.deferred = ([], []) if share is None else deferred_terms(capture.node(share))
        self.before: Any = None
        if terms:
            self._dtype = terms[0].dtype
            # A sum of ones in half precision would stall at 2,048.
            wide = FLOAT32 if is_half(self._dtype) else self._dtype
            self.before = capture.input_like(Node(terms[0].shape, wide, terms[0].device))
            self.after = total([self.before, *(_converted(term, wide) for term in terms)])

    def finished(self, totals: Any, stacks: dict[Node, Operand]) -> Operand | None:
        """The whole cotangent, given the running sums that remain and each node's values over the rounds."""
        parts = [term.over_all_rounds(*(stacks[x] for x in term.operands)) for term in self.deferred]
        if self.before is not None:
            parts.append(_converted(next(totals), self._dtype))
        return total(parts) if parts else None


def _pulled(
    capture: NestedCapture, body: Graph, seeds: Iterable[tuple[Node, Node]], wanted: Sequence[bool]
) -> tuple[list[Operand | None], list[Node]]:
    """The cotangents of the `wanted` inputs, built on the body's own nodes, and all of those nodes."""
    nodes, records = body.nodes(), list[Record]()
    picked = {(x.operands[0], x.params["index"]): x for x in nodes if x.primitive is pick}
    for node in filter(differentiable, list(nodes)):
        if node.primitive is not None:
            result: Any = node
            if node.primitive.multiple:
                indices = range(len(node.specs))
                result = Bundle(
                    picked.get((node, at)) or applied(pick, [node], {"index": at}) for at in indices
                )
                nodes += [x for at, x in enumerate(result) if (node, at) not in picked]
            ids = [x.number if type(x) is Node and differentiable(x) else None for x in node.operands]
            records.append(
                (node.number, node.primitive, ids, node.operands, node.params, result, axes_of(()))
            )
    capture.adopted([*nodes, *body.inputs])
    cotangents: dict[int, Operand] = {}
    for output, seed in seeds:
        cotangents[output.number] = (
            add(cotangents[output.number], seed) if output.number in cotangents else seed
        )
    numbers = [x.number for x in chosen(body.inputs, wanted)]
    return list(map(propagate(records, cotangents, set(numbers)).get, numbers)), nodes


def _or_zeros(share: Operand | None, like: Node) -> Operand:
    return zeros_like(like) if share is None else share


def _converted(x: Operand, dtype: Any) -> Operand:
    return x if x.dtype == dtype else cast(x, dtype=dtype)
