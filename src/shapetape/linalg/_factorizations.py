"""A matrix as a product of simpler ones."""

from __future__ import annotations

from typing import Any, Literal

from shapetape._core.axes import axes_of
from shapetape._core.resolve import consult, resolve
from shapetape._primitives import layout, spectral, triangular
from shapetape._primitives.matrix_tools import row_blocks, transposed
from shapetape._primitives.products import product
from shapetape._shapes import linalg as rules
from shapetape._tensor import Tensor
from shapetape._tensor.operands import real
from shapetape._tensor.results import named, shaped
from shapetape.linalg._results import EighResult, QRResult, SVDResult


def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` with `L @ L.T == a`, or its transpose if `upper`.

    A matrix that is not symmetric and positive definite raises `LinAlgError`.

    >>> st.linalg.cholesky(st.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    axes = resolve(rules.square, "cholesky", real("cholesky", a))
    factor = triangular.cholesky(a, what="cholesky")
    return named(transposed(factor) if upper else factor, axes)


def eigh(a: Tensor) -> EighResult[Tensor, Tensor]:
    """The rising `eigenvalues` of a symmetric matrix, and its `eigenvectors` as columns.

    The eigenvectors of a repeated eigenvalue are not unique, so a gradient that passes through them is NaN.

    >>> st.linalg.eigh(st.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    shapes = consult(rules.eigh, real("eigh", a))
    return EighResult(*shaped(row_blocks(spectral.eigh(a), 1, a._axes.plain[-1]), shapes))


def svd(a: Tensor, full_matrices: bool = True) -> SVDResult[Tensor, Tensor, Tensor]:
    """`U`, the falling singular values `S`, and `Vh`, with `a == (U * S) @ Vh` unless `full_matrices`.

    With `full_matrices`, `U` and `Vh` are completed to square matrices. The singular vectors of a repeated
    value are not unique, so a gradient that passes through them is NaN.

    >>> [part.shape for part in st.linalg.svd(st.ones(5, 3), full_matrices=False)]
    [(5, 3), (3,), (3, 3)]
    """
    shapes = consult(rules.svd, real("svd", a), bool(full_matrices))
    u, s, v = spectral.svd_factors(spectral.svd(a, what="svd"), a)
    if full_matrices:
        u, v = _completed(u), _completed(v)
    return SVDResult(*shaped((u, s, transposed(v)), shapes))


def qr(a: Tensor, mode: Literal["reduced", "complete"] = "reduced") -> QRResult[Tensor, Tensor]:
    """`Q`, with orthonormal columns, and the upper triangle `R`, with `a == Q @ R`.

    In the mode "complete", `Q` is square.

    >>> [part.shape for part in st.linalg.qr(st.ones(5, 3))]
    [(5, 3), (3, 3)]
    """
    shapes = consult(rules.qr, real("qr", a), mode)
    rows, columns = a._axes.plain[-2:]
    count, last = min(rows, columns), a._axes.rank - 1
    q, r = row_blocks(triangular.qr(layout.narrow(a, last, 0, count)), rows, count)
    if columns > rows:
        rest = product(q, layout.narrow(a, last, rows, columns - rows), transpose_a=True)
        r = layout.concat(r, rest, axis=last)
    elif mode == "complete":
        origin, steps = (0,) * (last + 1), (1,) * (last + 1)
        q, r = _completed(q), layout.unslice(r, shape=axes_of(shapes[1]).plain, starts=origin, steps=steps)
    return QRResult(*shaped((q, r), shapes))


def _completed(basis: Any) -> Any:
    rows, columns = basis.shape[-2:]
    if rows == columns:
        return basis
    return layout.concat(basis, triangular.complement(basis), axis=len(basis.shape) - 1)
