"""Winograd's minimal filtering, F(2 × 2, 3 × 3): its transforms, and when it pays.

A patch of 4 × 4 source pixels gives 2 × 2 results in 16 multiplications, where the definition takes 36.
Patches and weights are transformed by additions and halvings; each of the 16 places is then a matrix product
over the channels, and more additions give the results. A result still depends on its own window alone, and
rounds about as well, but an infinity in that window becomes NaN. Double precision never goes this way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, ceil_div, round_up
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.prefetch import PrefetchQueue, Stream
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import fixed
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.convolution import Channels

DTYPE = "float32"
PLACES = 16
# How many patches are transformed at a time.
BLOCK = 48

_LINE = CACHE_LINE // 4
# What transforming a vector of source channels and of results costs, in steps of the products. Measured.
_SOURCE_COST, _RESULT_COST = 3.5, 5.0
_WORTHWHILE = 0.88
# Transformed weights must be used on this many patches, and on one more for every so many of their bytes.
_FEWEST_PATCHES, _BYTES_PER_PATCH = 32, 128 << 10


class Patches:
    """The patches that cover a batch of results, and their layout once transformed."""

    def __init__(self, batch: int, space: Sequence[int], channels: Channels, source: Access):
        self.batch, self.space, self.channels, self.source = batch, space, channels, source
        self.grid = ceil_div(space[0], 2), ceil_div(space[1], 2)
        self.count = batch * math.prod(self.grid)
        # An odd number of cache lines between places, and between patches, spreads them over the cache.
        self.place_size = (ceil_div(channels.inputs, _LINE) | 1) * _LINE
        self.patch_size = PLACES * self.place_size + _LINE

    def pay(self, target: Target) -> bool:
        """Whether the method saves more than its transforms cost."""
        groups, inputs, outputs = self.channels
        if groups > 1 or self.source.dtype.name != DTYPE:
            return False
        reads, writes = (round_up(size, target.lanes(DTYPE)) for size in (inputs, outputs))
        cost = self.count * PLACES * (inputs * writes + _SOURCE_COST * reads + _RESULT_COST * writes)
        direct = self.batch * math.prod(self.space) * 9 * inputs * writes
        fewest = max(_FEWEST_PATCHES, PLACES * inputs * writes * 4 // _BYTES_PER_PATCH)
        return cost < _WORTHWHILE * direct and self.count >= fewest

    def results(self, axis: int, patch: Register) -> Register:
        """How many results a patch has along an axis: two, but one at the end of an odd size."""
        size = self.space[axis]
        return patch.like(2) if fixed(size % 2) == 0 else patch.builder.minimum(size - patch * 2, 2)

    def prefetch(
        self, queue: PrefetchQueue, streams: Sequence[Stream], start: Register, count: int, tiles: Index
    ) -> None:
        """Fill `queue` with the pixels of `count` patches. They go row by row, and so two rows ahead."""
        grid = [2 * size for size in self.grid]
        first = start * 4 + 2 * grid[1]
        queue.fill(streams, first, first + 4 * count, grid, tiles)

    def transform(
        self, source: Pointer, image: Register, row: Register, column: Register, into: Pointer
    ) -> None:
        """Transform the patch at this position of the grid."""
        b, strides = source.builder, self.source.strides
        lanes, corner = b.target.lanes(DTYPE), source + b.offset((image, 0, row * 2, column * 2), strides)
        # The fourth row or column serves only a second result. Without one, it may lie outside.
        down, across = ((0, 1, 2, self.results(axis, at) + 1) for axis, at in enumerate((row, column)))
        for channel, mask in b.chunks(0, self.channels.inputs, lanes):
            lines = [corner + channel + i * strides[2] for i in down]
            square = [(line + j * strides[3]).load(lanes, mask) for line in lines for j in across]
            for place, value in enumerate(both_ways(_from_source, square)):
                (into + channel + place * self.place_size).store(value)


def both_ways(transform: Callable[..., Sequence[Register]], square: Sequence[Register]) -> list[Register]:
    """Apply a transform along each row of a row-major square, and then down each column."""
    side = math.isqrt(len(square))
    rows = [transform(*square[start : start + side]) for start in range(0, len(square), side)]
    return [value for row in zip(*(transform(*column) for column in zip(*rows))) for value in row]


def _from_source(a: Register, b: Register, c: Register, d: Register) -> Sequence[Register]:
    return a - c, b + c, c - b, b - d


def from_weight(a: Register, b: Register, c: Register) -> Sequence[Register]:
    """Three taps at the four places."""
    return a, (a + c + b) * 0.5, (a + c - b) * 0.5, c


def to_weight(a: Register, b: Register, c: Register, d: Register) -> Sequence[Register]:
    """The transpose of `from_weight`."""
    return a + (b + c) * 0.5, (b - c) * 0.5, (b + c) * 0.5 + d


def to_results(a: Register, b: Register, c: Register, d: Register) -> Sequence[Register]:
    """Two results from the products at the four places."""
    return a + b + c, b - c - d


def from_results(a: Register, b: Register) -> Sequence[Register]:
    """The transpose of `to_results`."""
    return a, a + b, a - b, -b
