"""The normal and uniform distributions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapetape._tensor import Tensor, rand, randn, where
from shapetape.distributions._distribution import Distribution, Parameters, as_real, noise

LOG_TWO_PI = math.log(2 * math.pi)


class Normal(Distribution[Parameters]):
    """The bell curve about `loc`, whose standard deviation is `scale`.

    >>> round(st.distributions.Normal(st.zeros(2), 1.0).log_prob(st.ones(2)).sum().item(), 4)
    -2.8379
    """

    loc: Parameters
    scale: Parameters

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool = True) -> None:
        self.loc, self.scale = _, spread = self._take(validate_args, loc, scale)
        self._require(lambda: spread > 0, "the scale must be positive")

    @property
    def mean(self) -> Parameters:
        """`loc`."""
        return self.loc

    @property
    def stddev(self) -> Parameters:
        """`scale`."""
        return self.scale

    @property
    def variance(self: Normal[Any]) -> Parameters:
        """`scale` squared."""
        variance: Parameters = self.scale.square()
        return variance

    def _draw(self: Normal[Any], rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self.loc + self.scale * noise(randn, rng, shape, self.loc)

    def _log_prob(self: Normal[Any], value: Any) -> Any:
        return -0.5 * ((value - self.loc) / self.scale).square() - (self.scale.log() + LOG_TWO_PI / 2)

    def _entropy(self: Normal[Any]) -> Any:
        return self.scale.log() + (1 + LOG_TWO_PI) / 2

    def _divergence(self: Normal[Any], other: Any) -> Any:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return 0.5 * (ratio.square() + distance.square() - 1) - ratio.log()


class Uniform(Distribution[Parameters]):
    """Every number from `low` up to `high`, which is left out, alike."""

    low: Parameters
    high: Parameters

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool = True) -> None:
        self.low, self.high = first, last = self._take(validate_args, low, high)
        self._require(lambda: first < last, "low must be below high")

    @property
    def mean(self: Uniform[Any]) -> Parameters:
        """The middle."""
        mean: Parameters = (self.low + self.high) / 2
        return mean

    @property
    def variance(self: Uniform[Any]) -> Parameters:
        """A twelfth of the width squared."""
        variance: Parameters = (self.high - self.low).square() / 12
        return variance

    def _draw(self: Uniform[Any], rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        drawn = self.low + (self.high - self.low) * noise(rand, rng, shape, self.low)
        return where(drawn < self.high, drawn, self.low)  # Rounding may reach the end.

    def _log_prob(self: Uniform[Any], value: Any) -> Any:
        value = as_real(value, self.low)
        density = where((value < self.low) | (value >= self.high), -math.inf, -self._entropy())
        return where(value.isnan(), value, density)

    def _entropy(self: Uniform[Any]) -> Any:
        return (self.high - self.low).log()

    def _divergence(self: Uniform[Any], other: Any) -> Any:
        is_covered = (other.low <= self.low) & (self.high <= other.high)
        return where(is_covered, other._entropy() - self._entropy(), math.inf)
