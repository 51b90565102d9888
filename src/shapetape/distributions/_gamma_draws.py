"""Draws from the gamma distribution, with the exact derivative by its shape.

They are logarithms, since a small shape gives numbers that no float can hold. All is in double precision.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from shapetape._core.contents import as_constant, as_value
from shapetape._core.dispatch import apply, on_one_tape
from shapetape._core.primitive import Operand, Primitive
from shapetape._core.value import Value
from shapetape._devices.dtypes import FLOAT64
from shapetape._primitives.arithmetic import guarded_mul
from shapetape._primitives.builders import each, like_first
from shapetape._primitives.layout import fill_batches
from shapetape._tensor import rand, randn, tensor, where
from shapetape._tensor.conversion import converted
from shapetape.distributions._distribution import noise

# Each candidate is accepted with a chance above 0.95, so all fail in fewer than 1 of 10**10 draws.
_CANDIDATES = 8

# Below this draw the derivative is a series of so many terms, and from it on an integral over so many nodes,
# up to where the integrand has fallen by e to this power.
_SERIES_BELOW, _TERMS = 4.0, 32
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_DECAY = 30.0


def log_gamma_draw(rng: np.random.Generator, concentration: Any, shape: tuple[int, ...]) -> Any:
    """The logarithm of a draw with rate 1, by the method of Marsaglia and Tsang.

    A fixed number of candidates, in place of a loop until one is accepted, lets it compile and batch.
    """
    alpha = converted(concentration, FLOAT64).broadcast_to(shape).flatten()
    fixed = alpha.detach()
    # The method needs a shape of at least 1. So draw for one more, and scale by a uniform to the 1 / alpha.
    centre = fixed + 2 / 3
    normal, uniform = (noise(draw, rng, (_CANDIDATES, len(alpha)), alpha) for draw in (randn, rand))
    root = 1 + normal / (9 * centre).sqrt()
    log_cube = 3 * root.log()
    accepted = uniform.log() < normal.square() / 2 + centre * (log_cube - log_cube.expm1())
    chosen = where(accepted, log_cube, 0).take_along_axis(accepted.argmax(0, keepdims=True), 0)[0]
    drawn = centre.log() + chosen + (-noise(rand, rng, alpha.shape, alpha)).log1p() / fixed
    return apply(_drawn_with, alpha._axes, alpha, drawn).reshape(shape)


def _slope(alpha: Any, log_x: Any) -> Any:
    """How fast `log_x` moves with `alpha` if its quantile stays: `-dF/dalpha` over the density of `log_x`."""
    alpha, log_x = alpha.unsqueeze(-1), log_x.unsqueeze(-1)
    x, excess = log_x.exp(), log_x - alpha.digamma()

    def constant(array: np.ndarray) -> Any:
        return as_constant(tensor(array, FLOAT64, alpha.device))

    # The series of the incomplete gamma function, term by term. A triangle of ones makes running sums.
    shifted = alpha + constant(np.arange(_TERMS)[None])
    terms = (x.clamp(max=_SERIES_BELOW) / shifted).cumprod(-1)
    harmonic = (1 / shifted) @ constant(np.triu(np.ones((_TERMS, _TERMS))))
    series = (terms.pad((1, -1), value=1.0) / shifted * (harmonic - excess)).sum(-1)

    # The integral over the logarithm of the variable, away from `log_x` into the tail where nothing cancels.
    size, gap = x.clamp(min=_SERIES_BELOW), x - alpha
    above = 2 * _DECAY / (gap + (gap.square() + 2 * _DECAY * size).sqrt())
    linear = 2 * gap + _DECAY
    below = 4 * _DECAY / ((linear.square() + 8 * _DECAY * alpha).sqrt() - linear)
    reach = where(x < _SERIES_BELOW, 0, where(excess > 0, above, -below)).detach()
    u = reach * constant((_NODES[None] + 1) / 2)
    integral = (reach * (excess + u) * (alpha * u - x * u.expm1()).exp()) @ constant(_WEIGHTS / 2)
    return where(x[..., 0] < _SERIES_BELOW, series, integral)


def _scaled_by_slope(change: Operand, log_x: Operand, alpha: Operand, _: Operand) -> Operand:
    slope = _slope(*on_one_tape("rsample", as_value(alpha), as_value(log_x)))
    on_tensors = any(isinstance(x, Value) for x in (change, log_x, alpha))
    return guarded_mul(change, slope if on_tensors else slope._data)


# The second operand, which is the logarithm of a draw whose shape parameter is the first.
_drawn_with: Primitive = Primitive(
    "gamma_draw",
    kernel=lambda xp, alpha, drawn: drawn,
    infer=like_first,
    pullback=each(_scaled_by_slope, None),
    pushforward=lambda tangents, *operands: _scaled_by_slope(tangents[0], *operands),
    batch=lambda batched, *operands: _drawn_with(*fill_batches(batched, operands)),
    fused=lambda alpha, drawn: drawn,
)
