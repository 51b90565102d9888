"""Running a user's function as the body of a control primitive: what goes in, and what comes out."""

from __future__ import annotations

import collections
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._autodiff import GradientTape
from shapetape._core import trees
from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt, as_value, draw, replace
from shapetape._core.context import in_nested_capture
from shapetape._core.dispatch import detached, on_one_tape, relabel
from shapetape._core.errors import CaptureError, TapeError
from shapetape._core.origins import CONSTANT
from shapetape._core.primitive import NUMBERS, Operand
from shapetape._core.value import Box, Value, new_value
from shapetape._devices import CPU
from shapetape._devices.hollow import dry
from shapetape._graph.control.dependencies import affected, differentiable, required, undetached
from shapetape._graph.graph import Graph, Node
from shapetape._graph.nested import Free, NestedCapture
from shapetape._primitives.several import MultiPrimitive
from shapetape._tensor.conversion import from_data


class Tensors(NamedTuple):
    """A tree as its tensors, its structure, and its other leaves, among which `...` stands for a tensor."""

    tensors: list[Any]
    structure: trees.Structure
    others: list[Any]

    @classmethod
    def of(cls, operation: str, tree: Any, device: str | None = CPU) -> Tensors:
        """Take `tree` apart. Its numbers and arrays become tensors on `device`, unless that is None."""
        leaves, structure = trees.flatten(tree)
        if device is not None:
            device = next((x.device for x in leaves if isinstance(x, Value)), device)
            leaves = [from_data(operation, x, None, device) if _is_data(x) else x for x in leaves]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Value)]
        return cls(tensors, structure, [... if isinstance(leaf, Value) else leaf for leaf in leaves])

    def holding(self, tensors: Sequence[Any]) -> Any:
        """The tree, with other tensors."""
        if len(tensors) == len(self.others):
            return self.structure.unflatten(tensors)
        remaining = iter(tensors)
        return self.structure.unflatten(next(remaining) if leaf is ... else leaf for leaf in self.others)

    def alike(self, operation: str, tree: Any, partners: Sequence[Value] = ()) -> list[Any] | None:
        """The tensors of a tree that is nested like this one, or None. A number takes its partner's dtype."""
        leaves = trees.subtrees(self.structure, tree)
        if leaves is None:
            return None
        found: list[Any] = []
        for own, leaf in zip(self.others, leaves):
            if own is ... and not isinstance(leaf, Value) and _is_data(leaf):
                like = (partners or self.tensors)[len(found)]
                leaf = from_data(operation, leaf, like.dtype if type(leaf) in NUMBERS else None, like.device)
            if own is ... and isinstance(leaf, Value):
                found.append(leaf)
            elif own is ... or not (own is leaf or (type(own) is str and own == leaf)):
                return None
        return found


def _is_data(leaf: Any) -> bool:
    return type(leaf) in NUMBERS or isinstance(leaf, (np.ndarray, np.generic))


def stand_in(capture: NestedCapture, like: Value, sliced: bool = False) -> Any:
    """A tensor for a new input of the body: one like `like`, or like a slice along its first axis.

    It is on the same tape, so that dropout acts and a lost gradient raises just as in a Python loop.
    """
    axes = axes_of(like.shape[1:]) if sliced else like._axes
    origin = like._origin if like._origin is None or like._origin.is_lost else CONSTANT
    node = capture.input_like(Node(axes.plain, like.dtype, like.device))
    return new_value(node, axes, like._tape, origin, None, like._notes)


def edited(capture: NestedCapture) -> list[Free]:
    """The tensors from outside that the body has edited."""
    return [capture.free[key] for key in capture.edits]


def drawn_for_all_rounds(capture: NestedCapture, length: int, reverse: bool) -> list[Value]:
    """Each of the body's random draws, stacked. They are sampled round by round, as a Python loop would."""
    nodes, samples = list(capture.draws), list(capture.draws.values())
    if (run := dry.get()) is not None:
        return [adopt(run.blank((length, *x.shape), x.dtype, x.device)) for x in nodes]
    waiting = _Waiting()

    def stacked(number: int) -> np.ndarray:
        if number == 0:
            rows = [[sample() for sample in samples] for _ in range(length)][:: -1 if reverse else 1]
            for at, node in enumerate(nodes):
                stack = np.array([row[at] for row in rows], node.dtype)
                waiting.stacks[at].append(stack.reshape(length, *node.shape))
        return waiting.stacks[number].popleft()

    return [
        draw(functools.partial(stacked, number), axes_of((length, *node.shape)), node.dtype, node.device)
        for number, node in enumerate(nodes)
    ]


class _Waiting(threading.local):
    """The stacks that have been sampled and not yet asked for. A `vmap` asks for several of each."""

    def __init__(self) -> None:
        self.stacks: dict[int, collections.deque[np.ndarray]] = collections.defaultdict(collections.deque)


def is_on_live_tape(value: Value) -> bool:
    """Whether `value` has a tape that `backward()` has not spent."""
    return isinstance(value._tape, GradientTape) and not value._tape.spent


def bind(
    primitive: MultiPrimitive,
    capture: NestedCapture,
    operands: Sequence[Operand],
    bodies: tuple[Graph, ...],
    outputs: Sequence[Value],
    params: Mapping[str, Any],
) -> list[Any]:
    """Call `primitive` on tensors, such that tapes see only the paths that the bodies have.

    `outputs` are the tensors that the bodies gave.
    """
    tensors, carries = list(map(as_value, operands)), params.get("carries", 0)
    every_output = [True] * len(bodies[0].outputs)
    # The bodies may have detached an operand that is on a spent tape, or whose gradient has been lost.
    joins, _ = required(bodies, every_output, carries, undetached)
    matters, _ = required(bodies, every_output, carries, differentiable)
    tensors = [
        x if (joins[at] if x._tape is not None else matters[at]) else detached(x)
        for at, x in enumerate(tensors)
    ]
    # A tape that began inside goes on outside.
    taped = [y for y in outputs if is_on_live_tape(y)]
    if taped and not any(x._tape is not None for x in tensors):
        tensors = [
            on_one_tape(capture.name, x, *taped)[0] if joins[at] else x for at, x in enumerate(tensors)
        ]
    for tape in {x._tape for x in tensors if x._tape is not None}:
        records = tape._live(primitive.name)
        while records and records[-1][0] > capture.first_id and type(records[-1][5]) is Node:
            if capture.is_outside(records[-1][5]):
                break
            records.pop()  # Made while the body was captured. The one record of `primitive` replaces them.
    results = primitive(*tensors, bodies=bodies, **params)
    if in_nested_capture():
        return results
    followed = [
        x._tape is not None or x._origin not in (None, CONSTANT) or isinstance(x._data, Box) for x in tensors
    ]
    _, attached = affected(bodies, followed, carries, undetached)
    return [y if stays else detached(y) for y, stays in zip(results, attached)]


def run_once(
    primitive: MultiPrimitive,
    capture: NestedCapture,
    operands: Sequence[Value],
    branches: Sequence[tuple[Graph, dict[int, Node]]],
    outputs: Sequence[Value],
    params: Mapping[str, Any],
) -> list[Any]:
    """`bind` for graphs that do not repeat, each with the edits that it made. Those become outputs of all."""
    keys, count = (
        list(dict.fromkeys(key for _, edits in branches for key in edits)),
        len(branches[0][0].outputs),
    )
    for body, edits in branches:
        body.inputs += [free.input for free in capture.free.values()]
        body.outputs += [edits.get(key) or capture.free[key].input for key in keys]
    operands = [*operands, *(free.operand for free in capture.free.values())]
    results = bind(primitive, capture, operands, tuple(body for body, _ in branches), outputs, params)
    write_back(capture.name, [capture.free[key] for key in keys], results[count:])
    return results[:count]


def write_back(operation: str, targets: Sequence[Free], results: Sequence[Value]) -> None:
    """Make the body's edits, now that their results exist outside it."""
    for (target, _), result in zip(targets, results):
        if isinstance(result._data, Box) and not isinstance(target._data, Box):
            raise TapeError(
                f"{operation}: inside {result._data.level.name}, the function cannot edit a tensor from "
                "outside, such as running statistics; return the new value, or call model.eval() first"
            )
        if result._tape is not None and hasattr(target, "requires_grad"):
            raise CaptureError(
                f"{operation}: the function edits a parameter while a tape from outside follows it; "
                "call trace() and backward() inside the function"
            )
        replace(target, detached(result) if result._tape is not None else result)


def named_like(result: Value, inner: Value, lead: tuple[int, ...] = ()) -> Any:
    """`result` with the axis names that the body gave it, behind the sizes `lead`."""
    named = relabel(result, axes_of((*lead, *inner.shape)))
    named._notes = inner._notes
    return named
