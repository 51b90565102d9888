"""The register tile: the innermost loop of matrix products, convolutions and attention.

Each step adds an outer product to the tile: one scalar of the left operand for each row, times a few
vectors of the right one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import decide, lift

# Nearly every processor starts two multiply-adds and two loads a cycle, and a multiply-add takes four.
# A tile that just covers those four still stalls at every hiccup.
_PER_CYCLE = 2
_LATENCY = 4.4
# Each row has an address, and x86 has few registers for those.
MOST_ROWS = 8
_MOST_VECTORS = 4
# Other shapes must be this much faster to be worth compiling beside the usual one.
_NOVELTY = 1.03
# With more rows, a last tile that overlaps costs too little to be worth another shape, and so other code.
_FEW_ROWS = 64
# A multiple of every height.
MANY_ROWS = 840


class TileShape(NamedTuple):
    """Rows, and elements in each."""

    rows: int
    columns: int


class Matrix(NamedTuple):
    """Rows of neighbouring elements, `stride` apart."""

    start: Pointer
    stride: Index

    def at(self, row: Index, column: Index = 0) -> Matrix:
        """The part that starts at this element."""
        return Matrix(self.start + self.start.builder.index(self.stride) * row + column, self.stride)


class Tile:
    """Sums held in registers, starting at zero. Make it outside the loops that add to it.

    If only the first `columns` of the right operand may be read, they end in the last vector.
    """

    def __init__(self, b: Builder, dtype: str, shape: TileShape, columns: Register | None = None):
        self.b, self.lanes = b, b.target.lanes(dtype)
        self.starts = range(0, shape.columns, self.lanes)
        self.masks = [b.first_lanes(shape.columns - start, self.lanes) for start in self.starts]
        if columns is not None:
            self.masks[-1] = b.first_lanes(columns - self.starts[-1], self.lanes)
        zero = b.constant(0, dtype, self.lanes)
        self.sums = [[b.variable(zero) for _ in self.starts] for _ in range(shape.rows)]

    def add_product(self, left: Sequence[Pointer], right: Pointer) -> None:
        """One step. `left` points at each row's scalar, and `right` at the tile's width of elements."""
        vectors = [(right + start).load(self.lanes, mask) for start, mask in zip(self.starts, self.masks)]
        for pointer, row in zip(left, self.sums):
            scalar = pointer.load().splat(self.lanes)
            for total, vector in zip(row, vectors):
                total.value = self.b.fma(scalar, vector, total.value)

    def store(self, result: Matrix, add: Register) -> None:
        """Write the sums as whole vectors, or `add` them to what is there."""
        places = [result.at(row).start + start for row, start, _, _ in self.vectors()]
        sums = [total for row in self.sums for total in row]
        with self.b.when(add):
            for place, total in zip(places, sums):
                total.value += place.load(self.lanes)
        for place, total in zip(places, sums):
            place.store(total.value)

    def vectors(self) -> Iterator[tuple[int, int, Register, Register]]:
        """The row, first column, value and mask of each register."""
        for row, sums in enumerate(self.sums):
            for start, mask, total in zip(self.starts, self.masks, sums):
                yield row, start, total.value, mask


def widest_tile(target: Target, dtype: str) -> int:
    """The columns of the usual tile."""
    return target.lanes(dtype) * target.registers // 8


def step_cycles(rows: int, vectors: int) -> float:
    """Roughly how long a tile's step takes. Loads slow it a little even when they are not the limit."""
    loads = (rows + vectors) / _PER_CYCLE
    return max(rows * vectors / _PER_CYCLE, loads, _LATENCY) + loads / 8


def cover_cycles(shape: TileShape, lanes: int, rows: int, columns: int) -> float:
    """The cycles of one step over a whole matrix. The last tile of a row may be narrower, but not shorter."""
    whole, rest = divmod(columns, shape.columns)
    across = whole * step_cycles(shape.rows, shape.columns // lanes)
    return ceil_div(rows, shape.rows) * (
        across + (step_cycles(shape.rows, ceil_div(rest, lanes)) if rest else 0)
    )


def choose_tile(target: Target, dtype: str, rows: int, columns: int) -> TileShape:
    """The shape, of whole vectors and at most `rows` rows, that covers a matrix fastest."""
    return decide(_best_tile, target, dtype, rows, columns)


def choose_tile_later(target: Target, dtype: str, rows: int, columns: int) -> TileShape:
    """Likewise, as sizes, for code that only hands the shape to `multiply_tile`."""
    return TileShape(*lift(_best_sides, target, dtype, rows, columns))


def _best_sides(target: Target, dtype: str, rows: int, columns: int) -> tuple[int, ...]:
    return tuple(_best_tile(target, dtype, rows, columns))


def _best_tile(target: Target, dtype: str, rows: int, columns: int) -> TileShape:
    return _search(target, dtype, rows if rows <= _FEW_ROWS else MANY_ROWS, columns)


@functools.lru_cache(1024)
def _search(target: Target, dtype: str, rows: int, columns: int) -> TileShape:
    lanes = target.lanes(dtype)
    usual = TileShape(6, widest_tile(target, dtype))
    shapes = [
        TileShape(height, vectors * lanes)
        for vectors in range(min(_MOST_VECTORS, ceil_div(columns, lanes)), 0, -1)
        for height in range(1, min(MOST_ROWS, rows) + 1)
        # The sums, the right operand's vectors and one scalar.
        if (height + 1) * vectors + 1 <= target.registers
    ]
    return min(shapes, key=lambda s: cover_cycles(s, lanes, rows, columns) * (1 if s == usual else _NOVELTY))


def multiply_tile(
    shape: TileShape,
    depth: Index,
    left: Matrix,
    right: Matrix,
    result: Matrix,
    add: Register | bool = False,
    transposed: bool = False,
    columns: Register | None = None,
) -> None:
    """Set one tile of `result` to `left @ right`, or `add` that to it. The depth is at least 1.

    With `transposed`, it is `left.T @ right`. `columns` is as in `Tile`.
    Whole vectors of the result are written. Only the shape is baked in, so all products share this code.
    """
    b = result.start.builder
    numbers = [*map(b.index, (depth, left.stride, right.stride, result.stride))]
    numbers.append(add if isinstance(add, Register) else b.constant(add, "bool"))
    numbers += [] if columns is None else [columns]
    settings = lift(_Settings, *shape, transposed)
    b.subroutine(_multiply_tile, settings, left.start, right.start, result.start, *numbers)


class _Settings(NamedTuple):
    rows: int
    columns: int
    transposed: bool


def _multiply_tile(
    b: Builder, settings: _Settings, left: Pointer, right: Pointer, result: Pointer, *numbers: Register
) -> None:
    steps, left_stride, right_stride, result_stride, adding, *readable = numbers
    height, width, transposed = settings
    tile, step = Tile(b, result.dtype, TileShape(height, width), *readable), b.variable(b.index(0))
    rows = [] if transposed else [left + left_stride * row for row in range(height)]
    for _ in b.do_while(lambda: step.value.differs(steps)):
        if transposed:
            scalars = [left + step.value * left_stride + row for row in range(height)]
        else:
            scalars = [row + step.value for row in rows]
        tile.add_product(scalars, right + step.value * right_stride)
        step.value += 1
    tile.store(Matrix(result, result_stride), adding)
