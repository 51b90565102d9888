"""The CPU kernel for small matrices: the textbook algorithms, on a copy of one matrix at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from shapetape._kernels.cpu.kernel import Kernel, Stage, buffer_dtypes
from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.expressions import evaluate
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.specs.expression import call, input_
from shapetape._kernels.specs.small_matrices import Defect, SmallMatrices

_WIDE = "float64"


def small_matrices_kernel(spec: SmallMatrices, target: Target) -> Kernel:
    """Each task takes a run of the batch."""
    count = math.prod(spec.batch)
    tasks = target.tasks(count * spec.size**2 * (spec.size + spec.columns), count)

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        work = b.scratch(_WIDE, spec.size * (spec.size + spec.columns))
        for number in b.loop(*b.share(task, tasks, count)):
            matrix = _Matrix(b, spec, pointers, work, number)
            {"cholesky": matrix.cholesky, "slogdet": matrix.slogdet}.get(spec.routine, matrix.solve)()

    return Kernel(target, buffer_dtypes(spec.accesses), (Stage(tasks, emit),))


class _Matrix:
    """Emits the work on one matrix. Its copy has the right side, if any, as further columns."""

    def __init__(
        self, b: Builder, spec: SmallMatrices, pointers: Sequence[Pointer], work: Pointer, number: Register
    ) -> None:
        self.b, self.spec, self.pointers, self.work, self.number = b, spec, pointers, work, number
        self.size, self.width = spec.size, spec.size + spec.columns
        self.place = b.unravel(number, spec.batch)

    def solve(self) -> None:
        b, size, routine = self.b, self.size, self.spec.routine

        def ordered(index: Register) -> Register:
            """Read backwards, a lower triangle is an upper one."""
            return size - 1 - index if routine == "lower" else index

        for row in b.loop(0, size):
            for column in b.loop(0, size):
                self._at(row, column).store(self._read(0, ordered(row), ordered(column)))
            for column in b.loop(0, self.spec.columns):
                self._at(row, column + size).store(self._read(1, ordered(row), column))
        if routine == "solve":
            self._eliminate()
        for step in b.loop(0, size):
            row = size - 1 - step
            pivot = self._at(row, row).load()
            b.fail_if(pivot.equals(0), self.number, Defect.SINGULAR.value)
            for column in b.loop(size, self.width):
                rest = b.variable(self._at(row, column).load())
                for later in b.loop(row + 1, size):
                    rest.value -= self._at(row, later).load() * self._at(later, column).load()
                self._at(row, column).store(rest.value / pivot)
                self._write(rest.value / pivot, ordered(row), column - size)

    def slogdet(self) -> None:
        b = self.b
        for row, column in self._elements():
            self._at(row, column).store(self._read(0, row, column))
        sign, total = b.variable(self._eliminate()), b.variable(b.constant(0, _WIDE))
        argument = input_(0, np.dtype(_WIDE))
        for row in b.loop(0, self.size):
            pivot = self._at(row, row).load()
            sign.value = b.select(pivot.equals(0), 0, b.select(pivot < 0, 0 - sign.value, sign.value))
            total.value += evaluate(b, [call("log", call("abs", argument))], {argument: pivot}.__getitem__)[0]
        self._write(sign.value, 0)
        self._write(total.value, 1)

    def cholesky(self) -> None:
        b = self.b
        largest, skew = b.variable(b.constant(0, _WIDE)), b.variable(b.constant(0, _WIDE))
        for row, column in self._elements():
            element, mirrored = self._read(0, row, column), self._read(0, column, row)
            magnitude = b.intrinsic("fabs", element)
            b.fail_if(~(magnitude < math.inf), self.number, Defect.NOT_FINITE.value)
            largest.value, skew.value = (
                b.maximum(largest.value, magnitude),
                b.maximum(skew.value, element - mirrored),
            )
            self._at(row, column).store(element - (element - mirrored) * 0.5)
            self._write(b.constant(0, _WIDE), row, column)
        b.fail_if(skew.value > largest.value * self.spec.asymmetry, self.number, Defect.NOT_SYMMETRIC.value)
        for row in b.loop(0, self.size):
            for column in b.loop(0, row + 1):
                rest = b.variable(self._at(row, column).load())
                for earlier in b.loop(0, column):
                    rest.value -= self._at(row, earlier).load() * self._at(column, earlier).load()
                on_diagonal = row.equals(column)
                b.fail_if(on_diagonal & ~(rest.value > 0), self.number, Defect.NOT_POSITIVE.value)
                below = rest.value / self._at(column, column).load()
                element = b.select(on_diagonal, b.intrinsic("sqrt", rest.value), below)
                self._at(row, column).store(element)
                self._write(element, row, column)

    def _eliminate(self) -> Register:
        """Make the copy upper triangular, with partial pivoting. Gives the sign of the rows' permutation."""
        b = self.b
        sign = b.variable(b.constant(1, _WIDE))
        for step in b.loop(0, self.size - 1):
            best, largest = b.variable(step), b.variable(b.intrinsic("fabs", self._at(step, step).load()))
            for row in b.loop(step + 1, self.size):
                magnitude = b.intrinsic("fabs", self._at(row, step).load())
                best.value = b.select(magnitude > largest.value, row, best.value)
                largest.value = b.maximum(largest.value, magnitude)
            with b.when(best.value.differs(step)):
                sign.value = 0 - sign.value
                for column in b.loop(step, self.width):
                    one, other = self._at(step, column), self._at(best.value, column)
                    kept = one.load()
                    one.store(other.load())
                    other.store(kept)
            pivot = self._at(step, step).load()
            with b.when(~pivot.equals(0)):
                for row in b.loop(step + 1, self.size):
                    factor = self._at(row, step).load() / pivot
                    for column in b.loop(step + 1, self.width):
                        element = self._at(row, column)
                        element.store(element.load() - factor * self._at(step, column).load())
        return sign.value

    def _elements(self) -> Iterator[tuple[Register, Register]]:
        for row in self.b.loop(0, self.size):
            for column in self.b.loop(0, self.size):
                yield row, column

    def _at(self, row: Register, column: Register) -> Pointer:
        return self.work + (row * self.width + column)

    def _element(self, slot: int, *indices: Index) -> Pointer:
        access = self.spec.accesses[slot]
        return self.pointers[access.slot] + self.b.offset([*self.place, *indices], access.strides)

    def _read(self, slot: int, *indices: Index) -> Register:
        return self._element(slot, *indices).load().to(_WIDE)

    def _write(self, value: Register, *indices: Index) -> None:
        place = self._element(-1, *indices)
        place.store(value.to(place.dtype))
