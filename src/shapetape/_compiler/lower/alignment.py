"""Finding the loop axes over which two views of one buffer visit its elements in step."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from shapetape._kernels.sizes import alike, divides
from shapetape._kernels.specs.view import Shape, View


class AxisSource(NamedTuple):
    """One step along a new axis is `step` steps along the old `axis`."""

    axis: int
    step: int


class _Piece(NamedTuple):
    size: int
    leading: AxisSource
    # None where the other loop lacks this axis, and so repeats along it.
    other: AxisSource | None


class Alignment(NamedTuple):
    """A shape, and where each of its axes comes from in the two loops."""

    shape: Shape
    leading: tuple[AxisSource | None, ...]
    other: tuple[AxisSource | None, ...]

    def mover(self, sources: tuple[AxisSource | None, ...]) -> Callable[[View], View]:
        """What takes a view over one of the old shapes to the new one."""

        def move(view: View) -> View:
            strides = tuple([view.strides[x.axis] * x.step if x else 0 for x in sources])
            return View(view.buffer, self.shape, strides, view.offset)

        return move


def align(leading: View, other: View) -> Alignment | None:
    """Split and reorder axes until the views have equal strides. The axes keep the order of `leading`.

    Neither view has an axis of size 1. `other` may lack all the axes along which `leading` stands still.
    """
    if not alike(leading.offset, other.offset):
        return None
    pieces = _pair(leading, _axes(leading, moving=True), other, _axes(other, moving=True))
    still, other_still = _axes(leading, moving=False), _axes(other, moving=False)
    rest = _pair(leading, still, other, other_still)
    if not other_still:
        rest = [_Piece(leading.shape[axis], AxisSource(axis, 1), None) for axis in still]
    if pieces is None or rest is None:
        return None
    pieces = sorted(pieces + rest, key=lambda piece: (piece.leading.axis, -piece.leading.step))
    return Alignment(
        tuple(x.size for x in pieces), tuple(x.leading for x in pieces), tuple(x.other for x in pieces)
    )


def _axes(view: View, moving: bool) -> list[int]:
    """The axes along which the view moves, or the others, with the innermost last."""
    axes = [axis for axis, stride in enumerate(view.strides) if bool(stride) == moving]
    return sorted(axes, key=lambda axis: -abs(view.strides[axis]))


def _pair(one: View, axes: list[int], other: View, other_axes: list[int]) -> list[_Piece] | None:
    """Walk outwards through both lists of axes, cutting each where the other has a boundary."""
    pieces = []
    axes, other_axes = list(axes), list(other_axes)
    step = other_step = 1
    while axes and other_axes:
        axis, other_axis = axes[-1], other_axes[-1]
        left, other_left = one.shape[axis] // step, other.shape[other_axis] // other_step
        size = left if divides(left, other_left) else other_left
        if not divides(size, left) or not alike(
            one.strides[axis] * step, other.strides[other_axis] * other_step
        ):
            return None
        pieces.append(_Piece(size, AxisSource(axis, step), AxisSource(other_axis, other_step)))
        step, other_step = step * size, other_step * size
        if alike(size, left):
            axes, step = axes[:-1], 1
        if alike(size, other_left):
            other_axes, other_step = other_axes[:-1], 1
    return None if axes or other_axes else pieces
