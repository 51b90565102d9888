"""Collecting the loops and calls that a graph is lowered to."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from shapetape._compiler.lower.operations import (
    ArrayCall,
    Call,
    Constant,
    Counting,
    Loop,
    Lowered,
    Nested,
    Plan,
    compacted,
)
from shapetape._devices import Array, run_on
from shapetape._graph.graph import Graph
from shapetape._kernels.sizes import alike, fixed, lift
from shapetape._kernels.specs.access import Access, Epilogue, Store
from shapetape._kernels.specs.expression import input_
from shapetape._kernels.specs.view import Buffer, Shape, View, dense_strides
from shapetape._primitives.layout import with_size

# A smaller array is cleared whole: kernels for its margins would cost more to compile than they save.
_CLEARED_WHOLE = 1 << 17


class Unsupported(Exception):
    """The back end has no kernel for a kernel spec."""


def access_of(view: View, slot: int) -> Access:
    """How a kernel reaches `view`, given a pointer to its first element."""
    return Access(slot, view.dtype, view.strides)


def _one_element(value: float, dtype: np.dtype, device: str) -> Array:
    return run_on(device, lambda xp: xp.full(1, value, dtype))


def _borders(whole: View, before: Shape, after: Shape) -> Iterator[View]:
    """Views that cover the margins. Two opposite ones of equal width are one view, and so one kernel."""
    for axis, (low, high) in enumerate(zip(before, after)):
        distance = (whole.shape[axis] - high) * whole.strides[axis]
        first, second = (with_size(whole.shape, axis, width) for width in (low, high))
        if low == high:
            yield View(whole.buffer, (2, *first), (distance, *whole.strides))
        else:
            yield from (
                View(whole.buffer, first, whole.strides),
                View(whole.buffer, second, whole.strides, distance),
            )


class LoweringContext:
    """The `Planner` that rules see. `kinds` are the classes of kernel spec that the back end runs."""

    def __init__(
        self, device: str, kinds: Collection[type], plan_body: Callable[[Graph], Plan] | None = None
    ) -> None:
        self.lowered = Lowered()
        self.device = device
        # What explain() calls the operations that are added next.
        self.label = ""
        self._kinds, self._plan_body = kinds, plan_body
        self._last_effect: int | None = None
        self._copies: dict[Hashable, View] = {}
        self._kernels: dict[Hashable, Sequence[View]] = {}

    def allocate(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> View:
        return View(Buffer(math.prod(shape), dtype), shape, dense_strides(shape, order))

    def arranged(self, view: View, order: Sequence[int] | None = None) -> View:
        if view.is_dense(order):
            return view
        key = (view, dense_strides(view.shape, order))
        if key not in self._copies:
            self._copies[key] = self.allocate(view.shape, view.dtype, order)
            self.copy(view, self._copies[key])
        return self._copies[key]

    def reshaped(self, view: View, shape: Shape) -> View:
        """`view` in another shape, copied if no strides can give it."""
        result = view.reshaped(shape) or self.arranged(view).reshaped(shape)
        assert result is not None
        return result

    def padded(self, view: View, before: Shape, after: Shape, order: Sequence[int] | None = None) -> View:
        if not any((*before, *after)):
            return self.arranged(view, order)
        shape = tuple(map(sum, zip(before, view.shape, after)))
        key = (view, before, shape, dense_strides(shape, order))
        if key not in self._copies:
            whole = self._copies[key] = self.allocate(shape, view.dtype, order)
            if fixed(whole.size) is not None and whole.size < _CLEARED_WHOLE:
                self.assemble(whole, [(view, whole.window(before, view.shape))])
            else:
                for border in _borders(whole, before, after):
                    self.clear(border)
                self.copy(view, whole.window(before, view.shape))
        return self._copies[key]

    def kernel(
        self, describe: Callable[..., Hashable], reads: Sequence[View], writes: Sequence[View]
    ) -> Sequence[View]:
        spec = describe(*(access_of(view, slot) for slot, view in enumerate((*reads, *writes))))
        self.require(type(spec))
        key = (spec, *reads)
        if key not in self._kernels:
            self.call(describe, reads, writes)
            self._kernels[key] = writes
        return self._kernels[key]

    def kernel_with_epilogue(
        self, describe: Callable[..., Hashable], reads: Sequence[View], result: View
    ) -> None:
        plain = Epilogue((), (Store(access_of(result, len(reads)), input_(0, result.dtype)),))
        self.require(type(describe(*(access_of(view, slot) for slot, view in enumerate(reads)), plain)))
        self.call(describe, reads).result = result

    def call(
        self,
        describe: Callable[..., Hashable] | ArrayCall | Nested,
        reads: Sequence[View],
        writes: Sequence[View] = (),
        has_effect: bool = False,
    ) -> Call:
        """Add a call. It follows every earlier effect, as it may trust indices that one has checked."""
        reads = list(map(self.in_memory, reads))
        call = Call(self.next_number, self.label, describe, reads, writes, has_effect=has_effect)
        self.lowered.operations.append(call)
        if self._last_effect is not None:
            self.lowered.orderings.append((self._last_effect, call.number))
        if has_effect:
            self._last_effect = call.number
        return call

    @property
    def next_number(self) -> int:
        return len(self.lowered.operations)

    def loop(self, loop: Loop, order: Sequence[int] | None = None, after: int | None = None) -> None:
        """Add a loop, with its axes nested in `order`, by default that of its target."""
        axes = loop.target.order if order is None else order
        if list(axes) != sorted(axes):
            loop = loop.with_views(lambda view: view.permuted(axes))
        self.lowered.operations += compacted([loop])
        if after is not None:
            self.lowered.orderings.append((after, loop.number))

    def copy(self, source: View, target: View, after: int | None = None) -> None:
        """Add a loop that copies."""
        if target.size:
            self.loop(
                Loop(self.next_number, "copy", "map", target, (source,), input_(0, source.dtype)), after=after
            )

    def filled(self, shape: Shape, dtype: np.dtype, value: float) -> View:
        """A view that is `value` everywhere."""
        array = lift(_one_element, value, dtype, self.device)
        return View(Constant(1, dtype, array), shape, (0,) * len(shape))

    def clear(self, whole: View) -> int:
        """Add a loop that writes zeros, and return its number."""
        self.copy(self.filled(whole.shape, whole.dtype, 0), whole)
        return self.next_number - 1

    def assemble(self, whole: View, pieces: Sequence[tuple[View, View]]) -> None:
        """Copy each piece to its window of `whole`, and make the rest zero."""
        cleared = None if alike(sum(piece.size for piece, _ in pieces), whole.size) else self.clear(whole)
        for piece, window in pieces:
            self.copy(piece, window, cleared)

    def in_memory(self, view: View) -> View:
        """`view`, or an equal one, that a pointer can reach."""
        buffer = view.buffer
        if not isinstance(buffer, Counting):
            return view
        if buffer not in self._copies:
            self._copies[buffer] = self.allocate((buffer.size,), buffer.dtype)
            self.copy(View(buffer, (buffer.size,), (1,)), self._copies[buffer])
        return replace(view, buffer=self._copies[buffer].buffer)

    def plan_body(self, body: Graph) -> Plan:
        """The plan of a nested graph, on row-major arrays of its own."""
        self.require(Nested)
        assert self._plan_body is not None
        return self._plan_body(body)

    def require(self, kind: type) -> None:
        """Raise `Unsupported` unless the back end runs this class of kernel spec."""
        if kind not in self._kinds:
            raise Unsupported
