"""Reading and adding at positions that are data. An index out of range is an error on every device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shapetape._core.contents import as_constant
from shapetape._core.dispatch import on_one_tape
from shapetape._core.precision import default_real
from shapetape._core.resolve import consult, resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import INT64, parse_dtype
from shapetape._primitives import arithmetic, indexing, layout
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._tensor.conversion import converted, from_data
from shapetape._tensor.operands import numeric, of_kind, whole_number, zero_of
from shapetape._tensor.results import computed, named
from shapetape._tensor.types.kinds import Integer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from shapetape._tensor.types.base import Tensor


def index_operand(operation: str, indices: Any, beside: Value) -> Any:
    """An integer tensor, from that or from a list or an array."""
    if not isinstance(indices, Value):
        empty = isinstance(indices, (list, tuple, range)) and not indices
        indices = as_constant(from_data(operation, indices, None, beside.device, Integer if empty else None))
    return of_kind(operation, indices, "iu", "the indices")


def checked(operation: str, indices: Value, size: int, wrap: bool = True) -> Any:
    """Positions within an axis of `size`. With `wrap`, negative ones count from its end."""
    return indexing.check_index(indices, size=int(size), wrap=wrap, what=f"{operation}: index")


def _without_padding(operation: str, indices: Value, padding_index: int, trailing: int) -> tuple[Any, Any]:
    """The indices with 0 for each padding index, and the mask of the others, followed by `trailing` axes."""
    indices = converted(indices, INT64)
    kept = arithmetic.ne(indices, whole_number(operation, padding_index, "the padding index"))
    return arithmetic.where(kept, indices, 0), layout.reshape(kept, shape=(*kept.shape, *(1,) * trailing))


class GatheringMethods(Value):
    """Gathering, and its transpose."""

    __slots__ = ()

    def gather(
        self, indices: Tensor | Sequence[int], axis: Axis = 0, padding_index: int | None = None
    ) -> Tensor:
        """Whole slices along an axis, whose place the axes of `indices` take.

        An index equal to `padding_index` gives zeros, and no gradient.

        >>> st.tensor([[1, 2], [3, 4]]).gather([1, -1, 0], padding_index=-1).tolist()
        [[3, 4], [0, 0], [1, 2]]
        """
        x, chosen = on_one_tape("gather", self, index_operand("gather", indices, self))
        axes = resolve(rules.gather, x, chosen, axis)
        position = consult(rules.axis_index, "gather", x, axis)
        size = x._axes.plain[position]
        if padding_index is None:
            return computed(indexing.gather, axes, x, checked("gather", chosen, size), axis=position)
        chosen, kept = _without_padding("gather", chosen, padding_index, x._axes.rank - position - 1)
        slices = indexing.gather(x, checked("gather", chosen, size), axis=position)
        return computed(arithmetic.where, axes, kept, slices, zero_of(x))

    def scatter(
        self, indices: Tensor | Sequence[int], size: int, axis: Axis = 0, padding_index: int | None = None
    ) -> Tensor:
        """The transpose of `gather`: zeros with `size` slices along the axis, to which these are added.

        The axes of `indices` stand in this tensor from `axis` on. Slices at `padding_index` are dropped.

        >>> st.tensor([1.0, 2.0, 4.0]).scatter([2, 0, 2], 4).tolist()
        [2.0, 0.0, 5.0, 0.0]
        """
        x, chosen = on_one_tape("scatter", numeric(self), index_operand("scatter", indices, self))
        axes = resolve(rules.scatter, x, chosen, size, axis)
        position = consult(rules.axis_index, "scatter", x, axis)
        if padding_index is not None:
            chosen, kept = _without_padding("scatter", chosen, padding_index, axes.rank - position - 1)
            x = arithmetic.where(kept, x, 0)
        positions = checked("scatter", chosen, size)
        return named(
            indexing.added_up(indexing.scatter_add, x, positions, axis=position, size=int(size)), axes
        )

    def take_along_axis(self, indices: Tensor, axis: Axis) -> Tensor:
        """Single elements along an axis. On the other axes, `indices` has this tensor's sizes.

        >>> st.tensor([[1, 2], [3, 4]]).take_along_axis(st.tensor([[1], [0]]), 1).tolist()
        [[2], [3]]
        """
        chosen = index_operand("take_along_axis", indices, self)
        axes = resolve(rules.take_along_axis, self, chosen, axis)
        position = consult(rules.axis_index, "take_along_axis", self, axis)
        chosen = checked("take_along_axis", chosen, self._axes.plain[position])
        return computed(indexing.take_along, axes, self, chosen, axis=position)

    def one_hot(self, num_classes: int, *, dtype: DTypeLike | None = None) -> Tensor:
        """For each class label, a row along a new last axis that is 1 there and 0 elsewhere; float32.

        >>> st.tensor([2, 0]).one_hot(3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        axes = resolve(rules.one_hot, self, num_classes)
        labels = checked("one_hot", of_kind("one_hot", self, "iu", "the labels"), num_classes, wrap=False)
        classes = layout.iota(size=int(num_classes), dtype=INT64, device=self.device)
        matches = arithmetic.eq(layout.reshape(labels, shape=(*self._axes.plain, 1)), classes)
        return named(converted(matches, default_real() if dtype is None else parse_dtype(dtype)), axes)
