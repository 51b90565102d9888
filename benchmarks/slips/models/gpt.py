"""GPT-2 with its attention written out, a causal mask in a buffer, tied weights and greedy decoding."""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, Tape, Tensor3D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Seq(Dim, varying=True): ...


class Vocab(Dim): ...


class Context(Dim): ...


class Width(Dim): ...


class Heads(Dim): ...


@dataclass
class Config:
    vocab: Vocab = Vocab(17)
    context: Context = Context(11)
    width: Width = Width(12)
    heads: Heads = Heads(3)
    layers: int = 2


class CausalAttention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.heads = cfg.heads
        self.qkv = nn.Linear(cfg.width, 3 * cfg.width)
        self.proj = nn.Linear(cfg.width, cfg.width)
        self.register_buffer("visible", st.ones(cfg.context, cfg.context).tril())

    def forward(self, x: Tensor3D[Batch, Seq, Width, T]) -> Tensor3D[Batch, Seq, Width, T]:
        b, t, c = x.shape
        q, k, v = self.qkv(x).chunk(3, axis=2)
        q = q.reshape(b, t, self.heads, c // self.heads).transpose(1, 2)
        k = k.reshape(b, t, self.heads, c // self.heads).transpose(1, 2)
        v = v.reshape(b, t, self.heads, c // self.heads).transpose(1, 2)
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.shape[-1])
        scores = scores.masked_fill(self.visible[:t, :t] == 0, float("-inf"))
        y = scores.softmax(-1) @ v
        return self.proj(y.transpose(1, 2).reshape(b, t, c))


class Block(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(cfg.width)
        self.attn = CausalAttention(cfg)
        self.ln_2 = nn.LayerNorm(cfg.width)
        self.fc = nn.Linear(cfg.width, 4 * cfg.width)
        self.out = nn.Linear(4 * cfg.width, cfg.width)

    def forward(self, x: Tensor3D[Batch, Seq, Width, T]) -> Tensor3D[Batch, Seq, Width, T]:
        x = x + self.attn(self.ln_1(x))
        return x + self.out(self.fc(self.ln_2(x)).gelu())


class GPT(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.wte = nn.Embedding(cfg.vocab, cfg.width)
        self.wpe = nn.Embedding(cfg.context, cfg.width)
        self.blocks = nn.Sequential(*[Block(cfg) for _ in range(cfg.layers)])
        self.ln_f = nn.LayerNorm(cfg.width)
        self.lm_head = nn.Linear(cfg.width, cfg.vocab, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, tokens: Index2D[Batch, Seq, T]) -> Tensor3D[Batch, Seq, Vocab, T]:
        places = st.arange(tokens.shape[1]).put_tape(tokens.tape)
        x = self.wte(tokens) + self.wpe(places)
        return self.lm_head(self.ln_f(self.blocks(x)))

    def generate(self, tokens: Index2D[Batch, int], count: int) -> Index2D[Batch, int]:
        for _ in range(count):
            chosen = self(tokens)[:, -1, :].argmax(axis=-1, keepdims=True)
            tokens = st.concat([tokens, chosen], axis=1)
        return tokens


def main() -> None:
    cfg = Config()
    model = GPT(cfg)
    tokens = st.randint(rng, 0, cfg.vocab, Batch(2), Seq(7))
    print(nn.cross_entropy(model(tokens.trace()), tokens.roll(-1, axis=1)).item())
    print(model.generate(tokens, 2).tolist())


if __name__ == "__main__":
    main()
