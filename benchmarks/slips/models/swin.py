"""A Swin transformer stage: attention within shifted windows, then patch merging."""

from typing import Generic, TypeVar
from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Mul, Tape, Tensor2D, Tensor3D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
C = TypeVar("C", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class WindowAttention(nn.Module, Generic[C]):
    def __init__(self, width: C, heads: int = 2) -> None:
        self.heads = heads
        self.qkv = nn.Linear(width, width * 3)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor3D[N, H, C, T]) -> Tensor3D[N, H, C, T]:
        windows, cells, width = x.shape
        qkv = self.qkv(x).reshape(windows, cells, 3, self.heads, width // self.heads).permute(2, 0, 3, 1, 4)
        q, k, v = qkv[0], qkv[1], qkv[2]
        weights = (q @ k.transpose(-2, -1)).softmax(-1)
        return self.proj((weights @ v).transpose(1, 2).reshape(windows, cells, width))


class SwinBlock(nn.Module, Generic[C]):
    def __init__(self, width: C, window: int = 2, shift: int = 0) -> None:
        self.window, self.shift = window, shift
        self.norm = nn.LayerNorm(width)
        self.attention = WindowAttention(width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor4D[Batch, H, W, C, T]) -> Tensor4D[Batch, H, W, C, T]:
        b, h, w, c = x.shape
        size = self.window
        shifted = self.norm(x).roll((-self.shift, -self.shift), axis=(1, 2))
        windows = shifted.reshape(b, h // size, size, w // size, size, c).permute(0, 1, 3, 2, 4, 5)
        attended = self.attention(windows.reshape(-1, size * size, c))
        joined = attended.reshape(b, h // size, w // size, size, size, c).permute(0, 1, 3, 2, 4, 5)
        x = x + joined.reshape(b, h, w, c).roll((self.shift, self.shift), axis=(1, 2))
        return x + self.mlp(x)


class PatchMerging(nn.Module, Generic[C]):
    def __init__(self, width: C) -> None:
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(
        self, x: Tensor4D[Batch, Mul[L[2], H], Mul[L[2], W], C, T]
    ) -> Tensor4D[Batch, H, W, Mul[L[2], C], T]:
        corners = [x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]]
        return self.reduction(self.norm(st.concat(corners, axis=-1)))


class Swin(nn.Module, Generic[C, N]):
    def __init__(self, width: C = 10, classes: N = 7) -> None:
        self.patches = nn.Conv2d(3, width, 2, stride=2)
        self.stage = nn.Sequential(SwinBlock(width), SwinBlock(width, shift=1))
        self.merge = PatchMerging(width)
        self.head = nn.Linear(2 * width, classes)

    def forward(self, images: Tensor4D[Batch, L[3], L[8], L[12], T]) -> Tensor2D[Batch, N, T]:
        x = self.patches(images).permute(0, 2, 3, 1)
        x = self.merge(self.stage(x))
        return self.head(x.mean(axis=(1, 2)))


def main() -> None:
    logits = Swin()(st.randn(rng, Batch(5), 3, 8, 12).trace())
    print(nn.cross_entropy(logits, st.randint(rng, 0, 7, Batch(5))).item())


if __name__ == "__main__":
    main()
