"""Native kernels for the large operations of eager mode: which exist, and when a new one is worth making.

A kernel rounds otherwise than NumPy, so waiting for an operation to become hot would make a second run
differ from the first. Instead the first signatures are compiled at once. Past those, each further kernel
must be earned by work done, and NumPy serves meanwhile. So shapes that keep changing cost a bounded wait,
and then a small share of the time.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._compiler.runtime.pool import writable
from shapetape._core.contents import as_value, owns_array
from shapetape._core.dispatch import payload
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.value import Value
from shapetape._devices.dtypes import is_real
from shapetape._kernels.cpu.runtime.threads import get_num_threads
from shapetape._tensor.conversion import converted

if TYPE_CHECKING:
    from shapetape._compiler.runtime.single import Rule, SingleCall

CACHE_SIZE = 1024
# Enough to train a ResNet-50, in all and for any one operation.
FREE_KERNELS, FREE_KERNELS_EACH = 128, 24
# The work that earns a kernel: at least five times as long in NumPy as compiling takes.
PRICE = 1 << 32

# Rules and kernels do better with a number such as 0, 1 or 2 if they know it.
_BAKED = frozenset(half / 2 for half in range(-8, 9))
_LARGEST_HALF = 65504


@dataclass(slots=True)
class _Entry:
    call: SingleCall | None
    allowance: Allowance
    last_used: int = 0


class Allowance:
    """How many kernels may be made: `limit` at once, and one more for each `PRICE` of work done since."""

    __slots__ = ("_limit", "credit")

    def __init__(self, limit: int) -> None:
        self._limit = self.credit = limit * PRICE

    def allows(self) -> bool:
        """Whether a kernel is paid for. Work is added to `credit`, but not saved up past the limit."""
        self.credit = min(self.credit, self._limit)
        return self.credit >= PRICE


class KernelCache:
    """Compiled calls by operation and signature, and what may still be spent on new ones."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}
        self._overall = Allowance(FREE_KERNELS)
        self._allowances: dict[Hashable, Allowance] = collections.defaultdict(
            lambda: Allowance(FREE_KERNELS_EACH)
        )
        self._clock = itertools.count().__next__

    def run(
        self,
        operation: Hashable,
        settings: Hashable,
        rule: Rule,
        operands: Sequence[Operand],
        work: int,
        updated: int = 0,
    ) -> Sequence[Any] | None:
        """The results of `rule(*operands)`, or None. `operation` and `settings` must determine the rule.

        A rule that gives the new contents of the last `updated` operands does not run yet. Its one result is
        the call that overwrites them.
        """
        signature: list[Hashable] = [operation, settings, get_num_threads()]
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
        entry = self.entries.get(key)
        own = entry.allowance if entry else self._allowances[operation]
        own.credit += work
        self._overall.credit += work
        if entry is None:
            # Updates are of parameters, whose shapes do not keep changing.
            payers = (own,) if updated else (own, self._overall)
            if not all(payer.allows() for payer in payers):
                return None
            from shapetape._compiler.runtime.single import compile_call  # Loads LLVM.

            entry = _Entry(compile_call(rule, operands, updated), own)
            for payer in payers if entry.call else (own,):
                payer.credit -= PRICE
            self._keep(key, entry)
        entry.last_used = self._clock()
        if entry.call is None:
            return None
        return [entry.call.runner.bound(tuple(arrays))] if updated else entry.call(tuple(arrays))

    def _keep(self, key: Hashable, entry: _Entry) -> None:
        if len(self.entries) >= CACHE_SIZE:
            oldest, _ = min(self.entries.copy().items(), key=lambda item: item[1].last_used)
            self.entries.pop(oldest, None)
        self.entries[key] = entry


cache = KernelCache()


def forward(primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any], work: int) -> Any:
    """The result of a primitive, or None if NumPy has to do the work."""

    def rule(*symbols: Operand) -> list[Operand]:
        return [primitive(*symbols, **params)]

    results = cache.run(primitive, tuple(params.items()), rule, _numbers_as_arrays(operands), work)
    return None if results is None else results[0]


def backward(
    primitive: Primitive,
    needed: Sequence[bool],
    operands: Sequence[Operand],
    params: Mapping[str, Any],
    work: int,
) -> Sequence[Any]:
    """What the pullback of a primitive gives for these operands: its cotangent, its result and its own."""

    def rule(*symbols: Operand) -> Sequence[Operand | None]:
        assert primitive.pullback is not None
        return primitive.pullback(needed, *symbols, **params)

    settings = (*needed, *params.items())
    return cache.run((primitive, "backward"), settings, rule, _numbers_as_arrays(operands), work) or rule(
        *operands
    )


def prepare_update(
    change: Callable[..., Sequence[Value]],
    settings: Hashable,
    gradient: np.ndarray,
    factors: Sequence[float],
    targets: Sequence[Value],
    work: int,
) -> Callable[[], object] | None:
    """The call that gives `targets` the values of `change(settings, gradient, *factors, *targets)`, or None.

    It writes in place and cannot fail. Half precision is computed in single.
    """
    precision = np.promote_types(gradient.dtype, np.float32)

    def rule(*symbols: Operand) -> list[Operand]:
        results = change(settings, *[converted(as_value(x), precision) for x in symbols])
        return [payload(converted(result, target.dtype)) for result, target in zip(results, targets)]

    for target in targets:
        owned = owns_array(target)
        target._data = writable(target._data, owned)
    operands = [gradient, *[np.array(x, precision) for x in factors], *[x._data for x in targets]]
    calls = cache.run((change, gradient.shape), settings, rule, operands, work, len(targets))
    return None if calls is None else calls[0]


def _numbers_as_arrays(operands: Sequence[Operand]) -> Sequence[Operand]:
    """Numbers beside real arrays become arrays too, so that a new value needs no new kernel."""
    for position, x in enumerate(operands):
        if type(x) in NUMBERS and x not in _BAKED and abs(x) <= _LARGEST_HALF:
            real = [y.dtype for y in operands if type(y) is np.ndarray and is_real(y.dtype)]
            if real:
                operands = [*operands[:position], np.array(x, real[-1]), *operands[position + 1 :]]
    return operands
