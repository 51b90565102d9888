"""The tuples that the functions return, with PyTorch's names for their fields."""

from typing import Generic, NamedTuple, TypeVar

_A = TypeVar("_A", covariant=True)
_B = TypeVar("_B", covariant=True)
_C = TypeVar("_C", covariant=True)
_D = TypeVar("_D", covariant=True)


class EighResult(NamedTuple, Generic[_A, _B]):
    eigenvalues: _A
    eigenvectors: _B


class SVDResult(NamedTuple, Generic[_A, _B, _C]):
    U: _A
    S: _B
    Vh: _C


class QRResult(NamedTuple, Generic[_A, _B]):
    Q: _A
    R: _B


class SlogdetResult(NamedTuple, Generic[_A, _B]):
    sign: _A
    logabsdet: _B


class LstsqResult(NamedTuple, Generic[_A, _B, _C, _D]):
    solution: _A
    residuals: _B
    rank: _C
    singular_values: _D
