"""Making masks, combining them, and choosing by them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.contents import as_constant
from shapetape._core.dispatch import on_one_tape
from shapetape._core.primitive import Primitive
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import BOOL, is_real
from shapetape._primitives import arithmetic, bits
from shapetape._shapes import rules
from shapetape._tensor.conversion import from_data
from shapetape._tensor.methods.editing import held_by
from shapetape._tensor.operands import Other, binary, of_kind, unify
from shapetape._tensor.results import computed

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def where(condition: Tensor, a: Tensor | float, b: Tensor | float) -> Tensor:
    """`a` where the mask holds, else `b`. The side not taken gets gradient 0, even where it is NaN.

    >>> x = st.tensor([-1.0, 4.0]).trace()
    >>> st.where(x > 0, x.sqrt(), 0).sum().backward()[x].tolist()
    [0.0, 0.25]
    """
    tensors = [x for x in (a, b) if isinstance(x, Value)]
    mask = _mask("where", condition, "the condition", *tensors)
    mask, *choices = on_one_tape("where", mask, a, b)
    # Beside a mask, numbers and arrays keep their own kind.
    first, second = unify("where", (*choices, mask))[:2] if not tensors else unify("where", choices)
    if not (isinstance(first, Value) or isinstance(second, Value)):
        real = isinstance(first, float) or isinstance(second, float)
        first = as_constant(from_data("where", float(first) if real else first, None, mask.device))
    axes = resolve(rules.broadcast, "where", *(x for x in (mask, first, second) if isinstance(x, Value)))
    return computed(arithmetic.where, axes, mask, first, second)


def _mask(operation: str, mask: Any, what: str, *beside: Value) -> Any:
    if isinstance(mask, np.ndarray):
        mask = from_data(operation, mask, None, beside[0].device if beside else None)
    return of_kind(operation, mask, "b", what)


def _bitwise(operation: str, primitive: Primitive, a: Any, b: Any) -> Tensor:
    if any(isinstance(x, float) or is_real(getattr(x, "dtype", BOOL)) for x in (a, b)):
        raise TypeError(
            f"{operation}: needs masks or integers, not real numbers; "
            "a comparison needs brackets, as in (x > 0) & (x < 1)"
        )
    return binary(operation, primitive, a, b, BOOL)


def _magnitude(x: Value) -> Any:
    """What to compare with infinity: integers and masks become real numbers."""
    return arithmetic.absolute(x) if is_real(x._data.dtype) else unify("isinf", (x, 0.0))[0]


class MaskMethods(Value):
    """Comparisons give masks. `&`, `|`, `^` and `~` are logical on masks, and bitwise on integers."""

    __slots__ = ()

    def __eq__(self, other: Other) -> Tensor:  # type: ignore[override]
        return binary("eq", arithmetic.eq, self, other, BOOL)

    def __ne__(self, other: Other) -> Tensor:  # type: ignore[override]
        return binary("ne", arithmetic.ne, self, other, BOOL)

    # mypy fears that an array on the right answers first. It does not: see `__array_priority__`.
    def __lt__(self, other: Other) -> Tensor:  # type: ignore[misc]
        return binary("lt", arithmetic.lt, self, other)

    def __le__(self, other: Other) -> Tensor:  # type: ignore[misc]
        return binary("le", arithmetic.le, self, other)

    def __gt__(self, other: Other) -> Tensor:  # type: ignore[misc]
        return binary("gt", arithmetic.gt, self, other)

    def __ge__(self, other: Other) -> Tensor:  # type: ignore[misc]
        return binary("ge", arithmetic.ge, self, other)

    __hash__ = object.__hash__

    def __and__(self, other: Other) -> Tensor:
        return _bitwise("and", bits.bit_and, self, other)

    def __rand__(self, other: Other) -> Tensor:
        return _bitwise("and", bits.bit_and, other, self)

    def __or__(self, other: Other) -> Tensor:
        return _bitwise("or", bits.bit_or, self, other)

    def __ror__(self, other: Other) -> Tensor:
        return _bitwise("or", bits.bit_or, other, self)

    def __xor__(self, other: Other) -> Tensor:
        return _bitwise("xor", bits.bit_xor, self, other)

    def __rxor__(self, other: Other) -> Tensor:
        return _bitwise("xor", bits.bit_xor, other, self)

    def __invert__(self) -> Tensor:
        if is_real(self._data.dtype):
            raise TypeError(f"invert: needs a mask or integers, not {self.dtype}")
        return computed(bits.bit_not, self._axes, self)

    def isnan(self) -> Tensor:
        """Where the elements are NaN."""
        return computed(arithmetic.ne, self._axes, self, self)

    def isinf(self) -> Tensor:
        """Where the elements are infinite, of either sign."""
        return computed(arithmetic.eq, self._axes, _magnitude(self), math.inf)

    def isfinite(self) -> Tensor:
        """Where the elements are neither infinite nor NaN."""
        return computed(arithmetic.lt, self._axes, _magnitude(self), math.inf)

    def masked_fill(self, mask: Tensor, value: Tensor | float) -> Tensor:
        """A copy with `value` wherever `mask`, which broadcasts to this shape, is true.

        >>> st.ones(3).masked_fill(st.tensor([True, False, False]), float("-inf")).tolist()
        [-inf, 1.0, 1.0]
        """
        x, mask, value = on_one_tape("masked_fill", self, _mask("masked_fill", mask, "the mask", self), value)
        filling = held_by("masked_fill", x, value)
        for operand in (mask, filling):
            resolve(rules.broadcast_into, "masked_fill", x, operand)
        return computed(arithmetic.where, self._axes, mask, filling, x)
