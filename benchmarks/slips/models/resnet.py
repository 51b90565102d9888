"""A bottleneck ResNet, with a projection or the identity on each shortcut, and a new head for fine-tuning."""

from typing import Generic, TypeVar
from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Mul, Tape, Tensor2D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
C = TypeVar("C", bound=int)
P = TypeVar("P", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Bottleneck(nn.Module, Generic[C, P]):
    def __init__(self, inputs: C, planes: P, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, planes, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(planes)
        self.conv2 = nn.Conv2d(planes, planes, 3, stride=stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(planes)
        self.conv3 = nn.Conv2d(planes, 4 * planes, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(4 * planes)
        self.shortcut = nn.Identity()
        if stride != 1 or inputs != 4 * planes:
            self.shortcut = nn.Sequential(
                nn.Conv2d(inputs, 4 * planes, 1, stride=stride, bias=False), nn.BatchNorm2d(4 * planes)
            )

    def forward(self, x: Tensor4D[Batch, C, int, int, T]) -> Tensor4D[Batch, Mul[L[4], P], int, int, T]:
        out = self.bn1(self.conv1(x)).relu()
        out = self.bn2(self.conv2(out)).relu()
        out = self.bn3(self.conv3(out))
        out += self.shortcut(x)
        return out.relu()


class ResNet(nn.Module, Generic[C, N]):
    def __init__(self, base: C = 5, classes: N = 7, blocks: int = 2) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, base, 3, padding=1), nn.BatchNorm2d(base), nn.ReLU(), nn.MaxPool2d(2)
        )
        layers = [Bottleneck(base, base)]
        for _ in range(blocks - 1):
            layers.append(Bottleneck(4 * base, base))
        self.layer1 = nn.Sequential(*layers)
        self.layer2 = nn.Sequential(Bottleneck(4 * base, 2 * base, stride=2), Bottleneck(8 * base, 2 * base))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(8 * base, classes)

    def features(self, x: Tensor4D[Batch, L[3], int, int, T]) -> Tensor2D[Batch, Mul[L[8], C], T]:
        return self.pool(self.layer2(self.layer1(self.stem(x)))).flatten(1)

    def forward(self, x: Tensor4D[Batch, L[3], int, int, T]) -> Tensor2D[Batch, N, T]:
        return self.fc(self.features(x))


def main() -> None:
    model, images = ResNet(), st.randn(rng, Batch(2), 3, 8, 12)
    print(nn.cross_entropy(model(images.trace()), st.randint(rng, 0, 7, Batch(2))).item())
    model.fc = nn.Linear(model.fc.in_features, 4)
    print(nn.mse_loss(model(images.trace()), st.ones(Batch(2), 4)).item())


if __name__ == "__main__":
    main()
