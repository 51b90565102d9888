"""The operations that only layers use."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import as_constant, draw
from shapetape._core.dispatch import apply
from shapetape._core.randomness import default_generator
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import FLOAT32, FLOAT64, is_half
from shapetape._kernels.specs.dropout import gain
from shapetape._primitives import affine, arithmetic, indexing, losses, normalization
from shapetape._primitives.dropout import KEY_DTYPE, keep_mask
from shapetape._shapes import rules
from shapetape._shapes.layers import embedding
from shapetape._tensor.conversion import converted
from shapetape._tensor.operands import real, tensor_argument

_SCALAR = axes_of(())


def standardize(x: Value, axes: Sequence[int], eps: float) -> Any:
    """`(x - mean) / sqrt(variance + eps)` over `axes`, which are sorted positions from 0."""
    wide = converted(x, FLOAT32) if is_half(x.dtype) else x
    return converted(apply(normalization.standardize, x._axes, wide, axes=tuple(axes), eps=eps), x.dtype)


def normalize(x: Value, weight: Any, bias: Any, axes: Sequence[int], eps: float) -> Any:
    """`standardize`, times a weight and plus a bias. Either may be None."""
    if weight is not None and bias is not None and _share_precision(x, weight, bias):
        resolve(rules.broadcast_into, "mul", x, weight)
        resolve(rules.broadcast_into, "add", x, bias)
        return apply(affine.normalize, x._axes, x, weight, bias, axes=tuple(axes), eps=eps)
    result = standardize(x, axes, eps)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def mean_squared_error(operation: str, a: Any, b: Any) -> Any:
    """The loss in one step, or None unless the two are tensors of one precision and have elements."""
    if not _share_precision(a, b):
        return None
    count = math.prod(resolve(rules.same, operation, a, b).plain)
    return apply(losses.squared_error, _SCALAR, a, b, divisor=count) if count else None


def _share_precision(first: Any, *others: Any) -> bool:
    """Whether all are tensors in single precision, or all in double."""
    dtype = first._data.dtype if isinstance(first, Value) else None
    for x in others:
        if not isinstance(x, Value) or x._data.dtype is not dtype:
            return False
    return dtype is FLOAT32 or dtype is FLOAT64


def integers(operation: str, what: str, value: Value) -> Any:
    """`value`, which must hold integers."""
    if tensor_argument(operation, value).dtype.kind not in "iu":
        raise TypeError(f"{operation}: {what} must be integers, not {value.dtype}")
    return value


def look_up(operation: str, table: Value, indices: Value) -> Any:
    """The rows of `table` at `indices`. A negative index is an error, as it is no token."""
    axes = resolve(embedding, integers(operation, "the indices", indices), table.shape[1], operation)
    rows = indexing.check_index(indices, size=table._axes.plain[0], wrap=False, what=f"{operation}: index")
    return apply(indexing.gather, axes, table, rows, axis=0)


def drop(operation: str, x: Value, p: float, shared_axes: int = 0) -> Any:
    """`x` with each element zeroed with probability `p`, and the rest scaled to keep the mean.

    The elements along the last `shared_axes` go or stay together.
    """
    plain = real(operation, x)._axes.plain
    shape = (*plain[: len(plain) - shared_axes], *(1,) * shared_axes)
    kept = keep_mask(dropout_keys(x.device), shape=shape, p=p)
    return apply(arithmetic.where, x._axes, kept, arithmetic.mul(x, gain(p)), 0)


def probability(owner: str, p: float) -> float:
    """`p`, which must be in [0, 1]."""
    if not 0 <= p <= 1:
        raise ValueError(f"{owner}: the probability of dropout must be in [0, 1], not {p}")
    return float(p)


def dropout_keys(device: str) -> Any:
    """The random keys of one mask."""
    return as_constant(draw(_two_keys, axes_of((2,)), KEY_DTYPE, device))


def _two_keys() -> np.ndarray:
    return np.array([default_generator().bit_generator.random_raw()], np.uint64).view(KEY_DTYPE)
