"""Spread, length and order."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

from shapetape._core.axes import Axes
from shapetape._core.dispatch import detached
from shapetape._core.resolve import consult, resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import FLOAT64
from shapetape._primitives import elementary, indexing, layout, sorting
from shapetape._primitives.arithmetic import absolute, add, div, eq, mul, sign, sub, where
from shapetape._primitives.reductions import reduce_max, reduce_min, reduce_sum
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._tensor.conversion import converted
from shapetape._tensor.methods.reductions import (
    ReductionMethods,
    count,
    extreme,
    in_precision_of,
    reduce,
    summable,
)
from shapetape._tensor.operands import real, real_number
from shapetape._tensor.pairs import warn_if_taken_for_pair
from shapetape._tensor.results import computed, like, reshaped, unchanged

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def _variance(operation: str, x: Value, axis: Axis, keepdims: bool, correction: float) -> Tensor:
    axes, number = consult(rules.axis_indices, operation, x, axis), count(operation, x, axis)
    divisor = max(number - real_number(operation, correction, "the correction"), 0)
    # Measured from one of the elements, a constant has no spread at all, however its mean would round.
    origin = detached(wide := summable(x))
    for position in axes if number else ():
        origin = layout.narrow(origin, position, 0, 1)
    shifted = sub(wide, origin)
    centred = sub(shifted, div(reduce_sum(shifted, axes=axes, keepdims=True), number))
    total = reduce(operation, reduce_sum, like(x, elementary.square(centred)), axis, keepdims)
    return computed(div, total._axes, total, divisor)


def _root(x: Value, degree: float) -> Tensor:
    """A root whose gradient at 0 is 0, and not infinite."""
    root = elementary.sqrt(x) if degree == 2 else elementary.power(x, 1 / degree)
    return computed(where, x._axes, eq(x, 0), 0, root)


def _order(operation: str, x: Value, axes: Axes, axis: Axis, descending: bool) -> Tensor:
    """The positions of as many elements along the axis as `axes` has there."""
    along = consult(rules.axis_index, operation, x, axis)
    return computed(
        sorting.argsort, axes, x, axis=along, count=axes.plain[along], descending=bool(descending)
    )


def _ordered(operation: str, x: Value, axes: Axes, axis: Axis, descending: bool) -> tuple[Tensor, Tensor]:
    order, along = _order(operation, x, axes, axis, descending), consult(rules.axis_index, operation, x, axis)
    return computed(indexing.take_along, axes, x, order, axis=along), order


class StatisticsMethods(ReductionMethods):
    """Variances, norms and sorting."""

    __slots__ = ()

    def var(self, axis: Axis = None, keepdims: bool = False, *, correction: float = 1) -> Tensor:
        """The variance: the sum of squared deviations, divided by their number less `correction`.

        >>> st.tensor([1.0, 3.0]).var().item(), st.tensor([1.0, 3.0]).var(correction=0).item()
        (2.0, 1.0)
        """
        return in_precision_of(self, _variance("var", self, axis, keepdims, correction))

    def std(self, axis: Axis = None, keepdims: bool = False, *, correction: float = 1) -> Tensor:
        """The square root of `var`. For a constant, its gradient is 0."""
        return in_precision_of(self, _root(_variance("std", self, axis, keepdims, correction), 2))

    def stats(self, axis: Axis = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
        """The mean, and the variance with no correction."""
        variance = in_precision_of(self, _variance("stats", self, axis, keepdims, 0))
        return self.mean(axis, keepdims), variance

    def norm(self, p: float = 2, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The p-norm of the elements as one vector. `p` may be 0 or infinite. Its gradient at 0 is 0.

        >>> st.tensor([3.0, 4.0]).norm().item()
        5.0
        """
        p, x = real_number("norm", p, "p"), real("norm", self)
        if math.isinf(p):
            sizes = like(x, absolute(x))
            return extreme("norm", reduce_max if p > 0 else reduce_min, sizes, axis, keepdims)
        # In double precision, so that no power overflows or vanishes where the norm would not.
        wide = converted(x, FLOAT64)
        if p == 0:
            terms = absolute(sign(wide))
        else:
            terms = elementary.square(wide) if p == 2 else elementary.raised(absolute(wide), p)
        total = reduce("norm", reduce_sum, like(x, terms), axis, keepdims)
        return in_precision_of(x, total if p in (0, 1) else _root(total, p))

    def normalize(self, min: float = 0.0, max: float = 1.0) -> Self:
        """Not PyTorch's, which is `nn.normalize`: rescale the whole tensor to span `min` to `max`.

        A constant becomes `min`.

        >>> st.tensor([1.0, 2.0, 5.0]).normalize().tolist()
        [0.0, 0.25, 1.0]
        """
        low, high = real_number("normalize", min, "min"), real_number("normalize", max, "max")
        if 0 in real("normalize", self).shape:
            return unchanged(self)
        x = summable(self)
        above = sub(x, reduce("normalize", reduce_min, x, None, False))
        span = reduce("normalize", reduce_max, above, None, False)
        share = div(above, where(eq(span, 0), math.inf, span))
        return like(self, converted(add(mul(sub(1, share), low), mul(share, high)), self.dtype))

    def sort(self, axis: Axis = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
        """The sorted elements, and where each came from. Equal ones keep their order, and NaN is largest.

        >>> [part.tolist() for part in st.tensor([3.0, 1.0, 2.0]).sort()]
        [[1.0, 2.0, 3.0], [1, 2, 0]]
        """
        return _ordered("sort", self, self._axes, axis, descending)

    def median(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """The middle element. Of two it is the lower, as in PyTorch; NumPy takes their mean.

        >>> st.tensor([4.0, 1.0, 2.0, 9.0]).median().item()
        2.0
        """
        warn_if_taken_for_pair("median", axis)
        axes = resolve(rules.reduce_filled, "median", self, axis, bool(keepdims))
        over, number = consult(rules.axis_indices, "median", self, axis), count("median", self, axis)
        kept = [position for position in range(self._axes.rank) if position not in over]
        rows = layout.reshape(layout.permute_to(self, (*kept, *over)), shape=(math.prod(axes.plain), number))
        order = sorting.argsort(rows, axis=1, count=number, descending=False)
        middle, last = (
            indexing.take_along(rows, layout.narrow(order, 1, position, 1), axis=1)
            for position in ((number - 1) // 2, number - 1)
        )
        return reshaped(where(eq(last, last), middle, last), axes)  # NaN sorts last.

    def argsort(self, axis: Axis = -1, descending: bool = False) -> Tensor:
        """The positions that `sort` gives."""
        return _order("argsort", self, self._axes, axis, descending)

    def topk(self, k: int, axis: Axis = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
        """The `k` largest elements in order, or the smallest, and their positions."""
        return _ordered("topk", self, resolve(rules.topk, self, k, axis), axis, largest)
