"""The function of a loop nest that has no totals. Several threads, its *lanes*, share each row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapetape._devices.dtypes import is_real
from shapetape._kernels.cuda.code import THREADS, Code, Coordinate, Stage, divided_up, power_of_two
from shapetape._kernels.cuda.scalars import literal, operation, register_type
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.expression import Expression
from shapetape._kernels.specs.nest import Combine, IndexedStep, Lookup, LoopNest, Position, RowReduction
from shapetape._kernels.specs.nest_analysis import NestAnalysis

_OPERATIONS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_WARP = 32
# A thread that adds more terms than this does so in double precision.
_SHORT_SUM = 256


class Team(NamedTuple):
    """How the threads of a block divide rows of `length` elements."""

    rows: int
    length: int
    lanes: int
    # Whether neighbouring threads take neighbouring rows, as they must where rows run across memory.
    side_by_side: bool

    @property
    def rows_per_block(self) -> int:
        return THREADS // self.lanes

    @property
    def blocks(self) -> int:
        return divided_up(self.rows, self.rows_per_block)


def team_for(shape: Sequence[int], row_axes: Sequence[int]) -> Team:
    """As many lanes as there is work for, provided that each warp reads adjacent memory."""
    length = math.prod(shape[axis] for axis in row_axes)
    rows, side_by_side = math.prod(shape) // length, len(shape) - 1 not in row_axes
    most = THREADS // min(_WARP, power_of_two(rows)) if side_by_side else THREADS
    return Team(rows, length, min(most, power_of_two(divided_up(length, 2))), side_by_side)


def rows_stage(nest: LoopNest, pieces: int = 1) -> Stage:
    """With `pieces`, so many blocks share a row, and each writes its own results one element further on."""
    return _Rows(nest, pieces).write()


def block_reduce(code: Code, combine: Combine, dtype: np.dtype, own: str, lanes: int, apart: int) -> str:
    """Give `lanes` threads that are `apart` their combined `own`. Every thread must take part."""
    kind = register_type(dtype)
    if lanes == 1:
        return own
    with code.block(""):
        code.add(f"{kind}* const shares = ({kind}*)exchange;", f"shares[thread] = {own};", "__syncthreads();")
        with code.block(f"for (int gap = {lanes // 2}; gap; gap /= 2)", unroll=1):
            joined = operation(
                _OPERATIONS[combine], dtype, "shares[thread]", f"shares[thread + gap * {apart}]"
            )
            code.add(f"if (lane < gap) shares[thread] = {joined};", "__syncthreads();")
        code.add(f"{own} = shares[thread - lane * {apart}];", "__syncthreads();")
    return own


# The shared memory that `block_reduce` needs.
EXCHANGE = f"__shared__ i64 exchange[{THREADS}];"


def _identity(combine: Combine, dtype: np.dtype) -> str:
    if combine in ("sum", "prod"):
        return literal(int(combine == "prod"), dtype)
    lowest, highest = (-math.inf, math.inf) if is_real(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return literal(lowest if combine == "max" else highest, dtype)


class _Rows:
    """Each sweep over a row computes its elements afresh, from memory that the cache still holds."""

    def __init__(self, nest: LoopNest, pieces: int) -> None:
        self.nest, self.pieces = nest, pieces
        self.code, self.analysis = Code(), NestAnalysis(nest)
        self.team = team_for(nest.shape, nest.row_axes)
        self.other_axes = [axis for axis in range(len(nest.shape)) if axis not in nest.row_axes]
        # Where the row starts, and the results of its reductions so far.
        self.start = [Coordinate("0", 1)] * len(nest.shape)
        self.reduced: dict[Expression, str] = {}
        self.row_stores = [x for x in nest.stores if not any(x.target.strides[a] for a in nest.row_axes)]

    def write(self) -> Stage:
        code, team, nest = self.code, self.team, self.nest
        if not nest.row_axes:
            self.start = code.each_thread(nest.shape)
            self._finish_row("")
            return code.stage(team.blocks)
        lane, row = f"thread % {team.lanes}", f"thread / {team.lanes}"
        if team.side_by_side:
            lane, row = f"thread / {team.rows_per_block}", f"thread % {team.rows_per_block}"
        code.add(
            EXCHANGE,
            f"const int lane = {lane}, piece = blockIdx.x % {self.pieces};",
            f"const Index row = (Index)(blockIdx.x / {self.pieces}) * {team.rows_per_block} + {row};",
            f"const bool live = row < {team.rows};",
        )
        self.start = self._moved("row", self.other_axes)
        for done in range(max(self.analysis.sweep.values()) + 1):
            self._sweep(done)
        if self.row_stores:
            # A store may overwrite what other lanes have been reading.
            code.add("__syncthreads();")
            with code.block("if (live && lane == 0)"):
                self._finish_row("piece" if self.pieces > 1 else "")
        return code.stage(team.blocks * self.pieces)

    def _moved(self, flat: str, axes: Sequence[int]) -> list[Coordinate]:
        found = dict(zip(axes, self.code.unravel(flat, [self.nest.shape[axis] for axis in axes])))
        return [found.get(axis, coordinate) for axis, coordinate in enumerate(self.start)]

    def _sweep(self, done: int) -> None:
        """The reductions and stores that can run once `done` sweeps have ended."""
        code, team, sweep = self.code, self.team, self.analysis.sweep
        reductions = {
            x: source
            for x in self.analysis.expressions
            if isinstance(source := self.analysis.source(x), RowReduction) and sweep[x] == done + 1
        }
        stores = [x for x in self.nest.stores if x not in self.row_stores and sweep[x.value] == done]
        if not reductions and not stores:
            return
        step = team.lanes * self.pieces
        is_long = team.length > _SHORT_SUM * step
        running = []
        for reduction in reductions.values():
            dtype = reduction.value.dtype
            dtype = np.dtype(np.float64) if is_long and is_real(dtype) else dtype
            name = code.define(register_type(dtype), _identity(reduction.combine, dtype), mutable=True)
            running.append((reduction.combine, dtype, name))
        loop = f"for (Index at = piece * {team.lanes} + lane; at < {team.length}; at += {step})"
        with code.block("if (live)"), code.block(loop, unroll=4 if team.length > 8 * step else 1):
            position = self._moved("at", self.nest.row_axes)
            roots = [*(x.value for x in reductions.values()), *(x.value for x in stores)]
            values = self._evaluate(roots, dict(self.reduced), position)
            for (combine, dtype, name), value in zip(running, values):
                term = f"(({register_type(dtype)}){value})"
                code.add(f"{name} = {operation(_OPERATIONS[combine], dtype, name, term)};")
            for store, value in zip(stores, values[len(running) :]):
                code.store(store.target, position, value)
        for expression, accumulator in zip(reductions, running):
            whole = block_reduce(
                code, *accumulator, team.lanes, team.rows_per_block if team.side_by_side else 1
            )
            self.reduced[expression] = code.define(register_type(expression.dtype), whole)

    def _finish_row(self, jump: str) -> None:
        """All loads come before any store, which may overwrite them."""
        code, scatters, known = self.code, self.nest.scatters, dict(self.reduced)
        roots = [*(x.value for x in self.row_stores), *(x for s in scatters for x in (s.value, s.jump.index))]
        self._evaluate(roots, known, self.start)
        for store in self.row_stores:
            code.store(store.target, self.start, known[store.value], jump)
        for scatter in scatters:
            element = code.element(
                scatter.base, self.start, _distance(scatter.jump, known[scatter.jump.index])
            )
            add = "add_to" if scatter.base.dtype.itemsize >= 4 else "add_to_narrow"
            code.add(f"{add}(&{element}, {known[scatter.value]});")

    def _evaluate(
        self, roots: Sequence[Expression], known: dict[Expression, str], position: Sequence[Coordinate]
    ) -> list[str]:
        def load(leaf: Expression) -> str:
            match self.analysis.source(leaf):
                case Access() as access:
                    return self.code.load(access, position)
                case Position(strides, offset, _):
                    return self.code.offset(position, strides, offset)
                case Lookup(base, jump):
                    (index,) = self._evaluate([jump.index], known, position)
                    return self.code.load(base, position, _distance(jump, index))
            raise AssertionError("a row reduction was used before its sweep")

        return self.code.evaluate(roots, known, load)


def _distance(jump: IndexedStep, index: str) -> str:
    return f"smaller(larger((i64){index}, 0LL), {jump.limit - 1}LL) * {jump.stride}"
