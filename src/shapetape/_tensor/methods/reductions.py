"""Reductions. An axis is a position or a name; several go in a tuple, and None means all."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Self

from shapetape._core.precision import default_real
from shapetape._core.primitive import Primitive
from shapetape._core.resolve import consult, resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import BOOL, FLOAT32, INT64, is_half, is_real
from shapetape._primitives import arithmetic, layout, normalization, reductions, softmax
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._tensor.conversion import converted
from shapetape._tensor.operands import real
from shapetape._tensor.pairs import warn_if_taken_for_pair
from shapetape._tensor.results import SameType, computed, like, mapped, reshaped

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def reduce(operation: str, primitive: Primitive, x: Value, axis: Axis, keepdims: bool) -> Tensor:
    """Apply a reduction primitive along axes as a user gave them."""
    axes = consult(rules.axis_indices, operation, x, axis)
    shape = resolve(rules.reduce, operation, x, axis, bool(keepdims))
    return computed(primitive, shape, x, axes=axes, keepdims=bool(keepdims))


def count(operation: str, x: Value, axis: Axis) -> int:
    """How many elements a reduction combines into each result."""
    return math.prod([x._axes.plain[i] for i in consult(rules.axis_indices, operation, x, axis)])


def extreme(operation: str, primitive: Primitive, x: Value, axis: Axis, keepdims: bool) -> Tensor:
    """A reduction that has no answer for an empty axis."""
    if isinstance(axis, Value) and axis._axes.rank:
        raise TypeError(
            f"{operation}: it reduces along an axis; for two tensors use st.{operation}imum(a, b)"
        )
    resolve(rules.reduce_filled, operation, x, axis)
    return reduce(operation, primitive, x, axis, keepdims)


def summable(x: Value) -> Value:
    """`x` in a dtype to average in. The sum of half-precision numbers overflows long before their mean."""
    dtype = x._data.dtype if is_real(x._data.dtype) else default_real()
    widened: Value = converted(x, FLOAT32 if is_half(dtype) else dtype)
    return widened


def in_precision_of(x: Value, result: Tensor) -> Tensor:
    """`result`, computed in a wider dtype, in that of `x` if `x` is real and else in the default."""
    narrowed: Tensor = converted(result, x._data.dtype if is_real(x._data.dtype) else default_real())
    return narrowed


def _position(operation: str, primitive: Primitive, x: Value, axis: Axis, keepdims: bool) -> Tensor:
    """Where an extreme lies along one axis, or in the flattened tensor."""
    if axis is not None:
        return extreme(operation, primitive, x, consult(rules.axis_index, operation, x, axis), keepdims)
    axes = resolve(rules.reduce_filled, operation, x, None, bool(keepdims))
    flat = layout.reshape(x, shape=(math.prod(x._axes.plain),))
    return reshaped(primitive(flat, axes=(0,), keepdims=False), axes)


def _normalized(primitive: Primitive, x: SameType, **params: Any) -> SameType:
    if not is_half(real(primitive.name, x)._data.dtype):
        return mapped(primitive, x, **params)
    return like(x, converted(primitive(summable(x), **params), x.dtype))


def counted(x: Value) -> Value:
    """Masks and integers add up and multiply as int64."""
    return x if is_real(x._data.dtype) else converted(x, INT64)


def _truths(operation: str, x: Value, axis: Axis, keepdims: bool) -> Tensor:
    """How many elements are not zero. Unlike a maximum, this has an answer for an empty axis."""
    return reduce(operation, reductions.integer_sum, converted(x, BOOL), axis, keepdims)


class ReductionMethods(Value):
    """Reductions, and normalisation along an axis."""

    __slots__ = ()

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The sum. Masks and integers add up as int64.

        >>> st.ones(2, 3).sum(axis=1).tolist()
        [3.0, 3.0]
        """
        primitive = reductions.reduce_sum if is_real(self._data.dtype) else reductions.integer_sum
        return reduce("sum", primitive, self, axis, keepdims)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The mean. That of a mask, such as an accuracy, or of integers is float32."""
        if self._data.dtype.itemsize == 1:  # Masks and bytes, whose exact sum cannot overflow.
            total = summable(reduce("mean", reductions.integer_sum, self, axis, keepdims))
        else:
            total = reduce("mean", reductions.reduce_sum, summable(self), axis, keepdims)
        return in_precision_of(self, computed(arithmetic.div, total._axes, total, count("mean", self, axis)))

    def prod(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The product. Its gradient is right at zeros too."""
        return reduce("prod", reductions.reduce_prod, counted(self), axis, keepdims)

    def max(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The largest element. Ties share the gradient evenly."""
        warn_if_taken_for_pair("max", axis)
        return extreme("max", reductions.reduce_max, self, axis, keepdims)

    def min(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The smallest element. Ties share the gradient evenly."""
        warn_if_taken_for_pair("min", axis)
        return extreme("min", reductions.reduce_min, self, axis, keepdims)

    def argmax(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The position of the first largest element; without an axis, in the flattened tensor."""
        return _position("argmax", reductions.argmax, self, axis, keepdims)

    def argmin(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The position of the first smallest element; without an axis, in the flattened tensor."""
        return _position("argmin", reductions.argmin, self, axis, keepdims)

    def any(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """Whether some element is true, or not zero."""
        truths = _truths("any", self, axis, keepdims)
        return computed(arithmetic.gt, truths._axes, truths, 0)

    def all(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """Whether every element is true, or not zero."""
        truths = _truths("all", self, axis, keepdims)
        return computed(arithmetic.eq, truths._axes, truths, count("all", self, axis))

    def cumsum(self, axis: Axis) -> Tensor:
        """The running sum along an axis."""
        along = consult(rules.axis_index, "cumsum", self, axis)
        return computed(reductions.cumsum, self._axes, counted(self), axis=along)

    def cumprod(self, axis: Axis) -> Tensor:
        """The running product along an axis. Its gradient is right at zeros too."""
        along = consult(rules.axis_index, "cumprod", self, axis)
        return computed(reductions.cumprod, self._axes, counted(self), axis=along)

    def logsumexp(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """`log(sum(exp(x)))`, without overflow."""
        wide = summable(real("logsumexp", self))
        return in_precision_of(self, reduce("logsumexp", softmax.logsumexp, wide, axis, keepdims))

    def softmax(self, axis: Axis) -> Self:
        """Probabilities along an axis. A row that is minus infinity throughout gives zeros.

        >>> st.tensor([[0.0, 0.0], [float("-inf")] * 2]).softmax(1).tolist()
        [[0.5, 0.5], [0.0, 0.0]]
        """
        along = consult(rules.axis_index, "softmax", self, axis)
        return _normalized(softmax.softmax, self, axes=(along,))

    def log_softmax(self, axis: Axis) -> Self:
        """The logarithm of the softmax, without overflow."""
        along = consult(rules.axis_index, "log_softmax", self, axis)
        return _normalized(normalization.log_softmax, self, axis=along)
