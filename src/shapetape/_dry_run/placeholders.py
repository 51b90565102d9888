"""What Python gets from a tensor that has no elements.

The values are those that ordinary code is likeliest to accept: an integer is a valid index and a safe
divisor, and a row of reals is a probability distribution.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._devices.dtypes import is_real
from shapetape._devices.hollow import Hollow, dry
from shapetape._dry_run.branches import is_users
from shapetape._shapes.dim import StandIn

_INTEGER, _REAL = 1, 0.5
# How many values an array of integers has.
CLASSES = 2
# A larger array repeats one row in memory, and a longer list holds plain numbers.
_MOST_BYTES, _MOST_MARKED = 1 << 26, 1 << 16


class Placeholder:
    """A number that depends on data, as does what is computed from it. A branch on it may go either way."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(plain(self)), (plain(self),)

    def __deepcopy__(self, memo: object) -> Placeholder:
        return self


class SomeInteger(Placeholder, StandIn):
    """It is also the unknown size in a shape."""

    __slots__ = ()

    def __repr__(self) -> str:
        # Inside a shape it shows as `?`. JSON and f-strings use other methods, and get the number.
        return "?"

    __str__ = int.__repr__

    def __int__(self) -> int:
        if is_users(sys._getframe(1).f_code) and (run := dry.get()):
            run.sizes.escaped((self,))
        return int.__int__(self)


class SomeReal(Placeholder, float):
    """What `item()` gives for a tensor of reals."""

    __slots__ = ()


def plain(number: Any) -> Any:
    """`number`, no longer marked as a placeholder."""
    kind = type(number)
    return (
        int.__int__(number)
        if kind is SomeInteger
        else float.__float__(number)
        if kind is SomeReal
        else number
    )


def marked(number: Any) -> Any:
    """`number` as a placeholder."""
    if isinstance(number, tuple):
        return tuple(map(marked, number))
    return SomeInteger(number) if isinstance(number, int) else SomeReal(number.real)


def number_for(dtype: np.dtype) -> Any:
    """The placeholder for one element."""
    return marked(_REAL if is_real(dtype) else _INTEGER)


def array_for(array: Hollow, writable: bool = False) -> np.ndarray:
    """Placeholders for every element. Masks are true, and integers alternate, as two classes would."""
    length = array.shape[-1] if array.shape else 1
    if is_real(array.dtype) or array.dtype.kind == "b" or length * array.dtype.itemsize > _MOST_BYTES:
        row = np.full(1, 1 / max(length, 1 / _REAL) if is_real(array.dtype) else _INTEGER, array.dtype)
    else:
        row = np.zeros(length, array.dtype)
        row[::CLASSES] = _INTEGER
    strides = [0] * len(array.shape)
    if len(row) > 1:
        strides[-1] = row.itemsize
    rows = np.lib.stride_tricks.as_strided(row, array.shape, strides, writeable=writable)
    if not writable or rows.nbytes > _MOST_BYTES:
        return rows
    rows = rows.copy()
    if is_real(array.dtype) and rows.ndim > 1 and rows.size:
        # Each row favours another column, so that a matrix has full rank and each class is chosen.
        numbers = np.arange(rows.shape[-2])
        rows /= 2
        rows[..., numbers, numbers % length] += _REAL
    return rows


def list_for(array: np.ndarray) -> Any:
    """An array of placeholders as nested lists."""
    if array.size > _MOST_MARKED and not array.strides[0]:  # The items are all one object.
        return [list_for(array[0]) if array.ndim > 1 else array[0].item()] * len(array)
    if array.dtype.kind == "b" or array.size > _MOST_MARKED:
        return array.tolist()
    return _all_marked(array.tolist())


def _all_marked(nested: Any) -> Any:
    return list(map(_all_marked, nested)) if isinstance(nested, list) else marked(nested)


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Any, *others: Any) -> Any:
        if not all(isinstance(other, (int, float)) or other is None for other in others):
            return NotImplemented
        numbers = [plain(x) for x in (self, *others)]
        try:
            return marked(function(*(reversed(numbers) if reflected else numbers)))
        except ArithmeticError:  # The true value would hardly have been 0, or so large.
            return marked(function(*(type(x)(1) for x in numbers)))

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    is_equality = function in (operator.eq, operator.ne)

    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return NotImplemented
        answer = bool(function(plain(self), plain(other)))
        # No value is on the other side of an infinity, and `x != x` asks for NaN.
        if other is self or (isinstance(other, float) and not math.isfinite(other)):
            return answer
        return _decided(answer, self, is_equality)

    return method


def _truth(self: Any) -> bool:
    return _decided(bool(plain(self)), self, False)


def _decided(answer: bool, number: Any, is_equality: bool) -> bool:
    frame = sys._getframe(2)
    if not is_users(frame.f_code) or (run := dry.get()) is None:
        return answer
    return run.branches.compared(frame, answer, isinstance(number, float), is_equality)


def _define_operators() -> None:
    binary = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
    functions = {name: getattr(operator, name) for name in binary} | {"divmod": divmod}
    methods = {name: _arithmetic(function) for name, function in functions.items()}
    methods |= {f"r{name}": _arithmetic(function, reflected=True) for name, function in functions.items()}
    unary = (operator.neg, operator.pos, abs, round, math.floor, math.ceil, math.trunc)
    methods |= {function.__name__: _arithmetic(function) for function in unary}
    methods |= {name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    for name, method in {**methods, "bool": _truth}.items():
        setattr(Placeholder, f"__{name}__", method)
    setattr(SomeInteger, "__hash__", int.__hash__)  # noqa: B010
    setattr(SomeReal, "__hash__", float.__hash__)  # noqa: B010


_define_operators()
