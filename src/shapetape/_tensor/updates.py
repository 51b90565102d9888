"""State that lasts from step to step, as optimisers and modules keep it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from shapetape._core import offload
from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt
from shapetape._core.context import trace_context, tracing
from shapetape._core.primitive import DIRECT
from shapetape._core.value import Value, new_value
from shapetape._devices import Array, run_on
from shapetape._devices.dtypes import FLOAT16
from shapetape._tensor.conversion import converted, moved
from shapetape._tensor.methods.editing import assign

# What NumPy spends on each element of each tensor that a rule updates. See `Primitive.work`.
_COST_PER_TARGET = 4

_data_of = operator.attrgetter("_data")

Rule = Callable[..., Sequence[Any]]
# The tensors to update, the array of the gradient, and factors that are numbers or scalar tensors.
Update = tuple[Sequence[Value], Array, Sequence[Any]]


def rewrite(rule: Rule, settings: Hashable, updates: Iterable[Update]) -> None:
    """Give each update's targets the values of `rule(settings, gradient, *factors, *targets)`.

    The rule is element-wise arithmetic, so it runs on tensors, or several times faster on bare host arrays.
    Half precision is computed in single.
    """
    untraced = trace_context.get() is None
    small = []
    for update in updates:
        targets, array, factors = update
        if not (untraced and type(array) is np.ndarray and array.ndim and array.itemsize > FLOAT16.itemsize):
            _rewrite_tensors(rule, settings, update)
            continue
        work = _COST_PER_TARGET * len(targets) * array.size
        if work < offload.LARGE or not offload.native().update(rule, settings, array, factors, targets, work):
            small.append(update)
    DIRECT.copy().run(_rewrite_arrays, rule, settings, small)


def _rewrite_arrays(rule: Rule, settings: Hashable, updates: Iterable[Update]) -> None:
    for targets, array, factors in updates:
        for target, result in zip(targets, rule(settings, array, *factors, *map(_data_of, targets))):
            target._data = result


def _rewrite_tensors(rule: Rule, settings: Hashable, update: Update) -> None:
    targets, array, factors = update
    gradient = new_value(array, targets[0]._axes)
    dtype = np.promote_types(gradient.dtype, np.float32)
    operands = [
        converted(moved(x, gradient.device), dtype) if isinstance(x, Value) else x
        for x in (gradient, *factors, *targets)
    ]
    for target, result in zip(targets, rule(settings, *operands)):
        assign("step", target, result)


def readable(value: Value) -> Any:
    """The array of a host tensor, to compute with but not to keep; the tensor itself in a trace context."""
    return value._data if trace_context.get() is None and type(value._data) is np.ndarray else value


def lasting_zeros(shape: Sequence[int], dtype: np.dtype, device: str) -> Any:
    """Zeros that exist at once, even under capture, and that take no memory until they are written."""
    axes = axes_of(shape)
    with tracing(None, ()):
        return adopt(run_on(device, lambda xp: xp.zeros(axes.plain, dtype)), axes)


def relocate(value: Value, dtype: np.dtype, device: str) -> None:
    """Move or convert `value` in place, keeping its id. It happens at once, even under capture."""
    with tracing(None, ()):
        value._data = converted(moved(value, device), dtype)._data
