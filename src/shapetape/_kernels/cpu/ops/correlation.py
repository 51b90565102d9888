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
from shapetape._kernels.cpu.ops.packing import store_transposed
from shapetape._kernels.cpu.ops.prefetch import PrefetchQueue, Stream
from shapetape._kernels.cpu.ops.tile import Matrix
from shapetape._kernels.cpu.ops.window_tile import Panel, Product, Tiling, fill_up, pixels, window
from shapetape._kernels.cpu.ops.winograd_correlation import winograd_correlation
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import lift, smallest
from shapetape._kernels.specs.convolution import Correlation, Correlations

# So many rows of a panel are transposed at a time, from the first cache.
_ROWS_AT_ONCE = 64
# Sums that do not fit the second cache are added to less often.
_LONGER_FOR_DEEP = 3


def correlation_kernel(correlation: Correlation, target: Target) -> Kernel:
    """Schedule `correlation`."""
    correlation = replace(correlation, channels=correlation.channels.constant())
    if kernel := winograd_correlation(correlation, target):
        return kernel
    plan = _Schedule(correlation, target)
    stages = Stage(plan.tasks, plan.sum_part), Stage(plan.final_tasks, plan.add_parts)
    buffers = buffer_dtypes([correlation.source, correlation.change, correlation.result])
    return Kernel(target, buffers, stages, ((plan.tiling.dtype, plan.parts * plan.part_size),))


def correlations_kernel(correlations: Correlations, target: Target) -> Kernel:
    """Schedule `correlations`. A task sums whole panels, and writes them out while they are in the cache."""
    each = replace(correlations.each, channels=correlations.each.channels.constant())
    plan = _Schedule(each, target)
    units = correlations.count * plan.tiling.panels
    tasks = target.tasks(units * (plan.panel_size // plan.tiling.lanes) * (plan.pixels + 1), units)

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        source, change, result = pointers
        sums, summer = b.scratch(plan.tiling.dtype, plan.panel_size), _Summer(b, plan, source, change)
        for unit in b.loop(*b.share(task, tasks, units)):
            number, index = b.unravel(unit, [correlations.count, plan.tiling.panels])
            panel, start = plan.tiling.panel(index), number * plan.pixels
            filters = Matrix(result, plan.rows).at(number * plan.tiling.channels + panel.channel)
            summer.sum(start, start + plan.pixels, (index, index + 1), sums, filters.start)
            store_transposed(Matrix(sums, plan.width), plan.rows, panel.columns, filters)

    return Kernel(target, buffer_dtypes([each.source, each.change, each.result]), (Stage(tasks, emit),))


def _blocks(panels: int, tasks: int, pixel_blocks: int, fitting: int) -> int:
    """`fitting` is how many blocks it takes for the sums of each to stay in the second cache."""
    return min(panels, max(tasks, fitting)) if fitting > 1 or pixel_blocks < tasks else 1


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
        if self.panel_size * dtype.itemsize > target.l2_bytes // 2:
            self.block_pixels *= _LONGER_FOR_DEEP

        vectors = self.part_size // tiling.lanes
        wanted = target.tasks(vectors * self.pixels, self.pixels * tiling.panels)
        # Each part has sums of its own, so a large weight is shared out by panels instead.
        fitting = ceil_div(self.part_size * dtype.itemsize, target.l2_bytes // 2)
        self.blocks = lift(_blocks, tiling.panels, wanted, self.pixels // self.block_pixels, fitting)
        self.parts = smallest(ceil_div(wanted, self.blocks), self.pixels)
        self.tasks = self.parts * self.blocks
        self.final_tasks = target.tasks(vectors * (self.parts + tiling.lanes), tiling.panels)

    def sum_part(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The first stage."""
        source, change, _, partial = pointers
        part, block = b.unravel(task, [self.parts, self.blocks])
        panels = b.share(block, self.blocks, self.tiling.panels)
        sums = partial + part * self.part_size + panels[0] * self.panel_size
        _Summer(b, self, source, change).sum(*b.share(part, self.parts, self.pixels), panels, sums)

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
                filters = Matrix(result, self.rows).at(panel.channel, top)
                store_transposed(sums.at(top), bottom - top, panel.columns, filters)


class _Summer:
    """Emits a task's products, with the scratch memory and the table of a window that they share."""

    def __init__(self, b: Builder, schedule: _Schedule, source: Pointer, change: Pointer):
        self.b, self.schedule, self.source, self.change = b, schedule, source, change
        self.correlation, self.tiling = correlation, tiling = schedule.correlation, schedule.tiling
        self.rows = b.scratch("int64", schedule.rows + tiling.tile.rows)
        self.steps = b.scratch("int64", schedule.block_pixels)
        self.packed = Matrix(b.scratch(tiling.dtype, schedule.block_pixels * schedule.width), schedule.width)
        self.queue = PrefetchQueue.reserve(b)
        windows = correlation.windows
        for number, channel, row, column in window(b, tiling.inputs, *windows.kernel):
            position = 0, channel, row * windows.down.dilation, column * windows.across.dilation
            (self.rows + number).store(b.offset(position, correlation.source.strides))
        fill_up(self.rows, b.index(schedule.rows), tiling.tile.rows)

    def sum(
        self,
        start: Register,
        stop: Register,
        panels: tuple[Register, Register],
        sums: Pointer,
        filters: Pointer | None = None,
    ) -> None:
        """Set `sums` to a range of panels, summed over some pixels. `filters` are written next."""
        b, schedule, tiling, windows = self.b, self.schedule, self.tiling, self.correlation.windows
        streams = tiling.correlation_streams(self.correlation, self.source, self.change, panels)
        tiles = (panels[1] - panels[0]) * ceil_div(schedule.rows, tiling.tile.rows)
        for top in b.loop(start, stop, schedule.block_pixels):
            bottom = b.minimum(top + schedule.block_pixels, stop)
            self.queue.fill(streams, bottom, bottom + (bottom - top), windows.grid, tiles)
            if filters is not None:
                count = b.select(bottom.equals(stop), tiling.written(panels)[1], 0)
                rows = Stream(filters, (0, 0, schedule.rows), schedule.rows)
                self.queue.extend([rows], 0, count, (1, tiling.channels), tiles)
            for number, image, row, column in pixels(b, top, bottom, *windows.grid):
                position = image, 0, row * windows.down.stride, column * windows.across.stride
                (self.steps + number).store(b.offset(position, self.correlation.source.strides))
            for index in b.loop(*panels):
                panel = tiling.panel(index)
                self._pack(panel, top, bottom)
                source, own = (
                    self.source + panel.source_channel,
                    sums + (index - panels[0]) * schedule.panel_size,
                )
                product = Product(source, self.rows, self.steps, bottom - top, self.packed.start, *self.queue)
                tiling.multiply(panel, product, schedule.rows, Matrix(own, schedule.width), top > start)

    def _pack(self, panel: Panel, top: Register, bottom: Register) -> None:
        b, lanes, strides = self.b, self.tiling.lanes, self.correlation.change.strides
        masks = {at: b.first_lanes(panel.columns - at, lanes) for at in range(0, self.schedule.width, lanes)}
        for number, image, row, column in pixels(b, top, bottom, *self.correlation.windows.grid):
            pixel = self.change + panel.channel + b.offset((image, 0, row, column), strides)
            for at, mask in masks.items():
                self.packed.at(number, at).start.store((pixel + at).load(lanes, mask))
