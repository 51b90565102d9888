"""A denoising diffusion U-Net: a time embedding, a list of skips, and the noise schedule."""

from dataclasses import dataclass
from typing import Generic, TypeVar
from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Index1D, Mul, OwnedTape, Tape, Tensor0D, Tensor2D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Colors(Dim): ...


class Base(Dim): ...


class Time(Dim): ...


@dataclass
class Config:
    colors: Colors = Colors(3)
    base: Base = Base(6)
    time: Time = Time(10)
    steps: int = 20


def sinusoids(steps: Index1D[Batch], half: N) -> Tensor2D[Batch, Mul[L[2], N]]:
    speeds = (st.arange(half).to("float32") * (-4.0 / half)).exp()
    angles = st.outer(steps.to("float32"), speeds)
    return st.concat([angles.sin(), angles.cos()], axis=-1)


class ResBlock(nn.Module, Generic[C, D]):
    def __init__(self, inputs: C, outputs: D, time: Time) -> None:
        self.norm = nn.GroupNorm(2, inputs)
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.film = nn.Linear(time, 2 * outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(
        self, x: Tensor4D[Batch, C, H, W, T], time: Tensor2D[Batch, Time, T]
    ) -> Tensor4D[Batch, D, H, W, T]:
        h = self.first(self.norm(x).silu())
        scale, shift = self.film(time)[:, :, None, None].chunk(2, axis=1)
        return self.second((h * (1 + scale) + shift).silu()) + self.skip(x)


class UNet(nn.Module):
    def __init__(self, cfg: Config) -> None:
        base = cfg.base
        self.base = base
        self.time_mlp = nn.Sequential(nn.Linear(2 * base, cfg.time), nn.SiLU(), nn.Linear(cfg.time, cfg.time))
        self.stem = nn.Conv2d(cfg.colors, base, 3, padding=1)
        self.downs = [ResBlock(base, base, cfg.time), ResBlock(base, 2 * base, cfg.time)]
        self.middle = ResBlock(2 * base, 2 * base, cfg.time)
        self.ups = [ResBlock(4 * base, base, cfg.time), ResBlock(2 * base, base, cfg.time)]
        self.out = nn.Conv2d(base, cfg.colors, 1)

    def forward(
        self, images: Tensor4D[Batch, Colors, L[8], L[4], T], steps: Index1D[Batch]
    ) -> Tensor4D[Batch, Colors, L[8], L[4], T]:
        time = self.time_mlp(sinusoids(steps, self.base).put_tape(images.tape))
        x = self.stem(images)
        skips = []
        for down in self.downs:
            x = down(x, time)
            skips.append(x)
            x = nn.avg_pool2d(x, 2)
        x = self.middle(x, time)
        for up in self.ups:
            x = up(st.concat([nn.interpolate(x, scale_factor=2), skips.pop()], axis=1), time)
        return self.out(x)


def noise_loss(model: UNet, images: Tensor4D[Batch, Colors, L[8], L[4]], cfg: Config) -> Tensor0D[OwnedTape]:
    kept = (1 - st.linspace(1e-4, 0.2, cfg.steps)).log().cumsum(0).exp()
    steps = st.randint(rng, 0, cfg.steps, images.shape[0])
    signal = kept[steps].reshape(-1, 1, 1, 1)
    noise = st.randn(rng, *images.shape)
    noisy = signal.sqrt() * images + (1 - signal).sqrt() * noise
    return nn.mse_loss(model(noisy.trace(), steps), noise)


def main() -> None:
    cfg = Config()
    print(noise_loss(UNet(cfg), st.randn(rng, Batch(5), cfg.colors, 8, 4), cfg).item())


if __name__ == "__main__":
    main()
