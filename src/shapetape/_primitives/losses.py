"""The two commonest losses, each as one primitive. Class labels have been through `check_index`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import INT64
from shapetape._primitives.arithmetic import cast, div, eq, guarded_mul, mul, neg, sub
from shapetape._primitives.builders import each, per_element
from shapetape._primitives.elementary import exp
from shapetape._primitives.indexing import take_along
from shapetape._primitives.layout import fill_batches, iota, reshape_to
from shapetape._primitives.normalization import log_total, log_total_kernel
from shapetape._primitives.reductions import accurate_sum, reduce_max, reduce_sum


def _column(x: Operand) -> Operand:
    return reshape_to(x, (*x.shape, 1))


def _along_classes(reduction: Primitive, x: Operand) -> Operand:
    return reduction(x, axes=(len(x.shape) - 1,), keepdims=True)


def _shifted_rows(xp: Any, logits: Array, labels: Array) -> tuple[Array, tuple[Array, Array]]:
    """A new matrix of the logits less each row's largest, and the index of the labelled elements."""
    rows = logits.reshape(labels.size, logits.shape[-1])
    return rows - rows.max(1, None, True), (xp.arange(labels.size), labels.reshape(-1))


def _loss_kernel(xp: Any, logits: Array, labels: Array) -> Array:
    shifted, labelled = _shifted_rows(xp, logits, labels)
    return (log_total_kernel(xp, shifted, 1)[:, 0] - shifted[labelled]).reshape(labels.shape)


def _expand_loss(logits: Operand, labels: Operand) -> Operand:
    largest = _along_classes(reduce_max, logits)
    total = log_total(sub(logits, largest), len(labels.shape))
    picked = take_along(logits, _column(labels), axis=len(labels.shape))
    return reshape_to(sub(total, sub(picked, largest)), labels.shape)


def _gradient_kernel(xp: Any, change: Array, logits: Array, labels: Array) -> Array:
    rows, labelled = _shifted_rows(xp, logits, labels)
    xp.exp(rows, rows)
    rows *= 1 / rows.sum(1, None, None, True)
    rows[labelled] -= 1
    rows *= change.reshape(-1, 1)
    # An ignored row has no gradient, whatever its logits are. Looking for one would wait for a GPU.
    if xp is not np or not change.all():
        rows = xp.where(change.reshape(-1, 1) == 0, rows.dtype.type(0), rows)
    return rows.reshape(logits.shape)


def _expand_gradient(change: Operand, logits: Operand, labels: Operand) -> Operand:
    powers = exp(sub(logits, _along_classes(reduce_max, logits)))
    softmax = mul(powers, div(1, _along_classes(reduce_sum, powers)))
    classes = iota(size=logits.shape[-1], dtype=INT64, device=device_of(logits))
    return guarded_mul(_column(change), sub(softmax, cast(eq(_column(labels), classes), dtype=logits.dtype)))


# One loss for each label. The class axis of the logits is last, and is not empty.
cross_entropy: Primitive = Primitive(
    "cross_entropy",
    kernel=_loss_kernel,
    infer=lambda logits, labels: Spec(labels.shape, logits.dtype),
    pullback=each(lambda g, y, logits, labels: cross_entropy_gradient(g, logits, labels), None),
    batch=lambda batched, *operands: cross_entropy(*fill_batches(batched, operands)),
    expand=_expand_loss,
    work=per_element(8),
)

cross_entropy_gradient: Primitive = Primitive(
    "cross_entropy_gradient",
    kernel=_gradient_kernel,
    infer=lambda change, logits, labels: Spec(logits.shape, logits.dtype),
    expand=_expand_gradient,
)


def _squared_error_kernel(xp: Any, a: Array, b: Array, divisor: int) -> Array:
    difference = (a - b).ravel()
    return accurate_sum(xp, difference * difference, (0,), False) / divisor


def _expand_squared_error(a: Operand, b: Operand, divisor: int) -> Operand:
    difference = sub(a, b)
    return div(
        reduce_sum(mul(difference, difference), axes=tuple(range(len(a.shape))), keepdims=False), divisor
    )


def _squared_error_pullback(
    needed: Sequence[bool], g: Operand, _: Operand, a: Operand, b: Operand, divisor: int
) -> list[Operand | None]:
    share = guarded_mul(mul(g, 2 / divisor), sub(a, b))
    return [share if needed[0] else None, neg(share) if needed[1] else None]


# The sum of the squared differences of two operands of one shape, over a positive `divisor`.
squared_error: Primitive = Primitive(
    "squared_error",
    kernel=_squared_error_kernel,
    infer=lambda a, b, divisor: Spec((), a.dtype),
    pullback=_squared_error_pullback,
    expand=_expand_squared_error,
    work=per_element(4),
)
