"""Triangles, diagonals and linear systems. The last two axes are the matrix, and any others a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from shapetape._core.dispatch import on_one_tape
from shapetape._core.primitive import Primitive
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import FLOAT32
from shapetape._primitives import arithmetic, layout, linear_algebra, reductions
from shapetape._primitives.matrix_tools import transposed
from shapetape._shapes import rules
from shapetape._tensor.functional.sequences import diagonal_numbers, eye
from shapetape._tensor.methods.reductions import counted, reduce
from shapetape._tensor.operands import real, tensor_argument, unify, whole_number, zero_of
from shapetape._tensor.results import SameType, like, named, reshaped

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def solve(a: Tensor, b: Tensor) -> Tensor:
    """The `x` with `a @ x == b`, for a vector or a matrix `b`.

    On the CPU a singular `a` raises `numpy.linalg.LinAlgError`.

    >>> st.solve(st.tensor([[2.0, 0.0], [0.0, 4.0]]), st.tensor([2.0, 2.0])).tolist()
    [1.0, 0.5]
    """
    axes = resolve(rules.solve, tensor_argument("solve", a), tensor_argument("solve", b))
    matrix, right = unify("solve", on_one_tape("solve", a, b), FLOAT32)
    columns = right if right._axes.rank > 1 else layout.reshape(right, shape=(*right._axes.plain, 1))
    return reshaped(linear_algebra.solve(matrix, columns, what="solve"), axes)


def diagonal_of(x: Value, offset: int, row_axis: int, column_axis: int) -> Any:
    """A diagonal as the last axis, in place of the two: every so many elements of the flattened matrix."""
    others = [axis for axis in range(x._axes.rank) if axis not in (row_axis, column_axis)]
    moved = layout.permute_to(x, (*others, row_axis, column_axis))
    *batch, rows, columns = moved._axes.plain
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = max(offset, -offset * columns) if length else 0
    return layout.narrow(
        layout.reshape(moved, shape=(*batch, rows * columns)), len(batch), start, length, columns + 1
    )


def _keeping(operation: str, x: SameType, compare: Primitive, offset: int) -> SameType:
    """Zeros, except on the diagonals whose number compares so with `offset`."""
    resolve(rules.matrix, operation, x)
    numbers = diagonal_numbers(x._axes, x.device)
    kept = compare(numbers, whole_number(operation, offset, "the offset"))
    return like(x, arithmetic.where(kept, x, zero_of(x)))


class MatrixMethods(Value):
    """An `offset` of 0 is the main diagonal, and a positive one lies above it."""

    __slots__ = ()

    def tril(self, offset: int = 0) -> Self:
        """The lower triangle, up to a diagonal, and zeros above.

        >>> st.ones(2, 2).tril().tolist()
        [[1.0, 0.0], [1.0, 1.0]]
        """
        return _keeping("tril", self, arithmetic.le, offset)

    def triu(self, offset: int = 0) -> Self:
        """The upper triangle, from a diagonal on, and zeros below."""
        return _keeping("triu", self, arithmetic.ge, offset)

    def diag(self, offset: int = 0) -> Self:
        """Not PyTorch's `diag`, which is `diagonal` or `diag_embed`: zero all but one diagonal."""
        return _keeping("diag", self, arithmetic.eq, offset)

    def diagonal(self, offset: int = 0) -> Tensor:
        """The elements of one diagonal, along one axis."""
        axes = resolve(rules.diagonal, self, offset)
        return named(diagonal_of(self, int(offset), axes.rank - 1, axes.rank), axes)

    def diag_embed(self, offset: int = 0) -> Tensor:
        """Square matrices of zeros that have the last axis along one diagonal.

        >>> st.tensor([1, 2]).diag_embed().tolist()
        [[1, 0], [0, 2]]
        """
        axes = resolve(rules.diag_embed, self, offset)
        *batch, size, _ = axes.plain
        start = max(int(offset), -int(offset) * size) if self._axes.plain[-1] else 0
        starts, steps = (*(0,) * len(batch), start), (*(1,) * len(batch), size + 1)
        return reshaped(layout.unslice(self, shape=(*batch, size * size), starts=starts, steps=steps), axes)

    def diagonal_sum(self, offset: int = 0) -> Tensor:
        """The sum of one diagonal, which mathematics calls the trace."""
        resolve(rules.matrix, "diagonal_sum", self)
        return reduce("diagonal_sum", reductions.reduce_sum, counted(self.diagonal(offset)), -1, False)

    def inverse(self) -> Tensor:
        """The inverse of a square matrix. `solve` is faster and more accurate than multiplying by it."""
        axes = resolve(rules.inverse, real("inverse", self))
        identity = eye(axes.plain[-1], dtype=self.dtype, device=self.device)
        return named(linear_algebra.solve(self, identity, what="inverse"), axes)

    def matdiv(self, other: Tensor) -> Tensor:
        """This matrix, or row vector, times the inverse of `other`, which is never formed."""
        axes = resolve(rules.matdiv, self, tensor_argument("matdiv", other))
        left, divisor = unify("matdiv", on_one_tape("matdiv", self, other), FLOAT32)
        rows = left if left._axes.rank > 1 else layout.reshape(left, shape=(1, *left._axes.plain))
        return reshaped(
            transposed(linear_algebra.solve(transposed(divisor), transposed(rows), what="matdiv")), axes
        )
