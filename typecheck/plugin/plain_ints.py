"""Sizes that no type carries: plain ints, configurations and code without annotations."""

# mypy: allow-untyped-defs, allow-untyped-calls

import argparse
import json
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import shapetape as st
from shapetape import Tensor2D, nn
from shapetape.data import DataLoader

WIDTH = 8
rng = np.random.default_rng(0)


@dataclass
class Config:
    width: int = 8
    heads: int = 2
    hidden: int = 12


def constants() -> None:
    hidden = 2 * WIDTH
    nn.Linear(WIDTH, hidden)(st.ones(9))  # rejected: input features differ (9 vs 8)
    nn.Linear(4, hidden) >> nn.Linear(17, 2)  # rejected statically: layer 1 (Linear): linear: input features


def for_every_value(cfg: Config, a: int, b: int, x: Tensor2D[int, int]) -> None:
    nn.Linear(a, 4 * a) >> nn.Linear(a, a)  # rejected statically: input features differ (4 * a vs a)
    nn.Linear(a, a + 1) >> nn.Linear(a, a)  # rejected statically: (a + 1 vs a)
    nn.Linear(a, a // 2) >> nn.Linear(a, a)  # rejected statically: (a // 2 vs a)
    # rejected statically: (2 * cfg.width vs cfg.width)
    nn.Linear(4, 2 * cfg.width) >> nn.Linear(cfg.width, 4)
    nn.Linear(a, b) >> nn.Linear(a, b)
    nn.Linear(a, a + b) >> nn.Linear(a, 1)
    rows, columns = x.shape
    x.reshape(rows, columns + 1)  # rejected statically: element counts differ
    st.reveal_shape(nn.Linear(columns, 2 * a)(x))  # notes: Revealed shape is (rows, 2 * a)


def at_the_defaults(cfg: Config, wide: bool) -> None:
    nn.Linear(4, cfg.hidden) >> nn.Linear(cfg.width, 4)  # rejected statically: (4, 8), at the defaults
    if wide:
        nn.Linear(4, cfg.hidden) >> nn.Linear(cfg.width, 4)


def settings(kernel: int) -> None:
    x = st.ones(1, 2, 8)
    x + nn.Conv1d(2, 2, 2 * kernel + 1, padding=kernel)(x)
    x + nn.Conv1d(2, 2, 2 * kernel, padding=kernel)(x)  # rejected statically: (8 vs 9)


class Wrong(nn.Module):
    def __init__(self, width, heads):
        self.heads = heads
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def chained(self, x):
        # rejected statically: input (..., 2 * width), weight (width, width)
        return self.down(self.up(x).relu())

    def residual(self, x):
        return x + self.up(x)  # rejected statically: sizes differ at axis -1 (width vs 2 * width)

    def merged(self, x):
        batch, seq, width = x.shape
        y = x.reshape(batch, seq, self.heads, width // self.heads).transpose(1, 2)
        return y.reshape(batch, seq, width)  # rejected statically: axis seq would be reordered

    def unpacked(self, x):
        batch, _ = x.reshape(-1, 2, 2).shape  # rejected statically: has 3 axes, not 2
        return batch


class Attention(nn.Module):
    def __init__(self, cfg):
        self.heads = cfg.heads
        self.qkv, self.out = nn.Linear(cfg.width, 3 * cfg.width), nn.Linear(cfg.width, cfg.hidden)

    def split(self, x):
        return x.reshape(*x.shape[:-1], self.heads, -1).transpose(-3, -2)

    def forward(self, x):
        q, k, v = map(self.split, self.qkv(x).chunk(3, axis=-1))
        return self.out(((q @ k.transpose()).softmax(-1) @ v).transpose(-3, -2).flatten(-2))


def mlp(sizes):
    layers: list[nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def squared(x):
    return x @ x


def from_each_configuration() -> None:
    x = st.ones(2, 5, 8)
    st.reveal_shape(Attention(Config())(x))  # notes: Revealed shape is (2, 5, 12)
    Attention(Config(width=6))(x)  # rejected: input features differ (8 vs 6)

    parser = argparse.ArgumentParser()
    parser.add_argument("--width", type=int, default=8)
    parser.add_argument("-H", "--heads", type=int, default=4)
    parser.add_argument("--hidden", type=int, default=3)
    st.reveal_shape(Attention(parser.parse_args(["--hidden", "7"]))(x))  # notes: Revealed shape is (2, 5, 7)

    sizes = json.loads('{"layers": [8, 4, 3]}')["layers"]
    st.reveal_shape(mlp(sizes)(x))  # notes: Revealed shape is (2, 5, 3)
    mlp(sizes[1:])(x)  # rejected: layer 0 (Linear): linear: input features differ (8 vs 4)


def blame() -> None:
    squared(st.ones(3, 3))
    squared(st.ones(3, 4))  # rejected: inner dimensions differ: (3, 4) @ (3, 4)


def through_data_and_loops() -> None:
    features = rng.normal(size=(10, 4)).astype(np.float32)
    model = mlp([4, 6, 1])
    for _ in range(2):
        for x, y in DataLoader((features, features.sum(axis=1)), batch_size=5):
            nn.mse_loss(model(x).squeeze(-1), y)
            nn.mse_loss(model(x), y)  # rejected: shapes differ in rank: (Batch, 1) and (Batch,)
    steps = [model(st.tensor(row)) for row in features]
    st.reveal_shape(st.stack(steps))  # notes: Revealed shape is (10, 1)


constants()
from_each_configuration()
blame()
through_data_and_loops()


class Cached(nn.Module):
    """Edited and tied tensors keep their sizes, although nothing here builds this model."""

    def __init__(self, width):
        self.keys, self.weight = st.zeros(8, width), nn.Linear(2 * width, 3).weight

    def store(self, key, other):
        self.keys[0] = key
        other.weight = self.weight

    def forward(self):
        return nn.linear(self.keys, self.weight)  # rejected statically: input features differ
