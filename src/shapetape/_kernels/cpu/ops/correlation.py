"""The CPU kernel of the gradient of a convolution's weight.

The product's rows are the elements of a window, and its steps are the pixels. A first stage sums parts of
the pixels; a second adds the parts, always in the same order, and turns the panels into a weight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.ops.tile import Matrix
from shapetape._kernels.cpu.ops.window_tile import Panel, Product, Tiling, fill_up, pixels, window
from shapetape._kernels.cpu.ops.winograd_correlation import winograd_correlation
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import lift, smallest
from shapetape._kernels.specs.convolution import Correlation

# So many rows of a panel are transposed at a time, from the first cache.
_ROWS_AT_ONCE = 64


def correlation_kernel(correlation: Correlation, target: Target) -> Kernel:
    """Schedule `correlation`."""
    correlation = replace(correlation, channels=correlation.channels.constant())
    if kernel := winograd_correlation(correlation, target):
        return kernel
    plan = _Schedule(correlation, target)
    stages = Stage(plan.tasks, plan.sum_part), Stage(plan.final_tasks, plan.add_parts)
    buffers = buffer_dtypes([correlation.source, correlation.change, correlation.result])
    return Kernel(target, buffers, stages, ((plan.tiling.dtype, plan.parts * plan.part_size),))


def _blocks(panels: int, tasks: int, pixel_blocks: int, is_large: bool) -> int:
    return min(panels, tasks) if is_large or pixel_blocks < tasks else 1


class _Schedule:
    """Cuts the work into parts of the pixels and blocks of panels, and emits both stages."""

    def __init__(self, correlation: Correlation, target: Target):
        self.correlation, dtype = correlation, correlation.source.dtype
        self.rows = correlation.channels.inputs * math.prod(correlation.windows.kernel)
        self.pixels = correlation.batch * math.prod(correlation.windows.grid)
        self.tiling = tiling = Tiling(target, correlation.channels, self.rows, dtype.name)
        self.width = tiling.tile.columns
        self.panel_size = round_up(self.rows, tiling.tile.rows) * self.width
        self.part_size = tiling.panels * self.panel_size
        # A packed panel and the lines of the source that one run of tiles reads share the first cache.
        self.block_pixels = target.l1_bytes * 3 // 8 // max(CACHE_LINE, self.width * dtype.itemsize)

        vectors = self.part_size // tiling.lanes
        wanted = target.tasks(vectors * self.pixels, self.pixels * tiling.panels)
        # Each part has sums of its own, so a large weight is shared out by panels instead.
        large = self.part_size * dtype.itemsize > target.l2_bytes // 2
        self.blocks = lift(_blocks, tiling.panels, wanted, self.pixels // self.block_pixels, large)
        self.parts = smallest(ceil_div(wanted, self.blocks), self.pixels)
        self.tasks = self.parts * self.blocks
        self.final_tasks = target.tasks(vectors * (self.parts + tiling.lanes), tiling.panels)

    def sum_part(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The first stage."""
        source, change, _, partial = pointers
        tiling, windows, strides = self.tiling, self.correlation.windows, self.correlation.source.strides
        rows, steps = b.scratch("int64", self.rows + tiling.tile.rows), b.scratch("int64", self.block_pixels)
        packed = b.scratch(tiling.dtype, self.block_pixels * self.width)
        for number, channel, row, column in window(b, tiling.inputs, *windows.kernel):
            position = 0, channel, row * windows.down.dilation, column * windows.across.dilation
            (rows + number).store(b.offset(position, strides))
        fill_up(rows, b.index(self.rows), tiling.tile.rows)

        part, block = b.unravel(task, [self.parts, self.blocks])
        start, stop = b.share(part, self.parts, self.pixels)
        for top in b.loop(start, stop, self.block_pixels):
            bottom = b.minimum(top + self.block_pixels, stop)
            for number, image, row, column in pixels(b, top, bottom, *windows.grid):
                position = image, 0, row * windows.down.stride, column * windows.across.stride
                (steps + number).store(b.offset(position, strides))
            for index in b.loop(*b.share(block, self.blocks, tiling.panels)):
                panel = tiling.panel(index)
                self._pack(change, panel, top, bottom, Matrix(packed, self.width))
                product = Product(source + panel.source_channel, rows, steps, bottom - top, packed)
                sums = Matrix(partial + part * self.part_size + index * self.panel_size, self.width)
                tiling.multiply(panel, product, self.rows, sums, top > start)

    def _pack(self, change: Pointer, panel: Panel, top: Register, bottom: Register, packed: Matrix) -> None:
        b, lanes = change.builder, self.tiling.lanes
        masks = {at: b.first_lanes(panel.columns - at, lanes) for at in range(0, self.width, lanes)}
        for number, image, row, column in pixels(b, top, bottom, *self.correlation.windows.grid):
            pixel = (
                change + panel.channel + b.offset((image, 0, row, column), self.correlation.change.strides)
            )
            for at, mask in masks.items():
                packed.at(number, at).start.store((pixel + at).load(lanes, mask))

    def add_parts(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The second stage."""
        *_, result, partial = pointers
        lanes = self.tiling.lanes
        for index in b.loop(*b.share(task, self.final_tasks, self.tiling.panels)):
            panel, sums = self.tiling.panel(index), Matrix(partial + index * self.panel_size, self.width)
            for top in b.loop(0, self.rows, _ROWS_AT_ONCE):
                bottom = b.minimum(top + _ROWS_AT_ONCE, self.rows)
                for part in b.loop(1, self.parts):
                    for row in b.loop(top, bottom):
                        for column in b.loop(0, panel.columns, lanes):
                            place = sums.at(row, column).start
                            place.store(place.load(lanes) + (place + part * self.part_size).load(lanes))
                for column in b.loop(0, panel.columns):
                    for row in b.loop(top, bottom):
                        place = result + (panel.channel + column) * self.rows + row
                        place.store(sums.at(row, column).start.load())
