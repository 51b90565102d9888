"""Mistakes with factorisations and distributions."""

from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Tensor1D, Tensor2D, linalg, nn
from shapetape.distributions import Categorical, Gamma, MultivariateNormal, Normal, kl_divergence


class Point(Dim): ...


rng = np.random.default_rng(0)
x, wide = Tensor1D[Point].ones(5), Tensor2D[Point, L[2]].ones(5, 2)

linalg.cholesky(wide)  # rejected: cholesky: the matrix must be square, not (Point, 2)
linalg.lstsq(wide, st.ones(2))  # rejected: lstsq: the numbers of rows differ (Point vs 2)
linalg.solve_triangular(st.eye(2), x, upper=False)  # rejected: solve_triangular: inner dimensions differ
Normal(wide, x)  # rejected: Normal: sizes differ at axis -1 (2 vs Point)
Normal(x, 1.0).log_prob(x[:, None])  # rejected: log_prob: the result (Point, Point) would be larger
Normal(x, 1.0).sample(rng).sum().backward()  # rejected: backward: the tensor has no tape
Categorical(logits=wide).rsample(rng)  # rejected: rsample: a draw from Categorical has no derivative
MultivariateNormal(x, st.eye(2))  # rejected: MultivariateNormal: sizes differ at axis -1 (Point vs 2)
kl_divergence(Normal(x, 1.0), Gamma(x, 1.0))  # rejected: kl_divergence: needs two of one family
nn.linear(wide, st.ones(2, 3))  # rejected: linear: input features differ (2 vs 3)
print(wide[None].T)  # rejected: T: needs a matrix
