"""The supported element types, and how they combine."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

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

# Those of NumPy's own that tensors hold, from narrowest to widest. The only other is `bfloat16()`.
BUILT_IN = (BOOL, UINT8, INT32, INT64, FLOAT16, FLOAT32, FLOAT64)

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}


@functools.cache
def bfloat16() -> np.dtype:
    """The upper half of a float32. Its package takes longer to load than NumPy, so it waits until asked."""
    import ml_dtypes

    dtype: np.dtype = np.dtype(ml_dtypes.bfloat16)
    return dtype


@functools.cache
def is_bfloat16(dtype: np.dtype) -> bool:
    """Whether `dtype` is `bfloat16()`, without loading that."""
    return dtype.name == "bfloat16" and dtype.isnative


def is_supported(dtype: np.dtype) -> bool:
    """Whether a tensor can hold elements of `dtype`."""
    return dtype in BUILT_IN or is_bfloat16(dtype)


def parse_dtype(dtype: DTypeLike) -> np.dtype:
    """The supported dtype that a user's spelling means."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        return bfloat16()
    try:
        given = np.dtype(dtype).newbyteorder("=")
        return bfloat16() if is_bfloat16(given) else BUILT_IN[BUILT_IN.index(given)]
    except (TypeError, ValueError):
        names = ", ".join(f"'{name}'" for name in (*BUILT_IN, "bfloat16"))
        raise TypeError(
            f"unsupported dtype {getattr(dtype, '__name__', dtype)}: use one of the strings {names}"
        ) from None


@functools.cache
def kind_letter(dtype: np.dtype) -> str:
    """NumPy's letter for the kind of `dtype`: "b", "u", "i" or "f" in a tensor. bfloat16's own is "V"."""
    return "f" if is_bfloat16(dtype) else dtype.kind


# Every operation asks, and a hit in this cache costs less than a call of a Python function.
@functools.cache
def is_real(dtype: np.dtype) -> bool:
    """Whether `dtype` is a floating-point type, and so can have a gradient."""
    return kind_letter(dtype) == "f"


@functools.cache
def is_half(dtype: np.dtype) -> bool:
    """Whether `dtype` is real, and too coarse to add many numbers in."""
    return dtype.itemsize < FLOAT32.itemsize and is_real(dtype)


def limits_of(dtype: np.dtype) -> Any:
    """`np.finfo`, which in most versions of NumPy does not know bfloat16."""
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


@functools.cache
def largest(dtype: np.dtype) -> float:
    """The largest finite number of a real dtype."""
    return float(limits_of(dtype).max)


def kind_order(dtype: np.dtype) -> int:
    """0 for masks, 1 for integers and 2 for reals: each kind can hold the ones before it."""
    return _KIND_ORDER[kind_letter(dtype)]


@functools.cache
def promote(arrays: tuple[np.dtype, ...], scalars: tuple[np.dtype, ...]) -> np.dtype:
    """The dtype in which operands meet. A scalar widens an array only to reach a higher kind."""
    widest = _widest(arrays or scalars)
    higher = [dtype for dtype in scalars if kind_order(dtype) > kind_order(widest)]
    return _widest(higher) if higher else widest


def _widest(dtypes: Sequence[np.dtype]) -> np.dtype:
    widest = max(dtypes, key=lambda dtype: (kind_order(dtype), dtype.itemsize))
    # float16 has digits that bfloat16 lacks, and bfloat16 has the greater range.
    return FLOAT32 if is_half(widest) and len(set(filter(is_half, dtypes))) > 1 else widest
