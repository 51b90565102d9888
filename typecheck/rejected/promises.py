"""A result or a variable that is not as declared, and what comes through a wrapper."""

from typing import Literal as L
from typing import TypeVar

import shapetape as st
from shapetape import Index1D, Tape, Tensor1D, Tensor2D, nn
from shapetape.data import DataLoader

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=Tape)


def results(x: Tensor2D[B, L[4], T], case: int) -> Tensor2D[B, L[4], T] | None:
    if case == 0:
        # rejected statically: results: the result must be (B, 4), not (4, B): axis 0 differs
        return x.transpose()
    if case == 1:
        return x.sum(axis=1)  # rejected statically: the result must be (B, 4), not (B,)
    if case == 2:
        return x.detach()  # rejected statically: the result must have the tape T, but has no tape
    if case == 3:
        return x > 0  # rejected statically: must have Real elements, but has Boolean elements
    if case == 4:
        return x[:, 1:]  # type: ignore[return-value]  # needs the plugin
    return x if case else x[:, :2]  # rejected statically: not (B, 2): axis 1 differs


def pair(x: Tensor1D[L[3]]) -> tuple[Tensor1D[L[3]], Index1D[L[3]]]:
    return x, x.topk(2)[1]  # rejected statically: pair: the result[1] must be (3,), not (2,)


def several(x: Tensor1D[L[3]]) -> list[Tensor1D[L[3]]]:
    parts = [x[1:]]
    return parts  # rejected statically: each item of the result must be (3,), not (2,)


class Declared(nn.Module):
    def __init__(self) -> None:
        self.state: Tensor1D[L[3]] = st.zeros(3)
        self.history: list[Tensor1D[L[3]]] = []

    def forward(self, x: Tensor1D[L[2]]) -> None:
        _y: Tensor1D[L[3]] = x.exp()  # rejected statically: assignment: _y must be (3,), not (2,)
        self.state = x  # rejected statically: assignment: state must be (3,), not (2,)
        self.history.append(x)  # rejected statically: "append"

    @st.compile
    def step(self, x: Tensor2D[B, L[4]]) -> Tensor2D[B, L[4]]:
        return x * 2


def collate(rows: list[int]) -> tuple[Tensor2D[L[2], L[4]], int]:
    return st.zeros(2, 4), len(rows)


takes_five = nn.Linear(5, 1)
Declared().step(st.ones(3, 4)) + st.ones(3, 4)
takes_five(Declared().step(st.ones(3, 4)))  # rejected: input features differ (4 vs 5)
Declared().step(st.ones(3, 5))  # rejected statically: x must be (B, 4), not (3, 5)
for batch, _ in DataLoader([1, 2], 2, collate_fn=collate):
    takes_five(batch)  # rejected: input features differ (4 vs 5)
