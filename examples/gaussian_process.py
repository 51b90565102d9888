"""Fit a Gaussian process to noisy points by its marginal likelihood, and predict between them.

python examples/gaussian_process.py --steps 200
"""

import argparse
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Tape, Tensor0D, Tensor1D, Tensor2D, linalg, nn, optim
from shapetape.distributions import MultivariateNormal

M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
T = TypeVar("T", bound=Tape)

NOISE = 0.1


class Point(Dim): ...


class Query(Dim): ...


class GaussianProcess(nn.Module):
    """A squared-exponential kernel with noise. It learns the logarithms of its three positive settings."""

    def __init__(self) -> None:
        self.log_length = nn.Parameter(st.zeros())
        self.log_signal = nn.Parameter(st.zeros())
        self.log_noise = nn.Parameter(st.zeros())

    def kernel(self, a: Tensor1D[M, T], b: Tensor1D[N, T]) -> Tensor2D[M, N, T]:
        """The covariance of the function's values at `a` with those at `b`."""
        distances = (a[:, None] - b[None, :]) / self.log_length.exp()
        return (2 * self.log_signal - distances.square() / 2).exp()

    def covariance(self, x: Tensor1D[Point, T]) -> Tensor2D[Point, Point, T]:
        """That of the measurements, each of which has its own noise."""
        return self.kernel(x, x) + (2 * self.log_noise).exp() * st.eye(x.shape[0])

    def loss(self, x: Tensor1D[Point, T], y: Tensor1D[Point]) -> Tensor0D[T]:
        """The negative logarithm of the marginal likelihood, for each point."""
        return -MultivariateNormal(st.zeros_like(y), self.covariance(x)).log_prob(y) / len(y)

    def predict(
        self, x: Tensor1D[Point], y: Tensor1D[Point], at: Tensor1D[Query]
    ) -> tuple[Tensor1D[Query], Tensor1D[Query]]:
        """The mean and the standard deviation of the function, given the measurements."""
        factor = linalg.cholesky(self.covariance(x))
        weights = linalg.solve_triangular(factor, self.kernel(x, at), upper=False)
        variance = (2 * self.log_signal).exp() - weights.square().sum(axis=Point)
        return linalg.solve_triangular(factor, y, upper=False) @ weights, variance.sqrt()


def fit(x: Tensor1D[Point], y: Tensor1D[Point], steps: int) -> GaussianProcess:
    """The process under which the measurements are likeliest."""
    process = GaussianProcess()
    optimizer = optim.Adam(process, lr=0.05)

    @st.compile
    def step() -> None:
        optimizer.step(process.loss(x.trace(), y).backward(wrt=process))

    for _ in range(steps):
        step()
    return process


def main() -> None:
    """Read the command line, fit and report."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--points", type=int, default=100)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if min(args.points, args.steps) < 1 or args.seed < 0:
        parser.error("the counts must be at least 1, and the seed at least 0")

    rng = np.random.default_rng(args.seed)
    # A kernel matrix is nearly singular, which single precision does not survive.
    with st.default_dtype("float64"):
        x = 6 * st.rand(rng, Point(args.points)) - 3
        y = (2 * x).sin() + NOISE * st.randn_like(rng, x)
        process = fit(x, y, args.steps)
        at = st.linspace(-2.5, 2.5, Query(50))
        mean, deviation = process.predict(x, y, at)
    error = (mean - (2 * at).sin()).square().mean().sqrt()
    print(f"noise: {process.log_noise.exp():.3f} found, {NOISE} true")
    print(f"error between the points: {error:.3f} found, {deviation.mean():.3f} expected")


if __name__ == "__main__":
    main()
