"""Capturing a function as a graph that will sit inside another: the body of a loop, or a branch."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import as_value, concrete, draw
from shapetape._core.context import (
    SymbolicArray,
    outermost_capture,
    trace_context,
    tracing,
    within,
)
from shapetape._core.dispatch import payload
from shapetape._core.errors import CaptureError
from shapetape._core.identity import next_id
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.value import Box, Value
from shapetape._devices import Array
from shapetape._devices.hollow import Hollow, dry
from shapetape._graph.graph import Graph, Node, applied, constant, input_like, needed_by
from shapetape._graph.interpreter import Evaluator


class Free(NamedTuple):
    """Something from outside that a body uses, and the input that stands for it."""

    operand: Operand
    input: Node


class NestedCapture:
    """A `Capture` whose symbols are nodes. What the function reaches outside becomes one more input.

    That may be an array, a symbol of an enclosing capture, or a tensor that an enclosing transform follows.
    Nothing happens outside while the function runs: its edits are only noted. A body that `repeats` needs new
    random draws in each round, so those are only noted too.
    """

    def __init__(self, name: str, repeats: bool = False) -> None:
        self.name, self._repeats = name, repeats
        self.outermost = outermost_capture()
        self._around = trace_context.get()
        # Tensors and levels with a lower id were there before.
        self.first_id = next_id()
        # These two are keyed by the identity of the operand.
        self.free: dict[int, Free] = {}
        self.edits: dict[int, Node] = {}
        self.draws: dict[Node, Callable[[], np.ndarray]] = {}
        self.effects: list[Node] = []
        # The inputs whose values Python has read.
        self.peeked: set[Node] = set()
        # Every tensor that has been given a node.
        self.holders: list[weakref.ref[Value]] = []
        self._own: set[Node] = set()

    def active(self) -> AbstractContextManager[None]:
        """Capture what runs inside the block."""
        return tracing(self, ())

    def input_like(self, like: Operand) -> Node:
        """A new input, with the shape, dtype and device of `like`."""
        return self.adopted([input_like(like)])[0]

    def adopted(self, nodes: list[Node]) -> list[Node]:
        """Let the function build on the nodes of an existing graph."""
        self._own.update(nodes)
        return nodes

    def node(self, operand: Operand) -> Node:
        """The node of a tensor, a symbol or an array."""
        if isinstance(operand, Value):
            with self.active():
                operand = payload(operand)
            if isinstance(operand, Box):
                raise CaptureError(
                    f"{self.name}: a tensor made inside {operand.level.name} has escaped from it"
                )
        if not isinstance(operand, SymbolicArray):
            return self.constant(operand)
        return operand if type(operand) is Node and operand in self._own else self.read(operand)

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Node:
        node = applied(primitive, [x if type(x) in NUMBERS else self.node(x) for x in operands], params)
        if primitive.is_effect(params):
            self.effects.append(node)
        self._own.add(node)
        return node

    def is_outside(self, data: Any) -> bool:
        if isinstance(data, Box):
            return data.level.depth < self.first_id
        return type(data) is not Node or data not in self._own

    def read(self, value: Operand) -> Node:
        if id(value) not in self.free:
            self.free[id(value)] = Free(value, self.input_like(value))
        return self.edits.get(id(value)) or self.free[id(value)].input

    def write(self, value: Value, data: SymbolicArray) -> None:
        self.read(value)
        self.edits[id(value)] = self.node(data)

    def constant(self, array: Array) -> Node:
        return self.adopted([constant(array)])[0]

    def draw(
        self, sample: Callable[[], np.ndarray], shape: tuple[int, ...], dtype: np.dtype, device: str
    ) -> Node:
        if not self._repeats:
            with within(self._around):
                drawn = draw(sample, axes_of(shape), dtype, device)
            return self.read(drawn)
        (node,) = self.adopted([Node(shape, dtype, device)])
        self.draws[node] = sample
        return node

    def peek(self, symbol: SymbolicArray) -> Array:
        node = self.node(symbol)
        if dry.get() is not None:  # It captures bodies that eager mode would run, and that may read values.
            return Hollow(node.shape, node.dtype, node.device)
        inputs = [x for x in needed_by([node]) if x.primitive is None and x.array is None]
        operands = {free.input: free.operand for free in self.free.values()}
        if not all(x in operands for x in inputs):
            raise self.unreadable()
        self.peeked.update(inputs)
        with within(self._around):
            arrays = [concrete(as_value(operands[x]), self.name) for x in inputs]
        with tracing(None, ()):
            return Evaluator(Graph(inputs, outputs=[node]))(arrays)[0]

    def unreadable(self) -> CaptureError:
        """The error for reading a value that changes from round to round."""
        return CaptureError(
            f"{self.name}: the body cannot read a tensor's value into Python (item, numpy, bool, if), "
            "because it is captured once for all its rounds; choose with st.cond or st.where"
        )

    def survivors(self) -> list[Value]:
        """The tensors made inside that still exist."""
        alive = {id(x): x for holder in self.holders if (x := holder()) is not None}
        return [x for x in alive.values() if type(x._data) is Node and x._data in self._own]

    def graph(self, inputs: Sequence[Node], outputs: Iterable[Operand]) -> Graph:
        """The graph of what has run since the last one was taken."""
        graph = Graph(list(inputs), outputs=list(map(self.node, outputs)), effects=self.effects)
        self.effects = []
        return graph

    def closed(self, graphs: Sequence[Graph]) -> tuple[tuple[Graph, ...], list[Operand]]:
        """The graphs, with the free inputs after their own, and the operands to pass for those."""
        if self.draws or self.edits:
            raise CaptureError(f"{self.name}: a derivative rule cannot draw random numbers or edit tensors")
        for graph in graphs:
            graph.inputs += [free.input for free in self.free.values()]
        return tuple(graphs), [free.operand for free in self.free.values()]


def captured(
    name: str, functions: Sequence[Callable[[list[Node]], Iterable[Operand]]], likes: Sequence[Operand]
) -> tuple[tuple[Graph, ...], list[Operand]]:
    """The graph of each function, on inputs like `likes`, and the further operands that they use."""
    capture = NestedCapture(name, repeats=True)
    inputs = list(map(capture.input_like, likes))
    with capture.active():
        return capture.closed([capture.graph(inputs, list(function(inputs))) for function in functions])
