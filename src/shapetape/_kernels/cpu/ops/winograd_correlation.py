"""The CPU kernel of the gradient of a 3 × 3 weight, by the transpose of the method of `winograd`.

For each place, the product's rows are the input channels and its steps are the patches. A first stage sums
parts of the patches; a second adds the parts, always in the same order, and turns the places into taps.
"""

from __future__ import annotations

from collections.abc import Sequence

from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.ops.packing import store_transposed
from shapetape._kernels.cpu.ops.prefetch import PrefetchQueue
from shapetape._kernels.cpu.ops.tile import Matrix, multiply_tile
from shapetape._kernels.cpu.ops.window_tile import Panel, Tiling, pixels
from shapetape._kernels.cpu.ops.winograd import (
    BLOCK,
    DTYPE,
    PLACES,
    Patches,
    both_ways,
    from_results,
    to_weight,
)
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import smallest
from shapetape._kernels.specs.convolution import Correlation


def winograd_correlation(correlation: Correlation, target: Target) -> Kernel | None:
    """Schedule `correlation`, unless the method does not apply or would not pay."""
    patches = Patches(correlation.batch, correlation.windows.grid, correlation.channels, correlation.source)
    plain = all((along.taps, along.stride, along.dilation) == (3, 1, 1) for along in correlation.windows)
    if not (plain and patches.pay(target)):
        return None
    plan = _Schedule(correlation, patches, target)
    stages = Stage(plan.parts * plan.blocks, plan.sum_part), Stage(plan.final_tasks, plan.add_parts)
    buffers = buffer_dtypes([correlation.source, correlation.change, correlation.result])
    return Kernel(target, buffers, stages, ((DTYPE, plan.parts * plan.part_size),))


class _Schedule:
    """Cuts the work into parts of the patches and blocks of panels, and emits both stages."""

    def __init__(self, correlation: Correlation, patches: Patches, target: Target):
        self.correlation, self.patches = correlation, patches
        self.tiling = tiling = Tiling(target, correlation.channels, correlation.channels.inputs, DTYPE)
        self.lanes, (self.rows, self.width) = tiling.lanes, tiling.tile
        self.place_size = (round_up(tiling.inputs, self.rows) | 1) * self.width
        self.part_size = tiling.panels * PLACES * self.place_size

        vectors = self.part_size // self.lanes
        wanted = target.tasks(vectors * patches.count, patches.count * tiling.panels)
        # Each part has sums of its own, so a large weight is shared out by panels instead.
        self.blocks = smallest(tiling.panels, wanted, ceil_div(4 * self.part_size, target.l2_bytes))
        self.parts = smallest(ceil_div(wanted, self.blocks), ceil_div(patches.count, BLOCK))
        self.final_tasks = target.tasks(vectors * (self.parts + self.lanes), tiling.panels * tiling.inputs)

    def _places(self, partial: Pointer, panel_index: Register) -> Matrix:
        return Matrix(partial + panel_index * (PLACES * self.place_size), self.place_size)

    def sum_part(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The first stage."""
        source, change, _, partial = pointers
        patches, tiling, width = self.patches, self.tiling, self.width
        left = Matrix(b.scratch(DTYPE, BLOCK * patches.patch_size), patches.patch_size)
        right = Matrix(b.scratch(DTYPE, PLACES * (BLOCK + 1) * width), (BLOCK + 1) * width)
        part, block = b.unravel(task, [self.parts, self.blocks])
        start, stop = b.share(part, self.parts, patches.count)
        panels, queue = b.share(block, self.blocks, tiling.panels), PrefetchQueue.reserve(b)
        streams = tiling.correlation_streams(self.correlation, source, change, panels)
        tiles = (panels[1] - panels[0]) * (PLACES * ceil_div(tiling.inputs, self.rows))
        for top in b.loop(start, stop, BLOCK):
            bottom = b.minimum(top + BLOCK, stop)
            patches.prefetch(queue, streams, bottom, BLOCK, tiles)
            for number, image, row, column in pixels(b, top, bottom, *patches.grid):
                patches.transform(source, image, row, column, left.at(number).start)
            for index in b.loop(*panels):
                panel, places = tiling.panel(index), self._places(partial + part * self.part_size, index)
                for number, *position in pixels(b, top, bottom, *patches.grid):
                    self._transform_change(change, panel, position, right.at(0, number * width))
                for shape in tiling.shapes(panel):
                    for place in b.loop(0, PLACES):
                        packed, sums = (Matrix(x.at(place).start, width) for x in (right, places))
                        for row in b.loop(0, tiling.inputs, self.rows):
                            channels = left.at(0, place * patches.place_size + row)
                            queue.fetch_share()
                            multiply_tile(
                                shape, bottom - top, channels, packed, sums.at(row), top > start, True
                            )

    def _transform_change(
        self, change: Pointer, panel: Panel, position: Sequence[Register], places: Matrix
    ) -> None:
        b, strides, (image, row, column) = change.builder, self.correlation.change.strides, position
        corner = change + panel.channel + b.offset((image, 0, row * 2, column * 2), strides)
        down, across = self.patches.results(0, row), self.patches.results(1, column)
        for at in range(0, self.width, self.lanes):
            square = []
            for i, j in ((0, 0), (0, 1), (1, 0), (1, 1)):
                # A result that does not exist has no lanes to read, and so counts as zero.
                count = panel.columns - at
                for nearer, results in ((i, down), (j, across)):
                    count = b.select(results > 1, count, 0) if nearer else count
                pixel = corner + (at + i * strides[2] + j * strides[3])
                square.append(pixel.load(self.lanes, b.first_lanes(count, self.lanes)))
            for place, value in enumerate(both_ways(from_results, square)):
                places.at(place, at).start.store(value)

    def add_parts(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The second stage."""
        *_, result, partial = pointers
        tiling, lanes, inputs = self.tiling, self.lanes, self.tiling.inputs
        taps = Matrix(b.scratch(DTYPE, 9 * self.width), self.width)
        for unit in b.loop(*b.share(task, self.final_tasks, tiling.panels * inputs)):
            index, channel = b.unravel(unit, [tiling.panels, inputs])
            panel = tiling.panel(index)
            for column in b.loop(0, panel.columns, lanes):
                places = self._places(partial, index).at(0, channel * self.width + column)
                totals = [b.variable(places.at(place).start.load(lanes)) for place in range(PLACES)]
                for part in b.loop(1, self.parts):
                    for place, total in enumerate(totals):
                        total.value += places.at(0, part * self.part_size).at(place).start.load(lanes)
                for tap, value in enumerate(both_ways(to_weight, [total.value for total in totals])):
                    taps.at(tap, column).start.store(value)
            filters = Matrix(result, inputs * 9).at(panel.channel, channel * 9)
            store_transposed(taps, 9, panel.columns, filters)
