"""Ten more kinds of model: their sizes and data. Images and sounds are channels first.

Their first weights are those of `with_shapetape_models`, under its names and in PyTorch's layouts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.speed.workloads import Weights, Workload, normal


class Model(Workload):
    """Trained with Adam, unless it says otherwise."""

    def weights(self, rng: np.random.Generator) -> Weights:
        from benchmarks.speed.with_shapetape_models import built

        return {name: np.array(x.numpy()) for name, x in built(self).state_dict().items()}


@dataclass(frozen=True)
class Text(Model):
    """Predicts a token at each position."""

    length: int
    vocabulary: int
    width: int

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [rng.integers(self.vocabulary, size=(self.batch, self.length)) for _ in range(2)]


class Recurrent(Text):
    """An embedding, two LSTM layers and a linear head."""


@dataclass(frozen=True)
class Llama(Text):
    """One block with RMS norms, rotary positions, grouped-query attention and SwiGLU."""

    heads: int
    key_heads: int
    hidden: int

    def rotation(self) -> list[NDArray[np.float32]]:
        """The cosine and sine for each position and each pair of features."""
        pairs = self.width // self.heads // 2
        angles = np.outer(np.arange(self.length), 10000.0 ** (-np.arange(pairs) / pairs))
        return [function(angles).astype(np.float32) for function in (np.cos, np.sin)]


@dataclass(frozen=True)
class Pictures(Model):
    """Classifies colour images."""

    side: int
    widths: tuple[int, ...]
    classes: int

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [normal(rng, self.batch, 3, self.side, self.side), rng.integers(self.classes, size=self.batch)]


class MobileNet(Pictures):
    """A stem of stride 2 and inverted residuals, as in version 2. A block that widens has stride 2."""

    expansion = 6


class ResNet(Pictures):
    """A stem and basic blocks with batch norm. A block that widens has stride 2."""


class UNet(Pictures):
    """Two convolutions with group norm and SiLU at each level, and a class for each pixel."""

    groups = 4

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [super().data(rng)[0], rng.integers(self.classes, size=(self.batch, self.side, self.side))]


class Private(Pictures):
    """Convolutions of stride 2, as in private training: SGD on the mean of clipped per-example gradients."""

    clip = 1.0


@dataclass(frozen=True)
class Recommender(Model):
    """Scores an item for a user, from their rows and the mean of those in the user's `history`. SGD."""

    users: int
    items: int
    history: int
    width: int

    def batches(self, rng: np.random.Generator) -> list[list[NDArray[Any]]]:
        # Many, or the rows would stay in the cache.
        return [self.data(rng) for _ in range(9)]

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        users, items = (rng.integers(count, size=self.batch) for count in (self.users, self.items))
        history = rng.integers(self.items, size=(self.batch, self.history))
        return [users, items, history, 3 + normal(rng, self.batch, 1)]


@dataclass(frozen=True)
class GraphNetwork(Model):
    """Classifies `batch` nodes. Each layer adds a map of a node to one of its neighbours' weighted sum."""

    edges: int
    width: int
    layers: int
    classes: int

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        sources, targets = rng.integers(self.batch, size=(2, self.edges))
        weights = (1 / np.bincount(targets)[targets, None]).astype(np.float32)
        labels = rng.integers(self.classes, size=self.batch)
        return [normal(rng, self.batch, self.width), sources, targets, weights, labels]


@dataclass(frozen=True)
class WaveNet(Model):
    """Gated causal convolutions whose dilation doubles, with residual and skip paths; mean squared error."""

    length: int
    width: int
    layers: int

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [normal(rng, self.batch, 1, self.length) for _ in range(2)]


@dataclass(frozen=True)
class Poisson(Model):
    """Fits the Laplacian of a tanh network to a source term, at points of the plane, in float64."""

    width: int
    layers: int

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        points = rng.uniform(-1, 1, (self.batch, 2))
        return [points, np.sin(np.pi * points).prod(1)]


MODELS: dict[str, Model] = {
    "lstm": Recurrent(32, length=32, vocabulary=1000, width=256),
    "mobilenet": MobileNet(16, side=64, widths=(16, 24, 24, 32, 32, 64), classes=100),
    "resnet": ResNet(32, side=32, widths=(32, 32, 64, 128), classes=10),
    "unet": UNet(8, side=64, widths=(16, 32, 64), classes=4),
    "llama": Llama(4, length=256, vocabulary=512, width=256, heads=8, key_heads=2, hidden=688),
    "embeddings": Recommender(4096, users=200_000, items=100_000, history=20, width=64),
    "graph": GraphNetwork(10_000, edges=100_000, width=64, layers=3, classes=16),
    "wavenet": WaveNet(4, length=4096, width=32, layers=8),
    "poisson": Poisson(2048, width=64, layers=4),
    "per-example": Private(128, side=32, widths=(32, 64, 64), classes=10),
}
