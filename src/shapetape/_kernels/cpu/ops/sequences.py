"""The CPU kernels of running sums, and of choosing the first elements of each row."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from shapetape._devices.dtypes import is_real
from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import smallest
from shapetape._kernels.specs.sequences import RunningSum, TopK

# So many sums at once hide the time that each addition waits for the one before.
_ROWS_AT_ONCE = 4
# The sums of this many columns stay in the first cache.
_WIDEST_BAND = 512
_POSITION_BITS = 32
_HIGHEST_RANK = 2**31 - 1
# Vector instructions for looking at a vector of elements, and for putting an element among the chosen.
_LOOK_COST, _INSERTION_COST = 10, 40


def running_sum_kernel(spec: RunningSum, target: Target) -> Kernel:
    """A unit of work is a band of columns, or without columns, a few rows."""
    outer, length, inner = spec.shape
    dtype = spec.source.dtype.name
    wide, zero = ("float64", -0.0) if is_real(spec.source.dtype) else (dtype, 0)
    has_columns = inner > 1
    height = 1 if has_columns or outer < _ROWS_AT_ONCE else _ROWS_AT_ONCE
    lanes = target.lanes(wide) if has_columns else 1
    band = smallest(_WIDEST_BAND, round_up(ceil_div(inner, ceil_div(target.threads, outer)), lanes))
    grid = ceil_div(outer, height), ceil_div(inner, band)
    tasks = target.tasks(4 * outer * length * ceil_div(inner, lanes), math.prod(grid))

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        def advance(
            total: Register, place: Sequence[Register | int], mask: Register | None = None
        ) -> Register:
            source, result = (
                pointers[x.slot] + x.offset + b.offset(place, x.strides) for x in (spec.source, spec.result)
            )
            total += source.load(lanes, mask, spec.source.strides[2] if has_columns else 1).to(wide)
            result.store(total.to(dtype), mask)
            return total

        sums = b.scratch(wide, band)
        for unit in b.loop(*b.share(task, tasks, math.prod(grid))):
            down, across = b.unravel(unit, grid)
            if not has_columns:
                rows = [b.minimum(down * height + row, outer - 1) for row in range(height)]
                totals = [b.variable(b.constant(zero, wide)) for _ in rows]
                for step in b.loop(0, length):
                    for row, total in zip(rows, totals):
                        total.value = advance(total.value, (row, step))
                continue
            for column in b.loop(0, band, lanes):
                (sums + column).store(b.constant(zero, wide, lanes))
            for step in b.loop(0, length):
                for column, mask in b.chunks(0, b.minimum(inner - across * band, band), lanes):
                    place = down, step, across * band + column
                    (sums + column).store(advance((sums + column).load(lanes), place, mask))

    return Kernel(target, buffer_dtypes([spec.source, spec.result]), (Stage(tasks, emit),))


def selection_kernel(spec: TopK, target: Target) -> Kernel:
    """The best so far stay in order, as a rank and a position in one integer. Few others beat them."""
    rows, length = spec.shape
    lanes, room = target.lanes(), round_up(spec.count, target.lanes("int64"))
    tasks = target.tasks(rows * (length / lanes * _LOOK_COST + 4 * spec.count * _INSERTION_COST), rows)

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        best, ranks = b.scratch("int64", room), b.scratch("int32", lanes)
        bit_of_lane, stride = b.vector([1 << lane for lane in range(lanes)], "int32"), spec.source.strides[1]
        for row in b.loop(*b.share(task, tasks, rows)):
            for place in b.loop(0, room):
                (best + place).store(b.index(2**63 - 1))
            source = pointers[spec.source.slot] + spec.source.offset + row * spec.source.strides[0]
            bar = b.variable(b.constant(_HIGHEST_RANK, "int32"))
            for first, mask in b.chunks(0, b.index(length), lanes):
                rank = _rank((source + first * stride).load(lanes, mask, stride), spec.descending)
                enters = (rank < bar.value) | (b.iota(lanes) < (spec.count - first).to("int32"))
                enters = enters if mask is None else enters & mask
                with b.when(b.any(enters)):
                    ranks.store(rank)
                    pending = b.variable(b.reduce(b.select(enters, bit_of_lane, 0), operator.or_))
                    for _ in b.do_while(lambda left=pending: left.value.differs(0)):  # type: ignore[misc]
                        lane = b.index(
                            b.call("llvm.cttz.i32", "int32", pending.value, b.constant(True, "bool"))
                        )
                        _insert(best, room, b.index((ranks + lane).load()) << _POSITION_BITS | first + lane)
                        pending.value &= pending.value - 1
                    bar.value = ((best + (spec.count - 1)).load() >> _POSITION_BITS).to("int32")
            result = pointers[spec.result.slot] + spec.result.offset + row * spec.count
            for place in b.loop(0, spec.count):
                (result + place).store((best + place).load() & (1 << _POSITION_BITS) - 1)

    return Kernel(target, buffer_dtypes([spec.source, spec.result]), (Stage(tasks, emit),))


def _rank(x: Register, descending: bool) -> Register:
    """Integers that are lower for the elements that go first, and equal for both zeros, and for every NaN."""
    if x.is_float:
        b, bits = x.builder, x.bits_as("int32")
        x = b.select(x.is_nan(), _HIGHEST_RANK, b.select(bits < 0, -(bits & _HIGHEST_RANK), bits))
    return ~x if descending else x


def _insert(best: Pointer, room: int, key: Register) -> None:
    """Put `key` in its place among ascending keys, of which the last drops out. It takes no branch."""
    b = best.builder
    lanes = b.target.lanes("int64")
    before = b.variable(key.splat(lanes))
    for place in b.loop(0, room, lanes):
        old = (best + place).load(lanes)
        moved = b.shuffle(before.value, old, range(lanes - 1, 2 * lanes - 1))
        (best + place).store(b.minimum(old, b.maximum(moved, key)))
        before.value = old
