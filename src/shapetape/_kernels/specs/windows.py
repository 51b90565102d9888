"""Where the windows of a convolution or a pooling lie, apart from any back end."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from shapetape._kernels.sizes import fixed
from shapetape._kernels.specs.planner import Planner
from shapetape._kernels.specs.view import View

CHANNELS_LAST = (0, 2, 3, 1)


class Slide(NamedTuple):
    """Along one axis: tap `t` of window `w` reads position `w * stride + t * dilation - before`.

    A position outside `range(extent)` is padding.
    """

    extent: int
    windows: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end. It is negative if that stops short."""
        last = (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation - self.before
        return last + 1 - self.extent

    @property
    def after(self) -> int:
        """How much padding the end needs. If the extent may change, the same for every remainder of it."""
        if fixed(self.extent) is None and self.overhang <= self.before:
            return self.before
        return max(0, self.overhang)

    def reach(self, tap: int) -> tuple[slice, slice]:
        """The windows in which `tap` is not padding, and the positions that it reads there."""
        shift = tap * self.dilation - self.before
        first = max(0, -(shift // self.stride))
        count = max(0, min(self.windows, (self.extent - 1 - shift) // self.stride + 1) - first)
        start = first * self.stride + shift
        return slice(first, first + count), slice(start, start + count * self.stride, self.stride)


class Windows(NamedTuple):
    """Windows over the last two axes of `(batch, channels, height, width)`."""

    down: Slide
    across: Slide

    @property
    def image(self) -> tuple[int, int]:
        """The height and width of what the windows slide over."""
        return self.down.extent, self.across.extent

    @property
    def grid(self) -> tuple[int, int]:
        """How many windows there are, down and across."""
        return self.down.windows, self.across.windows

    @property
    def kernel(self) -> tuple[int, int]:
        """How many taps a window has, down and across."""
        return self.down.taps, self.across.taps

    def reaches(self) -> Iterator[tuple[int, tuple[Any, ...], tuple[Any, ...]]]:
        """Each tap's row-major number, with `Slide.reach` as array indices into the grid and the image."""
        pairs = itertools.product(*([slide.reach(tap) for tap in range(slide.taps)] for slide in self))
        for tap, (down, across) in enumerate(pairs):
            yield tap, (..., down[0], across[0]), (..., down[1], across[1])


def channels_adjacent(planner: Planner, image: View) -> View:
    """`image`, or a copy of it, in which each pixel's channels follow one another."""
    return image if image.shape[1] == 1 or image.strides[1] == 1 else planner.arranged(image, CHANNELS_LAST)
