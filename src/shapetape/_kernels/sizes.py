"""Sizes that are known now, but may be different the next time.

Planning a step and writing its kernels takes far longer than running it, and a new sequence length changes
little but numbers. So the compiler's own code runs once on `Size` objects in place of those numbers. A
`SizeTrace` records the arithmetic, and the outcome of every comparison as a *guard*. For other numbers that
pass the guards, the code would have taken the same path, so replaying the arithmetic gives its result.

Whatever needs a true integer, such as `range` or NumPy, *pins* a size: it adds the guard that the size has
its present value. That costs a new trace for each value, and is never wrong. To avoid it, and needless
guards, use the functions at the end of this module, which take plain numbers too.

A size hashes by identity, so a dictionary never takes it for another that is only equal by chance. Use
dictionaries keyed by sizes to save work, and never to decide what the work is.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

_Result = TypeVar("_Result")

Samples = tuple[Any, ...]


class SizeTrace:
    """A straight-line program over numbers. Each input, constant and result has a slot in `values`."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._inputs: list[int] = []
        # The result's slot, the function, the getter of its operands, and whether the step is a guard.
        self._steps: list[tuple[int, Callable[..., Any], Callable[[list[Any]], Any], bool]] = []
        self._known: dict[Hashable, Any] = {}
        self._by_samples: dict[Samples, Size] = {}

    def input(self, value: float, samples: Samples | None = None) -> Size:
        """The next input of `replay`. `samples` are its values in the calls so far, ending with this one.

        Sizes that have agreed in all those calls become one object, under a guard that they still agree.
        """
        size = Size(self, self._slot(value), value)
        self._inputs.append(size.slot)
        return size if samples is None else self._identified(size, samples)

    def close(self) -> None:
        """End the recording. A size that is used later would give a stale value, so that raises."""
        self._known = self._by_samples = None  # type: ignore[assignment]

    def replay(self, inputs: Sequence[float]) -> list[Any] | None:
        """The value of every slot for these inputs, or None if they fail a guard."""
        values = self.values.copy()
        for slot, value in zip(self._inputs, inputs):
            values[slot] = value
        try:
            for slot, function, operands, is_guard in self._steps:
                if not is_guard:
                    values[slot] = function(*operands(values))
                elif function(*operands(values)) != values[slot]:
                    return None
        except (ArithmeticError, LookupError, ValueError):
            return None
        return values

    def record(self, function: Callable[..., Any], operands: Sequence[Any], is_guard: bool) -> Any:
        """Add a step, unless it is there already. A guard gives its outcome, and any other step a size."""
        slots = [self._slot_of(operand) for operand in operands]
        key = (function, is_guard, *slots)
        if key not in self._known:
            value = function(*[self.values[slot] for slot in slots])
            slot = self._slot(value)
            # Given one slot, `itemgetter` would not return a sequence.
            wanted = slots if len(slots) > 1 else [slice(slots[0], slots[0] + 1)]
            self._steps.append((slot, function, operator.itemgetter(*wanted), is_guard))
            self._known[key] = value if is_guard else Size(self, slot, value)
        return self._known[key]

    def exact(self, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        """Record exact arithmetic, and recognise a result that has been seen before in another form."""
        key = (function, self._slot_of(left), self._slot_of(right))
        if key not in self._known:
            size = self.record(function, (left, right), False)
            columns = _samples_of(left, right)
            if columns is None or type(size.value) is not int:
                self._known[key] = size
            elif function is not operator.floordiv:
                self._known[key] = self._identified(size, tuple(map(function, *columns)))
            else:
                self._known[key] = self._quotient(size, list(zip(*columns)))
        return self._known[key]

    def _quotient(self, size: Size, pairs: Sequence[tuple[int, int]]) -> Any:
        """A division that rounds may agree with anything by chance. `rows * width // rows` is the width."""
        if not all(divisor and not dividend % divisor for dividend, divisor in pairs):
            return size
        samples = tuple(dividend // divisor for dividend, divisor in pairs)
        return size.pinned() if len(set(samples)) == 1 else self._identified(size, samples)

    def _identified(self, size: Size, samples: Samples) -> Size:
        if len(set(samples)) == 1:
            return size
        first = self._by_samples.setdefault((type(size.value), *samples), size)
        first.samples = samples
        if first is not size:
            self.record(operator.eq, (first, size), True)
        return first

    def _slot(self, value: Any) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def _slot_of(self, operand: Any) -> int:
        if type(operand) is Size:
            if operand.trace is not self:
                raise TypeError("sizes of two traces have met")
            return operand.slot
        # The representation keeps 0.0 apart from -0.0, and the type 1 from 1.0.
        key: Any = (type(operand), repr(operand) if type(operand) is float else operand)
        if key not in self._known:
            self._known[key] = self._slot(operand)
        slot: int = self._known[key]
        return slot


def _samples_of(*operands: Any) -> list[Any] | None:
    columns = [x.samples if type(x) is Size else itertools.repeat(x) for x in operands]
    return None if None in columns else columns


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[[Size, Any], Any]:
    is_exact = function in (operator.add, operator.sub, operator.mul, operator.floordiv)

    def method(self: Size, other: Any) -> Any:
        if type(other) is not Size and not isinstance(other, (int, float)):
            return NotImplemented
        if type(other) is int and type(self.value) is int:
            if (function, other, reflected) in _UNCHANGED:
                return self
            if (function, other, reflected) in _ZERO:
                return 0
        if other is self and function is operator.sub:
            return 0
        left, right = (other, self) if reflected else (self, other)
        return self.trace.exact(function, left, right) if is_exact else lift(function, left, right)

    return method


_UNCHANGED = {
    *((operator.add, 0, side) for side in (False, True)),
    *((operator.mul, 1, side) for side in (False, True)),
    (operator.sub, 0, False),
    (operator.floordiv, 1, False),
}
_ZERO = {(operator.mul, 0, False), (operator.mul, 0, True), (operator.mod, 1, False)}


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if other is self:
            return function(0, 0)
        if type(other) is not Size and not hasattr(other, "__float__"):
            return NotImplemented
        return self.trace.record(function, (self, other), True)

    return method


class Size:
    """A number in a `SizeTrace`. It is no `int`, since C code reads an `int` without leaving a trace."""

    __slots__ = ("samples", "slot", "trace", "value")
    # Makes NumPy's scalars and arrays hand over, instead of building arrays of objects.
    __array_ufunc__ = None

    def __init__(self, trace: SizeTrace, slot: int, value: Any) -> None:
        self.trace, self.slot, self.value = trace, slot, value
        self.samples: Samples | None = None

    def pinned(self) -> Any:
        """The present value, which the trace then holds for alone."""
        self.trace.record(operator.eq, (self, self.value), True)
        return self.value

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __bool__(self) -> bool:
        return decide(operator.truth, self)

    def __repr__(self) -> str:
        return f"⟨{self.slot}⟩"

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self > 0 else lift(abs, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __hash__ = object.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)


def lift(function: Callable[..., _Result], *operands: Any) -> _Result:
    """`function(*operands)` as one step, which runs again on plain numbers: its branches need no guards.

    The function is pure, and reaches no size except as an operand. Other operands are hashable. A plain
    tuple of results gives a tuple of sizes, and must always have the same length.
    """
    for operand in operands:
        if type(operand) is Size:
            result: Any = operand.trace.record(function, operands, False)
            if type(result.value) is tuple:
                result = tuple([lift(operator.getitem, result, n) for n in range(len(result.value))])
            return result  # type: ignore[no-any-return]
    return function(*operands)


def decide(function: Callable[..., _Result], *operands: Any) -> _Result:
    """Like `lift`, but gives the plain result, under one guard that it stays the same."""
    for operand in operands:
        if type(operand) is Size:
            return operand.trace.record(function, operands, True)  # type: ignore[no-any-return]
    return function(*operands)


def smallest(*sizes: int) -> int:
    """`min`, without a guard."""
    return lift(min, *sizes) if len(sizes) > 1 else sizes[0]


def largest(*sizes: int) -> int:
    """`max`, without a guard."""
    return lift(max, *sizes) if len(sizes) > 1 else sizes[0]


def is_less(one: int, other: int) -> int:
    """1 or 0, without a guard."""
    return lift(int, lift(operator.lt, one, other))


def fixed(size: int) -> int | None:
    """`size` if it is a plain number, or else None. A special case that asks this needs no guard."""
    return None if isinstance(size, Size) else size


def present(size: _Result) -> _Result:
    """The present value, without a guard. It may only choose among ways that give the very same result."""
    return size.value if isinstance(size, Size) else size


def alike(one: Hashable, other: Hashable) -> bool:
    """Whether two things are equal, and not only by chance, as a length may be to a width.

    A no needs no guard, so the caller must be right either way, and only miss a saving.
    """
    return hash(one) == hash(other) and one == other


def divides(divisor: int, size: int) -> bool:
    """Whether `size` is a multiple of `divisor`, and not only by chance. See `alike`."""
    if isinstance(divisor, Size) or isinstance(size, Size):
        columns = _samples_of(size, divisor)
        if columns is None or any(not b or a % b for a, b in zip(*columns)):
            return divisor is size
    return not size % divisor


def may_remain(size: int, step: int) -> bool:
    """Whether to write code for the remainder of `size / step`. That code must also cope with none.

    Sizes that are multiples often all are, so then it is left out, under a guard.
    """
    return bool(present(size % step)) or bool(size % step)
