"""Convolutions as kernels, described apart from any back end, and the planning rules that ask for them.

Inside a plan, images are channels last and already padded, so no kernel tests for an edge.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from shapetape._kernels.sizes import decide, fixed
from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.planner import Planner
from shapetape._kernels.specs.view import View
from shapetape._kernels.specs.windows import CHANNELS_LAST, Slide, Windows, channels_adjacent

# Pixels that are a multiple of this many bytes apart compete for a few sets of the cache.
_ALIASING_BYTES = 512
_LINE_BYTES = 64


class Phase(NamedTuple):
    """Evenly spaced results along one axis, which all use the same taps."""

    first_result: int
    results: int
    taps: int
    first_source: int
    first_tap: int


class Walk(NamedTuple):
    """Along one axis, how far positions move from each result of a phase to the next, and from each tap."""

    phases: tuple[Phase, ...]
    result_step: int
    source_step: int
    source_tap_step: int
    tap_step: int


class Channels(NamedTuple):
    """The groups, and the channels that each of them reads and writes."""

    groups: int
    inputs: int
    outputs: int

    def constant(self) -> Channels:
        """With any sizes pinned, for code that has the channels built in."""
        return Channels(*map(int, self))


@dataclass(frozen=True, slots=True)
class Convolution:
    """`epilogue(bias + the sum over inputs and taps of source * weight)`, for each pixel and output.

    The strides of `source` follow `(batch, channel, row, column)`, with 1 for the channel; those of `weight`
    follow `(group, output, input, row, column)`, and the epilogue's `(batch, row, column, channel)`.
    A transposed convolution is one with a phase for each position within the stride.
    """

    batch: int
    channels: Channels
    down: Walk
    across: Walk
    source: Access
    weight: Access
    bias: Access | None
    epilogue: Epilogue


@dataclass(frozen=True, slots=True)
class Correlation:
    """The gradient of a convolution's weight: the sum over the pixels of `change`, each times its window.

    `source` and `change` are as the source of a `Convolution`, and `result` is a row-major weight.
    """

    batch: int
    channels: Channels
    windows: Windows
    source: Access
    change: Access
    result: Access


@dataclass(frozen=True, slots=True)
class Correlations:
    """So many, as for per-example gradients. Their batches follow one another, as do their results."""

    count: int
    each: Correlation


def plan_convolution(
    planner: Planner, x: View, weight: View, *bias: View, windows: Windows, groups: int
) -> View:
    """The native rule of a convolution."""
    walks = [
        Walk((Phase(0, along.windows, along.taps, 0, 0),), 1, along.stride, along.dilation, 1)
        for along in windows
    ]
    source = _padded(planner, x, [(along.before, along.after) for along in windows])
    return _plan(planner, source, _by_group(planner, weight, groups), bias, walks, windows.grid)


def plan_transposed(
    planner: Planner, y: View, weight: View, *bias: View, windows: Windows, groups: int
) -> View:
    """The native rule of a transposed convolution."""
    walks, margins = zip(*map(_walk_back, windows))
    filters = _by_group(planner, weight, groups).permuted((0, 2, 1, 3, 4))
    return _plan(planner, _padded(planner, y, list(margins)), filters, bias, list(walks), windows.image)


def plan_correlation(planner: Planner, x: View, y: View, *, windows: Windows, groups: int) -> View:
    """The native rule of the gradient of a convolution's weight."""
    return _plan_weights(planner, x, y, windows, groups, None)


def plan_correlations(
    planner: Planner, x: View, y: View, *, count: int, windows: Windows, groups: int
) -> View:
    """The native rule of that gradient for each of `count` parts of the batch."""
    return _plan_weights(planner, x, y, windows, groups, count)


def _plan_weights(
    planner: Planner, x: View, y: View, windows: Windows, groups: int, count: int | None
) -> View:
    channels = Channels(groups, x.shape[1] // groups, y.shape[1] // groups)
    source = _padded(planner, x, [(along.before, along.after) for along in windows])
    shape = (y.shape[1], channels.inputs, *windows.kernel)
    result = planner.allocate(shape if count is None else (count, *shape), x.dtype)

    def describe(*accesses: Access) -> Correlation | Correlations:
        if count is None:
            return Correlation(x.shape[0], channels, windows, *accesses)
        return Correlations(count, Correlation(x.shape[0] // count, channels, windows, *accesses))

    return planner.kernel(describe, (source, channels_adjacent(planner, y)), [result])[0]


def _plan(
    planner: Planner,
    source: View,
    filters: View,
    bias: tuple[View, ...],
    walks: list[Walk],
    space: tuple[int, int],
) -> View:
    groups, outputs, inputs = filters.shape[:3]
    batch, channels = source.shape[0], Channels(groups, inputs, outputs)
    result = planner.allocate((batch, groups * outputs, *space), source.dtype, CHANNELS_LAST)

    def describe(source: Access, weight: Access, *rest: Any) -> Convolution:
        return Convolution(
            batch, channels, walks[0], walks[1], source, weight, rest[0] if bias else None, rest[-1]
        )

    planner.kernel_with_epilogue(describe, [source, filters, *bias], result.permuted(CHANNELS_LAST))
    return result


def _by_group(planner: Planner, weight: View, groups: int) -> View:
    grouped = planner.arranged(weight).reshaped((groups, weight.shape[0] // groups, *weight.shape[1:]))
    assert grouped is not None
    return grouped


def _padded(planner: Planner, x: View, margins: list[tuple[int, int]]) -> View:
    before, after = zip(*margins)
    if not any(before + after):
        return channels_adjacent(planner, x)
    size = x.dtype.itemsize
    spare = 0 if x.shape[1] * size % _ALIASING_BYTES else _LINE_BYTES // size
    return planner.padded(x, (0, 0, *before), (0, spare, *after), CHANNELS_LAST)


def _walk_back(along: Slide) -> tuple[Walk, tuple[int, int]]:
    """The walk from windows back to positions, and how many windows of zeros it needs on each side."""
    common = math.gcd(along.stride, along.dilation)
    tap_step, back = along.stride // common, along.dilation // common
    phases = []
    for position in range(decide(min, along.stride, along.extent)):
        # The taps that reach this position are `tap_step` apart. There may be none.
        reaching = [
            t
            for t in range(min(tap_step, along.taps))
            if not (position + along.before - t * along.dilation) % along.stride
        ]
        tap = reaching[0] if reaching else along.taps
        window = (position + along.before - tap * along.dilation) // along.stride
        counts = (along.extent - 1 - position) // along.stride + 1, len(range(tap, along.taps, tap_step))
        phases.append(Phase(position, *counts, window, tap))
    before = max([0, *((p.taps - 1) * back - p.first_source for p in phases if p.taps)])
    longest = along.extent
    if fixed(longest) is None and along.overhang > -along.stride:
        # Enough for the longest extent that has so many windows, so that one plan serves every remainder.
        along = along._replace(extent=0, windows=1)
        longest = along.overhang + along.stride - 1
    reaches = (p.first_source + (longest - 1 - p.first_result) // along.stride + 1 for p in phases if p.taps)
    after = max([0, *(reach - along.windows for reach in reaches)])
    shifted = tuple(phase._replace(first_source=phase.first_source + before) for phase in phases)
    return Walk(shifted, along.stride, 1, -back, tap_step), (before, after)
