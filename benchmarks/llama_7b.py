"""Training a Llama of 7 billion parameters, as a script to give to `shapetape dry-run`."""

import argparse
from typing import Any

import numpy as np

import shapetape as st
from shapetape import nn, optim

VOCABULARY, WIDTH, HIDDEN, HEADS, DEPTH, LENGTH = 32_000, 4096, 11_008, 32, 32, 2048


def rotated(x: Any, angles: Any) -> Any:
    """Rotary positions."""
    first, second = x.chunk(2, axis=-1)
    cos, sin = angles.cos(), angles.sin()
    return st.concat(first * cos - second * sin, second * cos + first * sin, axis=-1)


class Block(nn.Module):
    """Causal attention and a gated feed-forward network."""

    def __init__(self) -> None:
        self.attention_norm, self.feed_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Any, angles: Any) -> Any:
        h = self.attention_norm(x)
        q, k, v = (f(h).reshape(*x.shape[:2], HEADS, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = nn.attention(rotated(q, angles), rotated(k, angles), v, causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.feed_norm(x)
        return x + self.down(self.gate(h).silu() * self.up(h))


class Llama(nn.Module):
    """The sizes are those of Llama 2 7B."""

    def __init__(self) -> None:
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = [Block() for _ in range(DEPTH)]
        self.norm = nn.RMSNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        rates = st.logspace(0, -4, WIDTH // HEADS // 2)
        self._angles = st.outer(st.arange(LENGTH, dtype="float32"), rates)

    def forward(self, tokens: Any) -> Any:
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, self._angles)
        return self.head(self.norm(x))


def main() -> None:
    """Train on random tokens."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1)
    rng, model = np.random.default_rng(0), Llama().to("cuda")
    optimizer = optim.AdamW(model, lr=3e-4)
    for step in range(parser.parse_args().steps):
        tokens = st.randint(rng, 0, VOCABULARY, 1, LENGTH + 1, device="cuda")
        loss = nn.cross_entropy(model(tokens[:, :-1].trace()), tokens[:, 1:])
        gradients = loss.backward(wrt=model)
        optim.clip_grad_norm_(gradients, model, 1.0)
        optimizer.step(gradients)
        if (step + 1) % 1000 == 0:
            print(f"step {step + 1}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
