"""Factorisations, determinants and least squares, of matrices in the last two axes."""

from numpy.linalg import LinAlgError

from shapetape._tensor import Tensor as _Tensor
from shapetape._tensor import spellings as _spellings
from shapetape.linalg._factorizations import cholesky, eigh, qr, svd
from shapetape.linalg._functions import det, matrix_exp, slogdet
from shapetape.linalg._systems import lstsq, solve_triangular

__all__ = [
    "LinAlgError",
    "cholesky",
    "det",
    "eigh",
    "lstsq",
    "matrix_exp",
    "qr",
    "slogdet",
    "solve_triangular",
    "svd",
]


def __getattr__(name: str) -> object:
    raise _spellings.missing(__name__, name, _spellings.MATRIX_FUNCTIONS, _Tensor)
