"""Factorisations, distributions, modules as the arguments of transforms, and layers as functions."""

from typing import Literal as L
from typing import assert_type

import numpy as np

import shapetape as st
from shapetape import (
    Dim,
    Index0D,
    Index1D,
    Index2D,
    Min,
    OwnedTape,
    Tensor0D,
    Tensor1D,
    Tensor2D,
    Tensor3D,
    Tensor4D,
    linalg,
    nn,
    optim,
)
from shapetape.distributions import Categorical, MultivariateNormal, Normal, kl_divergence


class Point(Dim): ...


x = Tensor1D[Point].zeros(5)
data = Tensor2D[Point, L[3]].ones(5, 3)
kernel = (x[:, None] - x[None, :]).exp() + st.eye(Point(5))  # needs the plugin
assert_type(kernel, Tensor2D[Point, Point])

factor = linalg.cholesky(kernel.trace())
assert_type(factor, Tensor2D[Point, Point, OwnedTape])
assert_type(linalg.solve_triangular(factor, data, upper=False), Tensor2D[Point, L[3], OwnedTape])
assert_type(linalg.slogdet(kernel).logabsdet, Tensor0D)
assert_type(linalg.det(st.ones(4, 2, 2)), Tensor1D[L[4]])
values, vectors = linalg.eigh(kernel)
assert_type(values, Tensor1D[Point])
assert_type(linalg.eigh(kernel).eigenvectors, Tensor2D[Point, Point])
assert_type(linalg.svd(data).U, Tensor2D[Point, Point])
assert_type(linalg.svd(data, full_matrices=False).S, Tensor1D[Min[Point, L[3]]])
assert_type(linalg.qr(st.ones(2, 6, 3)).R, Tensor3D[L[2], L[3], L[3]])
assert_type(linalg.lstsq(data, x).solution, Tensor1D[L[3]])
assert_type(linalg.lstsq(data, x).rank, Index0D)

model = nn.Linear(3, 1)


def loss(m: nn.Linear[L[3], L[1]], rows: Tensor2D[Point, L[3]]) -> Tensor0D:
    return m(rows).square().mean()


grads = st.grad(loss)(model, data)
assert_type(grads[model.weight], Tensor2D[L[1], L[3]])
optim.SGD(model, lr=0.1).step(st.value_and_grad(loss)(model, data)[1])
x.trace().exp().backward(gradient=x)

rng = np.random.default_rng(0)
posterior = Normal(data.trace(), 1.0)
assert_type(posterior.mean, Tensor2D[Point, L[3], OwnedTape])
assert_type(posterior.rsample(rng), Tensor2D[Point, L[3], OwnedTape])
assert_type(posterior.sample(rng, (7,)), Tensor3D[L[7], Point, L[3]])
assert_type(kl_divergence(posterior, Normal(0.0, 1.0)), Tensor2D[Point, L[3], OwnedTape])
policy = Categorical(logits=data.trace())
assert_type(policy.sample(rng), Index1D[Point])
assert_type(policy.log_prob(policy.sample(rng)), Tensor1D[Point, OwnedTape])
assert_type(MultivariateNormal(data, st.eye(3)).entropy(), Tensor1D[Point])


def surprise(prior: Normal[Tensor1D[L[3]]], rows: Tensor2D[Point, L[3]]) -> Tensor1D[Point]:
    return -prior.log_prob(rows).sum(-1)


surprise(Normal(st.zeros(3), 1.0), data)

assert_type(data.T, Tensor2D[L[3], Point])
assert_type(data.median(1), Tensor1D[Point])
assert_type(data.cumprod(0).lgamma().diag_embed(), Tensor3D[Point, L[3], L[3]])
assert_type(st.meshgrid(x, st.ones(2))[1], Tensor2D[Point, L[2]])
assert_type(st.searchsorted(st.ones(4), x), Index1D[Point])
assert_type(st.multinomial(rng, data, 2), Index2D[Point, L[2]])
assert_type(st.randn_like(rng, data.trace()), Tensor2D[Point, L[3]])
assert_type(st.allclose(x, x), bool)
assert_type(nn.linear(data.trace(), st.ones(2, 3)), Tensor2D[Point, L[2], OwnedTape])
assert_type(nn.normalize(nn.layer_norm(nn.dropout(data), 3)), Tensor2D[Point, L[3]])
assert_type(nn.cosine_similarity(data[:, None], data[None], axis=-1), Tensor2D[Point, Point])
assert_type(nn.pad_sequence([st.ones(4, 3), st.ones(6, 3)]), Tensor3D[L[6], L[2], L[3]])
assert_type(nn.PixelShuffle(2)(nn.Unflatten(1, (4, 1, -1))(st.ones(5, 12))), Tensor4D[L[5], L[1], L[2], L[6]])
assert_type(nn.init.normal_(nn.spectral_norm(nn.Linear(3, 2)).bias), Tensor1D[L[2]])
assert_type(optim.AveragedModel(model)(data), Tensor2D[Point, L[1]])
