"""Correct code that an interpreter could take for wrong, if it assumed more than it knows."""

# mypy: allow-untyped-defs, allow-untyped-calls

import contextlib
import os
import random
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import shapetape as st
from shapetape import nn

rng = np.random.default_rng(0)
SETTINGS = {"width": 4}
scale: st.Tensor = st.ones(3)


def unknown(value):
    """`value`, by a way that is not followed."""
    return eval("value")


def guarded(x, y, is_alike):
    if is_alike:
        return x + y
    return x


def guarded_by_a_return(x, y, differs):
    if differs:
        return x
    return x + y


guarded(st.ones(2), st.ones(3), unknown(False))
guarded_by_a_return(st.ones(2), st.ones(3), unknown(True))

with contextlib.suppress(st.ShapeError):
    st.ones(SETTINGS["width"]) + st.ones(3)
try:
    st.ones(SETTINGS["width"]) + st.ones(3)
except st.ShapeError:
    SETTINGS["failed"] = 1


def reconfigure():
    global scale
    SETTINGS["width"] = 5
    scale = st.ones(5)


def use_new_settings(x):
    return st.ones(SETTINGS["width"]) + st.ones(5) + scale + x


reconfigure()
use_new_settings(1)


def pyramid(x, depth):
    skips = []
    for _ in range(depth):
        skips.append(x)
        x = nn.max_pool2d(x, 2)
    for _ in range(depth):
        x = nn.interpolate(x, scale_factor=2) + skips.pop()
    return x


def tower(sizes, x):
    for layer in [nn.Linear(a, b) for a, b in pairwise(sizes)]:
        x = layer(x)
    return nn.Linear(2, 1)(x)


def alternating(depth, x):
    def layer(before, after):
        return nn.Linear(before, after)

    layers = []
    for _ in range(depth):
        layers.append(layer(3, 6))
        layers.append(layer(6, 3))
    return nn.Sequential(*layers)(x)


def with_previous(x, steps):
    previous = st.zeros(7)
    for step in range(steps):
        if step > 0:
            x = x + previous
        previous = x
    return x


pyramid(st.ones(1, 1, 8, 8), unknown(2))
tower(unknown([5, 4, 2]), st.ones(5))
alternating(unknown(2), st.ones(3))
with_previous(st.ones(3), unknown(2))

sizes = [3, 2]
random.Random(1).shuffle(sizes)
st.ones(*sizes) @ st.ones(sizes[1])
aliased = [2]
unknown(aliased).append(3)
st.ones(*aliased) @ st.ones(3)


@dataclass
class Config:
    width: int = 4
    vocab: int = -1
    classes: int = 2
    extra: int = 0


class Cached(nn.Module):
    def __init__(self, cfg: Config):
        self.table = nn.Embedding(cfg.vocab, cfg.width)
        self.mix = nn.Linear(cfg.width + cfg.extra, cfg.width)
        self.head = nn.Linear(cfg.width, cfg.classes)
        self.keys = st.zeros(0)

    def start(self, batch):
        self.keys = st.zeros(batch, 0, self.table.embedding_dim)

    def forward(self, tokens):
        x = self.mix(self.table(tokens))
        self.keys = st.concat([self.keys, x], axis=1)
        return self.head(self.keys) + st.zeros(3)


config = Config(vocab=5)
config.classes = 3
cached = Cached(config)
cached.start(2)
for _ in range(3):
    cached(st.zeros(2, 1, dtype="int64"))


class Switching(nn.Module):
    def __init__(self, width, doubles):
        self.doubles = doubles
        self.layer = nn.Linear(2 * width, 1) if doubles else nn.Linear(width, 1)

    def forward(self, x):
        if not self.training:
            return self.layer(x.squeeze(0))
        return self.layer(st.concat([x, x], axis=-1) if self.doubles else x)


Switching(3, "UNSET" not in os.environ)(st.ones(2, 3))


def stretches(gate, x):
    return nn.Linear(1, 1)(gate) + (gate * x).sum() + nn.Linear(6, 1)(x)


def takes_a_shape(shape):
    return st.zeros(shape).transpose(0, 1) + st.ones(shape).transpose(0, 1)


def may_be_an_array(images):
    return images.transpose().repeat(2).reshape(-1, 1) - images.reshape(-1)


def shifted(scores):
    batch, rows, columns = scores.shape
    padded = scores.pad((1, 0)).reshape(batch, columns + 1, rows)
    return padded[:, 1:].reshape(batch, rows, columns)


def one_step(x):
    batch, _, seq, width = x.shape
    return x.reshape(batch, seq, -1, width)


def halved(x, depth):
    return x if depth == 0 else halved(x[::2], depth - 1)


stretches(st.ones(2, 1), st.ones(2, 6))
takes_a_shape((2, 3))
may_be_an_array(np.ones((2, 3)))
shifted(st.ones(2, 3, 5))
one_step(st.ones(2, 1, 3, 4))
halved(st.ones(8), unknown(2)) + st.ones(2)
halved(st.ones(8), 3) + st.ones(5)
