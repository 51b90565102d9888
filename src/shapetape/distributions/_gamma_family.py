"""The gamma distribution, and the two that are ratios of its draws."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapetape._devices.dtypes import FLOAT32, is_half, limits_of
from shapetape._tensor import Tensor, where
from shapetape._tensor.conversion import converted
from shapetape.distributions._distribution import Distribution, Parameters, as_real, times_log
from shapetape.distributions._gamma_draws import log_gamma_draw

_POSITIVE = "must be positive and finite"


class Gamma(Distribution[Parameters]):
    """Positive numbers, with a density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    concentration: Parameters
    rate: Parameters

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool = True
    ) -> None:
        self.concentration, self.rate = given = self._take(validate_args, concentration, rate)
        self._require(lambda: _are_positive(*given), f"the concentration and the rate {_POSITIVE}")

    @property
    def mean(self: Gamma[Any]) -> Parameters:
        """`concentration / rate`."""
        mean: Parameters = self.concentration / self.rate
        return mean

    @property
    def variance(self: Gamma[Any]) -> Parameters:
        """`concentration / rate ** 2`."""
        variance: Parameters = self.concentration / self.rate.square()
        return variance

    def _draw(self: Gamma[Any], rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        drawn = log_gamma_draw(rng, self.concentration, shape).exp()
        return _inside(converted(drawn, self.rate.dtype) / self.rate, self.rate, math.inf)

    def _log_prob(self: Gamma[Any], value: Any) -> Any:
        x, alpha = as_real(value, self.rate), self.concentration
        density = alpha * self.rate.log() - alpha.lgamma() + times_log(alpha - 1, x.log()) - self.rate * x
        return where((x < 0) | (x == math.inf), -math.inf, density)

    def _entropy(self: Gamma[Any]) -> Any:
        alpha = self.concentration
        return alpha - self.rate.log() + alpha.lgamma() + (1 - alpha) * alpha.digamma()

    def _divergence(self: Gamma[Any], other: Any) -> Any:
        alpha, beta, ratio = self.concentration, other.concentration, other.rate / self.rate
        of_shapes = (alpha - beta) * alpha.digamma() - alpha.lgamma() + beta.lgamma()
        return of_shapes - beta * ratio.log() + alpha * (ratio - 1)


class Beta(Distribution[Parameters]):
    """Numbers between 0 and 1. `concentration1` draws them towards 1, and `concentration0` towards 0."""

    concentration1: Parameters
    concentration0: Parameters

    def __init__(
        self, concentration1: Tensor | float, concentration0: Tensor | float, validate_args: bool = True
    ) -> None:
        given = self._take(validate_args, concentration1, concentration0)
        self.concentration1, self.concentration0 = given
        self._require(lambda: _are_positive(*given), f"the concentrations {_POSITIVE}")

    @property
    def mean(self) -> Parameters:
        """The share of `concentration1` in the sum of the two."""
        a, b = self._pair()
        mean: Parameters = a / (a + b)
        return mean

    @property
    def variance(self) -> Parameters:
        """`mean * (1 - mean)`, over one more than the sum of the concentrations."""
        a, b = self._pair()
        variance: Parameters = a * b / ((a + b).square() * (a + b + 1))
        return variance

    def _pair(self) -> tuple[Any, Any]:
        return self.concentration1, self.concentration0

    def _log_beta(self) -> Any:
        a, b = self._pair()
        return a.lgamma() + b.lgamma() - (a + b).lgamma()

    def _mean_log_kernel(self, of: Any) -> Any:
        """The mean over this distribution of the unnormalised log density `of` another."""
        a, b = self._pair()
        total = (a + b).digamma()
        return sum((theirs - 1) * (own.digamma() - total) for own, theirs in zip(self._pair(), of._pair()))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        first, second = (log_gamma_draw(rng, x, shape) for x in self._pair())
        return _inside((first - second).sigmoid(), self.concentration1, 1)

    def _log_prob(self, value: Any) -> Any:
        (a, b), x = self._pair(), as_real(value, self.concentration1)
        density = times_log(a - 1, x.log()) + times_log(b - 1, (-x).log1p()) - self._log_beta()
        return where((x < 0) | (x > 1), -math.inf, density)

    def _entropy(self) -> Any:
        return self._log_beta() - self._mean_log_kernel(self)

    def _divergence(self, other: Any) -> Any:
        return other._log_beta() - self._mean_log_kernel(other) - self._entropy()


class Dirichlet(Distribution[Parameters]):
    """Positive shares along the last axis that add up to 1, each with its own `concentration`.

    >>> round(st.distributions.Dirichlet(st.ones(3)).sample(np.random.default_rng(0)).sum().item(), 5)
    1.0
    """

    _own_axes = _event_axes = 1

    concentration: Parameters

    def __init__(self, concentration: Tensor, validate_args: bool = True) -> None:
        (self.concentration,) = given = self._take(validate_args, concentration)
        self._require(lambda: _are_positive(*given), f"the concentration {_POSITIVE}")

    @property
    def mean(self: Dirichlet[Any]) -> Parameters:
        """Each concentration's share in their sum."""
        mean: Parameters = self.concentration / self.concentration.sum(-1, keepdims=True)
        return mean

    @property
    def variance(self: Dirichlet[Any]) -> Parameters:
        """`mean * (1 - mean)`, over one more than the sum of the concentrations."""
        mean: Any = self.mean
        variance: Parameters = mean * (1 - mean) / (self.concentration.sum(-1, keepdims=True) + 1)
        return variance

    def _log_beta(self: Dirichlet[Any]) -> Any:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log_kernel(self: Dirichlet[Any], of: Any) -> Any:
        """The mean over this distribution of the unnormalised log density `of` another."""
        logarithms = self.concentration.digamma() - self.concentration.sum(-1, keepdims=True).digamma()
        return ((of.concentration - 1) * logarithms).sum(-1)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return _inside(log_gamma_draw(rng, self.concentration, shape).softmax(-1), self.concentration, 1)

    def _log_prob(self: Dirichlet[Any], value: Any) -> Any:
        x = as_real(value, self.concentration)
        slack = float(limits_of(x.dtype if is_half(x.dtype) else FLOAT32).eps) ** 0.5
        problem = "a value's last axis must hold shares that add up to 1"
        self._require(lambda: (x >= 0) & ((x.sum(-1, keepdims=True) - 1).abs() < slack), problem)
        return times_log(self.concentration - 1, x.log()).sum(-1) - self._log_beta()

    def _entropy(self) -> Any:
        return self._log_beta() - self._mean_log_kernel(self)

    def _divergence(self, other: Any) -> Any:
        return other._log_beta() - self._mean_log_kernel(other) - self._entropy()


def _are_positive(*parameters: Any) -> Any:
    first, *others = ((x > 0) & x.isfinite() for x in parameters)
    return first & others[0] if others else first


def _inside(drawn: Any, like: Any, end: float) -> Any:
    """A draw in the dtype of `like`, kept from rounding to 0 or `end`, where the density degenerates."""
    limits = limits_of(like.dtype)
    return converted(drawn, like.dtype).clamp(float(limits.tiny), end * (1 - float(limits.epsneg)))
