"""The CPU kernel of a convolution, plain or transposed.

A unit of work packs the weights of some output channels, few enough to stay in the second cache, and runs
through its share of the pixels in blocks whose sums stay in the first until the epilogue has had them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.ops.convolution_ends import (
    RunningPhase,
    buffers_of,
    finish_pixel,
    pack_weights,
    streams_of,
)
from shapetape._kernels.cpu.ops.prefetch import PrefetchQueue
from shapetape._kernels.cpu.ops.tile import Matrix
from shapetape._kernels.cpu.ops.window_tile import Product, Tiling, fill_up, pixels, window
from shapetape._kernels.cpu.ops.winograd_convolution import winograd_convolution
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import largest, smallest
from shapetape._kernels.specs.convolution import Convolution

# Each unit packs weights for itself, which takes about as long as using them on a few pixels.
_FEWEST_PIXELS = 256
_MOST_COLUMNS = 256
_FEWEST_STRIPS, _DEEP_STRIPS = 2, 24
_SLAB_STEPS = 576
_EPILOGUE_COST = 4


def convolution_kernel(convolution: Convolution, target: Target) -> Kernel:
    """Schedule `convolution`. The kernel has a buffer for each slot."""
    convolution = replace(convolution, channels=convolution.channels.constant())
    if kernel := winograd_convolution(convolution, target):
        return kernel
    schedule = _Schedule(convolution, target)
    stage = Stage(schedule.tasks, lambda b, task, pointers: _Task(b, schedule, pointers).emit(task))
    return Kernel(target, buffers_of(convolution), (stage,))


class _Schedule:
    """How the work is cut: into parts of the pixels, phases, and blocks of panels."""

    def __init__(self, convolution: Convolution, target: Target):
        self.convolution = convolution
        walks = convolution.down, convolution.across
        phases = math.prod(len(walk.phases) for walk in walks)
        count = convolution.batch * math.prod(largest(*(x.results for x in walk.phases)) for walk in walks)
        self.tiling = tiling = Tiling(target, convolution.channels, count, convolution.source.dtype.name)
        self.depth = tiling.inputs * math.prod(max(phase.taps for phase in walk.phases) for walk in walks)
        tile, size = tiling.tile, convolution.source.dtype.itemsize
        vectors = phases * count * tiling.groups * ceil_div(tiling.columns, tiling.lanes)
        wanted = target.tasks(vectors * (self.depth + _EPILOGUE_COST), vectors)

        # A block is whole bundles of panels, so that only the last ends in a part of a vector.
        self.bundle = 1
        if tiling.groups > 1 and tiling.columns % tiling.lanes:
            self.bundle = min(
                tiling.panels, tiling.group_panels * tiling.lanes // math.gcd(tiling.columns, tiling.lanes)
            )
        bundles, bundle_columns = ceil_div(tiling.panels, self.bundle), self.bundle * tile.columns
        fitting = min(_MOST_COLUMNS, target.l2_bytes // 2 // max(1, self.depth * size)) // bundle_columns
        for_threads = ceil_div(wanted, phases * largest(1, count // _FEWEST_PIXELS))
        self.blocks = smallest(bundles, largest(ceil_div(bundles, max(1, fitting)), for_threads))
        self.parts = smallest(ceil_div(wanted, phases * self.blocks), ceil_div(count, tile.rows))
        self.tasks = 1 + smallest(wanted - 1, 1) * (self.parts * phases * self.blocks - 1)
        if phases > 1:
            # Phases write between one another's pixels, so each part should stay in the cache for the next.
            fitting = phases * count * tiling.channels * size // (target.l2_bytes // 2)
            self.parts = largest(self.parts, smallest(fitting, count // max(_FEWEST_PIXELS, 8 * self.depth)))
        self.units = self.parts * phases * self.blocks
        self.block_columns = ceil_div(bundles, self.blocks) * bundle_columns
        strips = target.l1_bytes // 4 // (self.block_columns * size * tile.rows)
        # A panel that would crowd the second cache goes through a larger block of pixels, a slab at a time.
        self.is_deep = self.depth * tile.columns * size > target.l2_bytes // 2
        self.block_pixels = largest(_DEEP_STRIPS if self.is_deep else _FEWEST_STRIPS, strips) * tile.rows


class _Task:
    """Emits the code of one task."""

    def __init__(self, b: Builder, schedule: _Schedule, pointers: Sequence[Pointer]):
        self.b, self.schedule, self.pointers = b, schedule, pointers
        self.convolution, self.tiling, self.tile = schedule.convolution, schedule.tiling, schedule.tiling.tile
        dtype, columns = self.tiling.dtype, schedule.block_columns
        self.weights = b.scratch(dtype, columns * schedule.depth)
        # A panel's sums start right after the last true column of the one before, over its spare lanes.
        self.sums = Matrix(b.scratch(dtype, schedule.block_pixels * columns), columns)
        self.steps = b.scratch("int64", schedule.depth)
        self.rows = b.scratch("int64", schedule.block_pixels + self.tile.rows)
        self.queue = PrefetchQueue.reserve(b)

    def emit(self, task: Register) -> None:
        b, schedule, convolution = self.b, self.schedule, self.convolution
        phases = len(convolution.down.phases), len(convolution.across.phases)
        for unit in b.loop(*b.share(task, schedule.tasks, schedule.units)):
            part, down, across, block = b.unravel(unit, [schedule.parts, *phases, schedule.blocks])
            self.down = RunningPhase(b, convolution.down, down)
            self.across = RunningPhase(b, convolution.across, across)
            self.first, self.last = b.share(block, schedule.blocks, self.tiling.panels, schedule.bundle)
            self._list_steps()
            for index in b.loop(self.first, self.last):
                panel, packed = self.tiling.panel(index), self._packed(index)
                pack_weights(convolution, self.pointers, self.tiling, (self.down, self.across), panel, packed)
            count = self.down.results * self.across.results * convolution.batch
            strips = (count + (self.tile.rows - 1)) // self.tile.rows
            start, stop = (strips * at // schedule.parts * self.tile.rows for at in (part, part + 1))
            stop, panels = b.minimum(stop, count), (self.first, self.last)
            streams = streams_of(convolution, self.pointers, self.tiling, (self.down, self.across), panels)
            tiles = (self.last - self.first) * (schedule.block_pixels // self.tile.rows)
            for top in b.loop(start, stop, schedule.block_pixels):
                bottom, later = (b.minimum(top + n * schedule.block_pixels, stop) for n in (1, 2))
                self.queue.fill(streams, bottom, later, (self.down.results, self.across.results), tiles)
                self._multiply(top, bottom)
                self._finish(top, bottom)

    def _packed(self, index: Register) -> Pointer:
        return self.weights + (index - self.first) * (self.tile.columns * self.schedule.depth)

    def _list_steps(self) -> None:
        b, down, across = self.b, self.down, self.across
        for step, channel, row, column in window(b, self.tiling.inputs, down.taps, across.taps):
            position = 0, channel, row * down.walk.source_tap_step, column * across.walk.source_tap_step
            (self.steps + step).store(b.offset(position, self.convolution.source.strides))

    def _multiply(self, top: Register, bottom: Register) -> None:
        b, tiling, down, across, source = self.b, self.tiling, self.down, self.across, self.convolution.source
        for number, image, row, column in pixels(b, top, bottom, down.results, across.results):
            offset = b.offset((image, 0, down.source(row), across.source(column)), source.strides)
            (self.rows + number).store(offset)
        fill_up(self.rows, bottom - top, self.tile.rows)
        depth, first = down.taps * across.taps * tiling.inputs, tiling.panel(self.first).channel
        for index in b.loop(self.first, self.last):
            panel = tiling.panel(index)
            start = self.pointers[source.slot] + panel.source_channel
            sums, is_deep = self.sums.at(0, panel.channel - first), self.schedule.is_deep
            # A phase without taps still has to write its zeros.
            for step in b.loop(0, b.maximum(depth, 1), _SLAB_STEPS) if is_deep else [b.index(0)]:
                count = b.minimum(depth - step, _SLAB_STEPS) if is_deep else depth
                packed = self._packed(index) + step * self.tile.columns
                product = Product(start, self.rows, self.steps + step, count, packed, *self.queue)
                tiling.multiply(panel, product, bottom - top, sums, step > 0)

    def _finish(self, top: Register, bottom: Register) -> None:
        for number, image, row, column in pixels(self.b, top, bottom, self.down.results, self.across.results):
            pixel, sums = (
                (image, self.down.result(row), self.across.result(column)),
                self.sums.at(number).start,
            )
            finish_pixel(self.convolution, self.pointers, self.tiling, (self.first, self.last), pixel, sums)
