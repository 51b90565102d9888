"""Changing the dtype of an array without losing a value."""

from __future__ import annotations

import numpy as np

from shapetape._devices.dtypes import BUILT_IN, INT64, bfloat16, is_bfloat16, kind_letter, kind_order
from shapetape._devices.hollow import Hollow
from shapetape._devices.placement import Array, check_dtype, device_of, run_on


def exact_dtype(operation: str, own: np.dtype) -> np.dtype:
    """The narrowest supported dtype of the same kind that holds every value of `own`, or nearly all."""
    if own.kind == "u" and own.itemsize == 8:
        return INT64
    if is_bfloat16(own):
        return bfloat16()
    for dtype in BUILT_IN:
        if kind_letter(own) in "biuf" and kind_order(dtype) == kind_order(own) and np.can_cast(own, dtype):
            return dtype
    raise TypeError(f"{operation}: a tensor cannot hold elements of {own}")


def exact_copy(operation: str, array: Array) -> Array:
    """A row-major copy of `array` in a supported dtype, with every value kept."""
    dtype = exact_dtype(operation, array.dtype)
    check_range(operation, array, dtype)
    return copy_as(array, dtype)


def copy_as(array: Array, dtype: np.dtype) -> Array:
    """A row-major copy in `dtype`, on the same device."""
    check_dtype(device_of(array), dtype)
    if type(array) is Hollow:
        return array.astype(dtype)
    return run_on(device_of(array), lambda _: array.astype(dtype, order="C"))


def check_range(operation: str, array: Array, dtype: np.dtype) -> None:
    """Raise if an integer `dtype` cannot hold some element of `array`."""
    if (
        dtype.kind in "iu"
        and type(array) is not Hollow
        and array.size
        and not np.can_cast(array.dtype, dtype)
    ):
        limits = np.iinfo(dtype)
        for reduce in (array.min, array.max):
            extreme = run_on(device_of(array), lambda _, reduce=reduce: reduce()).item()
            if not limits.min - 1 < extreme < limits.max + 1:
                raise ValueError(f"{operation}: {extreme} does not fit in {dtype}")
