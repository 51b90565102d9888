"""Batch and group normalisation of `(batch, channels, ...)`, with PyTorch's arguments."""

from __future__ import annotations

import math
from typing import Any

from shapetape._core.dispatch import detached, on_one_tape
from shapetape._core.errors import TapeError
from shapetape._core.resolve import resolve
from shapetape._core.value import Box
from shapetape._primitives import affine, batch_statistics, layout
from shapetape._shapes import ShapeError, images, rules
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional.spatial import finished, widened
from shapetape._tensor.methods.editing import assign
from shapetape._tensor.operands import real
from shapetape._tensor.types.base import Tensor


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel, then scale and shift it.

    With `training`, the statistics are the batch's own, and the running ones move towards them by `momentum`.

    >>> nn.batch_norm(st.tensor([[1.0], [3.0]]), None, None, training=True, eps=0).tolist()
    [[-1.0], [1.0]]
    """
    op = "batch_norm"
    vectors = [None if v is None else real(op, v) for v in (running_mean, running_var, weight, bias)]
    axes = resolve(images.per_channel, op, real(op, input), *vectors)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError(f"{op}: give both running statistics, or neither of them with training=True")
    x, *vectors = on_one_tape(op, input, *vectors)
    x, column = widened(x), (axes.plain[1], *(1,) * (axes.rank - 2))
    if not training:
        columns = [_shaped(vector, default, x, column) for vector, default in zip(vectors, (0, 1, 1, 0))]
        return finished(batch_statistics.rescale(x, *columns, eps=eps), axes, input.dtype)
    over = (0, *range(2, axes.rank))
    if (count := math.prod(axes.plain[axis] for axis in over)) == 1:
        shape = rules.format_shape(axes.sizes)
        raise ShapeError(f"{op}: training needs more than one value in each channel: input {shape}")
    result = _normalized(x, over, eps, vectors[2], vectors[3], column)
    if running_mean is not None and count:
        _track(detached(x), over, (running_mean, running_var), momentum)
    return finished(result, axes, input.dtype)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of channels within each example, then scale and shift each channel.

    >>> nn.group_norm(st.tensor([[1.0, 3.0, 0.0, 8.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0, -1.0, 1.0]]
    """
    op = "group_norm"
    vectors = [None if v is None else real(op, v) for v in (weight, bias)]
    axes = resolve(images.group_norm, op, real(op, input), num_groups, *vectors)
    x, weight, bias = on_one_tape(op, input, weight, bias)
    batch, channels, *space = axes.plain
    groups = int(num_groups), channels // num_groups
    grouped = layout.reshape(widened(x), shape=(batch, *groups, math.prod(space)))
    return finished(_normalized(grouped, (2, 3), eps, weight, bias, (*groups, 1)), axes, input.dtype)


def _shaped(vector: Any, default: float, x: Any, shape: tuple[int, ...]) -> Any:
    """One number for each channel, in the dtype of `x` and a shape that broadcasts against it."""
    if vector is None:
        return layout.full_like(x, default, shape)
    return layout.reshape_to(converted(vector, x.dtype), shape)


def _normalized(
    x: Any, over: tuple[int, ...], eps: float, weight: Any, bias: Any, shape: tuple[int, ...]
) -> Any:
    return affine.normalize(x, _shaped(weight, 1, x, shape), _shaped(bias, 0, x, shape), axes=over, eps=eps)


def _track(x: Any, over: tuple[int, ...], running: tuple[Any, Any], momentum: Any) -> None:
    if isinstance(x._data, Box):
        raise TapeError(
            f"batch_norm: running statistics cannot be updated inside {x._data.level.name}; "
            "call model.eval() first, or use GroupNorm"
        )
    measured = layout.reshape(batch_statistics.moments(x, axes=over), shape=(2, x._axes.plain[1]))
    for row, old in enumerate(running):
        assign("batch_norm", old, old * (1 - momentum) + measured[row] * momentum)
