"""What the convolution kernels share: a matrix product whose left operand is read through two tables.

Element `(row, step)` of that operand is `source[rows[row] + steps[step]]`. One table holds the offsets of
pixels and the other those within a window, so windows are never copied out, and a tile may span lines and
images: no size leaves it partly idle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.prefetch import PrefetchQueue, Stream
from shapetape._kernels.cpu.ops.tile import Matrix, Tile, TileShape, choose_tile
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.specs.convolution import Channels, Correlation
from shapetape._kernels.specs.windows import Slide

# The rows of a window that are prefetched. Each takes a little code.
_MOST_STREAMS = 2


class Panel(NamedTuple):
    """Up to a tile's width of one group's columns."""

    group: Register
    column: Register
    columns: Register
    # Where the first column stands among the channels of the result, and the first that it reads.
    channel: Register
    source_channel: Register


class Product(NamedTuple):
    """The operands of a tile: the left one with its two tables, and a panel packed by steps."""

    source: Pointer
    rows: Pointer
    steps: Pointer
    depth: Register
    packed: Pointer
    # The words of a `PrefetchQueue`.
    queue: Pointer


class Tiling:
    """The products that a convolution comes to: one for each group, with a column for each output.

    Where each group is a single channel, the groups themselves are the columns (`by_lane`): every lane of a
    vector then reads its own channel of the source, where otherwise all share one element.
    """

    def __init__(self, target: Target, channels: Channels, rows: int, dtype: str):
        self.dtype, self.lanes, self.inputs = dtype, target.lanes(dtype), channels.inputs
        self.channels = channels.groups * channels.outputs
        self.by_lane = channels.groups > 1 and channels.inputs == channels.outputs == 1
        self.groups, self.columns = (
            (1, channels.groups) if self.by_lane else (channels.groups, channels.outputs)
        )
        self.tile = choose_tile(target, dtype, rows, self.columns)
        self.group_panels = ceil_div(self.columns, self.tile.columns)
        self.panels = self.groups * self.group_panels

    def panel(self, index: Register) -> Panel:
        """One of the panels, which are numbered through all groups."""
        b, width = index.builder, self.tile.columns
        group, within = b.unravel(index, [self.groups, self.group_panels])
        column = within * width
        columns = b.minimum(self.columns - column, width) if self.columns % width else b.index(width)
        source_channel = column if self.by_lane else group * self.inputs
        return Panel(group, column, columns, group * self.columns + column, source_channel)

    def written(self, panels: Sequence[Register]) -> tuple[Register, Register]:
        """The first channel of the result in a range of panels, and how many there are."""
        first, last = self.panel(panels[0]), self.panel(panels[1] - 1)
        return first.channel, last.channel + last.columns - first.channel

    def source_streams(
        self, source: Pointer, strides: Sequence[int], panels: Sequence[Register], slides: Sequence[Slide]
    ) -> list[Stream]:
        """What each window reads for a range of panels, and the windows before it have not."""
        first, last = self.panel(panels[0]), self.panel(panels[1] - 1)
        channels = (
            last.source_channel - first.source_channel + (last.columns if self.by_lane else self.inputs)
        )
        (down, across), (image, _, row, column) = slides, strides
        rows, columns = (range(max(0, x.taps - x.stride), x.taps) for x in slides)
        start = source + first.source_channel + columns[0] * across.dilation * column
        elements = channels + (len(columns) - 1) * column
        steps = image, down.stride * row, across.stride * column
        return [Stream(start + tap * down.dilation * row, steps, elements) for tap in rows[-_MOST_STREAMS:]]

    def correlation_streams(
        self, correlation: Correlation, source: Pointer, change: Pointer, panels: Sequence[Register]
    ) -> list[Stream]:
        """What the gradient of a weight reads at each pixel, for a range of panels."""
        (first, channels), (image, _, row, column) = self.written(panels), correlation.change.strides
        windows = self.source_streams(source, correlation.source.strides, panels, correlation.windows)
        return [Stream(change + first, (image, row, column), channels), *windows]

    def shapes(self, panel: Panel) -> Iterator[TileShape]:
        """Branch on whether `panel` is a narrow last one, and yield the shape of each branch's tiles."""
        b, rest = panel.columns.builder, self.columns % self.tile.columns
        narrow = TileShape(self.tile.rows, rest if self.by_lane else round_up(rest, self.lanes))
        alike = not rest or narrow == self.tile
        for whole in [True] if alike else b.branches(panel.columns.equals(self.tile.columns)):
            yield self.tile if whole else narrow

    def multiply(
        self, panel: Panel, product: Product, rows: Index, result: Matrix, add: Register | bool
    ) -> None:
        """Set `rows` rows of `result` to the product, or `add` to them. Whole tiles are written."""
        b = product.source.builder
        adding = add if isinstance(add, Register) else b.constant(add, "bool")
        for shape in self.shapes(panel):
            settings = shape, self.tile.columns, self.by_lane
            b.subroutine(
                _tiles, settings, *product, b.index(rows), result.start, b.index(result.stride), adding
            )


def _tiles(b: Builder, settings: tuple[TileShape, int, bool], *arguments: Any) -> None:
    source, rows, steps, depth, packed, queue, count, result, stride, adding = arguments
    shape, panel_width, by_lane = settings
    add_step = _add_by_lane if by_lane else Tile.add_product
    for top in b.loop(0, count, shape.rows):
        tile = Tile(b, result.dtype, shape)
        starts = [source + (rows + top + row).load() for row in range(shape.rows)]
        # Depthwise steps are few, and each is long.
        for step in PrefetchQueue(queue).steps(depth, 2 * len(tile.starts) if by_lane else 1):
            offset = (steps + step).load()
            add_step(tile, [start + offset for start in starts], packed + step * panel_width)
        tile.store(Matrix(result, stride).at(top), adding)


def _add_by_lane(tile: Tile, left: Sequence[Pointer], right: Pointer) -> None:
    for index, (start, mask) in enumerate(zip(tile.starts, tile.masks)):
        factor = (right + start).load(tile.lanes)
        for pointer, row in zip(left, tile.sums):
            row[index].value = tile.b.fma((pointer + start).load(tile.lanes, mask), factor, row[index].value)


def pixels(
    b: Builder, start: Register, stop: Register, height: Index, width: Index
) -> Iterator[tuple[Register, Register, Register, Register]]:
    """Loop over some pixels of a batch. Yields each one's number from `start`, image, row and column."""
    for line in b.loop(start // width, (stop + width - 1) // width):
        image, row, first = line // height, line % height, line * width
        for column in b.loop(b.maximum(start - first, 0), b.minimum(stop - first, width)):
            yield first - start + column, image, row, column


def window(
    b: Builder, inputs: int, height: Index, width: Index
) -> Iterator[tuple[Register, Register, Register, Register]]:
    """Loop over a window in the order of a weight. Yields each element's number, channel, row and column."""
    for channel in b.loop(0, inputs):
        for row in b.loop(0, height):
            for column in b.loop(0, width):
                yield (channel * height + row) * width + column, channel, row, column


def fill_up(table: Pointer, count: Register, rows: int) -> None:
    """Repeat a table's first offset after its last, so that a final tile of `rows` reads valid places."""
    for index in table.builder.loop(count, count + (rows - 1)):
        (table + index).store(table.load())
