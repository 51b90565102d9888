"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapetape._core.dispatch import apply, on_one_tape
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import BOOL, INT64
from shapetape._primitives import affine, arithmetic, layout, products
from shapetape._shapes import rules
from shapetape._tensor.operands import real, tensor_argument, unify


def matmul(a: Any, b: Any) -> Any:
    """The body of `@`. A vector is a row on the left and a column on the right."""
    if not (isinstance(a, Value) and isinstance(b, Value) and a._data.dtype is b._data.dtype is not BOOL):
        if not all(isinstance(x, Value) or (isinstance(x, np.ndarray) and x.ndim) for x in (a, b)):
            return NotImplemented
        a, b = unify("matmul", (a, b), INT64)
    axes = resolve(rules.matmul, a, b)
    if a._axes.rank > 1 and b._axes.rank > 1:
        return apply(products.matmul, axes, a, b, transpose_a=False, transpose_b=False)
    a, b = on_one_tape("matmul", a, b)
    rows = a if a._axes.rank > 1 else layout.reshape(a, shape=(1, *a._axes.plain))
    columns = b if b._axes.rank > 1 else layout.reshape(b, shape=(*b._axes.plain, 1))
    return apply(layout.reshape, axes, products.product(rows, columns), shape=axes.plain)


def linear(x: Any, weight: Any, bias: Any = None, operation: str = "linear") -> Any:
    """`x @ weight.transpose() + bias`, for a weight of shape `(out, in)`."""
    if isinstance(x, Value) and isinstance(bias, Value) and bias._axes.plain == weight._axes.plain[:1]:
        axes = resolve(_linear_with_bias, x, weight, bias, operation)
        if axes.rank > 1 and x._data.dtype is weight._data.dtype is bias._data.dtype is not BOOL:
            return apply(affine.linear, axes, x, weight, bias)
    axes = resolve(rules.linear, tensor_argument(operation, x), weight, operation)
    if x._data.dtype is not weight._data.dtype:
        x, weight = unify(operation, (real(operation, x), weight))
    if axes.rank > 1:
        result = apply(products.matmul, axes, x, weight, transpose_a=False, transpose_b=True)
    else:
        row = layout.reshape(x, shape=(1, *x._axes.plain))
        result = apply(layout.reshape, axes, products.product(row, weight, False, True), shape=axes.plain)
    if bias is None:
        return result
    resolve(rules.broadcast_into, operation, result, bias)
    if bias._data.dtype is not result._data.dtype:
        result, bias = unify(operation, (result, bias))
    return apply(arithmetic.add, axes, result, bias)


def _linear_with_bias(x: Any, weight: Any, bias: Any, operation: str) -> Any:
    shape = rules.linear(x, weight, operation)
    rules.broadcast_into(operation, shape, bias)
    return shape


class ProductMethods(Value):
    """`@`."""

    __slots__ = ()

    def __matmul__(self, other: Any) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return matmul(other, self)
