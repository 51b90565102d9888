"""Random tensors whose shape or chances come from another tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.contents import as_constant
from shapetape._core.dispatch import holds_no_data, on_one_tape
from shapetape._core.resolve import resolve
from shapetape._devices.dtypes import FLOAT64, INT64
from shapetape._shapes import searching
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional.creation import check_generator, rand, randn
from shapetape._tensor.functional.searching import searchsorted
from shapetape._tensor.operands import real, tensor_argument
from shapetape._tensor.requirements import require
from shapetape._tensor.results import named

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from shapetape._tensor.types.base import Tensor


def rand_like(
    rng: np.random.Generator, x: Tensor, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """`rand` with the shape of `x`, and by default its dtype and device. It has no tape."""
    return _like("rand_like", rand, rng, x, dtype, device)


def randn_like(
    rng: np.random.Generator, x: Tensor, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """`randn` with the shape of `x`, and by default its dtype and device. It has no tape."""
    return _like("randn_like", randn, rng, x, dtype, device)


def bernoulli(rng: np.random.Generator, probabilities: Tensor) -> Tensor:
    """1 with each probability and otherwise 0, in their dtype.

    >>> st.bernoulli(np.random.default_rng(0), st.tensor([0.0, 1.0])).tolist()
    [0.0, 1.0]
    """
    check_generator("bernoulli", rng)
    p: Any = real("bernoulli", probabilities)
    require((p >= 0) & (p <= 1), "bernoulli: the probabilities must be in [0, 1]")
    drawn: Tensor = converted(rand_like(rng, p, dtype=FLOAT64) < p.detach(), p.dtype)
    return _beside("bernoulli", drawn, p)


def multinomial(
    rng: np.random.Generator, weights: Tensor, num_samples: int, replacement: bool = False
) -> Tensor:
    """Positions along the last axis, drawn in proportion to `weights`. Without `replacement` they differ.

    >>> st.multinomial(np.random.default_rng(0), st.tensor([[0.0, 5.0, 0.0]]), 2, replacement=True).tolist()
    [[1, 1]]
    """
    op = "multinomial"
    check_generator(op, rng)
    axes = resolve(searching.multinomial, real(op, weights), num_samples, bool(replacement))
    w = converted(weights.detach(), FLOAT64)
    require((w >= 0) & w.isfinite(), f"{op}: the weights must be finite and not negative")
    needed = 1 if replacement else axes.plain[-1]
    require((w > 0).sum(-1) >= needed, f"{op}: each row needs at least {needed} weights above 0")
    if replacement:
        totals = w.cumsum(-1)
        points = rand(rng, axes.sizes, dtype=FLOAT64, device=w.device)
        drawn = searchsorted(totals / totals[..., -1:], points, right=True)
    else:
        drawn = (w.log() + gumbel_noise(rng, w)).topk(num_samples)[1]
    return _beside(op, named(converted(drawn, INT64), axes), weights)


def gumbel_noise(rng: np.random.Generator, logits: Any) -> Any:
    """Noise like `logits`. Once it is added, each is the largest with the chance that its softmax gives."""
    uniform = rand_like(rng, logits, dtype=np.promote_types(logits.dtype, np.float32))
    return -(-uniform.clamp(min=float(np.finfo(uniform.dtype).tiny)).log()).log()


def _like(operation: str, make: Any, rng: Any, x: Tensor, dtype: Any, device: str | None) -> Tensor:
    check_generator(operation, rng)
    chosen = real(operation, x).dtype if dtype is None else dtype
    drawn: Tensor = make(rng, tensor_argument(operation, x).shape, dtype=chosen, device=device or x.device)
    return as_constant(drawn) if holds_no_data(x) else drawn


def _beside(operation: str, drawn: Tensor, source: Tensor) -> Tensor:
    """`drawn` on the tape of `source`, like any other result. No gradient passes through a draw."""
    result: Tensor = drawn if source._tape is None else on_one_tape(operation, drawn, source)[0]
    return result
