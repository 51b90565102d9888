"""Initial weights, drawn from the generator that `seed` resets."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from shapetape._core.precision import default_real
from shapetape._core.randomness import default_generator
from shapetape._tensor import full, rand, randn
from shapetape._tensor.types.parameter import Parameter

_skipping = ContextVar("shapetape.skip_init", default=False)


@contextlib.contextmanager
def skip_init() -> Iterator[None]:
    """Inside the block, layers and `nn.init` draw no weights, for a model that is about to be loaded.

    Those weights take no memory and are NaN until then, so one that the file lacks cannot go unnoticed.

    >>> with st.default_dtype("bfloat16"), nn.skip_init():
    ...     layer = nn.Linear(2, 1, bias=False)
    >>> layer.weight.tolist()
    [[nan, nan]]
    >>> _ = layer.load_state_dict({"weight": st.ones(1, 2)})
    >>> layer.weight.tolist()
    [[1.0, 1.0]]
    """
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def is_skipping() -> bool:
    """Whether this thread or task is inside `skip_init`."""
    return _skipping.get()


def uniform(shape: tuple[int, ...], bound: float) -> Any:
    """A parameter drawn evenly from `(-bound, bound)`."""
    return _drawn(shape, lambda dtype: (rand(default_generator(), shape, dtype=dtype) - 0.5) * (2 * bound))


def normal(shape: tuple[int, ...], std: float = 1.0) -> Any:
    """A parameter drawn from the normal distribution about 0."""
    return _drawn(shape, lambda dtype: randn(default_generator(), shape, dtype=dtype) * std)


def scaled(shape: tuple[int, ...], fan_in: int) -> Any:
    """PyTorch's usual choice: uniform within one over the root of the inputs to each output."""
    return uniform(shape, 1 / math.sqrt(fan_in) if fan_in else 0.0)


def optional(wanted: bool, make: Callable[[], object]) -> Any:
    """A parameter, or None. Its declared type leaves None out, or `grads[layer.bias]` would not check."""
    return make() if wanted else None


def _drawn(shape: tuple[int, ...], draw: Callable[[np.dtype], Any]) -> Any:
    dtype = default_real()
    if is_skipping():
        nan: Any = full((), math.nan, dtype=dtype)
        return Parameter(nan.broadcast_to(shape))
    # Rounded once. Centred in half precision, even draws would have a few hundred values to choose from.
    return Parameter(draw(np.promote_types(dtype, np.float32)).to(dtype))
