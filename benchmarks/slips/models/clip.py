"""CLIP: an image tower with attention pooling, a text tower, and a contrastive loss."""

from dataclasses import dataclass
from typing import Literal as L
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, Tape, Tensor0D, Tensor2D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Seq(Dim, varying=True): ...


class Vocab(Dim): ...


class Filters(Dim): ...


class TextWidth(Dim): ...


class Joint(Dim): ...


@dataclass
class Config:
    vocab: Vocab = Vocab(21)
    filters: Filters = Filters(8)
    text_width: TextWidth = TextWidth(10)
    joint: Joint = Joint(7)
    temperature: float = 0.07


class ImageTower(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.stem = (
            nn.Conv2d(3, cfg.filters, 3, stride=2, padding=1) >> nn.GroupNorm(2, cfg.filters) >> nn.GELU()
        )
        self.pool = nn.MultiheadAttention(cfg.filters, 2)
        self.proj = nn.Linear(cfg.filters, cfg.joint)

    def forward(self, images: Tensor4D[Batch, L[3], L[6], L[6], T]) -> Tensor2D[Batch, Joint, T]:
        cells = self.stem(images).flatten(2).permute(2, 0, 1)
        pooled, _ = self.pool(cells.mean(axis=0, keepdims=True), cells, cells)
        return self.proj(pooled.squeeze(0))


class TextTower(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.embed = nn.Embedding(cfg.vocab, cfg.text_width)
        self.encoder = nn.TransformerEncoderLayer(cfg.text_width, 2, 12, dropout=0.0, batch_first=True)
        self.proj = nn.Parameter(st.randn(rng, cfg.text_width, cfg.joint))

    def forward(self, tokens: Index2D[Batch, Seq, T]) -> Tensor2D[Batch, Joint, T]:
        x = self.encoder(self.embed(tokens))
        present = (tokens != 0).to("float32").unsqueeze(-1)
        return ((x * present).sum(axis=1) / present.sum(axis=1)) @ self.proj


def unit(x: Tensor2D[Batch, N, T]) -> Tensor2D[Batch, N, T]:
    return x / x.norm(axis=-1, keepdims=True)


class Clip(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.visual, self.text = ImageTower(cfg), TextTower(cfg)
        self.temperature = cfg.temperature

    def forward(
        self, images: Tensor4D[Batch, L[3], L[6], L[6], T], tokens: Index2D[Batch, Seq, T]
    ) -> Tensor0D[T]:
        logits = unit(self.visual(images)) @ unit(self.text(tokens)).transpose() / self.temperature
        matches = st.arange(logits.shape[0])
        return (nn.cross_entropy(logits, matches) + nn.cross_entropy(logits.transpose(), matches)) / 2


def main() -> None:
    cfg = Config()
    images, tokens = st.randn(rng, Batch(4), 3, 6, 6), st.randint(rng, 0, cfg.vocab, Batch(4), Seq(5))
    print(Clip(cfg)(images.trace(), tokens.trace()).item())


if __name__ == "__main__":
    main()
