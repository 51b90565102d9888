"""Elements of the wrong kind, and matrices that need not be square."""

from typing import Any, TypeVar
from typing import Literal as L

import shapetape as st
from shapetape import Dim, Index1D, Mask1D, Tape, Tensor1D, Tensor2D, nn

M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
T = TypeVar("T", bound=Tape)


def kinds(x: Tensor1D[L[3]], counts: Index1D[L[3]], mask: Mask1D[L[3]], step: Any) -> None:
    x[0] = counts[0]
    counts[0] = mask[0]
    counts[0] = x[0]  # rejected: cannot hold
    counts.add_(0.5)  # rejected: cannot hold
    mask.copy_(counts)  # rejected: cannot hold
    counts.exp()  # rejected: exp: needs real numbers
    counts.sqrt_()  # rejected: needs real numbers
    nn.Linear(3, 1)(counts)  # rejected: needs real numbers
    nn.mse_loss(x.argsort(), x)  # rejected: mse_loss: needs real numbers
    nn.cross_entropy(counts, counts[0])  # rejected: cross_entropy: needs real numbers
    x.masked_fill(counts, 0)  # rejected: the mask must hold booleans
    st.where(x, x, 0)  # rejected: the condition must hold booleans
    x.take_along_axis(x, 0)  # rejected: the indices must hold integers
    mask & x  # rejected: needs masks or integers
    (counts / 2).exp() + (counts * 0.5).exp() + st.arange(0, 3, step).exp()


kinds(st.ones(3), st.arange(3), st.ones(3) > 0, 1.0)


@st.checked
def count(mask: Mask1D[L[3]]) -> int:
    return int(mask.sum())


@st.checked
def best(x: Tensor1D[L[3], T]) -> tuple[Index1D[L[2]], int]:
    """A mask or indices may have any tape, since no gradient reaches them."""
    positive: Mask1D[L[3]] = x > 0  # needs the plugin
    return x.topk(2)[1], count(x != 0) + count(positive)  # needs the plugin


def signs(x: Tensor1D[L[3], T]) -> list[Mask1D[L[3]]]:
    return [x > 0, x < 0]  # needs the plugin


best(st.ones(3).trace())


class Old(Dim): ...


class New(Dim): ...


def matrices(a: Tensor2D[M, N], b: Tensor1D[M], basis: Tensor2D[Old, New]) -> None:
    st.solve(a @ a.transpose(), b)
    basis.inverse()
    basis.diagonal() + basis[0]
    a.inverse()  # rejected: inverse: the matrix must be square
    st.solve(a, b)  # rejected: solve: the matrix must be square
    a.matdiv(a)  # rejected: matdiv: the matrix must be square


def diagonal(a: Tensor2D[M, N]) -> Tensor1D[st.Min[M, N]]:
    a.diagonal() + a[0]  # rejected: sizes differ
    return a.diagonal()


diagonal(st.eye(2, 3))
matrices(st.eye(2, 3), st.ones(2), st.eye(2).rename(0, Old).rename(1, New))
