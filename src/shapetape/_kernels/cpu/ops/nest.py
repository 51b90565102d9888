"""The CPU kernel of a fused loop nest. `NestSchedule` says how the loops are arranged."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from shapetape._devices.dtypes import is_real
from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder
from shapetape._kernels.cpu.llvm.expressions import evaluate
from shapetape._kernels.cpu.llvm.ir import Variable
from shapetape._kernels.cpu.llvm.pointers import Pointer, register_dtype
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.ops.nest_schedule import SHORT_SUM, NestSchedule, Sweep
from shapetape._kernels.cpu.ops.nest_transpose import transposing_kernel
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import fixed
from shapetape._kernels.specs.access import Access, Store
from shapetape._kernels.specs.expression import Expression, call, input_, make
from shapetape._kernels.specs.nest import Combine, IndexedStep, Lookup, LoopNest, Position, Total
from shapetape._kernels.specs.nest_analysis import accesses, in_order

_OPERATIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}

_PAGE, _STORES_IN_FLIGHT = 4096, 384
# In bytes: far enough to cover the latency of memory, near enough to stay in the first cache.
_PREFETCH_AHEAD = 2048

Known = dict[Expression, Register]


def nest_kernel(nest: LoopNest, target: Target) -> Kernel:
    """Schedule `nest`. A second stage adds up the tasks' shares of the totals, always in one order."""
    if kernel := transposing_kernel(nest, target):
        return kernel
    schedule = NestSchedule(nest, target)
    dtypes = {access.slot: access.dtype.name for access in accesses(nest)}
    stages = [Stage(schedule.tasks, lambda b, task, pointers: NestTask(b, schedule, task, pointers).emit())]
    if nest.totals:
        stages.append(Stage(1, lambda b, _, pointers: _finish_totals(b, schedule, pointers)))
    partials = tuple(
        (schedule.partial_dtype(total).name, schedule.tasks * schedule.partial_size(total))
        for total in nest.totals
    )
    return Kernel(target, tuple(dtypes[slot] for slot in range(len(dtypes))), tuple(stages), partials)


@dataclass
class Point:
    """Where the loops stand: the coordinates bound so far, and the lanes that are inside the shape."""

    coordinates: dict[int, Register]
    mask: Register | None = None
    # Vectors from the start of the row, which is where a kept value lies.
    place: Register | None = None


class NestTask:
    """Emits the code of one task. A value is computed in the outermost loop that can know it."""

    def __init__(self, b: Builder, schedule: NestSchedule, task: Register, pointers: Sequence[Pointer]):
        self.b, self.schedule, self.task, self.pointers = b, schedule, task, pointers
        self.nest, self.analysis, self.lanes = schedule.nest, schedule.analysis, schedule.lanes
        self.partials = {
            total: partial + task * schedule.partial_size(total)
            for total, partial in zip(self.nest.totals, pointers[len(pointers) - len(self.nest.totals) :])
        }
        self.kept = {
            expression: b.scratch(register_dtype(expression.dtype.name), self._row_room())
            for sweep in schedule.sweeps
            for expression in sweep.kept
        }
        self.saved: set[Expression] = set()
        self.carried: dict[tuple[Total, int], Variable] = {}
        self.may_stream = {
            store: self._clear_of_loads(store) for store in self.nest.stores if store in schedule.streamed
        }

    def emit(self) -> None:
        b, schedule = self.b, self.schedule
        for total, partial in self.partials.items():
            for position in b.loop(0, schedule.partial_size(total), self.lanes):
                (partial + position).store(_identity(b, total.combine, partial.dtype, self.lanes))
        everywhere: Known = {}
        self._hoist(everywhere, Point({}), sweeps_done=0)
        start, stop = b.share(self.task, schedule.tasks, schedule.units, schedule.units_together)
        for first, end, place in self._short_runs(start, stop) if schedule.carried else [(start, stop, {})]:
            self.carried = {
                (total, position): self._accumulator(total.combine, total.value.dtype, SHORT_SUM)
                for total in schedule.carried
                for position in self._carried_positions()
            }
            self._units(everywhere, first, end)
            for (total, position), accumulator in self.carried.items():
                self._add_to_partial(
                    total, accumulator.value, Point(place | {schedule.last: b.index(position)})
                )
        if schedule.streamed:
            b.fence()

    def _short_runs(
        self, start: Register, stop: Register
    ) -> Iterator[tuple[Register, Register, dict[int, Register]]]:
        """Loop over runs of units whose carried totals have one place. Yields their bounds and that place."""
        b, axes, shape = self.b, self.schedule.carried_axes, self.nest.shape
        if not axes:
            yield from ((x, b.minimum(stop, x + SHORT_SUM), {}) for x in b.loop(start, stop, SHORT_SUM))
            return
        span = math.prod(shape[axis] for axis in self.schedule.unit_axes[len(axes) :])
        for number in b.loop(start // span, (stop + (span - 1)) // span):
            place = dict(zip(axes, b.unravel(number, [shape[axis] for axis in axes])))
            end = b.minimum(stop, (number + 1) * span)
            for first in b.loop(b.maximum(start, number * span), end, SHORT_SUM):
                yield first, b.minimum(end, first + SHORT_SUM), place

    def _carried_positions(self) -> range:
        return range(0, int(self.schedule.vectors) * self.lanes, self.lanes)

    def _units(self, known: Known, start: Register, stop: Register) -> None:
        b, schedule = self.b, self.schedule
        sizes = [self.nest.shape[axis] for axis in schedule.unit_axes]
        if schedule.piece_for_each_task:
            for coordinates in b.grid(b.index(0), b.index(math.prod(sizes)), sizes):
                self._unit(dict(known), Point(dict(zip(schedule.unit_axes, coordinates))), self.task)
            return
        for *coordinates, piece in b.grid(start, stop, [*sizes, schedule.pieces]):
            self._unit(dict(known), Point(dict(zip(schedule.unit_axes, coordinates))), piece)

    def _clear_of_loads(self, store: Store) -> Register:
        """A load waits for an earlier store at the same offset in a page, which is slow if that streams."""
        clear = self.b.constant(True, "bool")
        for source in self.nest.sources:
            if isinstance(source, Access) and source.strides == store.target.strides:
                gap = _address(self.pointers[store.target.slot]) - _address(self.pointers[source.slot])
                clear &= ((gap - 1) & (_PAGE - 1)) >= _STORES_IN_FLIGHT
        return clear

    def _row_room(self) -> int:
        return self.schedule.vectors_per_row * self.lanes

    def _unit(self, known: Known, point: Point, piece: Register) -> None:
        b, schedule = self.b, self.schedule
        if schedule.side_by_side:
            first = point.coordinates[schedule.last] = piece * self.lanes
            if schedule.has_remainder:
                point.mask = b.first_lanes(schedule.width - first, self.lanes)
        for done, sweep in enumerate(schedule.sweeps):
            self._hoist(known, point, done)
            self._sweep(sweep, known, point, piece)
        values = self._compute([store.value for store in schedule.row_stores], known, point)
        for store, value in zip(schedule.row_stores, values):
            self._store(store, value.splat(self.lanes if schedule.side_by_side else 1), point)

    def _sweep(self, sweep: Sweep, known: Known, unit: Point, piece: Register) -> None:
        b, schedule = self.b, self.schedule
        accumulators = [
            self._accumulator(reduction.combine, reduction.value.dtype, schedule.vectors_per_row)
            for reduction in sweep.reductions.values()
        ]
        sizes = [self.nest.shape[axis] for axis in schedule.swept_axes]
        for line in b.loop(0, schedule.lines):
            start = Point(unit.coordinates | dict(zip(schedule.swept_axes, b.unravel(line, sizes))))
            # A total that does not move along the last axis is gathered in registers first.
            running = {
                total: self._accumulator(total.combine, total.value.dtype, schedule.vectors)
                for total in sweep.totals
                if not total.target.strides[-1]
            }
            if schedule.side_by_side:
                point = Point(start.coordinates, unit.mask, line)
                self._visit(sweep, dict(known), point, accumulators, running)
            else:
                for position, mask in self._vectors(piece):
                    place = line * schedule.vectors + position // self.lanes if self.kept else None
                    point = Point(start.coordinates | {schedule.last: position}, mask, place)
                    self._visit(sweep, dict(known), point, accumulators, running)
            for total, accumulator in running.items():
                self._add_to_partial(total, self._across_lanes(total.combine, accumulator.value), start)
        for (expression, reduction), accumulator in zip(sweep.reductions.items(), accumulators):
            result = accumulator.value
            if not schedule.side_by_side:
                result = self._across_lanes(reduction.combine, result)
            known[expression] = result.to(expression.dtype.name)
        self.saved.update(sweep.kept)

    def _vectors(self, piece: Register) -> Iterator[tuple[Register, Register | None]]:
        """Loop over one piece of the last axis. Only the last piece can end in a partial vector."""
        b, schedule = self.b, self.schedule
        if schedule.carried:
            *whole_vectors, final = self._carried_positions()
            yield from ((b.index(position), None) for position in whole_vectors)
            yield (
                b.index(final),
                b.first_lanes(schedule.width - final, self.lanes) if schedule.has_remainder else None,
            )
            return
        remainder = schedule.width % self.lanes if schedule.has_remainder else 0
        whole = schedule.width - remainder
        start, stop = b.share(piece, schedule.pieces, whole, self.lanes)
        yield from ((position, None) for position in b.loop(start, stop, self.lanes))
        if schedule.has_remainder:
            with b.when(b.select(piece.equals(schedule.pieces - 1), b.index(remainder), 0) > 0):
                yield b.index(whole), b.first_lanes(remainder, self.lanes)

    def _visit(
        self,
        sweep: Sweep,
        known: Known,
        point: Point,
        accumulators: Sequence[Variable],
        running: dict[Total, Variable],
    ) -> None:
        """Do a sweep's work for one vector. All loads come before any store, which may overwrite them."""
        scatters = self.nest.scatters
        roots = [*sweep.values(), *sweep.kept, *(x for s in scatters for x in (s.value, s.jump.index))]
        self._compute(roots, known, point)
        for reduction, accumulator in zip(sweep.reductions.values(), accumulators):
            self._accumulate(reduction.combine, accumulator, known[reduction.value], point)
        for total in sweep.totals:
            if total in running:
                self._accumulate(total.combine, running[total], known[total.value], point)
            elif total in self.schedule.carried:
                accumulator = self.carried[total, cast(int, point.coordinates[self.schedule.last].known)]
                self._accumulate(total.combine, accumulator, known[total.value], point)
            else:
                self._add_to_partial(total, known[total.value].splat(self.lanes), point)
        for store in sweep.stores:
            self._store(store, known[store.value].splat(self.lanes), point)
        for expression in sweep.kept:
            self._kept_at(expression, point).store(known[expression].splat(self.lanes))
        for scatter in scatters:
            pointer = self._pointer(scatter.base, point) + self._jump(scatter.jump, known)
            stride, value = scatter.base.strides[-1], known[scatter.value].splat(self.lanes)
            if not scatter.replaces:
                value += pointer.load(self.lanes, point.mask, stride)
            pointer.store(value, point.mask, stride)

    def _hoist(self, known: Known, point: Point, sweeps_done: int) -> None:
        """Compute what the inner loops need and cannot change."""
        analysis, bound = self.analysis, point.coordinates.keys()

        def ready(expression: Expression) -> bool:
            return analysis.axes[expression] <= bound and analysis.sweep[expression] <= sweeps_done

        needed = (part for x in analysis.expressions if not ready(x) for part in analysis.parts(x))
        self._compute([part for part in needed if ready(part) and part.op != "constant"], known, point)

    def _compute(self, roots: Sequence[Expression], known: Known, point: Point) -> list[Register]:
        """Evaluate `roots`, starting from what is known, and add them to it."""
        cut: dict[Expression, Expression] = {}

        def is_leaf(expression: Expression) -> bool:
            return expression.op == "input" or expression in known or expression in self.saved

        for expression in in_order(roots, lambda x: () if is_leaf(x) else x.operands):
            if is_leaf(expression):
                cut[expression] = input_(expression, expression.dtype)
                if expression not in known:
                    known[expression] = self._load(expression, known, point)
            else:
                operands = tuple(cut[operand] for operand in expression.operands)
                cut[expression] = make(expression.op, operands, expression.dtype, expression.value)
        values = evaluate(self.b, [cut[x] for x in roots], lambda leaf: known[cast(Expression, leaf.value)])
        known.update(zip(roots, values))
        return list(values)

    def _load(self, expression: Expression, known: Known, point: Point) -> Register:
        lanes = self.lanes if self.schedule.last in self.analysis.axes[expression] else 1
        mask = point.mask if lanes > 1 else None
        match self.analysis.source(expression):
            case _ if expression in self.saved:
                return self._kept_at(expression, point).load(lanes)
            case Access() as access:
                if access in self.schedule.prefetched:
                    self._prefetch(self._pointer(access, point), access.dtype.itemsize)
                return self._pointer(access, point).load(lanes, mask, access.strides[-1])
            case Position(strides, offset, dtype):
                steps = self.b.steps(lanes, strides[-1], dtype.name)
                return steps + (self._offset(strides, point) + offset).to(dtype.name)
            case Lookup(base, jump):
                self._compute([jump.index], known, point)
                pointer, distance = self._pointer(base, point), self._jump(jump, known)
                if distance.lanes == 1:
                    return (pointer + distance).load(lanes, mask, base.strides[-1])
                return pointer.gather(distance + self.b.steps(lanes, base.strides[-1], "int64"), mask)
        raise AssertionError("a row reduction was used before its sweep")

    def _prefetch(self, vector: Pointer, itemsize: int) -> None:
        for ahead in range(_PREFETCH_AHEAD, _PREFETCH_AHEAD + self.lanes * itemsize, CACHE_LINE):
            (vector + ahead // itemsize).prefetch()

    def _jump(self, jump: IndexedStep, known: Known) -> Register:
        return self.b.minimum(self.b.maximum(known[jump.index], 0), jump.limit - 1) * jump.stride

    def _offset(self, strides: Sequence[int], point: Point) -> Register:
        axes = sorted(point.coordinates)
        return self.b.offset([point.coordinates[axis] for axis in axes], [strides[axis] for axis in axes])

    def _pointer(self, access: Access, point: Point) -> Pointer:
        return self.pointers[access.slot] + access.offset + self._offset(access.strides, point)

    def _kept_at(self, expression: Expression, point: Point) -> Pointer:
        assert point.place is not None
        return self.kept[expression] + point.place * self.lanes

    def _store(self, store: Store, value: Register, point: Point) -> None:
        pointer = self._pointer(store.target, point)
        if store not in self.schedule.streamed or point.mask is not None:
            pointer.store(value, point.mask, store.target.strides[-1])
            return
        lanes = self.b.target.vector_bytes // store.target.dtype.itemsize
        aligned = (_address(pointer) & (self.b.target.vector_bytes - 1)).equals(0)
        for streams in self.b.branches(aligned & self.may_stream[store]):
            if not streams:
                pointer.store(value)
            for first in range(0, self.lanes * streams, lanes):
                (pointer + first).stream(self.b.shuffle(value, value, range(first, first + lanes)))

    def _accumulator(self, combine: Combine, dtype: np.dtype, terms: int) -> Variable:
        wide = self.schedule.accumulator_dtype(combine, dtype, terms)
        return self.b.variable(_identity(self.b, combine, wide.name, self.lanes))

    def _accumulate(self, combine: Combine, accumulator: Variable, value: Register, point: Point) -> None:
        combined = _combine(self.b, combine, accumulator.value, value.to(accumulator.value.dtype))
        if point.mask is not None:
            combined = self.b.select(point.mask, combined, accumulator.value)
        accumulator.value = combined

    def _across_lanes(self, combine: Combine, vector: Register) -> Register:
        return self.b.reduce(vector, functools.partial(_combine, self.b, combine))

    def _add_to_partial(self, total: Total, value: Register, point: Point) -> None:
        pointer = self.partials[total] + self._offset(total.target.strides, point)
        so_far = pointer.load(value.lanes, point.mask)
        pointer.store(_combine(self.b, total.combine, so_far, value.to(pointer.dtype)), point.mask)


def _address(pointer: Pointer) -> Register:
    return pointer.builder.pure(f"ptrtoint {pointer.address} to i64", "int64")


def _finish_totals(b: Builder, schedule: NestSchedule, pointers: Sequence[Pointer]) -> None:
    totals = schedule.nest.totals
    for total, partials in zip(totals, pointers[len(pointers) - len(totals) :]):
        size, room = schedule.total_size(total), schedule.partial_size(total)
        lanes = 1 if fixed(size) == 1 else schedule.lanes
        wide = schedule.widest_dtype(total.combine, total.target.dtype).name
        for position, mask in b.chunks(0, size, lanes):
            result = b.variable((partials + position).load(lanes).to(wide))
            for task in b.loop(1, schedule.tasks):
                share = (partials + (task * room + position)).load(lanes).to(wide)
                result.value = _combine(b, total.combine, result.value, share)
            (pointers[total.target.slot] + position).store(result.value.to(total.target.dtype.name), mask)


def _combine(b: Builder, combine: Combine, left: Register, right: Register) -> Register:
    dtype = np.dtype(left.dtype)
    operands = {input_(0, dtype): left, input_(1, dtype): right.splat(left.lanes)}
    return evaluate(b, [call(_OPERATIONS[combine], *operands)], operands.__getitem__)[0]


def _identity(b: Builder, combine: Combine, dtype: str, lanes: int) -> Register:
    if combine in ("sum", "prod"):
        return b.constant(int(combine == "prod"), dtype, lanes)
    lowest, highest = -math.inf, math.inf
    if not is_real(np.dtype(dtype)):
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return b.constant(lowest if combine == "max" else highest, dtype, lanes)
