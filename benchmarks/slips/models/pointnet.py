"""PointNet for segmentation: a learned alignment, shared layers, and one global feature for all points."""

from typing import Final, TypeVar
from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Tape, Tensor0D, Tensor3D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
LOCAL: Final = 8
GLOBAL: Final = 12
PARTS: Final = 6
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Points(Dim, varying=True): ...


class Alignment(nn.Module):
    def __init__(self) -> None:
        self.conv = nn.Conv1d(3, LOCAL, 1)
        self.norm = nn.BatchNorm1d(LOCAL)
        self.fc = nn.Linear(LOCAL, 3 * 3)

    def forward(self, x: Tensor3D[Batch, L[3], Points, T]) -> Tensor3D[Batch, L[3], L[3], T]:
        summary = self.norm(self.conv(x)).relu().max(axis=2)
        return self.fc(summary).reshape(-1, 3, 3) + st.eye(3)


class PointNet(nn.Module):
    def __init__(self) -> None:
        self.align = Alignment()
        self.local = nn.Sequential(nn.Conv1d(3, LOCAL, 1), nn.BatchNorm1d(LOCAL), nn.ReLU())
        self.widen = nn.Sequential(nn.Conv1d(LOCAL, GLOBAL, 1), nn.BatchNorm1d(GLOBAL))
        self.head = nn.Sequential(nn.Conv1d(LOCAL + GLOBAL, 10, 1), nn.ReLU(), nn.Conv1d(10, PARTS, 1))

    def forward(
        self, points: Tensor3D[Batch, Points, L[3], T]
    ) -> tuple[Tensor3D[Batch, Points, L[6], T], Tensor3D[Batch, L[3], L[3], T]]:
        count = points.shape[1]
        points = points - points.mean(axis=1, keepdims=True)
        turn = self.align(points.transpose(1, 2))
        local = self.local((points @ turn).transpose(1, 2))
        overall = self.widen(local).max(axis=2, keepdims=True).tile(1, 1, count)
        return self.head(st.concat([local, overall], axis=1)).permute(0, 2, 1), turn


def skew_penalty(turn: Tensor3D[Batch, N, N, T]) -> Tensor0D[T]:
    gap = turn @ turn.transpose(1, 2) - st.eye(turn.shape[1])
    return gap.square().sum(axis=(1, 2)).mean()


def main() -> None:
    logits, turn = PointNet()(st.randn(rng, Batch(4), Points(11), 3).trace())
    print(
        nn.cross_entropy(logits, st.randint(rng, 0, PARTS, Batch(4), Points(11))).item(),
        skew_penalty(turn).item(),
    )


if __name__ == "__main__":
    main()
