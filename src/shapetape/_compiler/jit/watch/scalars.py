"""Where our operations accept a scalar tensor in place of a number, so that a varying one can be an input."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.watch.kinds import words
from shapetape._compiler.jit.watch.numbers import Numbers
from shapetape._core.axes import axes_of
from shapetape._core.context import outermost_capture
from shapetape._core.precision import default_real
from shapetape._core.value import Value, new_value
from shapetape._devices import CPU, device_of
from shapetape._devices.dtypes import FLOAT64, is_real

_OPERATORS = words("__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __rtruediv__")
_ON_REALS = _OPERATORS | words(
    "__pow__ __rpow__ pow __lt__ __le__ __gt__ __ge__ maximum minimum where masked_fill lerp clamp "
    "add_ sub_ mul_ div_ lerp_ clamp_ fill_ copy_ masked_fill_"
)


def as_input(number: Any, function: str, given: Mapping[str, Any], numbers: Numbers) -> Value | None:
    """A tensor that can stand for a varying `number` among the arguments `given` to `function`, or None."""
    tensors = [x for x in given.values() if isinstance(x, Value)]
    reals = {x.dtype for x in tensors if is_real(x.dtype)}
    if outermost_capture() is None:
        return None
    if function in _ON_REALS and len(reals) == 1:
        return _drawn(numbers.take(number), reals.pop(), tensors[0].device)
    if function in _OPERATORS and isinstance(given.get("self"), Gradients):
        return _drawn(
            numbers.take(number), FLOAT64, next(map(device_of, given["self"]._arrays.values()), CPU)
        )
    if isinstance(number, int):
        return None
    if function in _OPERATORS and tensors and not reals:
        return _drawn(numbers.take(number), default_real(), tensors[0].device)
    if function == "tensor" and given.get("data") is number and given.get("dtype") is None:
        return _drawn(numbers.take(number), FLOAT64, CPU)
    if _sets_rate(function, given) and numbers.decide(_is_rate, number):
        return _drawn(numbers.take(number), FLOAT64, CPU)
    return None


def _sets_rate(function: str, given: Mapping[str, Any]) -> bool:
    """Whether this is `optimizer.lr = ...` or `group["lr"] = ...`."""
    name = given.get("name") if function == "__setitem__" else getattr(given.get("self"), "_name", None)
    return function in ("__set__", "__setitem__") and name == "lr"


def _is_rate(number: float) -> bool:
    """Any other number must reach the optimiser as it is, to be refused."""
    return bool(0 <= number < math.inf)


def _drawn(evaluate: Callable[[], Any], dtype: np.dtype, device: str) -> Value:
    """A scalar tensor that is worked out before each replay, outside any loop's body."""
    capture = outermost_capture()
    assert capture is not None
    symbol = capture.draw(lambda: np.array(evaluate(), dtype), (), dtype, device)
    scalar: Value = new_value(symbol, axes_of(()))
    return scalar
