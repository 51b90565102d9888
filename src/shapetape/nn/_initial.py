"""Initial weights, drawn from the generator that `seed` resets."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from shapetape._core.randomness import default_generator
from shapetape._tensor import rand, randn
from shapetape._tensor.types.parameter import Parameter


def uniform(shape: tuple[int, ...], bound: float) -> Any:
    """A parameter drawn evenly from `(-bound, bound)`."""
    return Parameter((rand(default_generator(), shape) - 0.5) * (2 * bound))


def normal(shape: tuple[int, ...], std: float = 1.0) -> Any:
    """A parameter drawn from the normal distribution about 0."""
    return Parameter(randn(default_generator(), shape) * std)


def scaled(shape: tuple[int, ...], fan_in: int) -> Any:
    """PyTorch's usual choice: uniform within one over the root of the inputs to each output."""
    return uniform(shape, 1 / math.sqrt(fan_in) if fan_in else 0.0)


def optional(wanted: bool, make: Callable[[], object]) -> Any:
    """A parameter, or None. Its declared type leaves None out, or `grads[layer.bias]` would not check."""
    return make() if wanted else None
