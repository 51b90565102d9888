"""Solves, factorisations and running products, which ONNX lacks, as loops of simpler primitives.

A file cannot raise, so a matrix that `st.linalg` would refuse gives infinities or NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from shapetape._core.primitive import Operand, Primitive
from shapetape._devices import CPU
from shapetape._devices.dtypes import FLOAT64, INT64
from shapetape._graph.control.primitives import scan
from shapetape._graph.graph import Graph, Node
from shapetape._kernels.specs.view import broadcast_shapes
from shapetape._primitives import linear_algebra, matrix_functions, triangular
from shapetape._primitives.arithmetic import (
    absolute,
    add,
    cast,
    div,
    eq,
    ge,
    gt,
    lt,
    mul,
    neg,
    sign,
    sub,
    where,
)
from shapetape._primitives.elementary import exp, log, sqrt, square
from shapetape._primitives.indexing import gather, take_along
from shapetape._primitives.layout import broadcast_to, concat, full_like, iota, move_axis, narrow, reshape
from shapetape._primitives.matrix_tools import diagonal_offsets, symmetric_part, transposed, triangle
from shapetape._primitives.products import product
from shapetape._primitives.reductions import argmax, cumprod, reduce_max, reduce_sum
from shapetape._primitives.rounding import at_least, ceil

# With a norm of at most a half, Taylor's series of the exponential is exact in float64 after these terms.
_TERMS = 16
_MOST_SQUARINGS = 40


def _positions(size: int) -> Operand:
    return iota(size=size, dtype=INT64, device=CPU)


def _repeat(count: int, step: Callable[..., Sequence[Operand]], *carries: Operand) -> list[Operand]:
    """`carries = step(i, *carries)` for each `i` below `count`. It must not close over a node."""
    inputs = [*(Node(x.shape, x.dtype, CPU) for x in carries), Node((), INT64, CPU)]
    body = Graph(inputs, outputs=list(step(reshape(inputs[-1], shape=(1,)), *inputs[:-1])))
    settings = {"carries": len(carries), "scanned": 1, "length": count, "reverse": False}
    return scan(*carries, _positions(count), bodies=(body,), **settings)


def _row(x: Operand, i: Operand) -> Operand:
    return gather(x, i, axis=len(x.shape) - 2)


def _column(x: Operand, i: Operand) -> Operand:
    return gather(x, i, axis=len(x.shape) - 1)


def _row_numbers(x: Operand) -> Operand:
    return reshape(_positions(x.shape[-2]), shape=(x.shape[-2], 1))


def _identity(like: Operand, rows: int, columns: int) -> Operand:
    ones = cast(eq(diagonal_offsets((rows, columns), CPU), 0), dtype=like.dtype)
    return broadcast_to(ones, (*like.shape[:-2], rows, columns))


def _eliminate(i: Operand, m: Operand, signs: Operand, logarithm: Operand) -> tuple[Operand, ...]:
    """One column of Gauss-Jordan elimination with partial pivoting. The last two make the determinant."""
    rows, axis = _row_numbers(m), len(m.shape) - 2
    best = argmax(where(ge(rows, i), absolute(_column(m, i)), -1), axes=(axis,), keepdims=True)
    swapped = where(eq(rows, i), best, where(eq(rows, best), i, rows))
    m = take_along(m, broadcast_to(swapped, m.shape), axis=axis)
    pivot = _column(_row(m, i), i)
    # Past a zero pivot the determinant is zero, and must not become NaN.
    row = div(_row(m, i), where(eq(pivot, 0), 1, pivot))
    signs = mul(signs, where(eq(best, i), sign(pivot), neg(sign(pivot))))
    return (
        where(eq(rows, i), row, sub(m, mul(_column(m, i), row))),
        signs,
        add(logarithm, log(absolute(pivot))),
    )


def _eliminated(m: Operand) -> list[Operand]:
    ones, zeros = (full_like(m, value, (*m.shape[:-2], 1, 1)) for value in (1, 0))
    return _repeat(m.shape[-2], _eliminate, m, ones, zeros)


def _solve(a: Operand, b: Operand, what: str) -> Operand:
    batch, axis = broadcast_shapes(a.shape[:-2], b.shape[:-2]), max(len(a.shape), len(b.shape)) - 1
    m, signs, _ = _eliminated(concat(*(broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)), axis=axis))
    return div(narrow(m, axis, a.shape[-1], b.shape[-1]), absolute(signs))


def _slogdet(a: Operand) -> Operand:
    return reshape(concat(*_eliminated(a)[1:], axis=len(a.shape) - 1), shape=(*a.shape[:-2], 2))


def _det(a: Operand) -> Operand:
    _, signs, logarithm = _eliminated(a)
    return reshape(mul(signs, exp(logarithm)), shape=a.shape[:-2])


def _cholesky(a: Operand, what: str) -> Operand:
    def step(i: Operand, rest: Operand, factor: Operand) -> tuple[Operand, Operand]:
        rows = _row_numbers(rest)
        column = where(ge(rows, i), div(_column(rest, i), sqrt(_column(_row(rest, i), i))), 0)
        return sub(rest, mul(column, transposed(column))), where(eq(transposed(rows), i), column, factor)

    return _repeat(a.shape[-1], step, symmetric_part(a), full_like(a, 0))[1]


def _qr(a: Operand) -> Operand:
    """Householder's reflections, with LAPACK's signs."""

    def step(i: Operand, r: Operand, q_rows: Operand) -> tuple[Operand, Operand]:
        rows, axes = _row_numbers(r), (len(r.shape) - 2,)
        below, top = where(gt(rows, i), _column(r, i), 0), _column(_row(r, i), i)
        rest = reduce_sum(square(below), axes=axes, keepdims=True)
        length = sqrt(add(rest, square(top)))
        head = add(top, where(lt(top, 0), neg(length), length))
        v = where(eq(rows, i), head, below)
        scaled = where(eq(rest, 0), 0, div(mul(v, 2), add(rest, square(head))))
        r, q_rows = (sub(x, mul(scaled, product(v, x, transpose_a=True))) for x in (r, q_rows))
        return r, q_rows

    (rows, columns), axis = a.shape[-2:], len(a.shape) - 2
    r, q_rows = (narrow(x, axis, 0, columns) for x in _repeat(columns, step, a, _identity(a, rows, rows)))
    return concat(transposed(q_rows), triangle(r, False), axis=axis)


def _matrix_exp(a: Operand) -> Operand:
    """The series of a scaled matrix, squared as often as the matrix was halved."""

    def square_again(i: Operand, x: Operand, count: Operand) -> tuple[Operand, Operand]:
        return where(lt(cast(i, dtype=FLOAT64), count), product(x, x), x), count

    last = len(a.shape) - 1
    norm = reduce_max(reduce_sum(absolute(a), axes=(last,), keepdims=True), axes=(last - 1,), keepdims=True)
    halvings = at_least(add(ceil(div(log(norm), math.log(2))), 1), 0)
    small = where(gt(halvings, _MOST_SQUARINGS), math.nan, mul(a, exp(mul(halvings, -math.log(2)))))
    result = identity = _identity(a, *a.shape[-2:])
    for term in range(_TERMS, 0, -1):
        result = add(identity, div(product(small, result), term))
    return _repeat(_MOST_SQUARINGS, square_again, result, halvings)[0]


def _cumprod(x: Operand, axis: int) -> Operand:
    rows = move_axis(x, axis, 0)
    total, row = (Node(rows.shape[1:], x.dtype, CPU) for _ in range(2))
    body = Graph([total, row], outputs=[mul(total, row)] * 2)
    settings = {"carries": 1, "scanned": 1, "length": x.shape[axis], "reverse": False}
    return move_axis(scan(full_like(total, 1), rows, bodies=(body,), **settings)[1], 0, axis)


def _in_float64(function: Callable[..., Operand]) -> Callable[..., Operand]:
    def widened(*operands: Operand, **params: Any) -> Operand:
        result = function(*(cast(x, dtype=FLOAT64) for x in operands), **params)
        return cast(result, dtype=operands[0].dtype)

    return widened


IN_LOOPS: dict[Primitive, Callable[..., Operand] | None] = {
    cumprod: _cumprod,
    linear_algebra.solve: _in_float64(_solve),
    triangular.solve_triangular: _in_float64(lambda a, b, lower, what: _solve(triangle(a, lower), b, what)),
    triangular.cholesky: _in_float64(_cholesky),
    triangular.qr: _in_float64(_qr),
    matrix_functions.det: _in_float64(_det),
    matrix_functions.slogdet: _in_float64(_slogdet),
    matrix_functions.matrix_exp: _in_float64(_matrix_exp),
}
