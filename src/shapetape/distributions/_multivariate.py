"""The normal distribution of vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.resolve import resolve
from shapetape._primitives import triangular
from shapetape._shapes import distributions as rules
from shapetape._tensor import Tensor, eye, randn
from shapetape._tensor.operands import tensor_argument
from shapetape._tensor.results import like
from shapetape.distributions._continuous import LOG_TWO_PI
from shapetape.distributions._distribution import Distribution, Parameters, noise, real_tensors, spread
from shapetape.linalg import solve_triangular

if TYPE_CHECKING:
    from shapetape._tensor.types.ranks import UnrankedTensor

_NAME = "MultivariateNormal"


class MultivariateNormal(Distribution[Parameters]):
    """Vectors along the last axis of `loc`. Give one of a covariance, its inverse, and its Cholesky factor.

    A covariance or precision that is not positive definite raises `LinAlgError`.

    >>> normal = st.distributions.MultivariateNormal(st.zeros(2), 4 * st.eye(2))
    >>> normal.log_prob(st.ones(5, 2)).shape, normal.scale_tril.tolist()
    ((5,), [[2.0, 0.0], [0.0, 2.0]])
    """

    _own_axes = _event_axes = 1

    loc: Parameters

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool = True,
    ) -> None:
        given = rules.one_given(
            _NAME,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        mean, matrix = real_tensors(_NAME, tensor_argument(_NAME, loc), tensor_argument(_NAME, given))
        self._shape, self._validates = resolve(rules.multivariate, mean, matrix).sizes, validate_args
        self.loc = spread(mean, self._shape)
        # Not broadcast, so that a batch which shares it takes one solve and not one for each.
        self._factor: Any
        if scale_tril is not None:
            self._require(
                lambda: (matrix.triu(1) == 0).all(-1) & (matrix.diagonal() > 0),
                "scale_tril must be a lower triangle with a positive diagonal",
            )
            self._factor = matrix.tril()
        elif covariance_matrix is not None:
            self._factor = like(matrix, triangular.cholesky(matrix, what=_NAME))
        else:
            # Read backwards, the factor of the precision is the transposed inverse of the covariance's.
            inverse: Any = like(matrix, triangular.cholesky(matrix.flip((-2, -1)), what=_NAME)).flip((-2, -1))
            identity = eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
            self._factor = solve_triangular(inverse.transpose(), identity, upper=False)

    @property
    def mean(self) -> Parameters:
        """`loc`."""
        return self.loc

    @property
    def variance(self) -> Parameters:
        """The diagonal of the covariance."""
        variance: Parameters = spread(self._factor.square().sum(-1), self._shape)
        return variance

    @property
    def scale_tril(self) -> UnrankedTensor:
        """The lower triangle whose product with its transpose is the covariance."""
        factor: UnrankedTensor = spread(self._factor, (*self._shape, self._shape[-1]))
        return factor

    @property
    def covariance_matrix(self) -> UnrankedTensor:
        """The covariance."""
        covariance: UnrankedTensor = spread(self._factor @ self._factor.transpose(), self.scale_tril.shape)
        return covariance

    def _whitened(self, vectors: Any) -> Any:
        """The inverse of the factor times each vector, of which there are at least as many as factors."""
        if self._factor.ndim == 2:
            return solve_triangular(self._factor.transpose(), vectors, upper=True, left=False)
        return solve_triangular(self._factor, vectors.unsqueeze(-1), upper=False)[..., 0]

    def _log_volume(self) -> Any:
        """Half the logarithm of the covariance's determinant."""
        return spread(self._factor.diagonal().log().sum(-1), self.batch_shape)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        standard = noise(randn, rng, shape, self.loc).unsqueeze(-2)
        return self.loc + (standard @ self._factor.transpose())[..., 0, :]

    def _log_prob(self, value: Any) -> Any:
        distance = self._whitened(value - self.loc).square().sum(-1)
        return -0.5 * (distance + self._shape[-1] * LOG_TWO_PI) - self._log_volume()

    def _entropy(self) -> Any:
        return self._log_volume() + self._shape[-1] * (1 + LOG_TWO_PI) / 2

    def _divergence(self, other: Any) -> Any:
        distance = other._whitened(self.loc - other.loc).square().sum(-1)
        spreading = solve_triangular(other.scale_tril, self.scale_tril, upper=False).square().sum((-2, -1))
        return 0.5 * (distance + spreading - self._shape[-1]) + other._log_volume() - self._log_volume()
