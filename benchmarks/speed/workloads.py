"""The workloads: their sizes, and the weights and data that every contender starts from.

Weights have PyTorch's names and layouts. Images are channels first.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]

SGD_RATE = 1e-2
# Low enough that thousands of timed steps on one batch do not drive the gradients to zero.
ADAM_RATE = 1e-5


class Step(NamedTuple):
    """A contender's form of a workload."""

    # Does one step, and returns once the device has finished it.
    run: Callable[[], Any]
    # The number by which contenders are compared, from what `run` returned.
    loss: Callable[[Any], float]
    explain: Callable[[], str] = str


@dataclass(frozen=True)
class Workload:
    """One training step: forward, backward and update."""

    batch: int

    def weights(self, rng: np.random.Generator) -> Weights:
        """The parameters before the first step."""
        return {}

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        """The arguments of every step."""
        raise NotImplementedError

    def batches(self, rng: np.random.Generator) -> list[list[NDArray[Any]]]:
        """The arguments of each step in turn, round and round."""
        return [self.data(rng)]

    def operations(self) -> int:
        """The floating-point operations of the matrix products and convolutions in a step."""
        return 0

    def traffic(self) -> int:
        """The bytes that a step must move to and from main memory."""
        return 0


@dataclass(frozen=True)
class Dense(Workload):
    """Linear layers of these `widths`, counting the input."""

    widths: tuple[int, int, int, int]

    def weights(self, rng: np.random.Generator) -> Weights:
        weights: Weights = {}
        for name, (inputs, outputs) in zip(("first", "second", "head"), itertools.pairwise(self.widths)):
            weights |= layer(rng, name, outputs, inputs)
        return weights

    def operations(self) -> int:
        return _forward_and_back([self.batch * a * b for a, b in itertools.pairwise(self.widths)])


class Regression(Dense):
    """tanh, mean squared error and SGD."""

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [normal(rng, self.batch, self.widths[0]), normal(rng, self.batch, self.widths[-1])]


class Classification(Dense):
    """ReLU, cross-entropy and Adam."""

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [normal(rng, self.batch, self.widths[0]), rng.integers(self.widths[-1], size=self.batch)]


@dataclass(frozen=True)
class Convolutional(Workload):
    """Twice a padded 3 × 3 convolution, ReLU and 2 × 2 max-pooling; a linear layer, cross-entropy, Adam."""

    side: int
    channels: tuple[int, int]
    classes: int

    @property
    def features(self) -> int:
        """The inputs of the linear layer."""
        return self.channels[1] * (self.side // 4) ** 2

    def weights(self, rng: np.random.Generator) -> Weights:
        first, second = self.channels
        return (
            layer(rng, "first", first, 1, 3, 3)
            | layer(rng, "second", second, first, 3, 3)
            | layer(rng, "head", self.classes, self.features)
        )

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        images = normal(rng, self.batch, 1, self.side, self.side)
        return [images, rng.integers(self.classes, size=self.batch)]

    def operations(self) -> int:
        first, second = self.channels
        convolutions = [self.side**2 * 9 * first, (self.side // 2) ** 2 * 9 * first * second]
        return self.batch * _forward_and_back([*convolutions, self.features * self.classes])


@dataclass(frozen=True)
class Transformer(Workload):
    """Pre-norm blocks of causal attention and a GELU network; cross-entropy at every position, and Adam."""

    length: int
    vocabulary: int
    heads: int
    width: int
    hidden: int
    blocks: int = 2
    causal: bool = True

    def weights(self, rng: np.random.Generator) -> Weights:
        width = self.width
        weights = {
            "tokens.weight": normal(rng, self.vocabulary, width) / 2,
            "positions": normal(rng, self.length, width) / 2,
        }
        for block in (f"blocks.{number}" for number in range(self.blocks)):
            weights |= norm(f"{block}.attention_norm", width) | norm(f"{block}.network_norm", width)
            weights |= layer(rng, f"{block}.qkv", 3 * width, width)
            weights |= layer(rng, f"{block}.mix", width, width)
            weights |= layer(rng, f"{block}.up", self.hidden, width)
            weights |= layer(rng, f"{block}.down", width, self.hidden)
        return weights | norm("norm", width) | layer(rng, "head", self.vocabulary, width)

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [rng.integers(self.vocabulary, size=(self.batch, self.length)) for _ in range(2)]

    def operations(self) -> int:
        # Causal attention needs half of each of its two products.
        block = self.width * (4 * self.width + 2 * self.hidden + self.length)
        return 6 * self.batch * self.length * (self.blocks * block + self.width * self.vocabulary)


@dataclass(frozen=True)
class Encoder(Transformer):
    """Attention both ways, on batches of so many different `lengths`, from `shortest` up to `length`."""

    causal: bool = False
    shortest: int = 16
    lengths: int = 40

    def batches(self, rng: np.random.Generator) -> list[list[NDArray[Any]]]:
        lengths = rng.permutation(np.arange(self.shortest, self.length + 1))[: self.lengths]
        return [replace(self, length=int(length)).data(rng) for length in lengths]


class Chain(Workload):
    """The three gradients of `sum(tanh(a * b + c) * sigmoid(a))`, for vectors of `batch` elements."""

    def data(self, rng: np.random.Generator) -> list[NDArray[Any]]:
        return [normal(rng, self.batch) for _ in range(3)]

    def traffic(self) -> int:
        return 6 * 4 * self.batch


ROUND: dict[str, Workload] = {
    "tiny": Regression(16, (4, 32, 32, 2)),
    "mlp": Classification(128, (784, 512, 128, 10)),
    "cnn": Convolutional(64, side=28, channels=(16, 32), classes=10),
    "gpt": Transformer(16, length=64, vocabulary=256, heads=4, width=128, hidden=512),
    "chain": Chain(4_000_000),
}
ODD: dict[str, Workload] = {
    "tiny-odd": Regression(15, (5, 33, 27, 3)),
    "mlp-odd": Classification(90, (777, 333, 111, 27)),
    "cnn-odd": Convolutional(90, side=27, channels=(13, 27), classes=27),
    "gpt-odd": Transformer(15, length=61, vocabulary=27, heads=5, width=120, hidden=333),
    "chain-odd": Chain(3_999_997),
}
WORKLOADS = ROUND | ODD
CHANGING = {
    "lengths": Encoder(16, length=127, vocabulary=256, heads=4, width=128, hidden=512),
    "lengths-odd": Encoder(11, length=203, vocabulary=1001, heads=3, width=96, hidden=333, shortest=9),
}


def in_turn(step: Callable[..., Any], batches: Sequence[Sequence[Any]]) -> Callable[[], Any]:
    """What calls `step` on the next batch."""
    arguments = itertools.cycle(batches)
    return lambda: step(*next(arguments))


def fingerprint(arrays: Sequence[NDArray[Any]]) -> float:
    """What stands in for a loss where there is none: a number that depends on every element of each array."""
    return sum(weight * float(np.abs(x).mean(dtype=np.float64)) for weight, x in enumerate(arrays, 1))


def _forward_and_back(multiplications: Sequence[int]) -> int:
    """Each layer does three products of one size, but the first needs no gradient for its input."""
    return 2 * (3 * sum(multiplications) - multiplications[0])


def normal(rng: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    """Standard normal numbers."""
    return rng.standard_normal(shape, dtype=np.float32)


def layer(rng: np.random.Generator, name: str, outputs: int, *inputs: int) -> Weights:
    """The weight and bias of a linear layer or a convolution."""
    return {
        f"{name}.weight": normal(rng, outputs, *inputs) / math.sqrt(math.prod(inputs)),
        f"{name}.bias": normal(rng, outputs) / 100,
    }


def norm(name: str, width: int) -> Weights:
    """The weight and bias of a norm."""
    return {f"{name}.weight": np.ones(width, np.float32), f"{name}.bias": np.zeros(width, np.float32)}
