"""What a signature may leave open: leading axes, varying names, defaults, and sizes shown to be equal."""

from dataclasses import dataclass
from typing import Generic, TypeVar, TypeVarTuple, assert_type
from typing import Literal as L

import shapetape as st
from shapetape import Add, Dim, Div, Sub, Tensor, Tensor1D, Tensor2D, Tensor3D, Tensor4D, TensorND, nn

Lead = TypeVarTuple("Lead")
B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
X = TypeVar("X", bound=Tensor)


def split(x: Tensor3D[B, C, D], heads: H) -> Tensor4D[B, C, H, Div[D, H]]:
    return x.reshape(x.shape[0], -1, heads, x.shape[2] // heads)


def chomp(x: Tensor1D[C], kernel: H) -> Tensor1D[Add[Sub[C, H], L[1]]]:
    return x[: -(kernel - 1)]


assert_type(split(st.ones(2, 3, 8), 4), Tensor4D[L[2], L[3], L[4], L[2]])
assert_type(chomp(st.ones(9), 3), Tensor1D[L[7]])


def weighted(x: TensorND[tuple[*Lead, D]], weights: TensorND[tuple[*Lead]]) -> TensorND[tuple[*Lead, D]]:
    x + nn.Linear(x.shape[-1], 2 * x.shape[-1])(x)  # rejected statically: (D vs 2 * D)
    return x * weights.unsqueeze(-1)


def summed(x: TensorND[tuple[*Lead, L[4]]]) -> TensorND[tuple[*Lead, L[4]]]:
    x @ st.ones(5, 2)  # rejected statically: inner dimensions differ: (*Lead, 4) @ (5, 2)
    return x.sum(axis=-1)  # rejected statically: the result must be (*Lead, 4), not (*Lead,)


def reduced(x: X) -> X:
    return x.sum(axis=-1)  # rejected statically: as X is


weighted(st.ones(2, 3), st.ones(2))
# rejected statically: weights must be (*Lead,), not (3,), with *Lead = (2,)
weighted(st.ones(2, 3), st.ones(3))
summed(st.ones(2, 5))  # rejected statically: x must be (*Lead, 4), not (2, 5): axis 1 differs


class Seq(Dim, varying=True): ...


class Width(Dim): ...


def block(x: Tensor2D[Seq, Width]) -> Tensor2D[Seq, Width]:
    return x


def doubled(x: Tensor1D[Width]) -> Tensor1D[Seq]:
    return st.concat([x, x])


def mask(length: Seq) -> Tensor2D[Seq, Seq]:
    return st.ones(length, length)


x = st.zeros(Seq(5), Width(4))
assert_type(block(x[1:]), Tensor2D[Sub[Seq, L[1]], Width])
assert_type(block(x[-1:]), Tensor2D[L[1], Width])
mask(x[1:].shape[0]) @ x[:-1]
block(x[1:]) + x  # rejected: sizes differ at axis -2
block(st.zeros(Width(4), Width(4)))  # rejected statically: x must be (Seq, Width), not (Width, Width)
block(x[:, 1:])  # rejected statically: declare `class Width(Dim, varying=True)`


@dataclass
class Options(Generic[D]):
    width: D = 8


class Shortcut(nn.Module, Generic[C, D]):
    def __init__(self, inputs: C = 4, outputs: D = 4, stride: int = 1) -> None:
        self.body = nn.Linear(inputs, outputs) >> nn.LayerNorm(outputs)
        self.norm = nn.LayerNorm(2 * outputs)
        self.is_residual = stride == 1 and inputs == outputs
        self.projection = nn.Linear(inputs, outputs) if inputs != outputs else None

    def forward(self, x: Tensor1D[C]) -> Tensor1D[D]:
        return x + self.body(x) if self.is_residual else self.body(x)

    def projected(self, x: Tensor1D[C]) -> Tensor1D[D]:
        if self.projection is None:
            return x
        return self.projection(x)

    def unguarded(self, x: Tensor1D[C]) -> Tensor1D[D]:
        if not self.is_residual:
            return x + self.body(x)  # rejected statically: sizes differ at axis -1 (C vs D)
        return x


def tested(a: Tensor1D[C], b: Tensor1D[D], c: Tensor1D[H]) -> Tensor1D[D]:
    if a.shape != b.shape:
        a + b  # rejected statically: sizes differ at axis -1 (C vs D)
        raise ValueError
    a + c  # rejected statically: sizes differ at axis -1 (C vs H)
    assert c.shape[0] == a.shape[0]
    return a + b + c


Shortcut()(st.ones(4)) + st.ones(4)
Shortcut(3, Options().width).projected(st.ones(3))
Shortcut()(st.ones(5))  # rejected statically: x must be (C,), not (5,): axis 0 differs, with C = 4
