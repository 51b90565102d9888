"""Rules for resampling and normalising `(batch, channels, *space)`."""

import math
from typing import Any

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbolic
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.sizes import Shape, checked_size, differ, divides, less, resized
from shapetape._shapes.windows import check_layout, per_axis
from shapetape._shapes.wording import format_shape, format_size, mismatch, versus

# How many spatial axes each mode of interpolation is for.
MODES = {"nearest": (1, 2), "nearest-exact": (1, 2), "linear": (1,), "bilinear": (2,), "bicubic": (2,)}


def adaptive_pool(op: str, axes: int, x: Shape, output_size: Any) -> Shape:
    """The result of pooling to a given size. None leaves an axis as it is."""
    check_layout(op, x, axes)
    if isinstance(output_size, tuple | list) and len(output_size) == axes:
        output_size = [old if new is None else new for old, new in zip(x[2:], output_size)]
    return _with_space(op, x, per_axis(op, "output_size", output_size, axes))


def interpolate(op: str, x: Shape, size: Any, scale_factor: Any, mode: Any) -> Shape:
    """The result of resampling to a size, or by a factor."""
    check_interpolation(op, size, scale_factor, mode)
    allowed = MODES.get(mode, (1, 2))
    axes = len(x) - 2 if len(x) - 2 in allowed else allowed[-1]
    check_layout(op, x, axes)
    if size is not None:
        return _with_space(op, x, per_axis(op, "size", size, axes))
    factors = scale_factor if isinstance(scale_factor, tuple | list) else (scale_factor,) * axes
    if len(factors) != axes:
        raise ShapeError(f"{op}: scale_factor takes one number or {axes}, not {len(factors)}")
    space = tuple(resized(old, _scaled(op, old, factor)) for old, factor in zip(x[2:], factors))
    if any(less(new, 1) for new in space):
        raise ShapeError(f"{op}: scale_factor {scale_factor} leaves nothing of {format_shape(x)}")
    return _with_space(op, x, space)


def check_interpolation(op: str, size: Any, scale_factor: Any, mode: Any) -> None:
    """Refuse settings that no input could suit."""
    if mode is not UNKNOWN and mode not in MODES:
        raise ShapeError(f"{op}: mode is one of {', '.join(map(repr, MODES))}, not {mode!r}")
    if (size is None) == (scale_factor is None) and size is not UNKNOWN and scale_factor is not UNKNOWN:
        raise ShapeError(f"{op}: give either size or scale_factor")


def per_channel(op: str, x: Shape, *vectors: Shape | None) -> Shape:
    """`x`, whose second axis each of the vectors must match."""
    if len(x) < 2:
        raise ShapeError(f"{op}: the input must be (batch, channels, ...), not {format_shape(x)}")
    for vector in vectors:
        if vector is not None and len(vector) != 1:
            raise ShapeError(f"{op}: expected one number for each channel, not {format_shape(vector)}")
        if vector is not None and differ(x[1], vector[0]):
            text = f"{op}: channels differ {versus(x[1], vector[0])}: input {format_shape(x)}"
            raise mismatch(text, x[1], vector[0])
    return x


def batch_norm(op: str, axes: int, x: Shape, channels: Extent) -> Shape:
    """`x`, as the input of a layer for `axes` spatial axes. The layer for one also takes none."""
    if not (axes == 1 and len(x) == 2):
        check_layout(op, x, axes)
    return per_channel(op, x, (channels,))


def group_norm(op: str, x: Shape, groups: Extent, *vectors: Shape | None) -> Shape:
    """`x`, whose channels must split into `groups`."""
    channel_groups(op, per_channel(op, x, *vectors)[1], groups)
    return x


def instance_norm(axes: int, x: Shape, channels: Extent) -> Shape:
    """`x`, as the input of a layer for `axes` spatial axes."""
    check_layout("instance_norm", x, axes)
    return per_channel("instance_norm", x, (channels,))


def pixel_shuffle(x: Shape, factor: Extent) -> Shape:
    """`x` with each group of `factor * factor` channels spread over as many pixels."""
    if len(x) < 3:
        raise ShapeError(
            f"PixelShuffle: the input must be (..., channels, height, width), not {format_shape(x)}"
        )
    *batch, channels, height, width = x
    if divides(factor * factor, channels) is False:
        raise ShapeError(
            f"PixelShuffle: the channels of {format_shape(x)} are no multiple of {factor * factor}"
        )
    return (*batch, channels // (factor * factor), height * factor, width * factor)


def channel_groups(op: str, channels: Extent, groups: Extent) -> Extent:
    """The number of channels in each group."""
    channels, groups = checked_size(op, channels, "channels"), checked_size(op, groups, "groups", minimum=1)
    if divides(groups, channels) is False:
        raise ShapeError(f"{op}: {format_size(channels)} channels do not split into {groups} groups")
    return resized(channels, channels // groups)


def _with_space(op: str, x: Shape, space: Shape) -> Shape:
    if any(less(size, 1) for size in x[2:]):
        raise ShapeError(f"{op}: the input has no pixels: {format_shape(x)}")
    return (*x[:2], *space)


def _scaled(op: str, size: Extent, factor: Any) -> Extent:
    if isinstance(factor, Symbolic):
        return size * factor
    if not 0 < factor < math.inf:
        raise ShapeError(f"{op}: scale_factor must be positive and finite, not {factor}")
    if factor == int(factor):
        return size * int(factor)
    return math.floor(size * factor) if isinstance(size, int) else UNKNOWN
