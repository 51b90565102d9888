"""The trace context of this thread or task: the capture and the observers that see each operation."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from shapetape._devices import Array
from shapetape._devices.hollow import dry

if TYPE_CHECKING:
    from shapetape._core.primitive import Operand, Primitive
    from shapetape._core.value import Record, Value


class SymbolicArray:
    """What a capture hands out in place of an array."""

    __slots__ = ()

    shape: tuple[int, ...]
    dtype: np.dtype
    device: str

    def held_by(self, value: Value) -> None:
        """Note that this has become the data of `value`, which may outlive the capture."""

    def detached(self) -> SymbolicArray:
        """The same elements, for a tensor that no derivative passes through."""
        return self


class Capture(Protocol):
    """Records a function as a graph, instead of running it."""

    def apply(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]
    ) -> SymbolicArray:
        """Add an operation. Operands are symbols, Python numbers, or arrays (constants)."""

    def is_outside(self, data: Any) -> bool:
        """Whether a tensor that holds `data` is of the code around this capture, as with a real array."""

    def read(self, value: Value) -> SymbolicArray:
        """The contents of a tensor from outside: its last `write`, or else an input."""

    def write(self, value: Value, data: SymbolicArray) -> None:
        """Note an edit of a tensor from outside, which each replay repeats."""

    def constant(self, array: Array) -> SymbolicArray:
        """An array made during capture, the same at every replay."""

    def draw(
        self, sample: Callable[[], np.ndarray], shape: tuple[int, ...], dtype: np.dtype, device: str
    ) -> SymbolicArray:
        """An input that `sample` makes on the host before each replay, in the order of these calls."""

    def peek(self, symbol: SymbolicArray) -> Array:
        """The array behind a constant; raises `CaptureError` for any other symbol."""


class Observer(Protocol):
    """Watches primitives run on real arrays."""

    def operation(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any], result: Array
    ) -> None:
        """Called after each kernel, forward or backward."""

    def differentiating(self, record: Record | None) -> None:
        """Called before the derivative rule of `record` runs, and with None when backward ends."""


class TraceContext(NamedTuple):
    """What sees each operation."""

    capture: Capture | None
    observers: tuple[Observer, ...]
    # Takes the place of `contents.draw` inside a `vmap` that gives each slice its own random draws.
    draw: Callable[..., Value] | None = None


EAGER = TraceContext(None, ())

# None in plain eager mode, which is all that the fast path has to ask.
trace_context: ContextVar[TraceContext | None] = ContextVar("shapetape.trace_context", default=None)


def current_capture() -> Capture | None:
    """The capture in force, if any."""
    context = trace_context.get()
    return context.capture if context else None


def outermost_capture() -> Capture | None:
    """The capture of `compile`, if any, even inside the body of a loop, which has a capture of its own."""
    capture = current_capture()
    return getattr(capture, "outermost", capture)


def in_nested_capture() -> bool:
    """Whether a body is being captured. Its tensors do not show whether a transform follows them."""
    return current_capture() is not outermost_capture()


def current_observers() -> tuple[Observer, ...]:
    """The observers in force, outermost first."""
    context = trace_context.get()
    return context.observers if context else ()


def tracing(
    capture: Capture | None, observers: tuple[Observer, ...]
) -> contextlib.AbstractContextManager[None]:
    """Make these the whole trace context inside the block."""
    return within(TraceContext(capture, observers))


@contextlib.contextmanager
def within(context: TraceContext | None) -> Iterator[None]:
    """Make `context` the trace context inside the block."""
    context = context or EAGER
    token = trace_context.set(None if context == EAGER and dry.get() is None else context)
    try:
        yield
    finally:
        trace_context.reset(token)


# While `compile` captures, it takes (owner, attribute, whether that is about to be assigned).
attribute_watcher: ContextVar[Callable[[object, str, bool], None] | None] = ContextVar(
    "shapetape.attribute_watcher", default=None
)


def depends_on(owner: object, attribute: str) -> None:
    """Make a capture guard this attribute, or the value of a context variable if it is that one's `get`.

    A capture sees for itself only what users' code and layers read.
    """
    if (watcher := attribute_watcher.get()) is not None:
        watcher(owner, attribute, False)


def assigns(owner: object, attribute: str) -> None:
    """Make each replay of a capture repeat the assignment of this attribute that comes next."""
    if (watcher := attribute_watcher.get()) is not None:
        watcher(owner, attribute, True)
