"""Factorisations, determinants and least squares, of matrices in the last two axes."""

from numpy.linalg import LinAlgError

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
