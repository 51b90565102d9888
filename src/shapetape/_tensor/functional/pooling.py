"""Pooling of `(batch, channels, *space)`, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from shapetape._core.axes import Axes, axes_of
from shapetape._core.dispatch import detached
from shapetape._core.resolve import consult, resolve
from shapetape._kernels.specs.windows import Slide, Windows
from shapetape._primitives import arithmetic, convolution, indexing, layout, pooling, reductions
from shapetape._shapes import images, rules
from shapetape._tensor.functional.convolution import PerAxis
from shapetape._tensor.functional.spatial import (
    as_image,
    finished,
    resampled,
    slide,
    table_for,
    widened,
    windows_of,
)
from shapetape._tensor.operands import real
from shapetape._tensor.types.base import Tensor

OutputSize: TypeAlias = int | Sequence[int | None]


def max_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window along `(batch, channels, length)`. See `max_pool2d`.

    >>> nn.max_pool1d(st.tensor([[[1.0, 3.0, 2.0, 0.0]]]), 2).tolist()
    [[[3.0, 2.0]]]
    """
    return _max_pool("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest element of each window. Among ties, the first gets the gradient.

    The stride defaults to the kernel's size. `ceil_mode` keeps a last window that is not whole.

    >>> nn.max_pool2d(st.ones(8, 16, 28, 28), 2).shape
    (8, 16, 14, 14)
    """
    return _max_pool("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window along `(batch, channels, length)`. See `avg_pool2d`.

    >>> nn.avg_pool1d(st.tensor([[[1.0, 3.0, 2.0, 0.0]]]), 2).tolist()
    [[[2.0, 1.0]]]
    """
    return _avg_pool("avg_pool1d", 1, input, count_include_pad, kernel_size, stride, padding, 1, ceil_mode)


def avg_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. The padding counts as zeros, unless `count_include_pad` is false.

    >>> nn.avg_pool2d(st.tensor([[[[1.0, 2.0], [3.0, 6.0]]]]), 2).tolist()
    [[[[3.0]]]]
    """
    return _avg_pool("avg_pool2d", 2, input, count_include_pad, kernel_size, stride, padding, 1, ceil_mode)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Max pooling to a given length.

    >>> nn.adaptive_max_pool1d(st.tensor([[[1.0, 3.0, 2.0]]]), 1).tolist()
    [[[3.0]]]
    """
    return _adaptive_max_pool("adaptive_max_pool1d", 1, input, output_size)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Max pooling to a given height and width. A size of 1 is global pooling; None keeps an axis.

    >>> nn.adaptive_max_pool2d(st.ones(8, 16, 7, 9), (2, None)).shape
    (8, 16, 2, 9)
    """
    return _adaptive_max_pool("adaptive_max_pool2d", 2, input, output_size)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average pooling to a given length.

    >>> nn.adaptive_avg_pool1d(st.tensor([[[1.0, 3.0, 2.0]]]), 2).tolist()
    [[[2.0, 2.5]]]
    """
    return _adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average pooling to a given height and width. A size of 1 is global pooling; None keeps an axis.

    >>> nn.adaptive_avg_pool2d(st.ones(8, 512, 7, 7), 1).shape
    (8, 512, 1, 1)
    """
    return _adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size)


def _plan(op: str, spatial: int, x: Any, kernel: Any, stride: Any, *settings: Any) -> tuple[Axes, Windows]:
    padding, dilation, ceil_mode = settings
    shape: Any = rules.pool(op, x, kernel, stride, padding, dilation, ceil_mode, spatial)
    values = kernel, kernel if stride is None else stride, dilation, padding
    return axes_of(shape), windows_of(
        x[2:], shape[2:], *(rules.per_axis(op, "", v, spatial, 0) for v in values)
    )


def _max_pool(op: str, spatial: int, x: Any, *settings: Any) -> Tensor:
    axes, windows = consult(_plan, op, spatial, real(op, x), *settings)
    return slide(pooling.max_pool, axes, x, windows=windows)


def _avg_pool(op: str, spatial: int, x: Any, count_include_pad: bool, *settings: Any) -> Tensor:
    axes, windows = consult(_plan, op, spatial, real(op, x), *settings)
    image, channels = widened(as_image(x)), axes.plain[1]
    ones = layout.full_like(image, 1, (channels, 1, *windows.kernel))
    sums = convolution.convolve(image, ones, windows=windows, groups=channels)
    return finished(_divided(sums, *(_counts(along, count_include_pad) for along in windows)), axes, x.dtype)


def _counts(along: Slide, with_padding: bool) -> np.ndarray:
    """How many elements each window averages. What `ceil_mode` adds past the padding never counts."""
    margin = along.before if with_padding else 0
    starts = np.arange(along.windows) * along.stride - along.before
    counts: np.ndarray = np.minimum(starts + along.taps, along.extent + margin) - np.maximum(starts, -margin)
    return counts


def _divided(sums: Any, down: np.ndarray, across: np.ndarray) -> Any:
    counts = np.outer(down, across).astype(float)
    uniform = counts.min() == counts.max()
    return arithmetic.div(sums, counts.item(0) if uniform else table_for(sums, counts))


def _bins(extent: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions in each bin, as rows that repeat their last to be equally long, and the true lengths."""
    starts, stops = np.arange(count) * extent // count, -(-np.arange(1, count + 1) * extent // count)
    lengths = stops - starts
    return np.minimum(starts[:, None] + np.arange(lengths.max()), stops[:, None] - 1), lengths


def _adaptive_max_pool(op: str, spatial: int, x: Any, output_size: Any) -> Tensor:
    axes = resolve(images.adaptive_pool, op, spatial, real(op, x), output_size)
    grid, image = (1, *axes.plain[2:])[-2:], widened(as_image(x))
    space = image._axes.plain[2:]
    if any(extent % count for extent, count in zip(space, grid)):
        return finished(_largest_in_bins(image, grid), axes, x.dtype)
    taps = [extent // count for extent, count in zip(space, grid)]
    return finished(pooling.max_pool(image, windows=windows_of(space, grid, taps, taps)), axes, x.dtype)


def _largest_in_bins(image: Any, grid: Sequence[int]) -> Any:
    """For bins that overlap or differ in size. Winners are found apart, so the gradient touches only them."""
    batch, channels, height, width = image._axes.plain
    down, across = (_bins(extent, count)[0].T for extent, count in zip((height, width), grid))
    # The pixel of each tap in each bin.
    places = (down[:, None, :, None] * width + across[:, None, :]).reshape(-1, grid[0] * grid[1])
    # Flattening puts the channels last in memory too, so that whole pixels move.
    flat = layout.reshape(layout.move_axis(image, 1, 3), shape=(batch, height * width * channels))
    pixels = layout.reshape(flat, shape=(batch, height * width, channels))
    candidates = indexing.gather(detached(pixels), table_for(image, places), axis=1)
    taps = reductions.argmax(candidates, axes=(1,), keepdims=False)
    rows = arithmetic.add(taps, table_for(image, np.arange(places.shape[1])[:, None] * len(places)))
    winners = indexing.gather(table_for(image, places.T.ravel()), rows, axis=0)
    return layout.move_axis(indexing.take_along(pixels, winners, axis=1), 2, 1)


def _adaptive_avg_pool(op: str, spatial: int, x: Any, output_size: Any) -> Tensor:
    axes = resolve(images.adaptive_pool, op, spatial, real(op, x), output_size)
    # With the channels last, as convolutions leave them, every step moves whole pixels.
    grid, image = (1, *axes.plain[2:])[-2:], layout.move_axis(widened(as_image(x)), 1, 3)
    lengths = []
    for axis, (extent, count) in enumerate(zip(image._axes.plain[1:3], grid), 1):
        positions, own = _bins(extent, count)
        lengths.append(own)
        if extent % count:
            image = resampled(image, axis, positions.T, 1.0 * (np.arange(own.max())[:, None] < own))
    batch, height, width, channels = image._axes.plain
    shape = batch, grid[0], height // grid[0], grid[1], width // grid[1], channels
    sums = reductions.reduce_sum(layout.reshape(image, shape=shape), axes=(2, 4), keepdims=False)
    return finished(_divided(layout.move_axis(sums, 3, 1), *lengths), axes, x.dtype)
