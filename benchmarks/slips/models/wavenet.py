"""WaveNet: gated, dilated causal convolutions, whose skip connections add up from 0."""

import math
from typing import Generic, TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, OwnedTape, Tape, Tensor0D, Tensor3D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
R = TypeVar("R", bound=int)
S = TypeVar("S", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Time(Dim, varying=True): ...


class GatedLayer(nn.Module, Generic[R, S]):
    def __init__(self, residual: R, skip: S, dilation: int) -> None:
        self.dilation = dilation
        self.conv = nn.Conv1d(residual, 2 * residual, 2, dilation=dilation)
        self.to_residual = nn.Conv1d(residual, residual, 1)
        self.to_skip = nn.Conv1d(residual, skip, 1)

    def forward(
        self, x: Tensor3D[Batch, R, Time, T]
    ) -> tuple[Tensor3D[Batch, R, Time, T], Tensor3D[Batch, S, Time, T]]:
        signal, gate = self.conv(x.pad((self.dilation, 0))).chunk(2, axis=1)
        z = signal.tanh() * gate.sigmoid()
        return x + self.to_residual(z), self.to_skip(z)


class WaveNet(nn.Module, Generic[N, R, S]):
    def __init__(self, levels: N = 11, residual: R = 4, skip: S = 6, depth: int = 3) -> None:
        self.embed = nn.Embedding(levels, residual)
        self.layers = [GatedLayer(residual, skip, 2**i) for i in range(depth)]
        self.head = nn.Sequential(nn.ReLU(), nn.Conv1d(skip, skip, 1), nn.ReLU(), nn.Conv1d(skip, levels, 1))

    def forward(self, samples: Index2D[Batch, Time, T]) -> Tensor3D[Batch, Time, N, T]:
        x = self.embed(samples).transpose(1, 2)
        total = 0
        for layer in self.layers:
            x, skip = layer(x)
            total = total + skip
        return self.head(total / math.sqrt(len(self.layers))).transpose(1, 2)

    def loss(self, samples: Index2D[Batch, Time]) -> Tensor0D[OwnedTape]:
        return nn.cross_entropy(self(samples.trace())[:, :-1], samples[:, 1:])


def main() -> None:
    print(WaveNet().loss(st.randint(rng, 0, 11, Batch(3), Time(13))).item())


if __name__ == "__main__":
    main()
