"""Solving linear systems, and the Fourier transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._devices.dtypes import FLOAT32
from shapetape._kernels.specs.view import broadcast_shapes
from shapetape._primitives.arithmetic import neg
from shapetape._primitives.builders import each, like_first, linear_in_each, total
from shapetape._primitives.layout import align_batches, sum_to
from shapetape._primitives.matrix_tools import transposed
from shapetape._primitives.products import product


def _infer_solve(a: Operand, b: Operand, what: str) -> Spec:
    return Spec((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype)


def _solve(xp: Any, a: Array, b: Array, what: str) -> Array:
    shape = _infer_solve(a, b, what).shape
    if 0 in shape:
        return xp.zeros(shape, a.dtype)
    batch = shape[:-2]
    precision = np.promote_types(a.dtype, FLOAT32)
    # CuPy does not broadcast the two.
    operands = [xp.broadcast_to(x.astype(precision, copy=False), (*batch, *x.shape[-2:])) for x in (a, b)]
    try:
        return xp.linalg.solve(*operands).astype(a.dtype, copy=False)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(f"{what}: the matrix is singular") from None


def _solve_pullback(
    needed: Sequence[bool], g: Operand, y: Operand, a: Operand, b: Operand, what: str
) -> list[Operand | None]:
    share = solve(transposed(a), g, what=what)
    return [
        sum_to(neg(product(share, y, transpose_b=True)), a.shape) if needed[0] else None,
        sum_to(share, b.shape) if needed[1] else None,
    ]


def _solve_pushforward(tangents: Sequence[Operand], y: Operand, a: Operand, b: Operand, what: str) -> Operand:
    of_a, of_b = tangents
    terms = [None if of_a is None else neg(product(of_a, y)), of_b]
    return solve(a, total(term for term in terms if term is not None), what=what)


# The `y` of `a @ y == b`. Both have at least two axes, and the leading ones broadcast.
solve: Primitive = Primitive(
    "solve",
    kernel=_solve,
    infer=_infer_solve,
    pullback=_solve_pullback,
    pushforward=_solve_pushforward,
    batch=lambda batched, *operands, what: solve(*align_batches(batched, operands), what=what),
)


def _fourier(xp: Any, x: Array, inverse: bool) -> Array:
    if not x.size:
        return x
    pairs = xp.ascontiguousarray(x, np.promote_types(x.dtype, FLOAT32))
    signal = pairs.view(f"c{2 * pairs.dtype.itemsize}")[..., 0]
    spectrum = xp.fft.ifft(signal, norm="forward") if inverse else xp.fft.fft(signal)
    return xp.stack((spectrum.real, spectrum.imag), -1).astype(x.dtype, copy=False)


# Along the last axis but one, of (real, imaginary) pairs. Neither direction is scaled, so each is the
# transpose of the other.
fourier: Primitive = linear_in_each(
    Primitive(
        "fourier",
        kernel=_fourier,
        infer=like_first,
        pullback=each(lambda g, y, x, inverse: fourier(g, inverse=not inverse)),
        batch=lambda batched, x, inverse: fourier(x, inverse=inverse),
    )
)
