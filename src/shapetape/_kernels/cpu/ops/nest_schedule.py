"""How a loop nest runs on a CPU: its lanes, its tasks, and what each sweep over a row does.

Lanes always run along the last axis. A task takes a run of *units* and sweeps each one:

- a nest without rows: a unit is the last axis, or a piece of it if there are few other positions or if those
  scatter;
- rows that span the last axis: a unit is a row;
- rows that do not: a unit is one vector of rows, side by side.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from shapetape._kernels.cpu.llvm.builder import ceil_div, round_up
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import decide, fixed, largest, lift, may_remain, smallest
from shapetape._kernels.specs.access import Access, Store
from shapetape._kernels.specs.expression import Expression
from shapetape._kernels.specs.nest import Combine, LoopNest, RowReduction, Total
from shapetape._kernels.specs.nest_analysis import COSTLY, NestAnalysis, accesses, in_order, moving_axes

_COSTLY_INSTRUCTIONS = 16
# A float32 accumulator that takes more terms than this is widened to float64.
SHORT_SUM = 256
# Longer rows recompute a costly value in each sweep, as its copy would not stay in the cache.
_LONGEST_KEPT_ROW = 1 << 16
# A nest that touches more than this cannot leave its results in the cache anyway.
_STREAMING_BYTES = 24 << 20
# Registers side by side hide each other's latency, but take longer to compile.
_WORTH_UNROLLING, _WORTH_UNROLLING_MORE = 1 << 14, 1 << 19


def _unrolled_lanes(lanes: int, size: int, width: int, has_polynomial: bool) -> int:
    if size >= _WORTH_UNROLLING and width >= 2 * lanes:
        lanes *= 4 if has_polynomial and size >= _WORTH_UNROLLING_MORE and width >= 32 * lanes else 2
    return min(lanes, 1 << (width - 1).bit_length())


def _pieces(rows: int, tasks: int, vectors: int) -> int:
    return min(vectors, tasks // math.gcd(tasks, rows)) if rows < 4 * tasks else 1


def _tasks_for_short_sums(tasks: int, units: int, threads: int) -> int:
    return tasks if units <= tasks * SHORT_SUM else round_up(ceil_div(units, SHORT_SUM), threads)


@dataclass
class Sweep:
    """One visit to each position of a unit. `kept` values are saved for later sweeps."""

    reductions: dict[Expression, RowReduction] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)
    totals: list[Total] = field(default_factory=list)
    kept: list[Expression] = field(default_factory=list)

    def values(self) -> list[Expression]:
        works: list[RowReduction | Store | Total] = [*self.reductions.values(), *self.stores, *self.totals]
        return [work.value for work in works]


class NestSchedule:
    """Every decision about one nest on one target. The emitter only follows them."""

    def __init__(self, nest: LoopNest, target: Target):
        self.nest = nest
        self.analysis = NestAnalysis(nest)
        self.last = len(nest.shape) - 1
        self.width = nest.shape[-1]
        self.side_by_side = bool(nest.row_axes) and self.last not in nest.row_axes
        self.unit_axes = [axis for axis in range(self.last) if axis not in nest.row_axes]
        self.swept_axes = [axis for axis in nest.row_axes if axis != self.last]
        self.lanes = self._choose_lanes(target)
        self.vectors = ceil_div(self.width, self.lanes)
        self.lines = math.prod(nest.shape[axis] for axis in self.swept_axes)
        self.vectors_per_row = self.lines * (1 if self.side_by_side else self.vectors)
        self.has_remainder = may_remain(self.width, self.lanes)
        self._divide(target)
        self.row_stores = [store for store in nest.stores if self._once_per_row(store)]
        self.sweeps = self._arrange_sweeps()
        self.carried = self._choose_carried()
        # The leading axes that change a carried total's place, as the image does in a group norm.
        moving = [axis for x in self.carried for axis in self.unit_axes if x.target.strides[axis]]
        self.carried_axes = [axis for axis in self.unit_axes if axis <= max(moving, default=-1)]
        self.short_totals = self._shorten_totals(target)
        from_memory = self._sweeps_past_the_cache()
        self.streamed = self._choose_streamed(target) if from_memory else set()
        self.prefetched = self._choose_prefetched() if from_memory else set()

    def accumulator_dtype(self, combine: Combine, dtype: np.dtype, terms: int) -> np.dtype:
        """The type in which `terms` values of `dtype` are combined."""
        widen = combine == "sum" and dtype == np.float32 and terms > SHORT_SUM
        return np.dtype(np.float64) if widen else dtype

    def total_size(self, total: Total) -> int:
        """How many elements a total has."""
        return math.prod(self.nest.shape[axis] for axis in moving_axes(total.target.strides))

    def partial_size(self, total: Total) -> int:
        """The room for one task's share of a total: whole vectors, and no cache line in common."""
        return round_up(self.total_size(total), max(self.lanes, 16))

    def partial_dtype(self, total: Total) -> np.dtype:
        """The type of one task's share of a total."""
        if total in self.short_totals:
            return total.target.dtype
        if total in self.carried or not any(total.target.strides):
            return self.widest_dtype(total.combine, total.target.dtype)
        terms = math.prod(self.nest.shape) // self.total_size(total)
        return self.accumulator_dtype(total.combine, total.target.dtype, terms)

    def widest_dtype(self, combine: Combine, dtype: np.dtype) -> np.dtype:
        """The type in which any number of values is combined."""
        return self.accumulator_dtype(combine, dtype, SHORT_SUM + 1)

    def _choose_lanes(self, target: Target) -> int:
        for scatter in self.nest.scatters:
            if self.last in self.analysis.axes[scatter.jump.index] or not scatter.base.strides[-1]:
                return 1  # Lanes could collide.
        doubles = any(
            expression.dtype == np.float64 and self.last in axes
            for expression, axes in self.analysis.axes.items()
        )
        lanes = target.lanes("float64" if doubles else "float32")
        size, has_polynomial = (
            math.prod(self.nest.shape),
            any(x.op in COSTLY for x in self.analysis.expressions),
        )
        return decide(_unrolled_lanes, lanes, size, self.width, has_polynomial)

    def _divide(self, target: Target) -> None:
        nest = self.nest
        outer = math.prod(nest.shape[axis] for axis in self.unit_axes)
        instructions = 3 * len(accesses(nest)) + sum(
            _COSTLY_INSTRUCTIONS if expression.op in COSTLY else 1 for expression in self.analysis.expressions
        )
        limit = outer if self.last in nest.row_axes else outer * self.vectors
        for total in nest.totals:  # Each task has a copy of every total, to fill and to add up.
            limit = smallest(limit, largest(1, math.prod(nest.shape) // (4 * self.total_size(total))))
        cost = instructions * outer * self.lines * self.vectors * ceil_div(self.lanes, target.lanes())
        self.tasks = target.tasks(cost, limit)
        self.pieces, self.units_together, self.piece_for_each_task = 1, 1, False
        if nest.scatters:
            self._keep_tasks_apart(target, outer)
        elif self.side_by_side:
            self.pieces = self.vectors
        elif not nest.row_axes and fixed(self.tasks) != 1:
            self.pieces = lift(_pieces, outer, self.tasks, self.vectors)
            # Only code for narrow rows is worth keeping free of the pieces' arithmetic.
            if self.last and fixed(self.width) is not None and self.pieces == 1:
                self.pieces = 1
        self.units = outer * self.pieces

    def _is_apart(self, axis: int) -> bool:
        """Whether positions that differ along this axis never scatter to one element."""
        indexed = (self.analysis.axes[x.jump.index] for x in self.nest.scatters)
        return all(x.base.strides[axis] and axis not in axes for x, axes in zip(self.nest.scatters, indexed))

    def _keep_tasks_apart(self, target: Target, outer: int) -> None:
        """Share out the first axis or else the last, so that each element gets its terms in one order."""
        if self.last and self._is_apart(0):
            self.tasks = smallest(self.tasks, self.nest.shape[0])
            self.units_together = outer // self.nest.shape[0]
        elif self._is_apart(self.last) and target.threads > 1:
            # Each task reads every index, so more tasks than threads would only add work.
            self.tasks = self.pieces = smallest(
                self.tasks, target.threads, largest(1, self.width // self.lanes)
            )
            self.piece_for_each_task = True
        else:
            self.tasks = 1

    def _once_per_row(self, store: Store) -> bool:
        rows = self.nest.row_axes
        return bool(rows) and not any(store.target.strides[axis] for axis in rows)

    def _arrange_sweeps(self) -> list[Sweep]:
        analysis = self.analysis
        sweeps = [Sweep() for _ in range(max(analysis.sweep.values()) + 1)]
        for expression in analysis.expressions:
            source = analysis.source(expression)
            if isinstance(source, RowReduction):
                sweeps[analysis.sweep[source.value]].reductions[expression] = source
        for store in self.nest.stores:
            if store not in self.row_stores:
                sweeps[analysis.sweep[store.value]].stores.append(store)
        for total in self.nest.totals:
            sweeps[analysis.sweep[total.value]].totals.append(total)
        if not sweeps[-1].values() and not self.nest.scatters:
            sweeps.pop()
        if len(sweeps) > 1 and self.vectors_per_row * self.lanes <= _LONGEST_KEPT_ROW:
            self._keep_costly_values(sweeps)
        return sweeps

    def _keep_costly_values(self, sweeps: list[Sweep]) -> None:
        first_computed: dict[Expression, Sweep] = {}

        def recomputed_parts(expression: Expression) -> tuple[Expression, ...]:
            along_row = self.analysis.axes[expression].intersection(self.nest.row_axes)
            return self.analysis.parts(expression) if along_row and expression not in first_computed else ()

        for sweep in sweeps:
            for expression in in_order(sweep.values(), recomputed_parts):
                if expression.op in COSTLY and self.analysis.axes[expression] & set(self.nest.row_axes):
                    first = first_computed.setdefault(expression, sweep)
                    if first is not sweep and expression not in first.kept:
                        first.kept.append(expression)

    def _choose_carried(self) -> list[Total]:
        """The totals of a narrow last axis, such as channels, that stay in registers from unit to unit."""
        totals = self._totals_over_rows(self.unit_axes[-1:])
        return totals if totals and self.vectors <= 2 else []

    def _totals_over_rows(self, axes: list[int]) -> list[Total]:
        """Those to which each unit along `axes` adds one term for each position of the last axis."""
        totals = [
            total
            for total in self.nest.totals
            if total.target.strides[-1] and not any(total.target.strides[axis] for axis in axes)
        ]
        return totals if totals and not self.side_by_side and self.pieces * self.lines == 1 else []

    def _shorten_totals(self, target: Target) -> list[Total]:
        """Make enough tasks that no share of these totals is a long sum, which would need wider numbers."""
        others_are_small = all(moving_axes(x.target.strides) <= {self.last} for x in self.nest.totals)
        totals = self._totals_over_rows(self.unit_axes) if others_are_small and not self.carried else []
        if totals:
            self.tasks = lift(_tasks_for_short_sums, self.tasks, self.units, target.threads)
        return totals

    def _sweeps_past_the_cache(self) -> bool:
        footprint = sum(
            math.prod(self.nest.shape[axis] for axis in moving_axes(access.strides)) * access.dtype.itemsize
            for access in {access.slot: access for access in accesses(self.nest)}.values()
        )
        return footprint >= _STREAMING_BYTES and not self.side_by_side and self.vectors >= 16

    def _choose_prefetched(self) -> set[Access]:
        """The loads that run straight through memory. With a slice, the gaps would be fetched too."""
        shape = self.nest.shape
        dense = {axis: math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape) if size > 1}
        return {
            source
            for source in self.nest.sources
            if isinstance(source, Access) and all(source.strides[axis] == dense[axis] for axis in dense)
        }

    def _choose_streamed(self, target: Target) -> set[Store]:
        """The stores that bypass the cache, which saves reading the lines that they replace."""
        touched = accesses(self.nest)
        return {
            store
            for store in self.nest.stores
            if store.target.strides[-1] == 1
            and store.target.dtype.itemsize * self.lanes >= target.vector_bytes
            and sum(access.slot == store.target.slot for access in touched) == 1
        }
