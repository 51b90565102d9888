"""Methods that rearrange axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from shapetape._core.axes import axes_of
from shapetape._core.resolve import consult, resolve
from shapetape._core.value import Value
from shapetape._primitives import layout
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._shapes.sizes import Shape
from shapetape._tensor.functional.creation import unpacked
from shapetape._tensor.results import computed, like, mapped, named, reshaped, unchanged

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def _rearrange_plan(shape: Shape, pattern: str, sizes: Sequence[tuple[str, int]]) -> rules.RearrangePlan:
    return rules.rearrange_plan(shape, pattern, dict(sizes))


class LayoutMethods(Value):
    """Reshaping and reordering. None of it copies until it has to."""

    __slots__ = ()

    def reshape(self, *sizes: int | Sequence[int]) -> Tensor:
        """Split and merge neighbouring axes. One size may be -1. Named axes keep their order.

        >>> st.zeros(2, 6).reshape(2, -1, 3).shape
        (2, 2, 3)
        """
        axes = resolve(rules.reshape, self, unpacked(sizes))
        return computed(layout.reshape, axes, self, shape=axes.plain)

    def flatten(self, start_axis: Axis = 0, end_axis: Axis = -1) -> Tensor:
        """Merge a run of axes, both ends included, into one.

        >>> st.zeros(2, 3, 4).flatten(1).shape
        (2, 12)
        """
        return reshaped(self, resolve(rules.flatten, self, start_axis, end_axis))

    def squeeze(self, axis: Axis) -> Tensor:
        """Drop one axis of size 1, or several. It must be given, so that a batch of one keeps its axis."""
        return reshaped(self, resolve(rules.squeeze, self, axis))

    def unsqueeze(self, axis: int) -> Tensor:
        """Add an axis of size 1, which has the given position in the result."""
        return reshaped(self, resolve(rules.unsqueeze, self, axis))

    def transpose(self, axis0: Axis = -2, axis1: Axis = -1) -> Tensor:
        """Swap two axes, by default the last two."""
        axes = resolve(rules.transpose, self, axis0, axis1)
        first, second = (consult(rules.axis_index, "transpose", self, axis) for axis in (axis0, axis1))
        order = list(range(axes.rank))
        order[first], order[second] = second, first
        return computed(layout.permute, axes, self, axes=tuple(order))

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix. For any other rank, use `transpose` or `permute`."""
        return computed(layout.permute, resolve(rules.matrix_transpose, self), self, axes=(1, 0))

    def transpose_groups(self, first: int, second: int, *, trailing: bool = False) -> Tensor:
        """Swap the `first` leading axes with the `second` that follow them, or two such groups at the end.

        >>> st.zeros(2, 3, 4, 5).transpose_groups(1, 2).shape
        (3, 4, 2, 5)
        """
        return self.permute(consult(rules.swapped_groups, self, first, second, trailing))

    def permute(self, *axes: Axis) -> Tensor:
        """Put the axes in a new order."""
        order = unpacked(axes)
        shape = resolve(rules.permute, self, order)
        return computed(
            layout.permute, shape, self, axes=consult(rules.distinct_axes, "permute", self, order)
        )

    def rearrange(self, pattern: str, /, **sizes: int) -> Tensor:
        """Split, reorder and merge axes by a pattern, as in einops.

        >>> st.zeros(2, 5, 12).rearrange("b s (h d) -> b h s d", h=3).shape
        (2, 3, 5, 4)
        """
        plan = consult(_rearrange_plan, self, pattern, tuple(sizes.items()))
        parts = layout.reshape_to(self, tuple(map(int, plan.split)))
        return reshaped(layout.permute(parts, axes=plan.order), axes_of(plan.shape))

    def rename(self, old: Axis, new: Axis) -> Tensor:
        """Give one axis another name, or none for None. The id stays."""
        return named(self, resolve(rules.rename, self, old, new))

    def broadcast_to(self, *sizes: int | Sequence[int], axis: Axis = None) -> Tensor:
        """Stretch axes of size 1, and add new ones: in front, or where `axis` says in the result.

        >>> st.tensor([1, 2]).broadcast_to(2, 3, axis=1).tolist()
        [[1, 1, 1], [2, 2, 2]]
        """
        target = unpacked(sizes)
        axes = resolve(rules.broadcast_to, self, target, axis)
        aligned = self
        if axis is not None:
            new, old = consult(rules.axis_indices, "broadcast_to", target, axis), iter(self._axes.plain)
            aligned = layout.reshape(
                self, shape=tuple(1 if i in new else next(old) for i in range(axes.rank))
            )
        return computed(layout.broadcast, axes, aligned, shape=axes.plain)

    def flip(self, axis: Axis = None) -> Self:
        """Reverse the order along one axis, several, or all."""
        flipped, sizes = consult(rules.axis_indices, "flip", self, axis), self._axes.plain
        return mapped(
            layout.slice_,
            self,
            starts=tuple(max(size - 1, 0) if i in flipped else 0 for i, size in enumerate(sizes)),
            sizes=sizes,
            steps=tuple(-1 if i in flipped else 1 for i in range(len(sizes))),
        )

    def roll(self, shifts: int | Sequence[int], axis: Axis = None) -> Self:
        """Shift elements towards the end of each axis, and round to its start. With no axis, the flat order.

        >>> st.arange(4).roll(1).tolist()
        [3, 0, 1, 2]
        """
        result = self.flatten() if axis is None else unchanged(self)
        for position, shift in consult(rules.roll_shifts, result, shifts, 0 if axis is None else axis):
            size = result._axes.plain[position]
            if size and (moved := shift % size):
                tail = layout.narrow(result, position, size - moved, moved)
                result = layout.concat(tail, layout.narrow(result, position, 0, size - moved), axis=position)
        return like(self, layout.reshape_to(result, self._axes.plain))
