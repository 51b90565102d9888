"""A matrix product with few rows, whose operands both lie along the depth: a layer applied to one token.

Its time goes to reading the right operand, so that is read once, in place, for dot products.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from shapetape._kernels.cpu.kernel import Stage
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div
from shapetape._kernels.cpu.llvm.expressions import run_epilogue
from shapetape._kernels.cpu.llvm.pointers import Pointer, register_dtype
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.tile import Matrix
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import may_remain
from shapetape._kernels.specs.product import MatrixProduct

# With more rows, transposing the right operand pays for itself.
_MOST_ROWS = 16
_TILE_COLUMNS = 4
# Columns between two runs of the epilogue.
_BLOCK = 64
# Deeper products are summed in pieces, or late terms would be lost beside the total.
_LONGEST_SUM = 1 << 14
# What reading a vector from memory costs, in vector instructions.
_READ_COST = 3


def suits_dots(product: MatrixProduct, target: Target) -> bool:
    """Whether the product is of this kind, and deep enough to be worth adding up lanes for each result."""
    if not product.right.strides[-2] == 1 == product.left.strides[-1] or product.rows > _MOST_ROWS:
        return False
    return product.depth >= 2 * product.rows * target.lanes(product.dtype.name)


def dot_stage(product: MatrixProduct, target: Target) -> Stage:
    """The one stage of such a product."""
    blocks = ceil_div(product.columns, _BLOCK)
    units = math.prod(product.batch) * blocks
    vectors = math.prod(product.batch) * product.columns * product.depth / target.lanes(product.dtype.name)
    tasks = target.tasks(vectors * (product.rows + _READ_COST), units)

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        sums = Matrix(b.scratch(product.dtype.name, product.rows * _BLOCK), _BLOCK)
        for unit in b.loop(*b.share(task, tasks, units)):
            *batch, block = b.unravel(unit, [*product.batch, blocks])
            _block(b, product, pointers, batch, block * _BLOCK, sums)

    return Stage(tasks, emit)


def _block(
    b: Builder,
    product: MatrixProduct,
    pointers: Sequence[Pointer],
    batch: list[Register],
    first: Register,
    sums: Matrix,
) -> None:
    left, right = (
        Matrix(pointers[x.slot] + x.offset + b.offset(batch, x.strides), x.strides[axis])
        for x, axis in ((product.left, -2), (product.right, -1))
    )
    tallest = (b.target.registers - 1) // (_TILE_COLUMNS + 1)
    height = int(ceil_div(product.rows, ceil_div(product.rows, tallest)))
    columns = b.minimum(product.columns - first, _BLOCK)

    is_deep = product.depth > _LONGEST_SUM

    def compute(chosen: list[Register]) -> None:
        for position in b.loop(0, product.rows, height):
            top = b.minimum(position, product.rows - height)
            rows = [left.at(top + row).start for row in range(height)]
            # With one row the processor runs ahead of memory by itself. With more, or with half precision to
            # widen, it is too busy to.
            is_busy = product.rows > 1 or product.right.dtype != product.dtype
            ahead = product.right.strides[-1] if is_busy else 0
            lines = [right.at(first + column).start for column in chosen]
            for near in b.loop(0, product.depth, _LONGEST_SUM) if is_deep else [b.index(0)]:
                start, stop = (
                    (near, b.minimum(near + _LONGEST_SUM, product.depth)) if is_deep else (0, product.depth)
                )
                totals = _dots(rows, lines, start, stop, ahead)
                for column, down in zip(chosen, totals):
                    for row, total in enumerate(down):
                        place = sums.at(top + row, column).start
                        place.store(total if near.known == 0 else total + b.select(near > 0, place.load(), 0))

    # A tile's columns lie far apart, so that each continues in memory where the last tile's ended.
    spacing = columns // _TILE_COLUMNS
    for column in b.loop(0, spacing):
        compute([column + spacing * index for index in range(_TILE_COLUMNS)])
    if may_remain(product.columns, _TILE_COLUMNS):
        for column in b.loop(spacing * _TILE_COLUMNS, columns):
            compute([column])
    lanes = b.target.lanes(sums.start.dtype)
    for row in b.loop(0, product.rows):
        for column in b.loop(0, columns, lanes):
            mask = b.first_lanes(columns - column, lanes) if may_remain(product.columns, lanes) else None
            result = sums.at(row, column).start.load(lanes, mask)
            run_epilogue(product.epilogue, pointers, [*batch, row, first + column], result, mask)


def _dots(
    rows: Sequence[Pointer], columns: Sequence[Pointer], start: Index, stop: Index, ahead: int
) -> list[list[Register]]:
    """For each column, its dot product with each row. What lies `ahead` of the columns is prefetched."""
    b, dtype = rows[0].builder, register_dtype(rows[0].dtype)
    lanes = b.target.lanes(dtype)
    sums = [[b.variable(b.constant(0, dtype, lanes)) for _ in rows] for _ in columns]
    for step, mask in b.chunks(start, stop, lanes):
        vectors = [(row + step).load(lanes, mask) for row in rows]
        for column, totals in zip(columns, sums):
            if ahead:
                (column + step + ahead).prefetch(2)
            other = (column + step).load(lanes, mask)
            for vector, total in zip(vectors, totals):
                total.value = b.fma(vector, other, total.value)
    return [[b.reduce(total.value, operator.add) for total in totals] for totals in sums]
