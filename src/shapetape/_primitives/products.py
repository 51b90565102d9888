"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._devices.dtypes import FLOAT32, is_half
from shapetape._kernels.specs.view import broadcast_shapes
from shapetape._primitives.builders import each, linear_in_each
from shapetape._primitives.layout import align_batches, reshape_to, sum_to


def _kernel(xp: Any, a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Array:
    if a.ndim == b.ndim == 2 and not is_half(a.dtype):
        return (a.T if transpose_a else a).dot(b.T if transpose_b else b)  # Quicker to call than `@`.
    if is_half(a.dtype) and xp is np:
        # Unlike cuBLAS, the host's BLAS has no half precision. NumPy's own loop is a hundred times slower.
        return _kernel(xp, a.astype(FLOAT32), b.astype(FLOAT32), transpose_a, transpose_b).astype(a.dtype)
    a = a.swapaxes(-1, -2) if transpose_a else a
    b = b.swapaxes(-1, -2) if transpose_b else b
    if a.ndim > 2 and b.ndim == 2:
        return (_as_rows(a) @ b).reshape(*a.shape[:-1], b.shape[1])
    return a @ b


def _as_rows(x: Array) -> Array:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _infer(a: Operand, b: Operand, transpose_a: bool, transpose_b: bool) -> Spec:
    rows = a.shape[-1 if transpose_a else -2]
    columns = b.shape[-2 if transpose_b else -1]
    return Spec((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), a.dtype)


def _work(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> int:
    """The multiplications, which are cheap, the reading of both matrices, and the writing of the result."""
    rows, columns = a.shape[-1 if transpose_a else -2], b.shape[-2 if transpose_b else -1]
    return int(max(a.size * (columns + 1), b.size * (rows + 1)) // 4 + rows * columns)


def product(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Operand:
    """`matmul`, with its flags optional."""
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def _pull_left(
    g: Operand, _: Operand, a: Operand, b: Operand, transpose_a: bool, transpose_b: bool
) -> Operand:
    full = product(b, g, transpose_b, True) if transpose_a else product(g, b, False, not transpose_b)
    return sum_to(full, a.shape)


def _pull_right(
    g: Operand, _: Operand, a: Operand, b: Operand, transpose_a: bool, transpose_b: bool
) -> Operand:
    if len(b.shape) == 2 < len(a.shape) and not transpose_a:
        # A weight shared by a batch: one long product, not a product for each and then a sum.
        a, g = (reshape_to(x, (math.prod(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    full = product(g, a, True, transpose_a) if transpose_b else product(a, g, not transpose_a, False)
    return sum_to(full, b.shape)


def _batch(batched: Sequence[bool], *operands: Operand, **flags: bool) -> Operand:
    return matmul(*align_batches(batched, operands), **flags)


# Both operands have at least two axes, and the leading ones broadcast. With the two flags, every
# gradient is again one product, in the layout of its operand.
matmul: Primitive = linear_in_each(
    Primitive(
        "matmul",
        kernel=_kernel,
        infer=_infer,
        pullback=each(_pull_left, _pull_right),
        batch=_batch,
        work=_work,
    )
)

# `matmul` in float32, of operands that may be in half precision. Only the compiler's rewrites make it.
widening_matmul: Primitive = Primitive(
    "matmul",
    kernel=lambda xp, a, b, **flags: _kernel(xp, a.astype(FLOAT32), b.astype(FLOAT32), **flags),
    infer=lambda a, b, **flags: Spec(_infer(a, b, **flags).shape, FLOAT32),
    batch=lambda batched, *operands, **flags: widening_matmul(*align_batches(batched, operands), **flags),
)
