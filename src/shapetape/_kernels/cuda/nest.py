"""The GPU kernel of a fused loop nest.

Blocks cannot wait for one another, so the totals over each set of axes become a nest of their own, whose rows
run along those axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from shapetape._kernels.cuda.code import ENOUGH_BLOCKS, Scratch, Stage
from shapetape._kernels.cuda.rows import rows_stage, team_for
from shapetape._kernels.specs.access import Access, Store
from shapetape._kernels.specs.expression import input_
from shapetape._kernels.specs.nest import LoopNest, RowReduction, Total
from shapetape._kernels.specs.nest_analysis import NestAnalysis, moving_axes
from shapetape._kernels.specs.view import Shape, dense_strides

# A block is given a piece of a row only if each of its threads then has so many terms.
_TERMS_WORTH_A_PIECE = 8


def nest_stages(nest: LoopNest, scratch: Scratch) -> list[Stage]:
    """Stores that may overwrite a source come in the last stage that reads it."""
    if not nest.totals:
        return [rows_stage(nest)]
    by_axes: dict[Shape, list[Total]] = {}
    for total in nest.totals:
        still = tuple(axis for axis, stride in enumerate(total.target.strides) if not stride)
        by_axes.setdefault(still, []).append(total)
    *others, last = by_axes.items()
    if not nest.row_axes:
        stages = [stage for group in others for stage in _totals(nest, *group, (), scratch)]
        return stages + _totals(nest, *last, nest.stores, scratch)

    after_rows, saves = _with_saved_rows(nest, scratch)
    totals = [stage for group in by_axes.items() for stage in _totals(after_rows, *group, (), scratch)]
    read = {source.slot for source in nest.sources if isinstance(source, Access)}
    late = tuple(store for store in nest.stores if store.target.slot in read)
    early = (*saves, *(store for store in nest.stores if store not in late))
    before, after = ([rows_stage(replace(nest, stores=x, totals=()))] if x else [] for x in (early, late))
    return before + totals + after


def _with_saved_rows(nest: LoopNest, scratch: Scratch) -> tuple[LoopNest, list[Store]]:
    """The nest once the row reductions that its totals use are in memory, and the stores for that."""
    analysis = NestAnalysis(replace(nest, stores=()))
    count, strides = _per_row(nest.shape, nest.row_axes, 1)
    sources, saves = list(nest.sources), []
    for number, source in enumerate(nest.sources):
        if (
            isinstance(source, RowReduction)
            and (result := input_(number, source.value.dtype)) in analysis.sweep
        ):
            sources[number] = saved = Access(scratch.reserve(count, result.dtype), result.dtype, strides)
            saves.append(Store(saved, result))
    return replace(nest, sources=tuple(sources)), saves


def _totals(
    nest: LoopNest, axes: Shape, totals: Sequence[Total], stores: Sequence[Store], scratch: Scratch
) -> list[Stage]:
    """One sweep for `totals` and `stores`. If rows are few and long, a second stage joins their pieces."""
    team = team_for(nest.shape, axes)
    pieces = min(4 * ENOUGH_BLOCKS // team.blocks, team.length // (team.lanes * _TERMS_WORTH_A_PIECE))
    if pieces < 4:
        return [rows_stage(_as_rows(nest, axes, totals, stores))]
    count, strides = _per_row(nest.shape, axes, pieces)
    shares = [Access(scratch.reserve(count, x.value.dtype), x.value.dtype, strides) for x in totals]
    partial = [replace(total, target=share) for total, share in zip(totals, shares)]

    kept = sorted(moving_axes(strides))

    def over_pieces(access: Access, stride: int) -> Access:
        return replace(access, strides=(*(access.strides[axis] for axis in kept), stride))

    joining = LoopNest(
        (*(nest.shape[axis] for axis in kept), pieces), tuple(over_pieces(x, 1) for x in shares), ()
    )
    final = [
        Total(over_pieces(total.target, 0), total.combine, input_(number, total.value.dtype))
        for number, total in enumerate(totals)
    ]
    return [
        rows_stage(_as_rows(nest, axes, partial, stores), pieces),
        rows_stage(_as_rows(joining, (len(kept),), final, ())),
    ]


def _as_rows(nest: LoopNest, axes: Shape, totals: Sequence[Total], stores: Sequence[Store]) -> LoopNest:
    reductions = (RowReduction(total.combine, total.value) for total in totals)
    results = (Store(x.target, input_(n, x.value.dtype)) for n, x in enumerate(totals, len(nest.sources)))
    return LoopNest(nest.shape, (*nest.sources, *reductions), (*stores, *results), axes)


def _per_row(shape: Shape, row_axes: Shape, width: int) -> tuple[int, Shape]:
    """The size and strides of an array with `width` adjacent elements for each row."""
    kept = tuple(1 if axis in row_axes else size for axis, size in enumerate(shape))
    strides = (0 if axis in row_axes else x * width for axis, x in enumerate(dense_strides(kept)))
    return math.prod(kept) * width, tuple(strides)
