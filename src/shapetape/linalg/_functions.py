"""Functions of a square matrix."""

from __future__ import annotations

from shapetape._core.axes import axes_of
from shapetape._core.resolve import resolve
from shapetape._primitives import layout, matrix_functions
from shapetape._shapes import linalg as rules
from shapetape._tensor import Tensor
from shapetape._tensor.operands import real
from shapetape._tensor.results import computed, shaped
from shapetape.linalg._results import SlogdetResult


def det(a: Tensor) -> Tensor:
    """The determinant. It soon overflows for a large matrix, where `slogdet` does not.

    >>> st.linalg.det(st.tensor([[2.0, 0.0], [5.0, -1.0]])).item()
    -2.0
    """
    batch = resolve(rules.square, "det", real("det", a)).sizes[:-2]
    return computed(matrix_functions.det, axes_of(batch), a)


def slogdet(a: Tensor) -> SlogdetResult[Tensor, Tensor]:
    """The `sign` of the determinant, and `logabsdet`, the logarithm of its size.

    For a singular matrix they are 0 and minus infinity, and the derivative raises `LinAlgError`.

    >>> [part.item() for part in st.linalg.slogdet(-st.eye(3))]
    [-1.0, 0.0]
    """
    batch = resolve(rules.square, "slogdet", real("slogdet", a)).sizes[:-2]
    both = matrix_functions.slogdet(a)
    return SlogdetResult(
        *shaped([layout.narrow(both, len(batch), part, 1) for part in (0, 1)], (batch, batch))
    )


def matrix_exp(a: Tensor) -> Tensor:
    """The sum of `a` to each power over that power's factorial, which solves `x' = a @ x`.

    >>> st.linalg.matrix_exp(st.tensor([[0.0, 2.0], [0.0, 0.0]])).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    return computed(
        matrix_functions.matrix_exp, resolve(rules.square, "matrix_exp", real("matrix_exp", a)), a
    )
