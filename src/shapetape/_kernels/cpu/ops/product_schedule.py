"""How a matrix product is cut up for registers, caches and threads.

The result is divided into *units*, of which each task takes a run. If the result is small beside the
operands, the depth is divided instead. Within a unit, from the outside in:

- a slice of the depth;
- a *block* of the right operand, copied into *panels* as wide as a tile, that stays in the second cache;
- a *strip* of the left operand as high as a tile, that stays in the first cache while it meets each panel.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, ceil_div, round_up
from shapetape._kernels.cpu.llvm.expressions import interleaving
from shapetape._kernels.cpu.ops.tile import TileShape, choose_tile_later, cover_cycles, widest_tile
from shapetape._kernels.cpu.target import ITEM_SIZE, Target
from shapetape._kernels.sizes import fixed, is_less, largest, lift
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.product import MatrixProduct

# Cycles for each byte that is copied, transposed, or only fetched from a distant cache.
_COPY, _TRANSPOSE, _FETCH = 0.1, 0.18, 0.03
# Cycles for each byte of sums that a part of the depth hands to another thread. If the depth is the outer
# axis of both operands, most of that comes back: each thread reads just the rows that it made earlier.
_EXCHANGE, _NET_EXCHANGE = 0.6, 0.1
# Cycles until memory streams at full speed after a jump.
_JUMP = 200
# Cycles that two threads lose over the cache lines where their parts of a written row meet.
_BORDER = 100
# The bytes of a strip's row at most, when the strip is read in place and when it is a copy.
_DEEPEST_BYTES, _DEEPEST_COPY_BYTES = 2048, 1024
# A right operand that is used just once is read in place, this many rows at a time.
_STREAMED_ROWS = 8
# Bounds on a unit, and so on the scratch for its sums.
_TALLEST_UNIT, _WIDEST_UNIT, _SHALLOWEST_UNIT = 1024, 1024, 64
# How much of its last task a thread typically finishes after the others.
_STRAGGLE = 0.06
_LONGEST_EXACT, _LEADING_BITS = 256, 3


def epilogue_accesses(product: MatrixProduct) -> list[Access]:
    """What the epilogue reads and writes."""
    return [*product.epilogue.loads, *(store.target for store in product.epilogue.stores)]


class _Parts(NamedTuple):
    """Into how many parts each axis is cut."""

    depth: int
    rows: int
    columns: int


class ProductSchedule:
    """Every decision about one product on one target. The emitter only follows them."""

    def __init__(self, product: MatrixProduct, target: Target):
        self.product, self.target = product, target
        self.dtype = product.dtype.name
        self.item, self.lanes = ITEM_SIZE[self.dtype], target.lanes(self.dtype)
        self.tile = choose_tile_later(target, self.dtype, product.rows, product.columns)
        dense_rows = product.right.strides[-1] == 1
        span = largest(lift(abs, product.right.strides[-2]), product.columns)
        small = dense_rows and product.depth * span * self.item <= target.l1_bytes // 2
        is_panel = dense_rows and bool(product.batch) and span == widest_tile(target, self.dtype)
        self.streams = dense_rows and not (small or is_panel) and product.rows <= 2 * self.tile.rows
        self.packs_right = not (self.streams or small or is_panel)
        # A tile takes the left operand a scalar at a time, which is a slow way to widen it.
        self.packs_left = product.left.strides[-1] != 1 or product.left.dtype != product.dtype
        flags = dense_rows, self.streams, self.packs_right, self.packs_left, bool(product.batch)
        model = _CostModel(target, self.dtype, len(product.epilogue.stores), *flags)
        sizes = math.prod(product.batch), product.rows, product.columns, product.depth
        cuts = lift(_cut, model, *self.tile, *sizes)
        depth_parts, self.row_parts, self.column_parts, self.units, self.tasks = cuts[:5]
        self.unit_rows, self.unit_columns, self.slice_depth, self.block_columns = cuts[5:]
        self.splits_depth = depth_parts > 1
        self.depth_parts = depth_parts if self.splits_depth else 1
        # The epilogue's memory is asked for a tile at a time, or the processor would wait for a strip's.
        is_large = is_less(target.l1_bytes, product.rows * product.columns * self.item)
        self.prefetched_rows = 0 if self.splits_depth else self.tile.rows * is_large
        by_slot = {access.slot: access for access in epilogue_accesses(product)}
        accesses = () if fixed(self.prefetched_rows) == 0 else by_slot.values()
        self.prefetched = [access for access in accesses if access.strides[-2] and access.strides[-1] == 1]
        self.epilogue_lanes = self.lanes * interleaving(product.epilogue, product.columns // self.lanes)

    def padded(self, length: int) -> int:
        """A stride for rows of `length` that is an odd number of cache lines, so that they use every set."""
        line = CACHE_LINE // self.item
        return (ceil_div(length, line) // 2 * 2 + 1) * line


class _CostModel(NamedTuple):
    """What decides how a product is cut up, besides its sizes."""

    target: Target
    dtype: str
    stores: int
    dense_rows: bool
    streams: bool
    packs_right: bool
    packs_left: bool
    is_batched: bool


@functools.lru_cache(1024)
def _cut(
    model: _CostModel, height: int, width: int, batch: int, rows: int, columns: int, depth: int
) -> tuple[int, ...]:
    """The parts of each axis; the units and tasks; the largest unit's rows and columns; and its block."""
    cutter = _Cutter(model, TileShape(height, width), batch, rows, columns, depth)
    parts, most_tasks = _division(model, cutter.tile, batch, _coarse(rows), columns, _coarse(depth))
    unit = cutter.unit(parts)
    slice_depth, block_columns = cutter.block(ceil_div(depth, parts.depth), unit[1])
    parts = parts._replace(depth=min(parts.depth, ceil_div(depth, slice_depth)))
    units = batch * math.prod(parts)
    tasks = units if most_tasks > 1 and not model.is_batched else min(units, most_tasks)
    return *parts, units, tasks, *unit, slice_depth, block_columns


def _coarse(size: int) -> int:
    """A long axis, rounded down to its leading bits, so that a new length seldom needs a new search."""
    dropped = size.bit_length() - _LEADING_BITS if size > _LONGEST_EXACT else 0
    return size >> dropped << dropped


@functools.lru_cache(1024)
def _division(model: _CostModel, tile: TileShape, *sizes: int) -> tuple[_Parts, int]:
    return _Cutter(model, tile, *sizes).divide()


class _Cutter:
    """Searches on plain numbers, so that its comparisons make no variants of the code."""

    def __init__(self, model: _CostModel, tile: TileShape, batch: int, rows: int, columns: int, depth: int):
        self.model, self.tile, self.target = model, tile, model.target
        self.item, self.lanes = ITEM_SIZE[model.dtype], model.target.lanes(model.dtype)
        self.batch, self.rows, self.columns, self.depth = batch, rows, columns, depth

    def unit(self, parts: _Parts) -> tuple[int, int]:
        """The rows and columns of the largest unit, in whole tiles."""
        return (
            ceil_div(self.rows, self.tile.rows * parts.rows) * self.tile.rows,
            ceil_div(self.columns, self.tile.columns * parts.columns) * self.tile.columns,
        )

    def _unit_cycles(self, parts: _Parts) -> float:
        model = self.model
        rows, columns = map(min, self.unit(parts), (self.rows, self.columns))
        left = _TRANSPOSE if model.packs_left else _FETCH
        right = _FETCH if not model.packs_right else _COPY if model.dense_rows else _TRANSPOSE
        step = (
            cover_cycles(self.tile, self.lanes, rows, columns) + (rows * left + columns * right) * self.item
        )
        if model.streams and parts.columns > 1:
            step += _JUMP
        rate = _NET_EXCHANGE if model.packs_left and model.dense_rows else _EXCHANGE
        exchange = rows * columns * self.item * rate if parts.depth > 1 else 0
        borders = rows * model.stores * _BORDER if parts.columns > 1 else 0
        return step * self.depth / parts.depth + exchange + borders

    def divide(self) -> tuple[_Parts, int]:
        """The parts, and the most tasks worth making. Small units balance better, but copy more."""
        target, batch = self.target, self.batch
        strips, panels = ceil_div(self.rows, self.tile.rows), ceil_div(self.columns, self.tile.columns)
        layers = 1 if self.model.is_batched else max(1, self.depth // _SHALLOWEST_UNIT)
        most_tasks = target.tasks(
            2 * batch * self._unit_cycles(_Parts(1, 1, 1)), batch * strips * panels * layers
        )
        threads = min(target.threads, most_tasks)
        widest = target.l1_bytes // self.item if self.model.streams else _WIDEST_UNIT
        least = _Parts(1, ceil_div(self.rows, _TALLEST_UNIT), ceil_div(self.columns, widest))
        choices = [
            _Parts(1, least.rows + down, least.columns + across)
            for down in range(min(strips - least.rows + 1, most_tasks))
            for across in range(min(panels - least.columns + 1, most_tasks // (down + 1)))
        ]
        if least == (1, 1, 1):
            choices += [_Parts(depth, 1, 1) for depth in range(2, min(layers, most_tasks) + 1)]

        def duration(parts: _Parts) -> float:
            rounds = ceil_div(batch * math.prod(parts), threads)
            return (rounds + _STRAGGLE * (threads > 1)) * self._unit_cycles(parts)

        return min(choices, key=duration), most_tasks

    def block(self, depth: int, columns: int) -> tuple[int, int]:
        """The depth of a slice and the width of a block, for a unit of that depth and width."""
        if self.model.streams:
            return min(depth, _STREAMED_ROWS), columns
        deepest = (_DEEPEST_COPY_BYTES if self.model.packs_left else _DEEPEST_BYTES) // self.item
        # A quarter more is better than a second slice, which needs room for all of a unit's sums.
        slices = 1 if depth <= deepest * 1.25 else ceil_div(depth, deepest)
        depth, width = min(depth, round_up(ceil_div(depth, slices), self.lanes)), self.tile.columns
        widest = max(1, self.target.l2_bytes // 2 // (depth * self.item * width)) * width
        return depth, round_up(ceil_div(columns, ceil_div(columns, widest)), width)
