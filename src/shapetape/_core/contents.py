"""Putting arrays into tensors and taking them out, under capture too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from shapetape._core.axes import Axes, axes_of
from shapetape._core.context import EAGER, SymbolicArray, current_capture, trace_context
from shapetape._core.dispatch import LEAKED, holds_no_data, payload
from shapetape._core.errors import CaptureError, TapeError
from shapetape._core.origins import CONSTANT
from shapetape._core.references import unshared
from shapetape._core.value import Box, Value, new_value
from shapetape._devices import Array, transfer
from shapetape._devices.hollow import Hollow, dry, dry_run_for

_Value = TypeVar("_Value", bound=Value)


def adopt(array: Array, axes: Axes | None = None) -> Any:
    """A new tensor that takes over `array`, of a supported dtype, which nobody may change afterwards."""
    if (run := dry.get()) is not None and type(array) is not Hollow:
        array = run.hollow(array)
    capture = current_capture()
    return new_value(array if capture is None else capture.constant(array), axes or axes_of(array.shape))


def composite(name: str, x: Value, axes: Axes, /, **params: Any) -> Any:
    """The result of an operation of many primitives as one node, if a capture wants it whole; else None.

    `export` does, for those that ONNX has an operator for. Such a node has no derivative.
    """
    record = getattr(current_capture(), "composite", None)
    if record is None or x._tape is not None or isinstance(x._data, Box) or holds_no_data(x):
        return None
    symbol = record(name, [payload(x)], params)
    return symbol and new_value(symbol, axes, None, x._origin)


def as_value(operand: Any) -> Any:
    """A tensor for what a rule returned, which may be a bare array or symbol."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, SymbolicArray):
        return new_value(operand, axes_of(map(int, operand.shape)), None, CONSTANT)
    return as_constant(adopt(operand))


def as_constant(value: _Value) -> _Value:
    """Mark a new tensor as made of numbers alone: what it and a parameter make can still join a tape."""
    value._origin = CONSTANT
    return value


def draw(sample: Callable[[], np.ndarray], axes: Axes, dtype: np.dtype, device: str) -> Any:
    """A new tensor from `sample()`, a fresh host array. A compiled function draws again at every call."""
    capture, _, for_each_slice = trace_context.get() or EAGER
    if for_each_slice is not None:
        return for_each_slice(sample, axes, dtype, device)
    if capture is not None:
        return new_value(capture.draw(sample, axes.plain, dtype, device), axes)
    if (run := dry.get()) is not None and not run.follows(axes.plain, dtype):
        return new_value(run.blank(axes.plain, dtype, device), axes)
    return adopt(transfer(sample(), device), axes)


def concrete(value: Value, operation: str) -> Array:
    """The device array of `value`, for Python to read but not to change. A dry run gives placeholders."""
    array = device_array(value, operation)
    return dry_run_for(operation).readable(array) if type(array) is Hollow else array


def device_array(value: Value, operation: str) -> Array:
    """Like `concrete`, but in a dry run it may be a `Hollow`."""
    data = payload(value)
    if isinstance(data, Box):
        if not data.transparent:
            raise TapeError(
                f"{operation}: inside {data.level.name} a tensor stands for a whole batch and has no single "
                "value; choose with st.where, or read it outside"
            )
        return device_array(data.inner, operation)
    if not isinstance(data, SymbolicArray):
        return data
    capture = current_capture()
    if capture is None:
        raise CaptureError(f"{operation}: {LEAKED}")
    return capture.peek(data)


def replace(target: Value, source: Value) -> None:
    """Give `target` the contents of `source`, which has its shape and dtype. The id stays."""
    data = payload(source)
    capture = current_capture()
    if capture is not None and isinstance(data, SymbolicArray) and capture.is_outside(target._data):
        capture.write(target, data)
    else:
        hold(target, data)


def hold(value: Value, data: Any) -> None:
    """Give an existing tensor `data`. A capture learns of each tensor that holds one of its symbols."""
    if (run := dry.get()) is not None:
        run.before_edit(value)
    value._data = data
    if isinstance(data, SymbolicArray):
        data.held_by(value)


def owns_array(value: Value) -> bool:
    """Whether nothing but `value` can see its array, so that writing in place is safe during this turn."""
    array = next(unshared((value._data,), holders=1), None)
    if array is None:
        return False
    if type(array) is not np.ndarray:
        return array.base is None
    if not array.flags.carray:
        return False
    memory = array if array.base is None else next(unshared((array.base,), holders=1), None)
    return type(memory) is np.ndarray and bool(memory.flags.owndata)
