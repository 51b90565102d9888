"""Whole Jacobians and Hessians: a batch of vector products, one for each element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from shapetape._core import trees
from shapetape._core.axes import axes_of
from shapetape._core.contents import as_value
from shapetape._core.dispatch import apply
from shapetape._core.value import Value
from shapetape._devices.dtypes import INT64
from shapetape._primitives import arithmetic, layout
from shapetape._shapes.sizes import within_rank
from shapetape._tensor.operands import real
from shapetape._transforms.batching import vmap
from shapetape._transforms.boundary import ArgumentNumbers, focus, real_leaves
from shapetape._transforms.derivatives import linearize, push
from shapetape._transforms.modules import of_parameters


def jacobian(
    function: Callable[..., Any], argnums: ArgumentNumbers = 0, *, forward: bool = False
) -> Callable[..., Any]:
    """Every first derivative, shaped as the output's axes and then the input's.

    Trees nest the same way: the output's outside, the input's inside. Reverse mode costs a pass for each
    output element; `forward` costs one for each input element.

    >>> st.jacobian(lambda x: st.ones(2, 3) @ x)(st.zeros(3)).shape
    (2, 3)
    """
    compute = _by_columns if forward else _by_rows

    @functools.wraps(function, updated=())
    def derivative(*arguments: Any, **keywords: Any) -> Any:
        return compute(*focus("jacobian", function, argnums, arguments, keywords))

    return derivative


def hessian(function: Callable[..., Any], argnums: ArgumentNumbers = 0) -> Callable[..., Any]:
    """Every second derivative, shaped as the output's axes and then the input's twice.

    >>> st.hessian(lambda x: (x * x).sum())(st.ones(2)).tolist()
    [[2.0, 0.0], [0.0, 2.0]]
    """
    return jacobian(jacobian(function, argnums), argnums, forward=True)


def _by_rows(function: Callable[[Any], Any], point: Any) -> Any:
    output, _, pull = linearize("jacobian", function, point)
    outputs, nesting = trees.flatten(output)
    basis = _basis([real("jacobian", y) for y in outputs])
    rows, structure = trees.flatten(vmap(pull)(nesting.unflatten(basis)))
    return nesting.unflatten(
        structure.unflatten(_block(row, 0, start, y.shape, row.shape[1:]) for row in rows)
        for start, y in zip(_starts(outputs), outputs)
    )


def _by_columns(function: Callable[[Any], Any], point: Any) -> Any:
    function, point = of_parameters("jacobian", function, point)
    inputs, structure = real_leaves("jacobian", point)
    along = vmap(lambda direction: push("jacobian", function, point, direction)[1], out_axes=-1)
    columns, nesting = trees.flatten(along(structure.unflatten(_basis(inputs))))
    return nesting.unflatten(
        structure.unflatten(
            _block(column, len(column.shape) - 1, start, x.shape, column.shape[:-1])
            for start, x in zip(_starts(inputs), inputs)
        )
        for column in columns
    )


def _starts(values: Sequence[Value]) -> list[int]:
    """Where each value begins once all are flattened and joined, and then where they end."""
    return [sum(math.prod(value.shape) for value in values[:count]) for count in range(len(values) + 1)]


def _basis(values: Sequence[Value]) -> list[Value]:
    """The rows of an identity matrix over all the elements of `values`, cut into one batch for each."""
    *starts, total = _starts(values)
    batches = []
    for start, value in zip(starts, values):
        rows, columns = (
            layout.iota(size=size, dtype=INT64, device=value.device)
            for size in (total, math.prod(value.shape))
        )
        hot = arithmetic.eq(layout.reshape(rows, shape=(total, 1)), arithmetic.add(columns, start))
        batch = layout.reshape(arithmetic.cast(hot, dtype=value.dtype), shape=(total, *value._axes.plain))
        batches.append(as_value(batch))
    return batches


def _block(stacked: Value, axis: int, start: int, own: tuple[int, ...], other: tuple[int, ...]) -> Any:
    """The part of `stacked` that belongs to one tensor, with `axis` unfolded into that tensor's axes."""
    axes = axes_of(within_rank("jacobian", (*other, *own) if axis else (*own, *other)))
    return apply(layout.reshape, axes, layout.narrow(stacked, axis, start, math.prod(own)), shape=axes.plain)
