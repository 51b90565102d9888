"""Copying a block of a strided matrix into the dense rows that a register tile reads."""

from __future__ import annotations

from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.tile import Matrix
from shapetape._kernels.cpu.target import ITEM_SIZE

# Shuffles are cheap only within groups of this many bytes.
_GROUP_BYTES = 16
# Reading more rows at once than the cache has ways would evict them, if their stride is a power of two.
_WIDEST_TRANSPOSE_BYTES = 32


def transposes(strides: tuple[int, int], fewest_rows: int, dtype: str) -> bool:
    """Whether `pack` can use shuffles for blocks with these strides, instead of gathering elements."""
    return strides[0] == 1 and strides[1] not in (0, 1) and fewest_rows * ITEM_SIZE[dtype] >= _GROUP_BYTES


def pack(
    source: Pointer, strides: tuple[int, int], rows: Index, columns: Index, into: Matrix, fewest_rows: int
) -> None:
    """Copy a block, which has at least `fewest_rows` rows. Each row is filled up to whole vectors."""
    b = source.builder
    if transposes(strides, fewest_rows, into.start.dtype):
        numbers = map(b.index, (strides[1], into.stride, rows, columns))
        b.subroutine(_transpose, None, source, into.start, *numbers)
        return
    lanes = b.target.lanes(source.dtype)
    for row in b.loop(0, rows):
        for column, mask in b.chunks(0, columns, lanes):
            vector = (source + row * strides[0] + column * strides[1]).load(lanes, mask, strides[1])
            into.at(row, column).start.store(vector)


def pack_panels(
    source: Pointer, stride: int, rows: Index, columns: Register, into: Matrix, width: int
) -> None:
    """Cut dense rows into panels of `width` columns, reading in the order of memory.

    Panel `p` becomes row `p` of `into`, with its own rows end to end.
    """
    b = source.builder
    numbers = map(b.index, (stride, into.stride, rows, columns // width))
    b.subroutine(_pack_panels, width, source, into.start, *numbers)


def store_transposed(source: Matrix, rows: Index, columns: Index, into: Matrix) -> None:
    """Write the transpose of `source`. Unlike `pack`, this touches nothing else of `into`."""
    b = source.start.builder
    numbers = map(b.index, (source.stride, into.stride, rows, columns))
    b.subroutine(_store_transposed, None, source.start, into.start, *numbers)


def _store_transposed(b: Builder, _: None, source: Pointer, into: Pointer, *numbers: Register) -> None:
    stride, into_stride, rows, columns = numbers
    side = min(b.target.vector_bytes, _WIDEST_TRANSPOSE_BYTES) // ITEM_SIZE[source.dtype]
    whole = b.select(rows >= side, columns // side * side, 0)
    for column in b.loop(0, whole, side):
        for position in b.loop(0, rows, side):
            row = b.minimum(position, rows - side)  # The last square overlaps the one before.
            square = [(source + column + (row + n) * stride).load(side) for n in range(side)]
            for n, vector in enumerate(b.transpose(square)):
                (into + (column + n) * into_stride + row).store(vector)
    for column in b.loop(whole, columns):
        for row in b.loop(0, rows):
            (into + column * into_stride + row).store((source + row * stride + column).load())


def _pack_panels(b: Builder, width: int, source: Pointer, into: Pointer, *numbers: Register) -> None:
    stride, into_stride, rows, panels = numbers
    lanes = b.target.lanes(source.dtype)
    for row in b.loop(0, rows):
        start, place = source + row * stride, Matrix(into + row * width, into_stride)
        for panel in b.loop(0, panels):
            for column in range(0, width, lanes):
                place.at(panel, column).start.store((start + panel * width + column).load(lanes))


def _transpose(b: Builder, _: None, source: Pointer, into: Pointer, *numbers: Register) -> None:
    """Column `c` of the block lies along memory, `c * stride` past `source`."""
    stride, into_stride, rows, columns = numbers
    lanes, group = b.target.lanes(source.dtype), _GROUP_BYTES // ITEM_SIZE[into.dtype]
    width = min(lanes, _WIDEST_TRANSPOSE_BYTES // ITEM_SIZE[into.dtype])
    for first in b.loop(0, (columns + (lanes - 1)) // lanes * lanes, width):
        # Past the edges, the last column is repeated and the last rows are done twice.
        lines = [source + b.minimum(first + column, columns - 1) * stride for column in range(width)]
        for position in b.loop(0, rows, group):
            row = b.minimum(position, rows - group)
            parts = [(line + row).load(group) for line in lines]
            if width > group:
                parts = [b.shuffle(low, high, range(width)) for low, high in zip(parts, parts[group:])]
            for __ in range(group.bit_length() - 1):
                pairs = zip(parts, parts[group // 2 :])
                parts = [_interleave(*pair, group, half) for pair in pairs for half in (0, 1)]
            for offset, part in enumerate(parts):
                (into + first + row * into_stride + into_stride * offset).store(part)


def _interleave(one: Register, other: Register, group: int, half: int) -> Register:
    """Alternate the elements in one half of each group."""
    picks = [
        start + half * group // 2 + lane // 2 + lane % 2 * one.lanes
        for start in range(0, one.lanes, group)
        for lane in range(group)
    ]
    return one.builder.shuffle(one, other, picks)
