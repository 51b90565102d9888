"""Watching operations as they run."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from shapetape._core.context import EAGER, current_observers, trace_context, tracing, within
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.user_code import users_line
from shapetape._core.value import Record, Value
from shapetape._devices import Array, read_only
from shapetape._display.text import shape_text, visible_array
from shapetape._primitives.several import Bundle

_Observer = TypeVar("_Observer", bound=Callable[["Event"], object])


@dataclass(frozen=True)
class Event:
    """One primitive operation that has run. `inputs` and `result` are read-only arrays, or numbers.

    In a backward pass, `derivative_of` names the operation whose derivative this is a step of, and
    `filename` and `line` say where in the user's code that operation ran.
    """

    name: str
    inputs: tuple[Any, ...]
    result: Any
    derivative_of: str | None
    filename: str
    line: int

    def __str__(self) -> str:
        inputs = ", ".join(repr(x) if type(x) in NUMBERS else shape_text(x.shape) for x in self.inputs)
        backward = f" in the backward pass of {self.derivative_of}" if self.derivative_of else ""
        place = f"{self.filename}:{self.line}"
        return f"{self.name}({inputs}) -> {shape_text(self.result.shape)}{backward} at {place}"


@contextlib.contextmanager
def on(observer: _Observer) -> Iterator[_Observer]:
    """Call `observer` with an `Event` after each operation in the block, in this thread alone.

    Compiled functions run uncompiled inside the block, so that it sees their operations too.

    >>> with st.on(st.OperationLog()) as log:
    ...     y = st.tensor([1.0, 2.0]).exp().sum()
    >>> [event.name for event in log.events]
    ['exp', 'sum']
    """
    if not callable(observer):
        raise TypeError(f"on: expected a function of an Event, not {type(observer).__name__}")
    with within((trace_context.get() or EAGER)._replace(observers=(*current_observers(), _Relay(observer)))):
        yield observer


class OperationLog:
    """An observer that keeps every event, and with them their arrays. It prints one line for each."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def __call__(self, event: Event) -> None:
        self.events.append(event)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.events))


class NanFinder:
    """An observer that raises `FloatingPointError` at the first NaN, forward or backward.

    >>> with st.on(st.NanFinder()):
    ...     st.tensor([-1.0]).log()
    Traceback (most recent call last):
    FloatingPointError: log made a NaN: log((1,)) -> (1,) at ...
    """

    def __call__(self, event: Event) -> None:
        if _has_nan(event.result):
            verb = "was given" if any(map(_has_nan, event.inputs)) else "made"
            culprit = f"the derivative of {event.derivative_of}" if event.derivative_of else event.name
            raise FloatingPointError(f"{culprit} {verb} a NaN: {event}")


def _has_nan(x: Any) -> bool:
    return bool(x != x if type(x) in NUMBERS else (x != x).any())


class _Relay:
    """Turns what the core reports into events."""

    def __init__(self, observer: Callable[[Event], object]) -> None:
        self.observer = observer
        self.record: Record | None = None
        # Where each result that is still alive was computed, by the `id` of its array.
        self.places: dict[int, tuple[weakref.ref[Any], tuple[str, int]]] = {}

    def operation(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any], result: Array
    ) -> None:
        place = self._place_of(self.record[5]) if self.record else users_line()
        key, places = id(result), self.places
        places[key] = weakref.ref(result, lambda _: places.pop(key, None)), place
        inputs = tuple(x if type(x) in NUMBERS else read_only(x) for x in operands)
        event = Event(primitive.name, inputs, read_only(result), self.record and self.record[1].name, *place)
        with tracing(None, ()):  # The observer may use tensors itself.
            self.observer(event)

    def differentiating(self, record: Record | None) -> None:
        self.record = record

    def _place_of(self, result: Any) -> tuple[str, int]:
        result = result[0] if type(result) is Bundle else result
        found = self.places.get(id(visible_array(result) if isinstance(result, Value) else result))
        return found[1] if found else users_line()
