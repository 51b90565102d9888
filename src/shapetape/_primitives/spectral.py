"""Eigenvalues, singular values and the pseudo-inverse. Several factors come as the rows of one matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array, device_of
from shapetape._primitives.arithmetic import absolute, add, div, eq, guarded_mul, mul, ne, neg, sub, where
from shapetape._primitives.bits import bit_and
from shapetape._primitives.builders import each, total
from shapetape._primitives.layout import concat, fill_batches
from shapetape._primitives.matrix_tools import (
    diagonal_offsets,
    diagonal_row,
    on_diagonal,
    row_blocks,
    symmetric_part,
    transposed,
)
from shapetape._primitives.products import product
from shapetape._primitives.reductions import reduce_sum
from shapetape._primitives.triangular import finite_matrices, symmetric_matrices


def _inverse_gaps(values: Operand, *cotangents: Operand) -> Operand:
    """`1 / (values[j] - values[i])` at `[i, j]`, and zeros on the diagonal.

    The vectors of equal values have no derivative, so theirs is NaN. But if the `cotangents` of the vectors
    show that neither of the two is used, it is zero, and the values alone keep their gradient.
    """
    gaps = sub(values, transposed(values))
    is_tied = eq(gaps, 0)
    is_undefined = bit_and(is_tied, ne(diagonal_offsets(gaps.shape, device_of(gaps)), 0))
    if cotangents:
        use = total(reduce_sum(absolute(g), axes=(len(g.shape) - 2,), keepdims=True) for g in cotangents)
        is_undefined = bit_and(is_undefined, ne(add(use, transposed(use)), 0))
    return where(is_undefined, math.nan, where(is_tied, 0, div(1, where(is_tied, 1, gaps))))


def _stacked(*blocks: Operand) -> Operand:
    return concat(*blocks, axis=len(blocks[0].shape) - 2)


def _infer_eigh(a: Operand) -> Spec:
    return Spec((*a.shape[:-2], 1 + a.shape[-2], a.shape[-1]), a.dtype)


def _eigh(xp: Any, a: Array) -> Array:
    if not a.size:
        return xp.zeros(*_infer_eigh(a))
    values, vectors = xp.linalg.eigh(symmetric_matrices(xp, a, "eigh"))
    return xp.concatenate((values[..., None, :], vectors), -2).astype(a.dtype, copy=False)


def _eigh_pullback(g: Operand, factors: Operand, a: Operand) -> Operand:
    (values, vectors), (of_values, of_vectors) = (row_blocks(x, 1, a.shape[-1]) for x in (factors, g))
    turning = mul(product(vectors, of_vectors, transpose_a=True), _inverse_gaps(values, of_vectors))
    inner = add(turning, on_diagonal(of_values))
    return symmetric_part(product(product(vectors, inner), vectors, transpose_b=True))


def _eigh_pushforward(tangents: Sequence[Operand], factors: Operand, a: Operand) -> Operand:
    values, vectors = row_blocks(factors, 1, a.shape[-1])
    inner = product(vectors, product(symmetric_part(tangents[0]), vectors), transpose_a=True)
    return _stacked(diagonal_row(inner), product(vectors, guarded_mul(inner, _inverse_gaps(values))))


# One row of rising eigenvalues, and below it the eigenvectors as columns.
eigh: Primitive = Primitive(
    "eigh",
    kernel=_eigh,
    infer=_infer_eigh,
    pullback=each(_eigh_pullback),
    pushforward=_eigh_pushforward,
    batch=lambda batched, a: eigh(a),
)


def _infer_svd(a: Operand, what: str) -> Spec:
    *batch, rows, columns = a.shape
    return Spec((*batch, rows + 1 + columns, min(rows, columns)), a.dtype)


def _svd(xp: Any, a: Array, what: str) -> Array:
    if not a.size:
        return xp.zeros(*_infer_svd(a, what))
    u, s, vh = xp.linalg.svd(finite_matrices(xp, a, what), False)
    return xp.concatenate((u, s[..., None, :], vh.swapaxes(-1, -2)), -2).astype(a.dtype, copy=False)


def svd_factors(packed: Operand, a: Operand) -> list[Operand]:
    """U, the row of singular values, and V, from what `svd` gives for `a`."""
    return row_blocks(packed, a.shape[-2], 1, a.shape[-1])


def _outside(basis: Operand, x: Operand, values: Operand) -> Operand:
    """The part of `x` that is orthogonal to `basis`, with each column divided by its singular value."""
    return guarded_mul(sub(x, product(basis, product(basis, x, transpose_a=True))), div(1, values))


def _svd_pullback(g: Operand, factors: Operand, a: Operand, what: str) -> Operand:
    (u, s, v), (of_u, of_s, of_v) = svd_factors(factors, a), svd_factors(g, a)
    left, right = (product(x, of_x, transpose_a=True) for x, of_x in ((u, of_u), (v, of_v)))
    turning = add(mul(sub(left, transposed(left)), s), mul(sub(right, transposed(right)), transposed(s)))
    inner = add(mul(turning, _inverse_gaps(mul(s, s), of_u, of_v)), on_diagonal(of_s))
    rows, columns = a.shape[-2:]
    if rows >= columns:
        before = product(u, inner)
        return product(add(before, _outside(u, of_u, s)) if rows > columns else before, v, transpose_b=True)
    return product(u, add(product(v, inner, transpose_b=True), _outside(v, of_v, s)), transpose_b=True)


def _svd_pushforward(tangents: Sequence[Operand], factors: Operand, a: Operand, what: str) -> Operand:
    (u, s, v), (change,) = svd_factors(factors, a), tangents
    inner, gaps = product(u, product(change, v), transpose_a=True), _inverse_gaps(mul(s, s))
    of_u, of_v = (
        product(x, guarded_mul(add(scaled, transposed(scaled)), gaps))
        for x, scaled in ((u, mul(inner, s)), (v, mul(inner, transposed(s))))
    )
    rows, columns = a.shape[-2:]
    if rows > columns:
        of_u = add(of_u, _outside(u, product(change, v), s))
    elif rows < columns:
        of_v = add(of_v, _outside(v, product(change, u, transpose_a=True), s))
    return _stacked(of_u, diagonal_row(inner), of_v)


# The reduced decomposition. See `svd_factors`.
svd: Primitive = Primitive(
    "svd",
    kernel=_svd,
    infer=_infer_svd,
    pullback=each(_svd_pullback),
    pushforward=_svd_pushforward,
    batch=lambda batched, a, what: svd(a, what=what),
)


def _pseudo_inverse_pullback(g: Operand, p: Operand, a: Operand, _: Operand) -> Operand:
    left = product(g, product(p, p, transpose_b=True), transpose_a=True)
    right = product(p, product(p, g, transpose_b=True), transpose_a=True)
    terms = (
        neg(product(p, product(g, p, transpose_b=True), transpose_a=True)),
        sub(left, product(a, product(p, left))),
        sub(right, product(right, product(p, a))),
    )
    return total(terms)


# The second operand is the result, worked out from a decomposition of the first. This only attaches the
# derivative of Golub and Pereyra, which holds at repeated singular values, where the decomposition has none.
as_pseudo_inverse: Primitive = Primitive(
    "as_pseudo_inverse",
    kernel=lambda xp, a, p: p,
    infer=lambda a, p: Spec(p.shape, p.dtype),
    pullback=each(_pseudo_inverse_pullback, None),
    batch=lambda batched, *operands: as_pseudo_inverse(*fill_batches(batched, operands)),
)
