"""The CPU kernel of a 3 × 3 convolution, plain or transposed, by the method of `winograd`."""

from __future__ import annotations

from collections.abc import Sequence

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div, round_up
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
from shapetape._kernels.cpu.ops.tile import Matrix, Tile
from shapetape._kernels.cpu.ops.window_tile import Panel, Tiling, pixels
from shapetape._kernels.cpu.ops.winograd import (
    BLOCK,
    DTYPE,
    PLACES,
    Patches,
    both_ways,
    from_weight,
    to_results,
)
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import lift
from shapetape._kernels.specs.convolution import Convolution

# Each block of panels transforms the patches for itself, so it should not be much narrower than this.
_FEWEST_COLUMNS = 64


def winograd_convolution(convolution: Convolution, target: Target) -> Kernel | None:
    """Schedule `convolution`, unless the method does not apply or would not pay."""
    walks = convolution.down, convolution.across
    if any(
        (w.phases[0].taps, w.result_step, w.source_step, abs(w.source_tap_step)) != (3, 1, 1, 1)
        for w in walks
    ):
        return None
    space = [walk.phases[0].results for walk in walks]
    patches = Patches(convolution.batch, space, convolution.channels, convolution.source)
    if not patches.pay(target):
        return None
    plan = _Schedule(convolution, patches, target)
    stages = Stage(plan.weight_tasks, plan.transform_weights), Stage(plan.parts * plan.blocks, plan.convolve)
    return Kernel(target, buffers_of(convolution), stages, ((DTYPE, plan.weights_size),))


def _cut(tasks: int, patches: int, panels: int, columns: int, threads: int) -> tuple[int, int]:
    """How many parts of the patches, and blocks of panels, make about so many tasks."""
    parts = min(tasks, max(1, patches // BLOCK))
    parts -= parts % threads if parts > threads else 0
    most_blocks = max(ceil_div(threads, parts), columns // _FEWEST_COLUMNS)
    return parts, min(panels, ceil_div(tasks, parts), most_blocks)


class _Schedule:
    """Cuts the work into parts of the patches and blocks of panels, and emits both stages."""

    def __init__(self, convolution: Convolution, patches: Patches, target: Target):
        self.convolution, self.patches = convolution, patches
        self.tiling = tiling = Tiling(target, convolution.channels, patches.count, DTYPE)
        self.lanes, (self.rows, self.width) = tiling.lanes, tiling.tile
        self.panel_size = PLACES * tiling.inputs * self.width
        self.weights_size = tiling.panels * self.panel_size
        self.block_patches = round_up(BLOCK, self.rows)

        vectors = self.weights_size // self.lanes
        self.weight_tasks = target.tasks(4 * vectors, tiling.panels)
        wanted = target.tasks(vectors * patches.count, patches.count * tiling.panels)
        self.parts, self.blocks = lift(
            _cut, wanted, patches.count, tiling.panels, tiling.columns, target.threads
        )
        self.block_columns = ceil_div(tiling.panels, self.blocks) * self.width

    def transform_weights(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The first stage. Each panel becomes one packed panel for each place."""
        convolution, tiling, width = self.convolution, self.tiling, self.width
        phases = [RunningPhase(b, walk, 0) for walk in (convolution.down, convolution.across)]
        # A transposed convolution meets the taps backwards.
        down, across = (range(3)[:: phase.walk.source_tap_step] for phase in phases)
        packed = Matrix(b.scratch(DTYPE, 9 * tiling.inputs * width), width)
        for index in b.loop(*b.share(task, self.weight_tasks, tiling.panels)):
            pack_weights(convolution, pointers, tiling, phases, tiling.panel(index), packed.start)
            places = Matrix(pointers[-1] + index * self.panel_size, tiling.inputs * width)
            for channel in b.loop(0, tiling.inputs):
                for column in b.loop(0, width, self.lanes):
                    taps, into = packed.at(channel * 9, column), places.at(0, channel * width + column)
                    square = [taps.at(3 * i + j).start.load(self.lanes) for i in down for j in across]
                    for place, value in enumerate(both_ways(from_weight, square)):
                        into.at(place).start.store(value)

    def convolve(self, b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        """The second stage."""
        convolution, patches = self.convolution, self.patches
        transformed, products = (
            Matrix(b.scratch(DTYPE, self.block_patches * size), size)
            for size in (patches.patch_size, PLACES * self.width)
        )
        sums = Matrix(b.scratch(DTYPE, 4 * self.block_patches * self.block_columns), self.block_columns)
        corner = [
            walk.phases[0].first_source + min(0, 2 * walk.source_tap_step)
            for walk in (convolution.down, convolution.across)
        ]
        source = pointers[convolution.source.slot] + b.offset(corner, convolution.source.strides[2:])
        part, block = b.unravel(task, [self.parts, self.blocks])
        start, stop = b.share(part, self.parts, patches.count, self.rows)
        panels = b.share(block, self.blocks, self.tiling.panels)
        phases = [RunningPhase(b, walk, 0) for walk in (convolution.down, convolution.across)]
        queue, streams = (
            PrefetchQueue.reserve(b),
            streams_of(convolution, pointers, self.tiling, phases, panels),
        )
        tiles = (panels[1] - panels[0]) * (PLACES * self.block_patches // self.rows)
        for top in b.loop(start, stop, self.block_patches):
            bottom = b.minimum(top + self.block_patches, stop)
            patches.prefetch(queue, streams, bottom, self.block_patches, tiles)
            for number, image, row, column in pixels(b, top, bottom, *patches.grid):
                patches.transform(source, image, row, column, transformed.at(number).start)
            for index in b.loop(*panels):
                panel, weights = self.tiling.panel(index), pointers[-1] + index * self.panel_size
                self._multiply(panel, transformed, weights, bottom - top, products, queue)
                self._combine(panel, products, bottom - top, sums.at(0, (index - panels[0]) * self.width))
            for number, image, row, column in pixels(b, top, bottom, *patches.grid):
                for i in b.loop(0, patches.results(0, row)):
                    for j in b.loop(0, patches.results(1, column)):
                        pixel, own = (image, row * 2 + i, column * 2 + j), sums.at(number * 4 + i * 2 + j)
                        finish_pixel(convolution, pointers, self.tiling, panels, pixel, own.start)

    def _multiply(
        self,
        panel: Panel,
        left: Matrix,
        weights: Pointer,
        count: Register,
        products: Matrix,
        queue: PrefetchQueue,
    ) -> None:
        b, inputs = weights.builder, self.tiling.inputs
        for shape in self.tiling.shapes(panel):
            for place in b.loop(0, PLACES):
                right = weights + place * (inputs * self.width)
                for top in b.loop(0, count, self.rows):
                    queue.fetch_share()
                    tile = Tile(b, DTYPE, shape)
                    for channel in b.loop(0, inputs):
                        first = left.at(top, place * self.patches.place_size).at(0, channel)
                        scalars = [first.at(row).start for row in range(self.rows)]
                        tile.add_product(scalars, right + channel * self.width)
                    tile.store(products.at(top, place * self.width), b.constant(False, "bool"))

    def _combine(self, panel: Panel, products: Matrix, count: Register, sums: Matrix) -> None:
        b = count.builder
        for number in b.loop(0, count):
            for column in b.loop(0, panel.columns, self.lanes):
                first = products.at(number, column).start
                square = [(first + place * self.width).load(self.lanes) for place in range(PLACES)]
                for pixel, value in enumerate(both_ways(to_results, square)):
                    sums.at(number * 4, column).at(pixel).start.store(value)
