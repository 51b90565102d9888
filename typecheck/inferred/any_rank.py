"""Functions of any number of leading axes. No checker objects to them, and the plugin follows them."""

from typing import Any, Generic, TypeVar, TypeVarTuple, assert_type
from typing import Literal as L

import shapetape as st
from shapetape import (
    Dim,
    Mul,
    OwnedTape,
    Size,
    Tape,
    Tensor,
    Tensor0D,
    Tensor1D,
    Tensor2D,
    Tensor3D,
    TensorND,
    nn,
)

Lead = TypeVarTuple("Lead")
B = TypeVar("B", bound=int)
S = TypeVar("S", bound=int)
D = TypeVar("D", bound=L[0] | int)
T = TypeVar("T", bound=Tape)
X = TypeVar("X", bound=Tensor)


class Batch(Dim): ...


def swiglu(x: TensorND[tuple[*Lead, Mul[L[2], D]], T]) -> TensorND[tuple[*Lead, D], T]:
    value, gate = x.chunk(2, axis=-1)
    return value * gate.silu()


def gram(x: TensorND[tuple[*Lead, S, D], T]) -> TensorND[tuple[*Lead, S, S], T]:
    return (x @ x.transpose(-2, -1)).softmax(-1)


def pooled(
    x: TensorND[tuple[*Lead, S, D], T], weights: TensorND[tuple[*Lead, S]]
) -> TensorND[tuple[*Lead, D], T]:
    return (x * weights.unsqueeze(-1)).sum(axis=-2)


def flat(x: TensorND[tuple[B, *Lead]]) -> Tensor2D[B, int]:
    return x.reshape(x.shape[0], -1)


def halves(x: TensorND[tuple[*tuple[int, ...], L[4]]]) -> TensorND[tuple[*tuple[int, ...], L[2]]]:
    return x.reshape(*x.shape[:-1], 2, 2).sum(axis=-1)


def total(x: TensorND[tuple[*Lead]]) -> Tensor0D:
    return x.sum()


def scaled(x: X) -> X:
    return x.relu()


class FeedForward(nn.Module, Generic[D]):
    def __init__(self, width: Size[D]) -> None:
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x: TensorND[tuple[*Lead, D], T]) -> TensorND[tuple[*Lead, D], T]:
        return x + self.down(swiglu(self.up(scaled(x))))  # needs the plugin


def rows(x: Tensor2D[B, L[4]]) -> int:
    return len(x)


tokens = Tensor3D[Batch, L[5], L[4]].ones(2, 5, 4)
block = FeedForward(4)
assert_type(block(tokens.trace()), Tensor3D[Batch, L[5], L[4], OwnedTape, Any])
assert_type(block(st.ones(4)), Tensor1D[L[4], st.NoneTape, Any])
assert_type(gram(tokens), Tensor3D[Batch, L[5], L[5], st.NoneTape, Any])
assert_type(gram(st.ones(1, 2, 3, 4, 5)), TensorND[tuple[L[1], L[2], L[3], L[4], L[4]], st.NoneTape])
rows(pooled(tokens, tokens.sum(axis=-1)))
rows(block(st.ones(3, 4)))
flat(tokens) @ st.ones(20)
halves(tokens) @ st.ones(2)
total(st.ones(1, 1, 1, 1, 2) + total(tokens))
assert isinstance(st.ones(1, 1, 1, 1, 2), TensorND)
TensorND[tuple[L[1], L[1], L[1], L[1], L[2]]].zeros().sum()
