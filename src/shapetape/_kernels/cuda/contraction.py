"""A matrix product whose rows, columns and depth may each be several axes, as those of a convolution are.

A block computes one tile of the result. It walks along the depth with a slab of each operand in shared
memory, and fetches the next slabs into registers meanwhile.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from shapetape._kernels.cuda.code import (
    ENOUGH_BLOCKS,
    THREADS,
    Code,
    Coordinate,
    Scratch,
    Stage,
    divided_up,
    rounded_up,
)
from shapetape._kernels.cuda.scalars import register_type
from shapetape._kernels.specs.access import Access, Epilogue
from shapetape._kernels.specs.view import Shape

# The threads of a block form a square.
_SIDE = math.isqrt(THREADS)
_SLAB = 16
# Spreads a slab's lines over the banks of shared memory, and keeps them aligned for wide loads.
_PADDING = 4
# The results of one thread, down and across, from the most efficient to the most parallel.
_PATCHES = ((8, 4), (4, 4), (4, 2), (2, 4), (2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1))
# A block's tile passes through shared memory, of which a kernel may declare 48 KiB.
_TILE_BYTES = 32 << 10
_SHORTEST_SHARE, _MOST_SHARES = 128, 256
# A longer sum would lose its terms beside its total.
_LONGEST_SHARE = 1 << 16


@dataclass(frozen=True, slots=True)
class Contraction:
    """`epilogue(bias + the sum over depth of left * right)`. Only the depth may be empty.

    The strides of `left` follow `(*batch, *rows, *depth)`, those of `right` `(*batch, *columns, *depth)`, and
    the others `(*batch, *rows, *columns)`.
    """

    batch: Shape
    rows: Shape
    columns: Shape
    depth: Shape
    left: Access
    right: Access
    epilogue: Epilogue
    bias: Access | None = None


class _Side(NamedTuple):
    """An operand, as a block sees it."""

    name: str
    access: Access
    shape: Shape
    # How many of its rows or columns a thread has.
    patch: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def tile(self) -> int:
        return self.patch * _SIDE

    @property
    def tiles(self) -> int:
        return divided_up(self.size, self.tile)

    @property
    def pitch(self) -> int:
        return self.tile + _PADDING


def contraction_stages(work: Contraction, scratch: Scratch) -> list[Stage]:
    """Where tiles are too few, several blocks share the depth of each, and a second stage adds their sums."""
    left, right = _sides(work)
    depth, tiles = math.prod(work.depth), math.prod(work.batch) * left.tiles * right.tiles
    wanted = min(ENOUGH_BLOCKS // tiles, depth // _SHORTEST_SHARE, _MOST_SHARES)
    share = rounded_up(divided_up(max(depth, 1), max(wanted, divided_up(depth, _LONGEST_SHARE), 1)), _SLAB)
    shares = max(1, divided_up(depth, share))
    if shares == 1:
        return [_Tile(work, left, right, share, 1, None).write()]

    shape = (*work.batch, *work.rows, *work.columns)
    size, dtype = math.prod(shape), work.left.dtype
    sums = Access(scratch.reserve(shares * size, dtype), dtype, (size, 1))
    code = Code()
    position = code.each_thread(shape)
    code.add("double total = 0;")
    with code.block(f"for (Index share = 0; share < {shares}; share++)", unroll=8):
        code.add(f"total += {code.load(sums, [Coordinate('share', shares), Coordinate('flat', size)])};")
    _finish(code, work, position, "total")
    return [_Tile(work, left, right, share, shares, sums).write(), code.stage(divided_up(size, THREADS))]


def _sides(work: Contraction) -> tuple[_Side, _Side]:
    """The largest tile that is mostly filled and leaves enough blocks, or else a small one."""
    options = [
        (_Side("left", work.left, work.rows, down), _Side("right", work.right, work.columns, across))
        for down, across in _PATCHES
        if down * across * THREADS * work.left.dtype.itemsize <= _TILE_BYTES
    ]
    filled = [pair for pair in options if all(x.patch == 1 or x.tile <= x.size * 4 // 3 for x in pair)]
    repeats = math.prod(work.batch) * max(1, min(math.prod(work.depth) // _SHORTEST_SHARE, _MOST_SHARES))
    busy = (pair for pair in filled if repeats * pair[0].tiles * pair[1].tiles >= ENOUGH_BLOCKS // 2)
    return next(busy, filled[-1])


def _finish(code: Code, work: Contraction, position: Sequence[Coordinate], total: str) -> None:
    result = f"({register_type(work.left.dtype)}){total}"
    code.run_epilogue(
        work.epilogue, position, f"{result} + {code.load(work.bias, position)}" if work.bias else result
    )


class _Tile:
    """Writes the function that computes one of `shares` parts of a tile's sums, each `share` deep."""

    def __init__(
        self, work: Contraction, left: _Side, right: _Side, share: int, shares: int, sums: Access | None
    ) -> None:
        self.work, self.left, self.right = work, left, right
        self.share, self.shares, self.sums = share, shares, sums
        self.code, self.kind = Code(), register_type(work.left.dtype)
        grid = (shares, math.prod(work.batch), left.tiles, right.tiles)
        self.blocks = math.prod(grid)
        self.part, self.matrix, *self.corner = self.code.unravel("(Index)blockIdx.x", grid)
        self.batch = self.code.unravel(self.matrix.text, work.batch)

    def write(self) -> Stage:
        code, kind, left, right = self.code, self.kind, self.left, self.right
        room = max(_SLAB * (left.pitch + right.pitch), left.tile * right.tile)
        code.add(
            f"__shared__ __align__(16) {kind} room[{room}];",
            f"{kind}* const left_slab = room;",
            f"{kind}* const right_slab = room + {_SLAB * left.pitch};",
            f"const Index left_start = {self.corner[0].text} * {left.tile};",
            f"const Index right_start = {self.corner[1].text} * {right.tile};",
            f"const int left_own = thread / {_SIDE} * {left.patch};",
            f"const int right_own = thread % {_SIDE} * {right.patch};",
            f"{kind} sums[{left.patch}][{right.patch}] = {{}};",
        )
        if 0 not in self.work.depth:
            self._accumulate()
        # Through shared memory, so that a warp writes adjacent results, and the epilogue stands only once.
        with self._each("i", left), self._each("j", right):
            code.add(f"room[(left_own + i) * {right.tile} + right_own + j] = sums[i][j];")
        code.add("__syncthreads();")
        with code.block(f"for (int at = thread; at < {left.tile * right.tile}; at += {THREADS})", unroll=1):
            code.add(
                f"const Index row = left_start + at / {right.tile}, column = right_start + at % {right.tile};"
            )
            with code.block(f"if (row < {left.size} && column < {right.size})"):
                self._deliver()
        return code.stage(self.blocks)

    def _accumulate(self) -> None:
        code, sides = self.code, (self.left, self.right)
        code.add(
            f"const Index begin = {self.part.text} * {self.share};",
            f"const Index end = smaller<Index>(begin + {self.share}, {math.prod(self.work.depth)});",
            *(f"{self.kind} {x.name}_next[{x.patch}];" for x in sides),
        )
        # The first round only fetches.
        with code.block(f"for (Index level = begin - {_SLAB}; level < end; level += {_SLAB})", unroll=1):
            for side in sides:
                self._fetch(side)
            with (
                code.block("if (level >= begin)"),
                code.block(f"for (int k = 0; k < {_SLAB}; k++)", unroll=4),
            ):
                for side in sides:
                    code.add(f"{self.kind} {side.name}[{side.patch}];")
                    with self._each("i", side):
                        code.add(
                            f"{side.name}[i] = {side.name}_slab[k * {side.pitch} + {side.name}_own + i];"
                        )
                with self._each("i", self.left), self._each("j", self.right):
                    fma = "fmaf" if self.kind == "float" else "fma"
                    code.add(f"sums[i][j] = {fma}(left[i], right[j], sums[i][j]);")
            code.add("__syncthreads();")
            for side in sides:
                with self._each("i", side):
                    line, k = self._slab_position(side)
                    code.add(f"{side.name}_slab[{k} * {side.pitch} + {line}] = {side.name}_next[i];")
            code.add("__syncthreads();")

    def _fetch(self, side: _Side) -> None:
        code = self.code
        with self._each("i", side):
            line, k = self._slab_position(side)
            code.add(f"const Index line = {side.name}_start + {line}, deep = level + {_SLAB} + {k};")
            position = [
                *self.batch,
                *code.unravel("line", side.shape),
                *code.unravel("deep", self.work.depth),
            ]
            element = code.load(side.access, position)
            code.add(f"{side.name}_next[i] = line < {side.size} && deep < end ? {element} : 0;")

    def _slab_position(self, side: _Side) -> tuple[str, str]:
        """The line and the level of a thread's element `i`. Neighbouring threads read neighbouring memory."""
        flat = f"(i * {THREADS} + thread)"
        strides = side.access.strides[len(self.work.batch) :]
        steps = zip((*side.shape, *self.work.depth), strides)
        moving = [(abs(stride), axis) for axis, (size, stride) in enumerate(steps) if size > 1 and stride]
        if min(moving, default=(0, 0))[1] >= len(side.shape):
            return f"{flat} / {_SLAB}", f"{flat} % {_SLAB}"
        return f"{flat} % {side.tile}", f"{flat} / {side.tile}"

    def _deliver(self) -> None:
        code, left, right = self.code, self.left, self.right
        if self.sums is None:
            position = [*self.batch, *code.unravel("row", left.shape), *code.unravel("column", right.shape)]
            _finish(code, self.work, position, "room[at]")
            return
        cell = [self.matrix, Coordinate("row", left.size), Coordinate("column", right.size)]
        flat = code.define("Index", code.offset(cell, (left.size * right.size, right.size, 1)))
        code.store(self.sums, [self.part, Coordinate(flat, self.sums.strides[0])], "room[at]")

    def _each(self, name: str, side: _Side) -> AbstractContextManager[None]:
        return self.code.block(f"for (int {name} = 0; {name} < {side.patch}; {name}++)", unroll=0)
