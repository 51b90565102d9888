"""Arithmetic, under the broadcast rule: the result has the shape of one operand."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shapetape._core.dispatch import on_one_tape
from shapetape._core.primitive import Primitive
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import FLOAT32, INT64, is_real
from shapetape._primitives import arithmetic, elementary, rounding, trigonometry
from shapetape._shapes import rules
from shapetape._tensor.operands import Other, binary, elementwise, numeric, unify
from shapetape._tensor.results import computed, named

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def maximum(a: Tensor | float, b: Tensor | float) -> Tensor:
    """The larger of each pair, or NaN if either is. A tie splits the gradient evenly.

    >>> st.maximum(st.tensor([1.0, 5.0]), 2).tolist()
    [2.0, 5.0]
    """
    return elementwise("maximum", arithmetic.maximum, a, b)


def minimum(a: Tensor | float, b: Tensor | float) -> Tensor:
    """The smaller of each pair, or NaN if either is. A tie splits the gradient evenly."""
    return elementwise("minimum", arithmetic.minimum, a, b)


def atan2(y: Tensor | float, x: Tensor | float) -> Tensor:
    """The angle of the point (x, y), from -pi to pi."""
    return elementwise("atan2", trigonometry.atan2, y, x, least=FLOAT32)


def _divided(operation: str, primitive: Primitive, a: Value, b: Any) -> Tensor:
    if type(b) is int and b == 0 and not is_real(a._data.dtype):
        raise ZeroDivisionError(f"{operation}: integers cannot be divided by zero")
    return binary(operation, primitive, a, b)


class ArithmeticMethods(Value):
    """The arithmetic operators, with Python's meanings. `x += y` makes a new tensor."""

    __slots__ = ()

    def __add__(self, other: Other) -> Tensor:
        return binary("add", arithmetic.add, self, other)

    def __radd__(self, other: Other) -> Tensor:
        return binary("add", arithmetic.add, other, self)

    def __sub__(self, other: Other) -> Tensor:
        return binary("sub", arithmetic.sub, self, other)

    def __rsub__(self, other: Other) -> Tensor:
        return binary("sub", arithmetic.sub, other, self)

    def __mul__(self, other: Other) -> Tensor:
        return binary("mul", arithmetic.mul, self, other)

    def __rmul__(self, other: Other) -> Tensor:
        return binary("mul", arithmetic.mul, other, self)

    def __truediv__(self, other: Other) -> Tensor:
        return binary("div", arithmetic.div, self, other, FLOAT32)

    def __rtruediv__(self, other: Other) -> Tensor:
        return binary("div", arithmetic.div, other, self, FLOAT32)

    def __floordiv__(self, other: Other) -> Tensor:
        return _divided("floordiv", rounding.floor_divide, self, other)

    def __rfloordiv__(self, other: Other) -> Tensor:
        return binary("floordiv", rounding.floor_divide, other, self)

    def __mod__(self, other: Other) -> Tensor:
        return _divided("mod", rounding.remainder, self, other)

    def __rmod__(self, other: Other) -> Tensor:
        return binary("mod", rounding.remainder, other, self)

    def __pow__(self, other: Other) -> Tensor:
        if type(other) is int or type(other) is float:
            if is_real(self._data.dtype):
                return named(elementary.raised(self, other), self._axes)
            if type(other) is int and other < 0:
                raise ValueError(
                    f"pow: {self.dtype} has no negative powers; convert with .to('float32') first"
                )
        return binary("pow", elementary.power, self, other)

    def __rpow__(self, other: Other) -> Tensor:
        return binary("pow", elementary.power, other, self)

    def __neg__(self) -> Tensor:
        return computed(arithmetic.neg, self._axes, numeric(self))

    def __pos__(self) -> Tensor:
        return computed(arithmetic.mul, self._axes, numeric(self), 1)

    def __abs__(self) -> Tensor:
        return self.abs()

    def abs(self) -> Tensor:
        """The absolute value, with gradient 0 at 0."""
        return computed(arithmetic.absolute, self._axes, numeric(self))

    def square(self) -> Tensor:
        """Each element times itself."""
        return computed(elementary.square, self._axes, numeric(self))

    def pow(self, exponent: Tensor | float) -> Tensor:
        """`x ** exponent`. The gradient of `x ** 0` is 0, at 0 too."""
        result: Tensor = self**exponent
        return result

    def fmod(self, other: Tensor | float) -> Tensor:
        """The remainder with the sign of this tensor, as in C. That of `%` has the sign of the divisor.

        >>> st.tensor(-1).fmod(3).item(), (st.tensor(-1) % 3).item()
        (-1, 2)
        """
        return _divided("fmod", rounding.fmod, self, unify("fmod", (self, other), INT64)[1])

    def lerp(self, end: Tensor | float, weight: Tensor | float) -> Tensor:
        """`(1 - weight) * self + weight * end`, which is also a momentum update.

        >>> st.tensor([0.0, 4.0]).lerp(st.tensor([4.0, 8.0]), 0.25).tolist()
        [1.0, 5.0]
        """
        start, last, share = operands = unify("lerp", on_one_tape("lerp", self, end, weight), FLOAT32)
        axes = resolve(rules.broadcast, "lerp", *(x for x in operands if isinstance(x, Value)))
        # Two products, so that weights of 0 and 1 give the ends exactly.
        kept = arithmetic.mul(start, arithmetic.sub(1, share) if isinstance(share, Value) else 1 - share)
        both_numbers = not (isinstance(last, Value) or isinstance(share, Value))
        return computed(
            arithmetic.add, axes, kept, last * share if both_numbers else arithmetic.mul(last, share)
        )
