"""Triangular systems and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapetape._core.dispatch import detached, on_one_tape
from shapetape._core.resolve import consult, resolve
from shapetape._devices.dtypes import FLOAT32, INT64
from shapetape._primitives import layout, spectral, triangular
from shapetape._primitives.arithmetic import cast, div, eq, gt, mul, sub, where
from shapetape._primitives.elementary import square
from shapetape._primitives.matrix_tools import diagonal_offsets, transposed
from shapetape._primitives.products import product
from shapetape._primitives.reductions import reduce_sum
from shapetape._shapes import linalg as rules
from shapetape._tensor import Tensor
from shapetape._tensor.operands import real_number, tensor_argument, unify
from shapetape._tensor.results import reshaped, shaped
from shapetape.linalg._results import LstsqResult


def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The `x` with `a @ x == b`, or with `x @ a == b` unless `left`, for a vector or a matrix `b`.

    Only the `upper` triangle of `a` is read, or only the lower one. With `unitriangular` its diagonal counts
    as ones; otherwise a zero there raises `LinAlgError`.

    >>> st.linalg.solve_triangular(st.tensor([[2.0, 0.0], [1.0, 1.0]]), st.ones(2), upper=False).tolist()
    [0.5, 0.5]
    """
    op = "solve_triangular"
    axes = resolve(rules.solve_triangular, tensor_argument(op, a), tensor_argument(op, b), bool(left))
    matrix, right = _operands(op, a, b)
    if unitriangular:
        matrix = where(eq(diagonal_offsets(a._axes.plain, a.device), 0), 1, matrix)
    if left:
        return reshaped(triangular.solve_triangular(matrix, right, lower=not upper, what=op), axes)
    right = transposed(right) if b._axes.rank > 1 else right
    solution = triangular.solve_triangular(transposed(matrix), right, lower=bool(upper), what=op)
    return reshaped(transposed(solution), axes)


def lstsq(a: Tensor, b: Tensor, rcond: float | None = None) -> LstsqResult[Tensor, Tensor, Tensor, Tensor]:
    """The `solution` that brings `a @ solution` nearest to `b`; of several, the shortest.

    With it come the summed squared `residuals` of the vector `b` or of each of its columns, the `rank` of
    `a`, and its `singular_values`. Those below `rcond` times the largest count as zero; by default, those
    that rounding alone could cause.

    >>> round(st.linalg.lstsq(st.ones(2, 1), st.tensor([1.0, 3.0])).solution.item(), 4)
    2.0
    """
    shapes = consult(rules.lstsq, tensor_argument("lstsq", a), tensor_argument("lstsq", b))
    matrix, right = _operands("lstsq", a, b)
    if rcond is None:
        rcond = float(np.finfo(np.promote_types(matrix.dtype, FLOAT32)).eps) * max(a._axes.plain[-2:])
    last = a._axes.rank - 1
    factors = spectral.svd(matrix, what="lstsq")
    u, s, v = spectral.svd_factors(detached(factors), matrix)
    largest = layout.narrow(s, last, 0, min(s.shape[-1], 1))
    kept = gt(s, mul(largest, real_number("lstsq", rcond, "rcond")))
    inverse = product(mul(v, where(kept, div(1, s), 0)), u, transpose_b=True)
    solution = product(spectral.as_pseudo_inverse(matrix, inverse), right)
    errors = square(sub(product(matrix, solution), right))
    residuals = reduce_sum(errors, axes=(len(errors.shape) - 2,), keepdims=False)
    rank = reduce_sum(cast(kept, dtype=INT64), axes=(last,), keepdims=False)
    parts = on_one_tape("lstsq", solution, residuals, rank, spectral.svd_factors(factors, matrix)[1])
    return LstsqResult(*shaped(parts, shapes))


def _operands(operation: str, a: Tensor, b: Tensor) -> tuple[Any, Any]:
    """The two on one tape and in one real dtype, with a vector `b` as a column."""
    matrix, right = unify(operation, on_one_tape(operation, a, b), FLOAT32)
    return matrix, right if b._axes.rank > 1 else layout.reshape(right, shape=(*b._axes.plain, 1))
