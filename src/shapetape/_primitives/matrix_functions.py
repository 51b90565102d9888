"""Determinants and the exponential of square matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import FLOAT64, INT64
from shapetape._primitives.arithmetic import absolute, cast, div, eq, guarded_mul, mul, sub, where
from shapetape._primitives.builders import each, like_first
from shapetape._primitives.elementary import log2, power
from shapetape._primitives.layout import concat, narrow, reshape, zeros_like
from shapetape._primitives.linear_algebra import solve
from shapetape._primitives.matrix_tools import diagonal_offsets, in_lapack_precision, transposed
from shapetape._primitives.products import product
from shapetape._primitives.reductions import reduce_max, reduce_sum

# The Padé approximant of this degree is exact in double precision up to this 1-norm (Higham, 2005).
_PADE_DEGREE = 13
_PADE_REACH = 5.37
_PADE = [math.comb(_PADE_DEGREE, k) / math.perm(2 * _PADE_DEGREE, k) for k in range(_PADE_DEGREE + 1)]


def _matrix_axes(x: Operand) -> tuple[int, int]:
    return len(x.shape) - 2, len(x.shape) - 1


def _inverse_transpose(a: Operand, what: str) -> Operand:
    identity = cast(eq(diagonal_offsets(a.shape, device_of(a)), 0), dtype=a.dtype)
    return solve(transposed(a), identity, what=what)


def _det(xp: Any, a: Array) -> Array:
    if not a.size:
        return xp.full(a.shape[:-2], 1, a.dtype)
    return xp.linalg.det(in_lapack_precision(a)).astype(a.dtype)


det: Primitive = Primitive(
    "det",
    kernel=_det,
    infer=lambda a: Spec(a.shape[:-2], a.dtype),
    pullback=each(lambda g, y, a: guarded_mul(reshape(g, shape=(*g.shape, 1, 1)), cofactors(a))),
    batch=lambda batched, a: det(a),
)


def _cofactors(xp: Any, a: Array) -> Array:
    if not a.size:
        return a
    wide, identity = a.astype(FLOAT64), xp.eye(a.shape[-1], dtype=FLOAT64)
    determinants = xp.linalg.det(wide)[..., None, None]
    if not (determinants == 0).any():
        return (determinants * xp.linalg.inv(wide).swapaxes(-1, -2)).astype(a.dtype)
    # A singular matrix has cofactors too: each singular value gives way to the product of the others.
    is_finite = xp.isfinite(wide).all((-2, -1))[..., None, None]
    u, s, vh = xp.linalg.svd(xp.where(is_finite, wide, identity), False)
    others = xp.where(identity == 1, identity, s[..., None, :]).prod(-1)
    signs = xp.linalg.det(u @ vh)[..., None, None]
    return xp.where(is_finite, signs * (u * others[..., None, :]) @ vh, math.nan).astype(a.dtype)


def _cofactors_change(change: Operand, c: Operand, a: Operand) -> Operand:
    """The second derivative of the determinant. It is symmetric, so it serves both modes."""
    inverse = _inverse_transpose(a, "the second derivative of det")
    growth = reduce_sum(mul(inverse, change), axes=_matrix_axes(a), keepdims=True)
    return sub(mul(growth, c), product(product(c, change, transpose_b=True), inverse))


# The derivative of the determinant by each element.
cofactors: Primitive = Primitive(
    "cofactors",
    kernel=_cofactors,
    infer=like_first,
    pullback=each(_cofactors_change),
    pushforward=lambda tangents, c, a: _cofactors_change(tangents[0], c, a),
    batch=lambda batched, a: cofactors(a),
)


def _slogdet(xp: Any, a: Array) -> Array:
    if not a.size:
        return xp.zeros((*a.shape[:-2], 2), a.dtype) + xp.eye(1, 2, dtype=a.dtype)[0]
    return xp.stack(tuple(xp.linalg.slogdet(in_lapack_precision(a))), -1).astype(a.dtype, copy=False)


def _slogdet_pullback(g: Operand, _: Operand, a: Operand) -> Operand:
    of_logarithm = reshape(narrow(g, len(g.shape) - 1, 1, 1), shape=(*g.shape[:-1], 1, 1))
    return guarded_mul(of_logarithm, _inverse_transpose(a, "the derivative of slogdet"))


# Along a last axis of two: the sign of the determinant, and the logarithm of its size.
slogdet: Primitive = Primitive(
    "slogdet",
    kernel=_slogdet,
    infer=lambda a: Spec((*a.shape[:-2], 2), a.dtype),
    pullback=each(_slogdet_pullback),
    batch=lambda batched, a: slogdet(a),
)


def _matrix_exp(xp: Any, a: Array) -> Array:
    """Halve each matrix until a Padé approximant is exact for it, and square the result as often."""
    if not a.size:
        return a
    x, identity = a.astype(FLOAT64), xp.eye(a.shape[-1], dtype=FLOAT64)
    norms = xp.abs(x).sum(-2).max(-1)[..., None, None]
    is_finite = xp.isfinite(norms)
    halvings = xp.ceil(xp.log2(xp.where(is_finite & (norms > _PADE_REACH), norms / _PADE_REACH, 1.0)))
    x = xp.where(is_finite, x * 0.5**halvings, 0.0)
    second = x @ x
    fourth = second @ second
    sixth = fourth @ second

    def series(c: Sequence[float]) -> Array:
        high = sixth @ (c[4] * second + c[5] * fourth + c[6] * sixth)
        return high + c[3] * sixth + c[2] * fourth + c[1] * second + c[0] * identity

    even, odd = series(_PADE[0::2]), x @ series(_PADE[1::2])
    result = xp.linalg.solve(even - odd, even + odd)
    for done in range(int(halvings.max())):
        result = xp.where(halvings > done, result @ result, result)
    return xp.where(is_finite, result, math.nan).astype(a.dtype)


def _exp_along(a: Operand, direction: Operand) -> Operand:
    """The derivative of the exponential is the upper right block of that of `[[a, direction], [0, a]]`."""
    (rows, columns), size = _matrix_axes(a), a.shape[-1]
    if not size:
        return direction
    # A large direction would cause needless halvings. The cast keeps its scale out of higher derivatives.
    largest = reduce_max(absolute(direction), axes=(rows, columns), keepdims=True)
    exponent = cast(log2(where(eq(largest, 0), 1, largest)), dtype=INT64)
    scale = power(2.0, cast(exponent, dtype=a.dtype))
    top, bottom = concat(a, div(direction, scale), axis=columns), concat(zeros_like(a), a, axis=columns)
    blocks = matrix_exp(concat(top, bottom, axis=rows))
    return mul(narrow(narrow(blocks, rows, 0, size), columns, size, size), scale)


matrix_exp: Primitive = Primitive(
    "matrix_exp",
    kernel=_matrix_exp,
    infer=like_first,
    pullback=each(lambda g, y, a: _exp_along(transposed(a), g)),
    pushforward=lambda tangents, y, a: _exp_along(a, tangents[0]),
    batch=lambda batched, a: matrix_exp(a),
)
