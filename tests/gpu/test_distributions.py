"""Distributions and draws on a GPU give what the CPU gives from the same seed."""

import numpy as np
import pytest

import shapetape as st
from shapetape import distributions, nn


def results(x):
    rng, found = np.random.default_rng(0), []
    for p in (
        distributions.Normal(x, 2.0),
        distributions.Uniform(0.0, x),
        distributions.Bernoulli(logits=x),
        distributions.Categorical(x),
        distributions.Gamma(x, 2.0),
        distributions.Beta(x, 2.0),
        distributions.Dirichlet(x),
        distributions.MultivariateNormal(x, x.diag_embed()),
    ):
        drawn = p.rsample(rng) if p.has_rsample else p.sample(rng)
        found += [p.log_prob(drawn), p.entropy(), distributions.kl_divergence(p, p)]
    found += [distributions.kl_divergence(distributions.Normal(x, 1.0), distributions.Normal(0.0, 1.0))]
    found += [st.bernoulli(rng, x / 4), st.multinomial(rng, x, 2), nn.gumbel_softmax(x, hard=True, rng=rng)]
    return [*found, sum(y.sum() for y in found).backward()[x]]


def test_values_draws_and_gradients_are_the_cpus(gpu):
    x = st.tensor([[0.5, 1.0, 3.0], [2.0, 2.0, 0.1]], "float64")
    for got, expected in zip(results(x.to(gpu).trace()), results(x.trace()), strict=True):
        assert got.device == gpu
        np.testing.assert_allclose(got.numpy(), expected.numpy(), atol=1e-9)
    with pytest.raises(ValueError, match="the scale must be positive"):
        distributions.Normal(0.0, -x.to(gpu))
