"""What a step would cost: its parameters, its arithmetic and its memory."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shapetape._core.origins import PARAMETERS
from shapetape._core.primitive import Operand, Primitive
from shapetape._core.value import Box, Record, Value
from shapetape._devices.hollow import Hollow
from shapetape._primitives.several import Bundle

Shape = tuple[int, ...]


def _attention(q: Shape, k: Shape, v: Shape, *_: Shape) -> int:
    return math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def _matmul(y: Shape, a: Shape, _: Shape) -> int:
    """Whichever way `a` is transposed, its matrix has the result's rows times the inner size."""
    return math.prod(y[:-2]) * y[-1] * a[-2] * a[-1]


# The multiplications of each kind of product, from the shapes of its result and of its operands.
_PRODUCTS: dict[str, Callable[..., int]] = {
    "matmul": _matmul,
    "linear": lambda y, x, *_: math.prod(y) * x[-1],
    "convolve": lambda y, x, weight, *_: math.prod(y) * math.prod(weight[1:]),
    "convolve_transposed": lambda x, y, weight, *_: math.prod(y) * math.prod(weight[1:]),
    "correlate": lambda weight, x, y: math.prod(y) * math.prod(weight[1:]),
    "correlate_each": lambda weights, x, y: math.prod(y) * math.prod(weights[2:]),
    "attention": lambda y, *operands: _attention(*operands),
    # The three gradients share four products, which is twice the forward pass.
    "attention_gradient": lambda y, cotangent, *operands: 2 * _attention(*operands) // 3,
}
# These touch only as many elements as they give.
_PICKING = frozenset(("gather", "take_along"))
_FREE = frozenset(
    ("full", "iota", "move", "stop_gradient", "concat", "unslice", "replace_slice", "replace_gathered")
)


@dataclass
class Cost:
    """The dearest training step of a dry run. Without one: its dearest gradient, or else the whole run."""

    parameters: int = 0
    # Arithmetic operations, with a multiplication and an addition counted as two.
    operations: int = 0
    # The most bytes that tensors hold at once, on all devices together, in eager mode.
    peak_memory: int = 0
    span: str = "the whole run"

    def __str__(self) -> str:
        return (
            f"Parameters:   {self.parameters:,}\n"
            f"Operations:   {_with_prefix(self.operations, 'FLOP')} in {self.span}\n"
            f"Peak memory:  {_with_prefix(self.peak_memory, 'B')} in {self.span}"
        )


def _with_prefix(count: int, unit: str) -> str:
    power = min((len(str(count)) - 1) // 3, 6)
    return f"{count / 1000**power:.1f} {' kMGTPE'[power]}{unit}" if power else f"{count} {unit}"


# From the least telling to the most.
_WHOLE_RUN, _GRADIENT, _STEP = _SPANS = (Cost.span, "a forward and backward pass", "a training step")


class _Memory:
    """The bytes of one array. Its views hold it too."""

    __slots__ = ("_meter", "_size")

    def __init__(self, meter: Meter, size: int) -> None:
        self._meter, self._size = meter, size
        meter.held += size
        meter.peak = max(meter.peak, meter.held)

    def __del__(self) -> None:
        self._meter.held -= self._size


class Meter:
    """Keeps `cost` up to date. It is an `Observer`, to learn where each backward pass starts and ends."""

    def __init__(self) -> None:
        self.cost = Cost()
        self.operations = self.held = self.peak = self.backward_passes = 0
        self._parameters = self._parameters_in_use = self._most_parameters = 0
        # The count of operations at which the model was complete, and those at which the forward pass began
        # for the latest gradient and for the first of this step.
        self.built = 0
        self._gradient_began = self._step_began = math.inf
        # The parameters from before the run, by their arrays. They count once they are used.
        self._unused = {id(x._data): x for x in PARAMETERS.values()}
        self._outside: list[_Memory] = []

    def allocated(self, array: Hollow) -> Hollow:
        """`array`, which takes memory from now on."""
        array.memory = _Memory(self, math.prod(array.shape) * array.dtype.itemsize)
        array.started = self.operations
        return array

    def meets(self, arrays: Sequence[Operand]) -> None:
        """Note the operands of a primitive."""
        for array in arrays if self._unused else ():
            if (parameter := self._unused.pop(id(array), None)) is not None:
                self._count(parameter)
                self._outside.append(_Memory(self, math.prod(array.shape) * array.dtype.itemsize))

    def computed(self, primitive: Primitive, arrays: Sequence[Operand], result: Hollow) -> None:
        """Count the memory and the arithmetic of a result."""
        if primitive.is_view:
            result.memory, result.started = getattr(arrays[0], "memory", None), self.operations
            return
        self.allocated(result)
        if product := _PRODUCTS.get(primitive.name):
            self.operations += 2 * product(result.shape, *(x.shape for x in arrays))
            self._parameters_in_use = self._parameters
        elif primitive.name not in _FREE:
            touched = (result,) if primitive.name in _PICKING else (result, *arrays)
            self.operations += max(math.prod(x.shape) for x in touched)

    def made(self, parameter: Value) -> None:
        """Note a new parameter. Drawing its first values is no part of a step."""
        self._count(parameter)
        self.built = self.operations

    def stepped(self) -> None:
        """An optimiser has finished a step."""
        self._offer(_STEP, self._step_began)
        self._step_began, self.peak = math.inf, self.held

    def finish(self) -> None:
        """The run has ended."""
        self._parameters = self._parameters_in_use or self._parameters or self._most_parameters
        self._offer(_WHOLE_RUN, self.built)
        self._unused.clear()

    def operation(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any], result: Any
    ) -> None:
        pass

    def differentiating(self, record: Record | None) -> None:
        if record is not None:
            self._gradient_began = min(self._gradient_began, _started(record[5]))
        elif math.isfinite(self._gradient_began):
            self.backward_passes += 1
            self._offer(_GRADIENT, self._gradient_began)
            self._step_began, self._gradient_began = min(self._step_began, self._gradient_began), math.inf

    def _count(self, parameter: Value) -> None:
        count = math.prod(parameter._axes.plain)
        self._add_parameters(count)
        weakref.finalize(parameter, Meter._add_parameters, self, -count).atexit = False

    def _add_parameters(self, count: int) -> None:
        self._parameters += count
        self._most_parameters = max(self._most_parameters, self._parameters)

    def _offer(self, span: str, began: float) -> None:
        cost, operations = self.cost, self.operations - int(began) if math.isfinite(began) else 0
        if _SPANS.index(span) > _SPANS.index(cost.span):
            cost.span, cost.operations, cost.peak_memory = span, 0, 0
        if span == cost.span:
            cost.peak_memory = max(cost.peak_memory, self.peak)
            if operations >= cost.operations:
                cost.parameters, cost.operations = self._parameters, operations


def _started(result: Any) -> float:
    """`Hollow.started` of what a record holds, which a transform wraps in tensors."""
    if isinstance(result, (Value, Box)):
        return _started(result._data if isinstance(result, Value) else result.inner)
    if type(result) is Bundle:
        return min(map(_started, result), default=math.inf)
    return getattr(result, "started", math.inf)
