"""The CPU kernel of a matrix product. `ProductSchedule` says how the loops are arranged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import CACHE_LINE, Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.expressions import run_epilogue
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.ops.packing import pack, pack_panels
from shapetape._kernels.cpu.ops.product_dots import dot_stage, suits_dots
from shapetape._kernels.cpu.ops.product_schedule import ProductSchedule, epilogue_accesses
from shapetape._kernels.cpu.ops.tile import Matrix, TileShape, multiply_tile, widest_tile
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import fixed, is_less, lift, may_remain
from shapetape._kernels.specs.access import Access, Epilogue, Store
from shapetape._kernels.specs.product import MatrixProduct

Strides = tuple[int, ...]


def product_kernel(product: MatrixProduct, target: Target) -> Kernel:
    """Schedule `product`. The kernel has a buffer for each slot."""
    buffers = buffer_dtypes([product.left, product.right], product.epilogue)
    simple = _simplified(product)
    if suits_dots(simple, target):
        return Kernel(target, buffers, (dot_stage(simple, target),))
    schedule = ProductSchedule(simple, target)
    stage = Stage(schedule.tasks, lambda b, task, pointers: _Task(b, schedule, pointers).emit(task))
    if not schedule.splits_depth:
        return Kernel(target, buffers, (stage,))
    shares = schedule.dtype, schedule.depth_parts * simple.rows * schedule.padded(simple.columns)
    return Kernel(target, buffers, (stage, _adding_shares(schedule)), (shares,))


def _share(schedule: ProductSchedule, pointers: Sequence[Pointer], part: Index, row: Register) -> Pointer:
    """Where one part of the depth leaves its sums for a row."""
    return pointers[-1] + (row + part * schedule.product.rows) * schedule.padded(schedule.product.columns)


def _adding_shares(schedule: ProductSchedule) -> Stage:
    """Add up the parts of the depth, always in one order, and run the epilogue."""
    product, lanes = schedule.product, schedule.lanes
    cost = 4 * (schedule.depth_parts + len(epilogue_accesses(product)))
    tasks = schedule.target.tasks(cost * product.rows * product.columns / lanes, product.rows)

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        for row in b.loop(*b.share(task, tasks, product.rows)):
            for column, mask in b.chunks(0, product.columns, lanes):
                total = b.variable((_share(schedule, pointers, 0, row) + column).load(lanes))
                for part in b.loop(1, schedule.depth_parts):
                    total.value += (_share(schedule, pointers, part, row) + column).load(lanes)
                run_epilogue(product.epilogue, pointers, [row, column], total.value, mask)

    return Stage(tasks, emit)


def _restrided(access: Access, change: Callable[[Strides], Strides]) -> Access:
    return replace(access, strides=change(access.strides))


def _restrided_epilogue(epilogue: Epilogue, change: Callable[[Strides], Strides]) -> Epilogue:
    stores = (Store(_restrided(store.target, change), store.value) for store in epilogue.stores)
    return Epilogue(tuple(_restrided(load, change) for load in epilogue.loads), tuple(stores))


def _simplified(product: MatrixProduct) -> MatrixProduct:
    """The same product with a shared right operand's batch among the rows, and a lone column as a row."""
    while product.batch and (product.batch[-1] == 1 or not product.right.strides[-3]):
        size, rows = product.batch[-1], product.rows
        by_rows = [product.left, *epilogue_accesses(product)]
        if size > 1 and rows > 1 and any(x.strides[-3] != rows * x.strides[-2] for x in by_rows):
            break

        def merge(strides: Strides, kept: int = -3 if rows == 1 else -2) -> Strides:
            return (*strides[:-3], strides[kept], strides[-1])

        left, right = _restrided(product.left, merge), _restrided(product.right, lambda s: s[:-3] + s[-2:])
        epilogue = _restrided_epilogue(product.epilogue, merge)
        product = MatrixProduct(
            product.batch[:-1], size * rows, product.columns, product.depth, left, right, epilogue
        )
    if product.columns == 1:

        def swap(strides: Strides) -> Strides:
            return (*strides[:-2], strides[-1], strides[-2])

        left, right = _restrided(product.right, swap), _restrided(product.left, swap)
        epilogue = _restrided_epilogue(product.epilogue, swap)
        product = MatrixProduct(product.batch, 1, product.rows, product.depth, left, right, epilogue)
    if product.depth == 1:
        product = replace(product, left=_restrided(product.left, lambda strides: (*strides[:-1], 1)))
    return product


def _cell_steps(rows: int, columns: int, row_parts: int, column_parts: int) -> tuple[int, int]:
    """The units in a step down, and in one across. A run of units keeps to a part of the larger operand."""
    return (column_parts, 1) if rows >= columns else (1, row_parts)


class _Task:
    """Emits the code of one task. A method for each level of the loops sets where that level stands."""

    def __init__(self, b: Builder, schedule: ProductSchedule, pointers: Sequence[Pointer]):
        self.b, self.schedule, self.pointers = b, schedule, pointers
        self.product, self.tile = schedule.product, schedule.tile
        # 1 if a unit's depth takes several slices, and else 0.
        self.sliced = is_less(schedule.slice_depth * schedule.depth_parts, self.product.depth)
        self.has_rest = fixed(self.product.columns % self.tile.columns) != 0
        blocks = ceil_div(schedule.unit_columns, schedule.block_columns)
        # Sums wait here for the epilogue: one strip's, or the whole unit's if the depth is sliced.
        rows = self.tile.rows + self.sliced * (blocks * schedule.unit_rows - self.tile.rows)
        self.sums = self._scratch(rows, schedule.block_columns)
        if schedule.packs_left:
            self.left_copy = self._scratch(schedule.unit_rows, schedule.slice_depth)
        if schedule.packs_right:
            self.panels = self._scratch(
                schedule.block_columns // self.tile.columns, schedule.slice_depth * self.tile.columns
            )

    def _scratch(self, rows: int, length: int) -> Matrix:
        stride = self.schedule.padded(length)
        return Matrix(self.b.scratch(self.schedule.dtype, rows * stride), stride)

    def _element(self, access: Access, row: Register, column: Register) -> Pointer:
        offset = self.b.offset([*self.batch, row, column], access.strides)
        return self.pointers[access.slot] + access.offset + offset

    def emit(self, task: Register) -> None:
        b, schedule, product = self.b, self.schedule, self.product
        down_step, across_step = lift(
            _cell_steps, product.rows, product.columns, schedule.row_parts, schedule.column_parts
        )
        one_each, may_slice = fixed(schedule.units - schedule.tasks) == 0, fixed(self.sliced) != 0
        for unit in [task] if one_each else b.loop(*b.share(task, schedule.tasks, schedule.units)):
            *self.batch, self.part, cell = b.unravel(
                unit, [*product.batch, schedule.depth_parts, schedule.row_parts * schedule.column_parts]
            )
            down, across = cell // down_step % schedule.row_parts, cell // across_step % schedule.column_parts
            self.top, self.bottom = b.share(down, schedule.row_parts, product.rows, self.tile.rows)
            first, last = b.share(across, schedule.column_parts, product.columns, self.tile.columns)
            start, stop = b.share(self.part, schedule.depth_parts, product.depth, schedule.slice_depth)
            for near in b.loop(start, stop, schedule.slice_depth) if may_slice else [start]:
                self.near = near
                self.adding = near > start if may_slice else b.constant(False, "bool")
                self.finishing = (
                    near + schedule.slice_depth >= stop if may_slice else b.constant(True, "bool")
                )
                self._slice(first, last)

    def _strip_start(self, row: Register) -> Register:
        """The last strip overlaps the one before, and so needs no code of its own."""
        rows = self.product.rows
        return row if fixed(rows % self.tile.rows) == 0 else self.b.minimum(row, rows - self.tile.rows)

    def _slice(self, first: Register, last: Register) -> None:
        b, schedule, product = self.b, self.schedule, self.product
        self.depth = b.minimum(product.depth - self.near, schedule.slice_depth)
        top = self._strip_start(self.top)
        left = Matrix(self._element(product.left, top, self.near), product.left.strides[-2])
        if schedule.packs_left:
            strides = product.left.strides[-2], product.left.strides[-1]
            pack(left.start, strides, self.bottom - top, self.depth, self.left_copy, self.tile.rows)
            left = self.left_copy
        for column in b.loop(first, last, schedule.block_columns):
            self.first, self.columns = column, b.minimum(last - column, schedule.block_columns)
            self.whole_panels = self.columns // self.tile.columns
            right = self._element(product.right, self.near, self.first)
            block = (column - first) // schedule.block_columns * schedule.unit_rows - self.top
            if schedule.packs_right:
                self._pack_right(right)
            for row in b.loop(self.top, self.bottom, self.tile.rows):
                sums = self.sums.at((block + row) * self.sliced)
                self._strip(row, left.at(self._strip_start(row) - top), right, sums)

    def _pack_right(self, right: Pointer) -> None:
        b, width = self.b, self.tile.columns
        strides = self.product.right.strides[-2], self.product.right.strides[-1]
        done = b.index(0)
        if strides[1] == 1:
            pack_panels(right, strides[0], self.depth, self.columns, self.panels, width)
            if not self.has_rest:
                return
            done = self.whole_panels * width
        shallowest = (self.product.depth - 1) % self.schedule.slice_depth + 1
        for column in b.loop(done, self.columns, width):
            panel = Matrix(self.panels.at(column // width).start, width)
            columns = b.minimum(self.columns - column, width)
            pack(right + column * strides[1], strides, self.depth, columns, panel, shallowest)

    def _strip(self, row: Register, left: Matrix, right: Pointer, sums: Matrix) -> None:
        b, schedule, product, width = self.b, self.schedule, self.product, self.tile.columns

        def multiply(number: Register, columns: int, is_rest: bool) -> None:
            column = number * width
            panel, readable = Matrix(right + column, product.right.strides[-2]), None
            if schedule.packs_right:
                panel = Matrix(self.panels.at(number).start, width)
            elif is_rest and fixed(columns) is None:
                readable = b.index(columns)
            if schedule.packs_right or readable is not None:
                columns = round_up(columns, schedule.lanes)
            shape = TileShape(self.tile.rows, columns)
            multiply_tile(shape, self.depth, left, panel, sums.at(0, column), self.adding, columns=readable)

        for number in b.loop(0, self.whole_panels):
            with b.when(self.finishing):
                for access in schedule.prefetched:
                    self._prefetch(access, row, number * width)
            multiply(number, width, False)
        if self.has_rest:
            with b.when(self.whole_panels * width < self.columns):
                multiply(self.whole_panels, (product.columns - 1) % width + 1, True)
        with b.when(self.finishing):
            self._finish(row, sums)

    def _prefetch(self, access: Access, first_row: Register, column: Register) -> None:
        """Have a tile's part of the epilogue's memory arrive while the tile is computed."""
        # A narrower tile asks early for some of the next one's.
        widest = fixed(self.tile.columns) or widest_tile(self.b.target, self.schedule.dtype)
        step = CACHE_LINE // access.dtype.itemsize
        for row in self.b.loop(first_row, first_row + self.schedule.prefetched_rows):
            for offset in range(0, widest, step):
                (self._element(access, row, self.first + column) + offset).prefetch(2)

    def _finish(self, first_row: Register, sums: Matrix) -> None:
        b, product, lanes = self.b, self.product, self.schedule.epilogue_lanes
        for row in b.loop(first_row, b.minimum(first_row + self.tile.rows, product.rows)):
            line = sums.at(row - self._strip_start(first_row)).start
            for column, mask in self._vectors(lanes):
                result = (line + column).load(lanes, mask)
                if not self.schedule.splits_depth:
                    run_epilogue(
                        product.epilogue, self.pointers, [*self.batch, row, self.first + column], result, mask
                    )
                else:
                    (_share(self.schedule, self.pointers, self.part, row) + self.first + column).store(
                        result, mask
                    )

    def _vectors(self, lanes: int) -> Iterator[tuple[Register, Register | None]]:
        """Like `Builder.chunks` over the block, with a constant mask if only the last block needs one."""
        b, rest = self.b, self.product.columns % lanes
        if not may_remain(self.product.columns, lanes) and not self.tile.columns % lanes:
            yield from ((column, None) for column in b.loop(0, self.columns, lanes))
        elif None in (fixed(rest), fixed(self.tile.columns)) or self.tile.columns % lanes:
            yield from b.chunks(0, self.columns, lanes)
        else:
            whole = self.columns // lanes * lanes
            yield from ((column, None) for column in b.loop(0, whole, lanes))
            with b.when(whole < self.columns):
                yield whole, b.first_lanes(rest, lanes)
