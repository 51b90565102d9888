"""Triangular systems, and the two factorisations that give them: Cholesky and QR."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._kernels.specs.small_matrices import Defect
from shapetape._kernels.specs.view import broadcast_shapes
from shapetape._primitives.arithmetic import add, mul, neg, sub
from shapetape._primitives.builders import each, like_first, total
from shapetape._primitives.layout import align_batches, sum_to
from shapetape._primitives.matrix_tools import (
    diagonal_part,
    in_lapack_precision,
    refuse_matrices,
    row_blocks,
    symmetric_part,
    transposed,
    triangle,
)
from shapetape._primitives.products import product

# Rounding never makes a matrix differ from its transpose by this share of its largest element.
ASYMMETRY = 1 / 64

# NumPy has only a general solver. Larger systems are halved, so that products do most of the work.
_BLOCK = 32


def finite_matrices(xp: Any, x: Array, what: str) -> Array:
    """`x` for a LAPACK routine that iterates, and might not stop or complain on NaN."""
    _largest_elements(xp, x, what)
    return in_lapack_precision(x)


def symmetric_matrices(xp: Any, x: Array, what: str) -> Array:
    """The symmetric part of `x`, which must differ from it by no more than rounding."""
    largest, x = _largest_elements(xp, x, what), in_lapack_precision(x)
    skew = x - x.swapaxes(-1, -2)
    asymmetry = skew.max((-2, -1))  # Each difference occurs with both signs.
    refuse_matrices(asymmetry > ASYMMETRY * largest, what, Defect.NOT_SYMMETRIC)
    if not asymmetry.any():
        return x
    skew *= -0.5
    skew += x
    return skew


def _largest_elements(xp: Any, x: Array, what: str) -> Array:
    """The largest size of an element of each matrix, which must be finite."""
    largest = xp.maximum(x.max((-2, -1)), -x.min((-2, -1)))
    refuse_matrices(~xp.isfinite(largest), what, Defect.NOT_FINITE)
    return largest


def _back_substitute(xp: Any, upper: Array, b: Array) -> Array:
    size = upper.shape[-1]
    if size <= _BLOCK:
        # An upper triangle is its own LU factorisation, so no row is swapped. CuPy does not broadcast.
        return xp.linalg.solve(xp.broadcast_to(xp.triu(upper), (*b.shape[:-2], size, size)), b)
    half = size // 2
    last = _back_substitute(xp, upper[..., half:, half:], b[..., half:, :])
    first = _back_substitute(xp, upper[..., :half, :half], b[..., :half, :] - upper[..., :half, half:] @ last)
    return xp.concatenate((first, last), -2)


def _infer_solution(a: Operand, b: Operand, **_: Any) -> Spec:
    return Spec((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype)


def _solve_triangular(xp: Any, a: Array, b: Array, lower: bool, what: str) -> Array:
    shape, dtype = _infer_solution(a, b)
    if 0 in shape:
        return xp.zeros(shape, dtype)
    refuse_matrices((a.diagonal(0, -2, -1) == 0).any(-1), what, Defect.SINGULAR)
    a, b = in_lapack_precision(a), xp.broadcast_to(in_lapack_precision(b), shape)
    # Read backwards, a lower triangle is an upper one. BLAS takes no negative strides.
    order = slice(None, None, -1 if lower else 1)
    a, b = xp.ascontiguousarray(a[..., order, order]), xp.ascontiguousarray(b[..., order, :])
    return _back_substitute(xp, a, b)[..., order, :].astype(dtype, order="C", copy=False)


def _solve_triangular_pullback(
    needed: Sequence[bool], g: Operand, y: Operand, a: Operand, b: Operand, lower: bool, what: str
) -> list[Operand | None]:
    share = solve_triangular(transposed(a), g, lower=not lower, what=what)
    return [
        sum_to(triangle(neg(product(share, y, transpose_b=True)), lower), a.shape) if needed[0] else None,
        sum_to(share, b.shape) if needed[1] else None,
    ]


def _solve_triangular_pushforward(
    tangents: Sequence[Operand], y: Operand, a: Operand, b: Operand, lower: bool, what: str
) -> Operand:
    of_a, of_b = tangents
    terms = [None if of_a is None else neg(product(triangle(of_a, lower), y)), of_b]
    return solve_triangular(a, total(term for term in terms if term is not None), lower=lower, what=what)


# The `y` of `a @ y == b`, reading only one triangle of `a`. The leading axes broadcast.
solve_triangular: Primitive = Primitive(
    "solve_triangular",
    kernel=_solve_triangular,
    infer=_infer_solution,
    pullback=_solve_triangular_pullback,
    pushforward=_solve_triangular_pushforward,
    batch=lambda batched, *operands, **params: solve_triangular(*align_batches(batched, operands), **params),
)


def _factor_or_nan(xp: Any, x: Array) -> Array:
    """CuPy marks a failure with NaN, where NumPy raises without saying which matrix it was."""
    try:
        return xp.linalg.cholesky(x)
    except np.linalg.LinAlgError:
        return xp.stack([_factor_or_nan(xp, part) for part in x]) if x.ndim > 2 else x * np.nan


def _cholesky(xp: Any, a: Array, what: str) -> Array:
    if not a.size:
        return a
    factor = _factor_or_nan(xp, symmetric_matrices(xp, a, what))
    failed = ~(factor.diagonal(0, -2, -1) > 0).all(-1)
    refuse_matrices(failed, what, Defect.NOT_POSITIVE)
    return factor.astype(a.dtype, copy=False)


def _halved_diagonal(x: Operand) -> Operand:
    """The lower triangle that, added to its transpose, gives the symmetric `x`."""
    return add(triangle(x, True, strict=True), mul(diagonal_part(x), 0.5))


def _divided_on_both_sides(factor: Operand, x: Operand, lower: bool, what: str) -> Operand:
    """`inverse(factor) @ x.T @ inverse(factor).T`."""
    once = solve_triangular(factor, x, lower=lower, what=what)
    return solve_triangular(factor, transposed(once), lower=lower, what=what)


def _cholesky_pullback(g: Operand, factor: Operand, a: Operand, what: str) -> Operand:
    inner = _halved_diagonal(product(factor, triangle(g, True), transpose_a=True))
    return symmetric_part(_divided_on_both_sides(transposed(factor), inner, False, what))


def _cholesky_pushforward(tangents: Sequence[Operand], factor: Operand, a: Operand, what: str) -> Operand:
    inner = _divided_on_both_sides(factor, symmetric_part(tangents[0]), True, what)
    return product(factor, _halved_diagonal(inner))


# The lower triangle `y` with `y @ y.T` equal to the symmetric part of the operand.
cholesky: Primitive = Primitive(
    "cholesky",
    kernel=_cholesky,
    infer=like_first,
    pullback=each(_cholesky_pullback),
    pushforward=_cholesky_pushforward,
    batch=lambda batched, a, what: cholesky(a, what=what),
)


def _infer_qr(a: Operand) -> Spec:
    *batch, rows, columns = a.shape
    return Spec((*batch, rows + columns, columns), a.dtype)


def _qr(xp: Any, a: Array) -> Array:
    if not a.size:
        return xp.zeros(*_infer_qr(a))
    return xp.concatenate(tuple(xp.linalg.qr(in_lapack_precision(a))), -2).astype(a.dtype, copy=False)


def _qr_pullback(g: Operand, factors: Operand, a: Operand) -> Operand:
    (q, r), (of_q, of_r) = (row_blocks(x, *a.shape[-2:]) for x in (factors, g))
    inner = sub(product(r, triangle(of_r, False), transpose_b=True), product(of_q, q, transpose_a=True))
    mirrored = add(triangle(inner, True), transposed(triangle(inner, True, strict=True)))
    right = transposed(add(of_q, product(q, mirrored)))
    return transposed(solve_triangular(r, right, lower=False, what="the derivative of qr"))


# For a matrix with no more columns than rows: the rows of Q, and below them those of R.
qr: Primitive = Primitive(
    "qr", kernel=_qr, infer=_infer_qr, pullback=each(_qr_pullback), batch=lambda batched, a: qr(a)
)


def _infer_complement(q: Operand) -> Spec:
    return Spec((*q.shape[:-1], q.shape[-2] - q.shape[-1]), q.dtype)


def _complement(xp: Any, q: Array) -> Array:
    shape, dtype = _infer_complement(q)
    if not q.size:
        return xp.broadcast_to(xp.eye(*shape[-2:], dtype=dtype), shape)
    return xp.linalg.qr(in_lapack_precision(q), "complete")[0][..., q.shape[-1] :].astype(dtype)


# Orthonormal columns that complete those of the operand to a basis. They are not unique, so the derivative
# is that of the choice that turns least. It is right for whatever depends only on the space that they span.
complement: Primitive = Primitive(
    "complement",
    kernel=_complement,
    infer=_infer_complement,
    pullback=each(lambda g, rest, q: neg(product(rest, product(g, q, transpose_a=True)))),
    batch=lambda batched, q: complement(q),
)
