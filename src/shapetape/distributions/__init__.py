"""Probability distributions whose parameters are tensors, with PyTorch's names and arguments."""

from shapetape.distributions._continuous import Normal, Uniform
from shapetape.distributions._discrete import Bernoulli, Categorical
from shapetape.distributions._distribution import Distribution, kl_divergence
from shapetape.distributions._gamma_family import Beta, Dirichlet, Gamma
from shapetape.distributions._multivariate import MultivariateNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Categorical",
    "Dirichlet",
    "Distribution",
    "Gamma",
    "MultivariateNormal",
    "Normal",
    "Uniform",
    "kl_divergence",
]
