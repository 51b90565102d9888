"""Arrays that exist only in a plan: a buffer that has no address yet, and strided views of it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

Shape = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Buffer:
    """Room for `size` elements."""

    size: int
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class View:
    """At position `p`, the element `offset + sum(p[axis] * strides[axis])` of a buffer.

    An *order* lists the axes from the outermost in memory to the innermost: channels-last images of
    shape (N, C, H, W) have the order (0, 2, 3, 1). The stride of an axis of size 1 means nothing.
    """

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        """The order in memory. An axis along which the view does not move stays where it is."""
        if all(map(operator.ge, self.strides, (*self.strides[1:], 0))):
            return tuple(range(len(self.shape)))
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in range(len(self.shape)))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether the elements follow one another without gaps, in `order` or else row-major."""
        expected = dense_strides(self.shape, order)
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, expected))

    def permuted(self, axes: Sequence[int]) -> View:
        """As `np.transpose`."""
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> View:
        """As `np.broadcast_to`."""
        if shape == self.shape:
            return self
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return View(self.buffer, shape, (*(0,) * (len(shape) - len(strides)), *strides), self.offset)

    def window(self, starts: Sequence[int], sizes: Shape, steps: Sequence[int] | None = None) -> View:
        """Along each axis, `sizes` elements from `starts`, `steps` apart."""
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides))
        strides = self.strides if steps is None else tuple(a * b for a, b in zip(self.strides, steps))
        return View(self.buffer, sizes, strides, offset)

    def reshaped(self, shape: Shape) -> View | None:
        """As `np.reshape`, or None where that would have to copy."""
        if not self.size:
            return replace(self, shape=shape, strides=(0,) * len(shape))
        runs = coalesced(zip(self.shape, self.strides))
        strides = []
        left, stride = 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return View(self.buffer, shape, tuple(reversed(strides)), self.offset)


def broadcast_shapes(first: Shape, *others: Shape) -> Shape:
    """As `np.broadcast_shapes`, which is slower, and would pin sizes."""
    for other in others:
        if other != first:
            short, long = sorted((first, other), key=len)
            pairs = list(zip((1,) * (len(long) - len(short)) + short, long))
            if any(a != b and a != 1 and b != 1 for a, b in pairs):
                raise ValueError(f"shapes {first} and {other} do not broadcast")
            first = tuple([b if a == 1 else a for a, b in pairs])
    return first


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides that lay `shape` out without gaps, in `order` or else row-major."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def coalesced(axes: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The fewest pairs of size and stride that visit the same elements in the same order."""
    runs: list[tuple[int, int]] = []
    for size, stride in axes:
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    return runs
