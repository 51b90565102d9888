"""Small steps that the rules of matrix primitives share. The last two axes are the matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import FLOAT32, INT64
from shapetape._kernels.specs.small_matrices import Defect
from shapetape._primitives.arithmetic import add, eq, ge, gt, le, lt, mul, sub, where
from shapetape._primitives.layout import iota, move_axis, narrow, reshape
from shapetape._primitives.reductions import reduce_sum

_PROBLEMS = {
    Defect.SINGULAR: "is singular",
    Defect.NOT_FINITE: "has elements that are NaN or infinite",
    Defect.NOT_SYMMETRIC: "is not symmetric; if it holds one triangle, mirror that first",
    Defect.NOT_POSITIVE: (
        "is not positive definite; if only rounding makes it so, add a small multiple of st.eye, "
        "or work in float64"
    ),
}


def transposed(x: Operand) -> Operand:
    """`x` with its last two axes swapped."""
    return move_axis(x, len(x.shape) - 1, len(x.shape) - 2)


def symmetric_part(x: Operand) -> Operand:
    """The mean of `x` and its transpose."""
    return mul(add(x, transposed(x)), 0.5)


def diagonal_offsets(shape: Sequence[int], device: str) -> Operand:
    """For each element of a matrix, how far its diagonal lies above the main one."""
    rows, columns = map(int, shape[-2:])
    down, across = (iota(size=size, dtype=INT64, device=device) for size in (rows, columns))
    return sub(across, reshape(down, shape=(rows, 1)))


def _keeping(compare: Primitive, x: Operand) -> Operand:
    return where(compare(diagonal_offsets(x.shape, device_of(x)), 0), x, 0)


def triangle(x: Operand, lower: bool, strict: bool = False) -> Operand:
    """One triangle of `x`, with its diagonal unless `strict`, and zeros elsewhere."""
    return _keeping((lt if strict else le) if lower else (gt if strict else ge), x)


def diagonal_part(x: Operand) -> Operand:
    """The diagonal of `x`, and zeros elsewhere."""
    return _keeping(eq, x)


def diagonal_row(x: Operand) -> Operand:
    """The diagonal of a square matrix, as a matrix of one row."""
    return reduce_sum(diagonal_part(x), axes=(len(x.shape) - 2,), keepdims=True)


def on_diagonal(row: Operand) -> Operand:
    """The square matrix that has this one row on its diagonal."""
    size = row.shape[-1]
    return where(eq(diagonal_offsets((size, size), device_of(row)), 0), row, 0)


def row_blocks(x: Operand, *counts: int) -> list[Operand]:
    """`x` cut into matrices of so many rows each."""
    starts = np.cumsum((0, *counts)).tolist()
    return [narrow(x, len(x.shape) - 2, start, count) for start, count in zip(starts, counts)]


def in_lapack_precision(x: Array) -> Array:
    """`x` in single precision at least, as LAPACK has no narrower one."""
    return x.astype(np.promote_types(x.dtype, FLOAT32), copy=False)


def refuse_matrices(bad: Array, what: str, defect: Defect) -> None:
    """Raise `LinAlgError` if the mask `bad`, with one element for each matrix of a batch, is ever set."""
    if bad.any():
        raise matrix_error(what, defect, bad.shape, int(bad.reshape(-1).argmax(0)))


def matrix_error(what: str, defect: Defect, batch: Sequence[int], position: int) -> np.linalg.LinAlgError:
    """The error for the matrix at this position of the flattened batch, whichever back end found it."""
    found: Any = np.unravel_index(position, batch)
    place = f" at {list(map(int, found))} of the batch" if batch else ""
    return np.linalg.LinAlgError(f"{what}: the matrix{place} {_PROBLEMS[defect]}")
