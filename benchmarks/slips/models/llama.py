"""A Llama decoder: rotary positions, grouped keys and values, SwiGLU and RMS norms."""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, OwnedTape, Tape, Tensor0D, Tensor3D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Seq(Dim, varying=True): ...


class Vocab(Dim): ...


class Width(Dim): ...


class Heads(Dim): ...


class Groups(Dim): ...


class HeadWidth(Dim): ...


class Hidden(Dim): ...


@dataclass(frozen=True)
class Config:
    vocab: Vocab = Vocab(19)
    width: Width = Width(20)
    heads: Heads = Heads(6)
    groups: Groups = Groups(2)
    head_width: HeadWidth = HeadWidth(8)
    hidden: Hidden = Hidden(28)
    layers: int = 2
    theta: float = 10000.0


def rotate(x: Tensor4D[Batch, N, Seq, HeadWidth, T], theta: float) -> Tensor4D[Batch, N, Seq, HeadWidth, T]:
    batch, heads, seq, width = x.shape
    half = width // 2
    speeds = (st.arange(half).to("float32") * (-math.log(theta) / half)).exp()
    angles = st.outer(st.arange(seq).to("float32"), speeds)
    pairs = x.reshape(batch, heads, seq, half, 2)
    even, odd = pairs[..., 0], pairs[..., 1]
    turned = st.stack(
        [even * angles.cos() - odd * angles.sin(), even * angles.sin() + odd * angles.cos()], axis=-1
    )
    return turned.reshape(batch, heads, seq, width)


class Attention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.wq = nn.Linear(cfg.width, cfg.heads * cfg.head_width, bias=False)
        self.wk = nn.Linear(cfg.width, cfg.groups * cfg.head_width, bias=False)
        self.wv = nn.Linear(cfg.width, cfg.groups * cfg.head_width, bias=False)
        self.wo = nn.Linear(cfg.heads * cfg.head_width, cfg.width, bias=False)

    def forward(self, x: Tensor3D[Batch, Seq, Width, T]) -> Tensor3D[Batch, Seq, Width, T]:
        batch, seq, _ = x.shape
        cfg = self.cfg
        q = self.wq(x).reshape(batch, seq, cfg.heads, cfg.head_width).transpose(1, 2)
        k = self.wk(x).reshape(batch, seq, cfg.groups, cfg.head_width).transpose(1, 2)
        v = self.wv(x).reshape(batch, seq, cfg.groups, cfg.head_width).transpose(1, 2)
        mixed = nn.attention(rotate(q, cfg.theta), rotate(k, cfg.theta), v, causal=True)
        return self.wo(mixed.transpose(1, 2).reshape(batch, seq, -1))


class Block(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.attention_norm = nn.RMSNorm(cfg.width)
        self.attention = Attention(cfg)
        self.mlp_norm = nn.RMSNorm(cfg.width)
        self.gate = nn.Linear(cfg.width, cfg.hidden, bias=False)
        self.up = nn.Linear(cfg.width, cfg.hidden, bias=False)
        self.down = nn.Linear(cfg.hidden, cfg.width, bias=False)

    def forward(self, x: Tensor3D[Batch, Seq, Width, T]) -> Tensor3D[Batch, Seq, Width, T]:
        x = x + self.attention(self.attention_norm(x))
        h = self.mlp_norm(x)
        return x + self.down(self.gate(h).silu() * self.up(h))


class Llama(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.embed = nn.Embedding(cfg.vocab, cfg.width)
        self.blocks = [Block(cfg) for _ in range(cfg.layers)]
        self.norm = nn.RMSNorm(cfg.width)
        self.head = nn.Linear(cfg.width, cfg.vocab, bias=False)

    def forward(self, tokens: Index2D[Batch, Seq, T]) -> Tensor3D[Batch, Seq, Vocab, T]:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def next_token_loss(model: Llama, tokens: Index2D[Batch, Seq]) -> Tensor0D[OwnedTape]:
    return nn.cross_entropy(model(tokens[:, :-1].trace()), tokens[:, 1:])


def main() -> None:
    cfg = Config()
    print(next_token_loss(Llama(cfg), st.randint(rng, 0, cfg.vocab, Batch(3), Seq(8))).item())


if __name__ == "__main__":
    main()
