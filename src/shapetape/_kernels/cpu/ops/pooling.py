"""The CPU kernels of max pooling and of its gradient. A vector holds neighbouring channels of one pixel."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div
from shapetape._kernels.cpu.llvm.expressions import run_epilogue
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.window_tile import pixels
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import fixed
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.pooling import MaxPool, Unpick
from shapetape._kernels.specs.windows import Slide

_MOST_UNROLLED = 3
_INSTRUCTIONS_PER_TAP = 6


def max_pool_kernel(pool: MaxPool, target: Target) -> Kernel:
    """Schedule `pool`."""
    down, across = pool.windows
    lanes, count = target.lanes(pool.source.dtype.name), pool.batch * math.prod(pool.windows.grid)
    tasks = _tasks(target, count, ceil_div(pool.channels, lanes) * down.taps * across.taps)

    def largest(
        b: Builder,
        pointers: Sequence[Pointer],
        image: Register,
        row: Register,
        column: Register,
        channel: Register,
        mask: Register | None,
    ) -> tuple[Register, Register]:
        def read(i: Index, j: Index) -> tuple[Register, Register]:
            (high, y), (wide, x) = _inside(b, down, row, i), _inside(b, across, column, j)
            value = _at(pointers, pool.source, image, channel, y, x).load(lanes, mask)
            return value, (high * across.taps + wide).to("int32").splat(lanes)

        best, winner = map(b.variable, read(0, 0))
        for i in _repeat(b, down.taps):
            for j in _repeat(b, across.taps):
                if (i, j) != (0, 0):
                    value, tap = read(i, j)
                    stays = (value <= best.value) | best.value.is_nan()
                    best.value = b.select(stays, best.value, value)
                    winner.value = b.select(stays, winner.value, tap)
        return best.value, winner.value

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        for _, image, row, column in pixels(b, *b.share(task, tasks, count), *pool.windows.grid):
            for channel, mask in b.chunks(0, pool.channels, lanes):
                values = largest(b, pointers, image, row, column, channel, mask)
                for access, value in zip((pool.result, pool.winners), values):
                    _at(pointers, access, image, channel, row, column).store(value, mask)

    return Kernel(target, buffer_dtypes([pool.source, pool.result, pool.winners]), (Stage(tasks, emit),))


def unpick_kernel(unpick: Unpick, target: Target) -> Kernel:
    """Schedule `unpick`. Each element looks up the windows that cover it, so no two tasks write one place."""
    down, across = unpick.windows
    dtype, count = unpick.source.dtype.name, unpick.batch * math.prod(unpick.windows.image)
    lanes = target.lanes(dtype)
    tasks = _tasks(target, count, ceil_div(unpick.channels, lanes) * _overlap(down) * _overlap(across))

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        for _, image, row, column in pixels(b, *b.share(task, tasks, count), *unpick.windows.image):
            for channel, mask in b.chunks(0, unpick.channels, lanes):
                total = b.variable(b.constant(0, dtype, lanes))
                for i in _repeat(b, _overlap(down)):
                    y, high, row_counts = _covering(b, down, row, i)
                    for j in _repeat(b, _overlap(across)):
                        x, wide, column_counts = _covering(b, across, column, j)
                        tap = b.select(row_counts & column_counts, high * across.taps + wide, -1).to("int32")
                        value, winner = (
                            _at(pointers, access, image, channel, y, x).load(lanes, mask)
                            for access in (unpick.source, unpick.winners)
                        )
                        share = b.select(winner.equals(tap), value, 0)
                        total.value = share if total.value.known == 0 else total.value + share
                run_epilogue(unpick.epilogue, pointers, [image, row, column, channel], total.value, mask)

    return Kernel(
        target, buffer_dtypes([unpick.source, unpick.winners], unpick.epilogue), (Stage(tasks, emit),)
    )


def _tasks(target: Target, count: int, taps: int) -> int:
    return target.tasks(count * taps * _INSTRUCTIONS_PER_TAP, count)


def _at(
    pointers: Sequence[Pointer],
    access: Access,
    image: Register,
    channel: Register,
    row: Register,
    column: Register,
) -> Pointer:
    return pointers[access.slot] + image.builder.offset((image, 0, row, column), access.strides) + channel


def _repeat(b: Builder, count: int) -> Iterable[Index]:
    return range(count) if count <= _MOST_UNROLLED else b.loop(0, count)


def _inside(b: Builder, along: Slide, window: Register, tap: Index) -> tuple[Register, Register]:
    """The nearest tap that is not padding, and its position. Seeing an element twice changes no maximum."""
    start, nearest = window * along.stride - along.before, b.index(tap)
    if along.before:
        nearest = b.maximum(nearest, (b.maximum(-start, 0) + (along.dilation - 1)) // along.dilation)
    if fixed(along.overhang) is None or along.overhang > 0:
        nearest = b.minimum(nearest, (along.extent - 1 - start) // along.dilation)
    return nearest, start + nearest * along.dilation


def _overlap(along: Slide) -> int:
    """The most windows that span one position."""
    return ceil_div((along.taps - 1) * along.dilation + 1, along.stride)


def _covering(
    b: Builder, along: Slide, position: Register, back: Index
) -> tuple[Register, Register, Register]:
    """The window `back` before the last to start by `position`, its tap there, and whether both exist."""
    window = (position + along.before) // along.stride - back
    distance = (position + along.before) % along.stride + back * along.stride
    valid = window
    if _overlap(along) > 1:
        valid = b.maximum(valid, 0)
    uncovered = (along.extent - 1 + along.before) // along.stride - along.windows
    if fixed(uncovered) is None or uncovered >= 0:
        valid = b.minimum(valid, along.windows - 1)
    exists = b.constant(True, "bool") if valid is window else valid.equals(window)
    if along.dilation > 1 or along.taps % along.stride:
        exists &= (distance % along.dilation).equals(0) & (distance < along.taps * along.dilation)
    return valid, distance // along.dilation, exists
