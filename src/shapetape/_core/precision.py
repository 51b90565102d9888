"""The dtype that real numbers get where nothing else decides."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from shapetape._core.context import depends_on
from shapetape._devices.dtypes import FLOAT32, is_real, parse_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_default: ContextVar[np.dtype] = ContextVar("shapetape.default_dtype", default=FLOAT32)


def default_real() -> np.dtype:
    """The dtype of real numbers in this thread or task."""
    depends_on(_default, "get")
    return _default.get()


@contextlib.contextmanager
def default_dtype(dtype: DTypeLike | None) -> Iterator[None]:
    """Inside the block, new real tensors and new layers get this dtype instead of float32.

    So do the quotients and means of integers. It holds in this thread or task only. None changes nothing.

    >>> with st.default_dtype("float64"):
    ...     st.tensor(0.1).item(), nn.Linear(2, 3).weight.dtype
    (0.1, dtype('float64'))
    """
    outer = default_real()  # Read first, so that a capture depends on its caller's default, not on this one.
    chosen = outer if dtype is None else parse_dtype(dtype)
    if not is_real(chosen):
        raise TypeError(f"expected a dtype of real numbers, such as 'float64', not {chosen}")
    token = _default.set(chosen)
    try:
        yield
    finally:
        _default.reset(token)
