"""What the operations on `(batch, channels, *space)` share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.axes import Axes
from shapetape._core.dispatch import apply, on_one_tape
from shapetape._core.primitive import Primitive
from shapetape._devices.dtypes import FLOAT32, is_half, is_real
from shapetape._kernels.specs.windows import Slide, Windows
from shapetape._primitives import layout
from shapetape._primitives.resampling import resample
from shapetape._tensor.conversion import converted, from_data
from shapetape._tensor.types.base import Tensor


def windows_of(*columns: Sequence[Any]) -> Windows:
    """Windows from each field of `Slide` for every spatial axis. A lone axis lies across a single row."""
    slides = [Slide(*map(int, fields)) for fields in zip(*columns)]
    return Windows(*slides) if len(slides) == 2 else Windows(Slide(1, 1, 1), *slides)


def as_image(x: Any) -> Any:
    """`x`, with a lone spatial axis as the single row of an image."""
    return layout.reshape(x, shape=(*x._axes.plain[:2], 1, x._axes.plain[2])) if x._axes.rank == 3 else x


def widened(x: Any) -> Any:
    """`x` in a precision that can hold its sums."""
    return converted(x, FLOAT32) if is_half(x.dtype) else x


def table_for(x: Any, table: np.ndarray) -> Any:
    """A host array as an operand beside `x`. It is no tensor, so no gradient is computed for it."""
    return from_data("table", table, x.dtype if is_real(table.dtype) else None, x.device)._data


def resampled(x: Any, axis: int, positions: np.ndarray, weights: np.ndarray) -> Any:
    """Along `axis`, weighted sums of the elements at `positions`. Both tables have a row for each tap."""
    tables = positions, weights, *_transposed(positions, weights, x._axes.plain[axis])
    return resample(x, *(table_for(x, table) for table in tables), axis=axis)


def _transposed(positions: np.ndarray, weights: np.ndarray, extent: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of `extent` positions, the results that read it and their weights, filled up with zeros."""
    taps, results = np.nonzero(weights)
    order = np.argsort(positions[taps, results], kind="stable")
    taps, results = taps[order], results[order]
    read = positions[taps, results]
    rows = np.arange(len(read)) - np.searchsorted(read, read)
    readers, shares = (np.zeros((rows.max(initial=0) + 1, extent), x.dtype) for x in (positions, weights))
    readers[rows, read], shares[rows, read] = results, weights[taps, results]
    return readers, shares


def finished(result: Any, axes: Axes, dtype: np.dtype) -> Tensor:
    """`result` in the shape, with its names, and the dtype that the operation returns."""
    tensor: Tensor = converted(apply(layout.reshape, axes, result, shape=axes.plain), dtype)
    return tensor


def slide(primitive: Primitive, axes: Axes, *operands: Any, **params: Any) -> Tensor:
    """Apply a primitive that knows only images, and no half precision, to any operands of one dtype."""
    dtype = operands[0].dtype
    if axes.rank == 4 and not is_half(dtype):
        result: Tensor = apply(primitive, axes, *operands, **params)
        return result
    images = (widened(as_image(x)) for x in on_one_tape(primitive.name, *operands))
    return finished(primitive(*images, **params), axes, dtype)
