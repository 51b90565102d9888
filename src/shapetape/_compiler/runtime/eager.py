"""Native kernels for the large operations of eager mode.

Whether an operation is large depends on its operands alone, and so do the last digits of its result. A new
shape takes the plan and the code of similar ones, which costs about as much as running a small kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._compiler.runtime.outline import Splitter
from shapetape._compiler.runtime.pool import writable
from shapetape._core.contents import as_value, owns_array
from shapetape._core.dispatch import payload
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.value import Value
from shapetape._devices.dtypes import is_real
from shapetape._kernels.cpu.runtime.threads import get_num_threads
from shapetape._primitives.indexing import ScatteredRows, gather, summed_rows
from shapetape._tensor.conversion import converted

if TYPE_CHECKING:
    from shapetape._compiler.runtime.single import Rule, SingleCall, SingleCalls

# Signatures: enough for a model's operations at a few hundred lengths.
CACHE_SIZE = 8192
_MOST_GRAPHS = 2048

# Rules and kernels do better with a number such as 0, 1 or 2 if they know it.
_BAKED = frozenset(half / 2 for half in range(-8, 9))
_LARGEST_HALF = 65504

_UNKNOWN: Any = object()


class KernelCache:
    """Compiled calls by operation and signature. None stands for one that is left to NumPy."""

    def __init__(self) -> None:
        # When it is full it becomes `_older`, from which those that are still in use come back.
        self.entries: dict[Hashable, SingleCall | None] = {}
        self._older: dict[Hashable, SingleCall | None] = {}
        self._settings: dict[Hashable, Hashable] = {}
        self._calls: SingleCalls | None = None

    def run(
        self,
        rule: Rule,
        operation: Hashable,
        settings: Hashable,
        operands: Sequence[Operand],
        updated: int = 0,
    ) -> Sequence[Any] | None:
        """The results of `rule(operation, settings, *operands)`, or None.

        A rule that gives the new contents of the last `updated` operands does not run yet. Its one result is
        the call that overwrites them.
        """
        signature: list[Hashable] = [rule, operation, settings, get_num_threads()]
        arrays = []
        for x in operands:
            if type(x) is np.ndarray:
                signature += x.shape, x.strides, x.dtype
                arrays.append(x)
            elif type(x) in NUMBERS:
                signature.append(repr(x))  # Keeps 0.0 apart from -0.0, and NaN equal to itself.
            else:
                return None
        key = tuple(signature)
        call = self.entries.get(key, _UNKNOWN)
        if call is _UNKNOWN:
            call = self._older.get(key, _UNKNOWN)
            if call is _UNKNOWN:
                call = self._maker().make(rule, operation, settings, operands, updated)
            if len(self.entries) >= CACHE_SIZE // 2:
                self.entries, self._older = {}, self.entries
            self.entries[key] = call
        if call is None:
            return None
        return [call.runner.bound(tuple(arrays))] if updated else call(tuple(arrays))

    def first_equal(self, settings: Hashable) -> Hashable:
        """One object for equal settings. Graphs in them are captured anew each time, and hash by identity."""
        splitter = Splitter()
        if len(self._settings) >= _MOST_GRAPHS:
            self._settings = {}
        return self._settings.setdefault((splitter.outline(settings), *splitter.numbers), settings)

    def _maker(self) -> SingleCalls:
        if self._calls is None:
            from shapetape._compiler.runtime.single import SingleCalls  # Loads LLVM.

            self._calls = SingleCalls()
        return self._calls


cache = KernelCache()


def forward(primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Any:
    """The result of a primitive, or None if NumPy has to do the work."""
    results = cache.run(_apply, primitive, tuple(params.items()), _numbers_as_arrays(operands))
    return None if results is None else results[0]


def _apply(primitive: Primitive, params: Any, *operands: Operand) -> list[Operand]:
    return [primitive(*operands, **dict(params))]


def nested(
    primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]
) -> Sequence[Any] | None:
    """The results of a primitive that holds graphs, or None."""
    return cache.run(_apply_several, primitive, cache.first_equal(tuple(params.items())), operands)


def _apply_several(primitive: Primitive, params: Any, *operands: Operand) -> Sequence[Operand]:
    return list(primitive(*operands, **dict(params)))


def backward(
    primitive: Primitive, needed: Sequence[bool], operands: Sequence[Operand], params: Mapping[str, Any]
) -> Sequence[Any]:
    """What the pullback of a primitive gives for these operands: its cotangent, its result and its own."""
    settings = tuple(needed), tuple(params.items())
    if primitive is gather:  # Its cotangent may be sparse, and else is one large primitive.
        return _pull_back(primitive, settings, *operands)
    results = cache.run(_pull_back, primitive, settings, _numbers_as_arrays(operands))
    return results or _pull_back(primitive, settings, *operands)


def _pull_back(primitive: Primitive, settings: Any, *operands: Operand) -> Sequence[Operand | None]:
    assert primitive.pullback is not None
    needed, params = settings
    return primitive.pullback(needed, *operands, **dict(params))


def prepare_update(
    change: Callable[..., Sequence[Value]],
    settings: Hashable,
    gradient: np.ndarray | ScatteredRows,
    factors: Sequence[float],
    targets: Sequence[Value],
) -> Callable[[], object] | None:
    """The call that gives `targets` the values of `change(settings, gradient, *factors, *targets)`, or None.

    It writes in place and cannot fail. Half precision is computed in single.
    """
    precision = np.promote_types(gradient.dtype, np.float32)

    for target in targets:
        owned = owns_array(target)
        target._data = writable(target._data, owned)
    others = [*[np.array(x, precision) for x in factors], *[x._data for x in targets]]
    if isinstance(gradient, ScatteredRows):
        options = settings, len(others)
        calls = cache.run(_update_rows, change, options, [*gradient.parts, *others], len(targets))
    else:
        calls = cache.run(_update, change, (settings, precision), [gradient, *others], len(targets))
    return None if calls is None else calls[0]


def _update(change: Callable[..., Sequence[Value]], options: Any, *operands: Operand) -> list[Operand]:
    settings, precision = options
    results = change(settings, *[converted(as_value(x), precision) for x in operands])
    return [payload(converted(result, x.dtype)) for result, x in zip(results, operands[-len(results) :])]


def _update_rows(
    change: Callable[..., Sequence[Operand]], options: Any, *operands: Operand
) -> Sequence[Operand]:
    """The compiler sees where the gradient comes from, and so moves only those rows."""
    settings, others = options
    return change(settings, summed_rows(operands[-1].shape[0], *operands[:-others]), *operands[-others:])


def _numbers_as_arrays(operands: Sequence[Operand]) -> Sequence[Operand]:
    """Numbers beside real arrays become arrays too, so that a new value needs no new kernel."""
    for position, x in enumerate(operands):
        if type(x) in NUMBERS and x not in _BAKED and abs(x) <= _LARGEST_HALF:
            real = [y.dtype for y in operands if type(y) is np.ndarray and is_real(y.dtype)]
            if real:
                operands = [*operands[:position], np.array(x, real[-1]), *operands[position + 1 :]]
    return operands
