"""Initial values for weights. Each function edits its tensor and returns it.

They draw from the generator that `st.seed` resets, unless they are given an `rng`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, Literal, TypeVar

import numpy as np

from shapetape._core.origins import History
from shapetape._core.randomness import default_generator
from shapetape._core.value import Value
from shapetape._shapes import ShapeError
from shapetape._shapes.rules import format_shape
from shapetape._tensor.operands import one_of, real, tensor_argument
from shapetape._tensor.types.parameter import Parameter
from shapetape.nn._initial import is_skipping

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_Tensor = TypeVar("_Tensor", bound=Value)
_Rng = np.random.Generator | None
_Mode = Literal["fan_in", "fan_out"]

_LINEAR = ("linear", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "sigmoid")
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through this activation. `param` is the slope of "leaky_relu"."""
    if one_of("calculate_gain", nonlinearity, "the nonlinearity", (*_GAINS, "leaky_relu")) in _GAINS:
        return _GAINS[nonlinearity]
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def constant_(tensor: _Tensor, val: float) -> _Tensor:
    """One value everywhere."""
    _editable("constant_", tensor).fill_(val)
    return tensor


def zeros_(tensor: _Tensor) -> _Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def ones_(tensor: _Tensor) -> _Tensor:
    """Ones."""
    return constant_(tensor, 1)


def eye_(tensor: _Tensor) -> _Tensor:
    """The identity matrix, as far as it fits."""
    if len(tensor_argument("eye_", tensor).shape) != 2:
        raise ShapeError(f"eye_: needs a matrix, not {format_shape(tensor.shape)}")
    return _filled("eye_", tensor, None, lambda _, shape: np.eye(*shape))


def uniform_(tensor: _Tensor, a: float = 0.0, b: float = 1.0, rng: _Rng = None) -> _Tensor:
    """Drawn evenly from `a` to `b`."""
    return _filled("uniform_", tensor, rng, lambda rng, shape: rng.uniform(a, b, shape))


def normal_(tensor: _Tensor, mean: float = 0.0, std: float = 1.0, rng: _Rng = None) -> _Tensor:
    """Drawn from a normal distribution.

    >>> layer = nn.Linear(100, 100)
    >>> round(nn.init.normal_(layer.weight, std=0.02).std().item(), 2)
    0.02
    """
    return _filled("normal_", tensor, rng, lambda rng, shape: rng.normal(mean, std, shape))


def trunc_normal_(
    tensor: _Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, rng: _Rng = None
) -> _Tensor:
    """Drawn from the part of a normal distribution between the values `a` and `b`."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, not a={a}, b={b} and std={std}")
    normal = NormalDist(mean, std)
    low, high = normal.cdf(a), normal.cdf(b)
    if high - low < 1e-12:
        raise ValueError(f"trunc_normal_: [{a}, {b}] holds next to nothing of the distribution")

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        values = np.asarray(rng.normal(mean, std, shape))
        # Inverting the distribution function is slow, so it serves only the draws that fell outside.
        outside = (values < a) | (values > b)
        shares = rng.uniform(low, high, np.count_nonzero(outside)).clip(1e-300, 1 - 2**-53)
        values[outside] = np.clip([normal.inv_cdf(share) for share in shares.tolist()], a, b)
        return values

    return _filled("trunc_normal_", tensor, rng, draw)


def xavier_uniform_(tensor: _Tensor, gain: float = 1.0, rng: _Rng = None) -> _Tensor:
    """Uniform, with the variance `gain**2` over the mean of the numbers of inputs and outputs."""
    bound = gain * math.sqrt(6 / max(sum(_fans("xavier_uniform_", tensor)), 1))
    return uniform_(tensor, -bound, bound, rng)


def xavier_normal_(tensor: _Tensor, gain: float = 1.0, rng: _Rng = None) -> _Tensor:
    """Normal, with the variance of `xavier_uniform_`."""
    return normal_(tensor, 0.0, gain * math.sqrt(2 / max(sum(_fans("xavier_normal_", tensor)), 1)), rng)


def kaiming_uniform_(
    tensor: _Tensor, a: float = 0, mode: _Mode = "fan_in", nonlinearity: str = "leaky_relu", rng: _Rng = None
) -> _Tensor:
    """Uniform, with the variance of the gain squared over the number of inputs, or of outputs."""
    bound = math.sqrt(3) * _kaiming_deviation("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, rng)


def kaiming_normal_(
    tensor: _Tensor, a: float = 0, mode: _Mode = "fan_in", nonlinearity: str = "leaky_relu", rng: _Rng = None
) -> _Tensor:
    """Normal, with the variance of `kaiming_uniform_`. `a` is the slope of "leaky_relu"."""
    return normal_(tensor, 0.0, _kaiming_deviation("kaiming_normal_", tensor, a, mode, nonlinearity), rng)


def orthogonal_(tensor: _Tensor, gain: float = 1.0, rng: _Rng = None) -> _Tensor:
    """`gain` times a random matrix with orthonormal rows or columns. All axes but the first count as one."""
    _fans("orthogonal_", tensor)

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        # LAPACK's choice of signs would favour some matrices over others.
        q *= np.copysign(gain, r.diagonal() * gain)
        return (q if rows >= columns else q.T).reshape(shape)

    return _filled("orthogonal_", tensor, rng, draw)


def _kaiming_deviation(operation: str, tensor: Value, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _fans(operation, tensor)[one_of(operation, mode, "the mode", ("fan_in", "fan_out")) == "fan_out"]
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


def _fans(operation: str, tensor: Value) -> tuple[int, int]:
    """The inputs to each output of a weight `(out, in, *window)`, and the outputs of each input."""
    shape = tensor_argument(operation, tensor)._axes.plain
    if len(shape) < 2:
        raise ShapeError(
            f"{operation}: needs a weight of at least two axes, not {format_shape(tensor.shape)}"
        )
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


def _filled(operation: str, tensor: _Tensor, rng: _Rng, draw: Callable[..., np.ndarray]) -> _Tensor:
    editable = _editable(operation, real(operation, tensor))
    if is_skipping() and isinstance(editable, Parameter):
        editable.copy_(math.nan)
    else:
        editable.randomize(rng or default_generator(), draw)
    return tensor


def _editable(operation: str, tensor: Value) -> Any:
    if isinstance(origin := tensor_argument(operation, tensor)._origin, History):
        raise TypeError(
            f"{operation}: this tensor was computed from {origin.source.located()}, which would not change; "
            "pass the parameter itself, or assign to a part of it, as in bias[:4] = 1"
        )
    return tensor
