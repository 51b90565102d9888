"""A captured function: primitives applied to inputs and constants."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapetape._core.context import SymbolicArray, current_capture
from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._core.value import Value
from shapetape._devices import Array, device_of
from shapetape._kernels.sizes import Size
from shapetape._primitives.layout import stop_gradient
from shapetape._primitives.several import Bundle

_number_of = operator.attrgetter("number")
_next_number = itertools.count().__next__


class Node(SymbolicArray):
    """One array of a graph: the result of a primitive, or else a constant `array`, or else an input.

    The node of a `MultiPrimitive` is a bundle: it has the `specs` of its results, which are `pick` nodes.
    A parameter may be a `Graph`, such as the body of a loop, which reaches nothing but its own inputs.

    Operands are nodes and Python numbers. A node's `number` is higher than those of its operands.
    """

    __slots__ = ("array", "device", "dtype", "number", "operands", "params", "primitive", "shape", "specs")

    def __init__(self, shape: Iterable[int], dtype: np.dtype, device: str) -> None:
        self.shape = tuple([size if isinstance(size, Size) else int(size) for size in shape])
        self.dtype = np.dtype(dtype)
        self.device = device
        self.number = _next_number()
        self.primitive: Primitive | None = None
        self.operands: Sequence[Operand] = ()
        self.params: Mapping[str, Any] = {}
        self.array: Array | None = None
        self.specs: Sequence[Spec] = ()

    @property
    def sources(self) -> list[Node]:
        """The operands that are nodes."""
        return [operand for operand in self.operands if type(operand) is Node]

    def held_by(self, value: Value) -> None:
        if (holders := getattr(current_capture(), "holders", None)) is not None:
            holders.append(weakref.ref(value))

    def detached(self) -> SymbolicArray:
        stopped: SymbolicArray = stop_gradient(self)
        return stopped


def input_like(array: Array) -> Node:
    """An input with the shape, dtype and device of `array`."""
    return Node(array.shape, array.dtype, device_of(array))


def constant(array: Array) -> Node:
    """The node that is always `array`."""
    node = input_like(array)
    node.array = array
    return node


def applied(primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Node:
    """The node for `primitive` on nodes and numbers."""
    spec: Any = primitive.infer(*operands, **params)
    devices = {x.device for x in operands if type(x) is Node}
    is_usual = len(devices) == 1 and "device" not in params
    device = devices.pop() if is_usual else params.get("device") or primitive.device_of_call(operands, params)
    node = Node(spec.shape, spec.dtype, str(device))
    node.primitive, node.operands, node.params = primitive, operands, params
    if type(spec) is Bundle:
        node.specs = spec
    return node


def needed_by(roots: Iterable[Node], given: Container[Node] = ()) -> list[Node]:
    """`roots` and everything that they are made of, operands first. It does not look behind the `given`."""
    found = set(roots)
    pending = list(found)
    while pending:
        node = pending.pop()
        for source in () if node in given else node.operands:
            if type(source) is Node and source not in found:
                found.add(source)
                pending.append(source)
    return sorted(found, key=_number_of)


@dataclass(eq=False)
class Graph:
    """What a replay computes, or one pass through the body of a loop.

    `draws` are made on the host before each replay, in order. `effects` run in order even if nothing uses
    them. `updates` holds the new contents of some inputs, by position.
    """

    inputs: list[Node] = field(default_factory=list)
    draws: dict[Node, Callable[[], np.ndarray]] = field(default_factory=dict)
    effects: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    updates: dict[int, Node] = field(default_factory=dict)
    # The last roots that were asked about, and what they need.
    _found: tuple[Sequence[Node], Sequence[Node]] = field(default=([], ()), init=False, repr=False)

    def nodes(self) -> list[Node]:
        """Every node that a replay needs, operands first."""
        roots = [*self.effects, *self.outputs, *self.updates.values()]
        if (found := self._found)[0] != roots:
            found = self._found = roots, needed_by(roots)
        return list(found[1])


def subgraph(
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    effects: Sequence[Node] = (),
    fixed: Mapping[Node, Node] = {},
) -> Graph:
    """A copy of what lies between any nodes, `inputs`, and the others. `fixed` replaces further nodes."""
    fresh = [input_like(node) for node in inputs]
    new = {**fixed, **dict(zip(inputs, fresh))}
    for node in needed_by([*outputs, *effects], new):
        if node not in new:
            new[node] = reapplied(node, new)
    return Graph(fresh, effects=[new[node] for node in effects], outputs=[new[node] for node in outputs])


def reapplied(node: Node, new: Mapping[Node, Node]) -> Node:
    """`node` on the `new` form of each of its operands."""
    if node.primitive is None:
        return node
    return applied(node.primitive, [new[x] if type(x) is Node else x for x in node.operands], node.params)
