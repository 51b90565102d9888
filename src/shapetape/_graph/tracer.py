"""Recording what a function does to tensors, without doing it."""

from __future__ import annotations

import contextlib
import gc
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._core.context import SymbolicArray, tracing
from shapetape._core.dispatch import LEAKED
from shapetape._core.errors import UNREADABLE, CaptureError, NeedsTape
from shapetape._core.identity import next_id
from shapetape._core.origins import Origin
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.value import Box, Value
from shapetape._devices import Array
from shapetape._devices.hollow import Hollow, dry_run_for
from shapetape._graph.graph import Graph, Node, applied, constant, input_like, needed_by
from shapetape._graph.interpreter import Interpreter


class Handle(SymbolicArray):
    """A node as tensors hold it. It knows its recording, so that one that has leaked is recognised."""

    __slots__ = ("device", "dtype", "node", "recording", "shape")

    def __init__(self, node: Node, recording: Recording) -> None:
        self.shape, self.dtype, self.device = node.shape, node.dtype, node.device
        self.node = node
        self.recording = recording

    def held_by(self, value: Value) -> None:
        self.recording.holders.append(weakref.ref(value))


def _stand_in(argument: Value, handle: Handle) -> Value:
    """`argument` with other data. It keeps its class and attributes, as it may be a parameter."""
    stand_in = object.__new__(type(argument))
    for name in ("_id", "_axes", "_tape", "_origin", "_notes", *getattr(argument, "__dict__", ())):
        setattr(stand_in, name, getattr(argument, name))
    stand_in._data, stand_in._base = handle, None
    handle.held_by(stand_in)
    return stand_in


class Recording:
    """The `Capture` behind `compile`. The graph's inputs are the arguments, then the `state` it finds.

    The function gets `stand_ins` for its arguments, so that a tensor that it reaches by another route is
    state, even if the first call also passed it.
    """

    def __init__(self, arguments: Sequence[Value]) -> None:
        self.graph = Graph()
        # Tensors with a lower id were there before.
        self.first_id = next_id()
        self.state: list[Value] = []
        # The arguments that an edit has made into something computed off the tape.
        self.new_origins: dict[int, Origin | None] = {}
        # Every tensor that has been given a handle.
        self.holders: list[weakref.ref[Value]] = []
        self._arguments = arguments
        self._stand_in_of: dict[int, Value] = {}
        # By the identity of each tensor that the function reached: its input's position, and its contents.
        self._contents: dict[int, tuple[int, Node]] = {}
        for argument in arguments:
            handle = self.handle(self._input(argument))
            if id(argument) not in self._stand_in_of:
                self._stand_in_of[id(argument)] = _stand_in(argument, handle)
        self.stand_ins = [self._stand_in_of[id(argument)] for argument in arguments]

    def apply(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]
    ) -> SymbolicArray:
        sources = [x if type(x) in NUMBERS else self.node(x, primitive.name) for x in operands]
        node = applied(primitive, sources, params)
        if primitive.is_effect(params):
            self.graph.effects.append(node)
        return self.handle(node)

    def is_outside(self, data: Any) -> bool:
        return not isinstance(data, (SymbolicArray, Box))

    def read(self, value: Value) -> SymbolicArray:
        if value._tape is not None:
            raise NeedsTape("it uses a taped tensor from outside")
        _, node = self._reach(value)
        stand_in = self._stand_in_of.get(id(value))
        return self.handle(node) if stand_in is None else stand_in._data

    def write(self, value: Value, data: SymbolicArray) -> None:
        position, _ = self._reach(value)
        if id(value) in self._stand_in_of:
            self._stand_in_of[id(value)]._data = data
        else:
            self._contents[id(value)] = position, self.node(data, "copy_")

    def constant(self, array: Array) -> SymbolicArray:
        return self.handle(constant(array))

    def draw(
        self, sample: Callable[[], np.ndarray], shape: tuple[int, ...], dtype: np.dtype, device: str
    ) -> SymbolicArray:
        node = Node(shape, dtype, device)
        self.graph.draws[node] = sample
        return self.handle(node)

    def peek(self, symbol: SymbolicArray) -> Array:
        node = self.node(symbol, "reading a value")
        if any(part.primitive is None and part.array is None for part in needed_by([node])):
            raise CaptureError(UNREADABLE)
        with tracing(None, ()):
            results = Interpreter(Graph(outputs=[node])).run(())
        assert results is not None
        return results[0]

    def node(self, data: Any, operation: str) -> Node:
        """The node of a handle, or a constant for an array."""
        if not isinstance(data, SymbolicArray):
            return constant(data)
        if not isinstance(data, Handle) or data.recording is not self:
            raise CaptureError(f"{operation}: {LEAKED}")
        return data.node

    def finish(self) -> None:
        """Note the edits of arguments and state in the graph, and let go of the stand-ins."""
        final = dict(self._contents.values())
        for position, argument in enumerate(self._arguments):
            if (stand_in := self._stand_in_of.pop(id(argument), None)) is not None:
                final[position] = self.node(stand_in._data, "copy_")
                if stand_in._origin is not argument._origin:
                    self.new_origins[position] = stand_in._origin and stand_in._origin.lost
        inputs = self.graph.inputs
        self.graph.updates = {at: node for at, node in sorted(final.items()) if node is not inputs[at]}
        self.stand_ins.clear()

    def abandon(self) -> None:
        """After a failure, give data to the kept tensors that need no input, such as a cached mask."""
        for tensor in self.kept_outside():
            with contextlib.suppress(CaptureError, IndexError):
                tensor._data = self.peek(tensor._data)

    def kept_outside(self) -> list[Value]:
        """The tensors made during capture that something still holds, such as a cache filled on first use."""
        # Garbage in a cycle looks kept until it is collected.
        for generation in range(3):
            if self._living():
                gc.collect(generation)
        return self._living()

    def _living(self) -> list[Value]:
        alive = {id(x): x for holder in self.holders if (x := holder()) is not None}
        return [x for x in alive.values() if isinstance(x._data, Handle) and x._data.recording is self]

    def _reach(self, value: Value) -> tuple[int, Node]:
        if id(value) not in self._contents:
            self.state.append(value)
            self._contents[id(value)] = len(self.graph.inputs), self._input(value)
        return self._contents[id(value)]

    def _input(self, value: Value) -> Node:
        if type(value._data) is Hollow:
            dry_run_for("compile")
        self.graph.inputs.append(input_like(value._data))
        return self.graph.inputs[-1]

    def handle(self, node: Node) -> Handle:
        """A symbol for `node`."""
        return Handle(node, self)
