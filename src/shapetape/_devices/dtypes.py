"""The supported element types, and how they combine."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT8 = np.dtype(np.uint8)
BOOL = np.dtype(np.bool_)

# From narrowest to widest: two dtypes combine to the later one.
SUPPORTED = (BOOL, UINT8, INT32, INT64, FLOAT16, FLOAT32, FLOAT64)

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}


def parse_dtype(dtype: DTypeLike) -> np.dtype:
    """The supported dtype that a user's spelling means."""
    try:
        return SUPPORTED[SUPPORTED.index(np.dtype(dtype).newbyteorder("="))]
    except (TypeError, ValueError):
        names = ", ".join(map(str, SUPPORTED))
        raise TypeError(
            f"unsupported dtype {getattr(dtype, '__name__', dtype)}: use one of {names}"
        ) from None


@functools.cache
def kind_letter(dtype: np.dtype) -> str:
    """NumPy's letter for the kind of `dtype`: "b", "u", "i" or "f" for those that tensors hold.

    This is the one place to admit a real dtype from outside NumPy, such as bfloat16, whose own is "V".
    """
    return dtype.kind


# Every operation asks, and a hit in this cache costs less than a call of a Python function.
@functools.cache
def is_real(dtype: np.dtype) -> bool:
    """Whether `dtype` is a floating-point type, and so can have a gradient."""
    return kind_letter(dtype) == "f"


def is_half(dtype: np.dtype) -> bool:
    """Whether `dtype` is real, and too coarse to add many numbers in."""
    return dtype.itemsize < FLOAT32.itemsize and is_real(dtype)


def kind_order(dtype: np.dtype) -> int:
    """0 for masks, 1 for integers and 2 for reals: each kind can hold the ones before it."""
    return _KIND_ORDER[kind_letter(dtype)]


@functools.cache
def promote(arrays: tuple[np.dtype, ...], scalars: tuple[np.dtype, ...]) -> np.dtype:
    """The dtype in which operands meet. A scalar widens an array only to reach a higher kind."""
    widest = max(arrays or scalars, key=SUPPORTED.index)
    higher = [dtype for dtype in scalars if kind_order(dtype) > kind_order(widest)]
    return max(higher, key=SUPPORTED.index, default=widest)
