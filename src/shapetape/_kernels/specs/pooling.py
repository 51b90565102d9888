"""Max pooling as kernels, described apart from any back end, and the planning rules that ask for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.planner import Planner
from shapetape._kernels.specs.view import View
from shapetape._kernels.specs.windows import CHANNELS_LAST, Slide, Windows, channels_adjacent


@dataclass(frozen=True, slots=True)
class MaxPool:
    """The first NaN or else the first maximum of each window, and the number of its tap as an int32.

    Strides follow `(batch, channel, row, column)`, with 1 for the channel. No window is all padding.
    """

    batch: int
    channels: int
    windows: Windows
    source: Access
    result: Access
    winners: Access


@dataclass(frozen=True, slots=True)
class Unpick:
    """`epilogue(the sum of source over the windows whose winner is this element)`, for each of an image.

    The operands are as the results of `MaxPool`. The epilogue's axes are `(batch, row, column, channel)`.
    """

    batch: int
    channels: int
    windows: Windows
    source: Access
    winners: Access
    epilogue: Epilogue


def plan_max_pool(planner: Planner, x: View, windows: Windows) -> View | None:
    """The native rule of max pooling."""
    return _pooled(planner, x, windows)[0]


def plan_winners(planner: Planner, x: View, windows: Windows) -> View | None:
    """The native rule of the winning taps, which come from the same kernel."""
    return _pooled(planner, x, windows)[1]


def plan_unpick(planner: Planner, y: View, winners: View, windows: Windows) -> View:
    """The native rule of the gradient of max pooling."""
    batch, channels = y.shape[:2]
    result = planner.allocate((batch, channels, *windows.image), y.dtype, CHANNELS_LAST)
    reads = [channels_adjacent(planner, view) for view in (y, winners)]
    planner.kernel_with_epilogue(
        lambda *parts: Unpick(batch, channels, windows, *parts), reads, result.permuted(CHANNELS_LAST)
    )
    return result


def _pooled(planner: Planner, x: View, windows: Windows) -> Sequence[View | None]:
    if any(map(_may_miss, windows)):
        return None, None
    batch, channels = x.shape[:2]
    shape = (batch, channels, *windows.grid)
    writes = [planner.allocate(shape, dtype, CHANNELS_LAST) for dtype in (x.dtype, np.dtype(np.int32))]
    return planner.kernel(
        lambda *accesses: MaxPool(batch, channels, windows, *accesses),
        [channels_adjacent(planner, x)],
        writes,
    )


def _may_miss(along: Slide) -> bool:
    """Whether a window's taps could step over the whole image."""
    return along.taps > 1 and along.dilation > along.extent
