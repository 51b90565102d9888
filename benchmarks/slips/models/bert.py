"""BERT: segments, a padding mask, attention by einsum, a pooler, and a head for answer spans."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, Mask2D, Mul, Tape, Tensor2D, Tensor3D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Seq(Dim, varying=True): ...


class Vocab(Dim): ...


class Width(Dim): ...


class Heads(Dim): ...


class HeadWidth(Dim): ...


class Inner(Dim): ...


class Labels(Dim): ...


@dataclass
class Config:
    vocab: Vocab = Vocab(23)
    width: Width = Width(14)
    heads: Heads = Heads(4)
    head_width: HeadWidth = HeadWidth(5)
    inner: Inner = Inner(18)
    labels: Labels = Labels(6)
    layers: int = 2
    scale: float = 0.45


class SelfAttention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.heads, self.head_width, self.scale = cfg.heads, cfg.head_width, cfg.scale
        inner = cfg.heads * cfg.head_width
        self.query = nn.Linear(cfg.width, inner)
        self.key = nn.Linear(cfg.width, inner)
        self.value = nn.Linear(cfg.width, inner)
        self.dense = nn.Linear(inner, cfg.width)

    def split(
        self, x: Tensor3D[Batch, Seq, Mul[Heads, HeadWidth], T]
    ) -> Tensor4D[Batch, Heads, Seq, HeadWidth, T]:
        return x.reshape(x.shape[0], x.shape[1], self.heads, self.head_width).permute(0, 2, 1, 3)

    def forward(
        self, x: Tensor3D[Batch, Seq, Width, T], padding: Mask2D[Batch, Seq]
    ) -> Tensor3D[Batch, Seq, Width, T]:
        q, k, v = self.split(self.query(x)), self.split(self.key(x)), self.split(self.value(x))
        scores = st.einsum("bhqd,bhkd->bhqk", q, k) * self.scale
        weights = scores.masked_fill(padding[:, None, None, :], -1e9).softmax(-1)
        return self.dense(st.einsum("bhqk,bhkd->bqhd", weights, v).flatten(2))


class Layer(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.attention = SelfAttention(cfg)
        self.first_norm, self.second_norm = nn.LayerNorm(cfg.width), nn.LayerNorm(cfg.width)
        self.intermediate = nn.Linear(cfg.width, cfg.inner)
        self.activation = {"gelu": nn.GELU(), "relu": nn.ReLU()}["gelu"]
        self.output = nn.Linear(cfg.inner, cfg.width)

    def forward(
        self, x: Tensor3D[Batch, Seq, Width, T], padding: Mask2D[Batch, Seq]
    ) -> Tensor3D[Batch, Seq, Width, T]:
        x = self.first_norm(x + self.attention(x, padding))
        return self.second_norm(x + self.output(self.activation(self.intermediate(x))))


class Bert(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.words = nn.Embedding(cfg.vocab, cfg.width, padding_idx=0)
        self.segments = nn.Embedding(2, cfg.width)
        self.layers = [Layer(cfg) for _ in range(cfg.layers)]
        self.pooler = nn.Linear(cfg.width, cfg.width)
        self.classifier = nn.Linear(cfg.width, cfg.labels)
        self.spans = nn.Linear(cfg.width, 2)

    def forward(
        self, tokens: Index2D[Batch, Seq, T], segments: Index2D[Batch, Seq, T]
    ) -> tuple[Tensor2D[Batch, Labels, T], Tensor2D[Batch, Seq, T], Tensor2D[Batch, Seq, T]]:
        x = self.words(tokens) + self.segments(segments)
        for layer in self.layers:
            x = layer(x, tokens == 0)
        start, end = self.spans(x).split(1, axis=-1)
        return self.classifier(self.pooler(x[:, 0]).tanh()), start.squeeze(-1), end.squeeze(-1)


def main() -> None:
    cfg = Config()
    tokens, segments = st.randint(rng, 0, 5, Batch(3), Seq(7)), st.randint(rng, 0, 2, Batch(3), Seq(7))
    answers = st.randint(rng, 0, 6, Batch(3))
    for logits in Bert(cfg)(tokens.trace(), segments.trace()):
        print(nn.cross_entropy(logits, answers).item())


if __name__ == "__main__":
    main()
