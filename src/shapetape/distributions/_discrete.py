"""Distributions over two outcomes, and over several."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from shapetape._devices.dtypes import FLOAT64
from shapetape._shapes.distributions import one_given
from shapetape._tensor import Tensor, rand, where
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional.layers import integers
from shapetape._tensor.functional.sampling import gumbel_noise
from shapetape._tensor.methods.gathering import checked
from shapetape._tensor.results import named
from shapetape.distributions._distribution import Distribution, Parameters, as_real, noise, times_log


class Bernoulli(Distribution[Parameters]):
    """1 with the probability `probs`, which is the sigmoid of `logits`, and otherwise 0. Give one of the two.

    `log_prob` also takes values between 0 and 1, as the pixels of an autoencoder are.
    """

    has_rsample = False

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool = True,
    ) -> None:
        (given,) = self._take(validate_args, one_given("Bernoulli", probs=probs, logits=logits))
        self._given, self._has_logits = given, probs is None
        if self._has_logits:
            self._require(lambda: ~given.isnan(), "the logits cannot be NaN")
        else:
            self._require(lambda: (given >= 0) & (given <= 1), "the probabilities must be in [0, 1]")

    @property
    def probs(self) -> Parameters:
        """The probability of 1."""
        probs: Parameters = self._given.sigmoid() if self._has_logits else self._given
        return probs

    @property
    def logits(self) -> Parameters:
        """The logarithm of the odds of 1."""
        logits: Parameters = self._given if self._has_logits else self._given.log() - (-self._given).log1p()
        return logits

    @property
    def mean(self) -> Parameters:
        """`probs`."""
        return self.probs

    @property
    def variance(self) -> Parameters:
        """`probs * (1 - probs)`."""
        variance: Parameters = operator.mul(*self._chances())
        return variance

    def _chances(self) -> tuple[Any, Any]:
        """The probabilities of 1 and of 0, each accurate where it is small."""
        given = self._given
        return (given.sigmoid(), (-given).sigmoid()) if self._has_logits else (given, 1 - given)

    def _logarithms(self) -> tuple[Any, Any]:
        given = self._given
        if self._has_logits:
            return given.log_sigmoid(), (-given).log_sigmoid()
        return given.log(), (-given).log1p()

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return converted(noise(rand, rng, shape, self._given, FLOAT64) < self.probs, self._given.dtype)

    def _log_prob(self, value: Any) -> Any:
        value = as_real(value, self._given)
        self._require(lambda: (value >= 0) & (value <= 1), "a value must be in [0, 1]")
        of_one, of_zero = self._logarithms()
        return times_log(value, of_one) + times_log(1 - value, of_zero)

    def _entropy(self) -> Any:
        return -sum(map(times_log, self._chances(), self._logarithms()))

    def _divergence(self, other: Any) -> Any:
        return sum(map(_divergence_terms, self._chances(), self._logarithms(), other._logarithms()))


class Categorical(Distribution[Parameters]):
    """A position along the last axis of `probs`, which need not add up to 1, or of `logits`. Give one.

    A logit of minus infinity rules its class out.

    >>> classes = st.distributions.Categorical(st.tensor([[0.0, 2.0], [3.0, 0.0]]))
    >>> classes.sample(np.random.default_rng(0)).tolist()
    [1, 0]
    """

    has_rsample = False
    _own_axes = 1

    # The logarithms of the probabilities.
    logits: Parameters

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool = True
    ) -> None:
        (given,) = self._take(validate_args, one_given("Categorical", probs=probs, logits=logits))
        if probs is None:
            self._require(lambda: given.max(-1).isfinite(), "the largest logit of each row must be finite")
            self.logits = given.log_softmax(-1)
        else:
            total = given.sum(-1, keepdims=True)
            problem = "the probabilities must be finite, not negative, and not all zero"
            self._require(lambda: (given >= 0) & (total > 0) & total.isfinite(), problem)
            self.logits = (given / total).log()

    @property
    def probs(self: Categorical[Any]) -> Parameters:
        """The probabilities, which add up to 1."""
        probs: Parameters = self.logits.exp()
        return probs

    def _draw(self: Categorical[Any], rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        logits = self.logits.broadcast_to(*shape, self._shape[-1])
        return (logits + gumbel_noise(rng, logits)).argmax(-1)

    def _log_prob(self: Categorical[Any], value: Any) -> Any:
        classes = int(self._shape[-1])
        positions = checked("log_prob", integers("log_prob", "the classes", value), classes, wrap=False)
        shape = np.broadcast_shapes(value.shape, self.batch_shape)
        rows = self.logits.broadcast_to(*shape, classes)
        return rows.take_along_axis(named(positions, value._axes).broadcast_to(shape).unsqueeze(-1), -1)[
            ..., 0
        ]

    def _entropy(self) -> Any:
        return -times_log(self.probs, self.logits).sum(-1)

    def _divergence(self, other: Any) -> Any:
        return _divergence_terms(self.probs, self.logits, other.logits).sum(-1)


def _divergence_terms(chances: Any, logarithms: Any, others: Any) -> Any:
    """What each outcome adds: nothing if it is impossible, and infinity if only the other rules it out."""
    return where(
        logarithms == -math.inf, 0, where(others == -math.inf, math.inf, chances * (logarithms - others))
    )
