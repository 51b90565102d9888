"""MLP-Mixer: one MLP across patches and another across channels."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index1D, Tape, Tensor2D, Tensor3D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Colors(Dim): ...


class Patches(Dim): ...


class Width(Dim): ...


class TokenHidden(Dim): ...


class ChannelHidden(Dim): ...


class Classes(Dim): ...


@dataclass
class Config:
    colors: Colors = Colors(3)
    patches: Patches = Patches(6)
    width: Width = Width(10)
    token_hidden: TokenHidden = TokenHidden(7)
    channel_hidden: ChannelHidden = ChannelHidden(13)
    classes: Classes = Classes(5)
    depth: int = 2
    drop: float = 0.0


class MixerBlock(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.token_norm = nn.LayerNorm(cfg.width)
        self.token_mix = nn.Sequential(
            nn.Linear(cfg.patches, cfg.token_hidden),
            nn.GELU(),
            nn.Dropout(cfg.drop),
            nn.Linear(cfg.token_hidden, cfg.patches),
        )
        self.channel_norm = nn.LayerNorm(cfg.width)
        self.channel_mix = nn.Sequential(
            nn.Linear(cfg.width, cfg.channel_hidden),
            nn.GELU(),
            nn.Dropout(cfg.drop),
            nn.Linear(cfg.channel_hidden, cfg.width),
        )

    def forward(self, x: Tensor3D[Batch, Patches, Width, T]) -> Tensor3D[Batch, Patches, Width, T]:
        x = x + self.token_mix(self.token_norm(x).transpose(1, 2)).transpose(1, 2)
        return x + self.channel_mix(self.channel_norm(x))


class Mixer(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.embed = nn.Linear(16 * cfg.colors, cfg.width)
        self.blocks = [MixerBlock(cfg) for _ in range(cfg.depth)]
        self.norm = nn.LayerNorm(cfg.width)
        self.head = nn.Linear(cfg.width, cfg.classes)

    def forward(self, images: Tensor4D[Batch, Colors, int, int, T]) -> Tensor2D[Batch, Classes, T]:
        x = self.embed(images.rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x).mean(axis=1))


def accuracy(logits: Tensor2D[Batch, Classes], labels: Index1D[Batch]) -> float:
    return (logits.argmax(axis=1) == labels).to("float32").mean().item()


def main() -> None:
    cfg = Config()
    images, labels = st.randn(rng, Batch(4), cfg.colors, 8, 12), st.randint(rng, 0, cfg.classes, Batch(4))
    logits = Mixer(cfg)(images.trace())
    print(nn.cross_entropy(logits, labels).item(), accuracy(logits.detach(), labels))


if __name__ == "__main__":
    main()
