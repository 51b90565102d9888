"""State that lasts from step to step, as optimisers and modules keep it."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._core import offload
from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt, as_value, hold
from shapetape._core.context import current_capture, in_nested_capture, trace_context, tracing
from shapetape._core.dispatch import detached, payload
from shapetape._core.primitive import DIRECT, NUMBERS, Spec
from shapetape._core.turns import in_turn
from shapetape._core.value import Box, Value, as_view_of, new_value
from shapetape._devices import Array, device_of, run_on
from shapetape._devices.dtypes import is_half
from shapetape._devices.hollow import dry
from shapetape._primitives import layout
from shapetape._primitives.indexing import ScatteredRows
from shapetape._primitives.several import Bundle, MultiPrimitive
from shapetape._tensor.conversion import converted, moved
from shapetape._tensor.methods.editing import assign

# What NumPy spends on each element of each tensor that a rule updates. See `Primitive.work`.
_COST_PER_TARGET = 4

# NumPy's results are held beside the old values until the step is complete. Once they outgrow the cache, even
# a small tensor is better served by a kernel that writes in place, unless it is tiny.
_STAGED_BYTES, _TINY = 1 << 21, 1 << 10

_data_of = operator.attrgetter("_data")

Rule = Callable[..., Sequence[Any]]
# The tensors to update, the array of the gradient, and factors: numbers, scalar tensors or `Element`s.
Update = tuple[Sequence[Value], Array, Sequence[Any]]


class Element(NamedTuple):
    """A factor that is one element of a vector."""

    vector: Value
    position: int


class Transaction:
    """Edits that happen together or not at all. Whatever can fail is done before `commit`.

    Use it within a turn with the tensors. A capture or a dry run computes nothing, and edits at once.
    """

    def __init__(self) -> None:
        self._targets: list[Value] = []
        self._arrays: list[Array] = []
        self._kernels: list[Callable[[], object]] = []
        self._staged_bytes = 0

    def assign(self, target: Value, source: Value) -> None:
        """Prepare to give `target` the contents of `source`, which has its shape."""
        if current_capture() is not None or dry.get() is not None:
            assign("step", target, source)
        else:
            self._targets.append(target)
            self._arrays.append(converted(source, target.dtype)._data)

    def rewrite(self, rule: Rule, settings: Hashable, updates: Iterable[Update]) -> None:
        """Prepare to give each update's targets the values of `rule(settings, gradient, *factors, *targets)`.

        The rule is element-wise arithmetic, so it runs on tensors, or several times faster on bare host
        arrays. Half precision is computed in single. If `settings.ignores_zeros`, a gradient stays sparse.
        """
        untraced = trace_context.get() is None
        small = []
        for update in updates:
            targets, array, factors = update
            if type(array) is ScatteredRows:
                is_sparse = (
                    untraced and getattr(settings, "ignores_zeros", False) and math.isfinite(offload.LARGE)
                )
                if is_sparse and (
                    kernel := offload.native().prepare_update(rule, settings, array, factors, targets)
                ):
                    self._kernels.append(kernel)
                    continue
                _, array, _ = update = targets, array.dense(), factors
            if not (untraced and type(array) is np.ndarray and array.ndim):
                self._rewrite_tensors(rule, settings, update)
                continue
            work = _COST_PER_TARGET * len(targets) * array.size
            is_worthwhile = work >= offload.LARGE or (
                self._staged_bytes > _STAGED_BYTES and array.size > _TINY
            )
            if (
                is_worthwhile
                and math.isfinite(offload.LARGE)
                and (kernel := offload.native().prepare_update(rule, settings, array, factors, targets))
            ):
                self._kernels.append(kernel)
                continue
            self._staged_bytes += len(targets) * array.nbytes
            if not is_half(array.dtype):
                small.append(update)
            else:
                self._rewrite_tensors(rule, settings, update)
        DIRECT.copy().run(self._rewrite_arrays, rule, settings, small)

    def commit(self) -> None:
        """Make every edit."""
        if (run := dry.get()) is not None:
            run.meter.stepped()
        swaps = map(setattr, self._targets, itertools.repeat("_data"), self._arrays)
        # One loop in C over functions in C. Python handles Ctrl-C only between bytecodes.
        collections.deque(itertools.chain(swaps, map(operator.call, self._kernels)), maxlen=0)

    def _rewrite_arrays(self, rule: Rule, settings: Hashable, updates: Iterable[Update]) -> None:
        for targets, array, factors in updates:
            self._arrays += rule(settings, array, *factors, *map(_data_of, targets))
            self._targets += targets

    def _rewrite_tensors(self, rule: Rule, settings: Hashable, update: Update) -> None:
        targets, array, factors = update
        positions = tuple([x.position if type(x) is Element else None for x in factors])
        operands = [array, *(x.vector if type(x) is Element else x for x in factors), *targets]
        operands = [moved(x, device_of(array)) if isinstance(x, Value) else x for x in operands]
        params: dict[str, Any] = {"rule": rule, "settings": settings, "positions": positions}
        arrays = [payload(x) if isinstance(x, Value) else x for x in operands]
        if current_capture() is None or in_nested_capture() or any(isinstance(x, Box) for x in arrays):
            results = _updated(new_value(array, targets[0]._axes), *operands[1:], **params)
        else:
            results = [new_value(x, target._axes) for x, target in zip(_update(*arrays, **params), targets)]
        for target, result in zip(targets, results):
            self.assign(target, result)


def _updated(
    *operands: Any, rule: Rule, settings: Hashable, positions: tuple[int | None, ...]
) -> Sequence[Any]:
    """The rule's results, from tensors: a gradient, a factor for each of `positions`, and the targets."""
    dtype = np.promote_types(operands[0].dtype, np.float32)
    # Converted before the slice, so that the compiler shares one conversion among all parameters.
    given = [converted(x, dtype) if isinstance(x, Value) else x for x in operands]
    for number, position in enumerate(positions, 1):
        given[number] = given[number] if position is None else given[number][position]
    return rule(settings, *given)


def _expand_update(*operands: Any, **params: Any) -> Bundle:
    tensors = [x if type(x) in NUMBERS else as_value(x) for x in operands]
    return Bundle(payload(result) for result in _updated(*tensors, **params))


def _infer_update(gradient: Any, *others: Any, positions: tuple[int | None, ...], **_: Any) -> list[Spec]:
    dtype = np.promote_types(gradient.dtype, np.float32)
    return [Spec(target.shape, dtype) for target in others[len(positions) :]]


# One node for a parameter's whole update. A step is captured again for each new length, and an optimiser's
# arithmetic would be most of its operations.
_update = MultiPrimitive(
    "update", kernel=lambda xp, *arrays, **params: _expand_update(*arrays, **params), infer=_infer_update
)
_update.expand = _expand_update


def snapshot_of(state: Mapping[str, Value]) -> dict[str, Any]:
    """The tensors detached, all from between two steps of any other thread. Tied weights stay tied."""
    copies = in_turn(
        [x._id for x in state.values()], lambda: {id(x): as_view_of(x, detached(x)) for x in state.values()}
    )
    return {name: copies[id(x)] for name, x in state.items()}


def readable(value: Value) -> Any:
    """The array of a host tensor, to compute with but not to keep; the tensor itself in a trace context."""
    return value._data if trace_context.get() is None and type(value._data) is np.ndarray else value


def lasting_zeros(shape: Sequence[int], dtype: np.dtype, device: str) -> Any:
    """Zeros that exist at once, even under capture, and that take no memory until they are written."""
    axes = axes_of(shape)
    with tracing(None, ()):
        if dry.get() is not None:
            return adopt(layout.full(shape=axes.plain, dtype=dtype, value=0, device=device), axes)
        return adopt(run_on(device, lambda xp: xp.zeros(axes.plain, dtype)), axes)


def relocate(value: Value, dtype: np.dtype, device: str) -> None:
    """Move or convert `value` in place, keeping its id. It happens at once, even under capture."""
    with tracing(None, ()):
        hold(value, converted(moved(value, device), dtype)._data)
