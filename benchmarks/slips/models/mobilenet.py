"""MobileNet V3's inverted residuals: depthwise convolutions with squeeze and excitation."""

from typing import Generic, TypeVar
from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Tape, Tensor2D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class SqueezeExcite(nn.Module, Generic[C]):
    def __init__(self, channels: C, reduction: int = 4) -> None:
        self.squeeze = nn.Linear(channels, channels // reduction)
        self.excite = nn.Linear(channels // reduction, channels)

    def forward(self, x: Tensor4D[Batch, C, H, W, T]) -> Tensor4D[Batch, C, H, W, T]:
        gate = self.excite(self.squeeze(x.mean(axis=(2, 3))).relu()).sigmoid()
        return x * gate.unsqueeze(-1).unsqueeze(-1)


class InvertedResidual(nn.Module, Generic[C, D]):
    def __init__(self, inputs: C, outputs: D, kernel: int = 3, expansion: int = 2) -> None:
        hidden = inputs * expansion
        self.residual = inputs == outputs
        self.expand = nn.Conv2d(inputs, hidden, 1) >> nn.BatchNorm2d(hidden) >> nn.SiLU()
        self.depthwise = nn.Conv2d(hidden, hidden, kernel, padding=kernel // 2, groups=hidden)
        self.attend = SqueezeExcite(hidden)
        self.project = nn.Conv2d(hidden, outputs, 1) >> nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor4D[Batch, C, H, W, T]) -> Tensor4D[Batch, D, H, W, T]:
        y = self.project(self.attend(self.depthwise(self.expand(x)).silu()))
        if self.residual:
            return x + y
        return y


class MobileNet(nn.Module, Generic[N]):
    def __init__(self, classes: N = 9) -> None:
        self.features = nn.Sequential(
            nn.Conv2d(3, 6, 3, stride=2, padding=1),
            InvertedResidual(6, 6),
            InvertedResidual(6, 10, kernel=5),
            nn.AvgPool2d(2),
            InvertedResidual(10, 14),
        )
        self.classifier = nn.Sequential(
            nn.Flatten(), nn.Linear(14 * 2 * 3, 11), nn.SiLU(), nn.Linear(11, classes)
        )

    def forward(self, images: Tensor4D[Batch, L[3], L[8], L[12], T]) -> Tensor2D[Batch, N, T]:
        return self.classifier(self.features(images))


def main() -> None:
    logits = MobileNet()(st.randn(rng, Batch(5), 3, 8, 12).trace())
    print(nn.cross_entropy(logits, st.randint(rng, 0, 9, Batch(5))).item())


if __name__ == "__main__":
    main()
