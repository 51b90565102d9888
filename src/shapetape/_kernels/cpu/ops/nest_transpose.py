"""A nest that only copies, from one layout to another: square tiles, transposed in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import decide
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.nest import LoopNest

# Sixteen by sixteen would take long to compile, and gain little.
_WIDEST_TILE = 8
# A unit's extent along the source's innermost axis: enough to use all of each cache line that it touches.
_BAND = 32
_INSTRUCTIONS_PER_VECTOR = 8


def transposing_kernel(nest: LoopNest, target: Target) -> Kernel | None:
    """The kernel for `nest`, or None unless it is a copy whose source runs along another axis."""
    if len(nest.sources) != 1 or len(nest.stores) != 1 or nest.totals or nest.scatters:
        return None
    (source,), (store,) = nest.sources, nest.stores
    if not isinstance(source, Access) or store.value.op != "input" or store.target.strides[-1] != 1:
        return None
    if 1 not in source.strides[:-1] or source.strides[-1] in (0, 1):
        return None
    across, last = source.strides.index(1), len(nest.shape) - 1
    outer = [axis for axis in range(last) if axis != across]
    height, width = nest.shape[across], nest.shape[last]
    side = min(_WIDEST_TILE, target.lanes("float64" if source.dtype.itemsize == 8 else "float32"))
    sizes = [*(nest.shape[axis] for axis in outer), ceil_div(height, _BAND)]
    tasks = target.tasks(math.prod(nest.shape) / side * _INSTRUCTIONS_PER_VECTOR, math.prod(sizes))

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        def at(access: Access, coordinates: Sequence[Register]) -> Pointer:
            strides = [access.strides[axis] for axis in (*outer, across, last)]
            return pointers[access.slot] + access.offset + b.offset(coordinates, strides)

        # A last tile moves back to overlap the one before. Only an axis shorter than a tile needs a mask.
        rows, columns = decide(min, side, height), decide(min, side, width)
        row_mask, column_mask = (None if n == side else b.first_lanes(n, side) for n in (rows, columns))
        for unit in b.loop(*b.share(task, tasks, math.prod(sizes))):
            *coordinates, band = b.unravel(unit, sizes)
            for column in b.loop(0, width, side):
                for row in b.loop(band * _BAND, b.minimum(band * _BAND + _BAND, height), side):
                    corner = [*coordinates, b.minimum(row, height - rows), b.minimum(column, width - columns)]
                    read, written = at(source, corner), at(store.target, corner)
                    tile = [(read + n * source.strides[last]).load(side, row_mask) for n in range(columns)]
                    for n, line in enumerate(b.transpose(tile + tile[:1] * (side - columns))[:rows]):
                        (written + n * store.target.strides[across]).store(line, column_mask)

    return Kernel(target, (source.dtype.name,) * 2, (Stage(tasks, emit),))
