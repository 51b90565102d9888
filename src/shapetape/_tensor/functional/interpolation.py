"""Resampling of `(batch, channels, *space)`, with PyTorch's arguments and coordinates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from shapetape._core.contents import composite
from shapetape._core.resolve import resolve
from shapetape._primitives import indexing, layout
from shapetape._shapes import images
from shapetape._tensor.functional.convolution import PerAxis
from shapetape._tensor.functional.spatial import finished, resampled, table_for, widened
from shapetape._tensor.operands import real, tensor_argument
from shapetape._tensor.types.base import Tensor

Mode: TypeAlias = Literal["nearest", "nearest-exact", "linear", "bilinear", "bicubic"]
Scale: TypeAlias = float | Sequence[float]

# The slope of the cubic filter at distance 1: PyTorch's own, and the one of image libraries.
_SLOPE, _ANTIALIASED_SLOPE = -0.75, -0.5


def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Scale | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
    *,
    antialias: bool = False,
) -> Tensor:
    """Resample the one or two spatial axes, to a `size` or by a `scale_factor`.

    With `align_corners`, the centres of the corner pixels stay in place; otherwise their outer edges do.
    `antialias` widens the filter when shrinking, as image libraries do.

    >>> nn.interpolate(st.tensor([[[0.0, 4.0]]]), scale_factor=2, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    op = "interpolate"
    axes = resolve(images.interpolate, op, tensor_argument(op, input), size, scale_factor, mode)
    nearest = mode.startswith("nearest")
    if nearest and (align_corners or antialias):
        raise ValueError(f"{op}: align_corners and antialias have no meaning in mode {mode!r}")
    if align_corners and antialias:
        raise ValueError(f"{op}: antialias cannot be combined with align_corners")
    factors = scale_factor if isinstance(scale_factor, Sequence) else (scale_factor,) * (axes.rank - 2)
    sizes = axes.plain[2:]
    steps = tuple(
        1 / factor if factor else old / new for old, new, factor in zip(input._axes.plain[2:], sizes, factors)
    )
    if nearest:
        whole = composite("nearest", input, axes, sizes=sizes, steps=steps, exact=mode == "nearest-exact")
    elif not antialias:
        given = tuple(filter(None, factors))
        whole = composite(
            "resize", input, axes, sizes=sizes, factors=given, mode=mode, align_corners=align_corners
        )
    if not antialias and whole is not None:
        return cast(Tensor, whole)
    # With the channels last, every step moves whole pixels, which is how convolutions leave them in memory.
    x = layout.move_axis(input if nearest else widened(real(op, input)), 1, axes.rank - 1)
    picks = []
    for axis, (old, new, step) in enumerate(zip(input._axes.plain[2:], sizes, steps), 1):
        if nearest:
            # In single precision, which decides where a position falls exactly between two pixels.
            centres = np.arange(new, dtype=np.float32) + 0.5 * (mode == "nearest-exact")
            picks.append((centres * np.float32(step)).astype(np.int64).clip(0, old - 1))
        else:
            centres = np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * step - 0.5
            x = resampled(
                x, axis, *_filter(old, centres, mode == "bicubic", max(1, step) if antialias else None)
            )
    return finished(
        layout.move_axis(_picked(x, picks) if nearest else x, axes.rank - 1, 1), axes, input.dtype
    )


def _picked(x: Any, picks: Sequence[np.ndarray]) -> Any:
    """The pixels of a channels-last `x` at these positions along each spatial axis."""
    batch, *space, channels = x._axes.plain
    repeats = [len(positions) // old for old, positions in zip(space, picks)]
    if all(
        np.array_equal(np.arange(old).repeat(n), positions)
        for old, n, positions in zip(space, repeats, picks)
    ):
        # A plain repeat, whose gradient is a sum and no scatter.
        spaced = layout.reshape(x, shape=(batch, *(size for old in space for size in (old, 1)), channels))
        spread = layout.broadcast_to(spaced, (batch, *itertools.chain(*zip(space, repeats)), channels))
        return layout.reshape(spread, shape=(batch, *map(len, picks), channels))
    for axis, positions in enumerate(picks, 1):
        x = indexing.gather(x, table_for(x, positions), axis=axis)
    return x


def _filter(
    extent: int, centres: np.ndarray, cubic: bool, spread: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions that each result reads and their weights, with a row for each tap."""
    reach = math.ceil((2 if cubic else 1) * (spread or 1))
    positions = np.floor(centres).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(centres - positions) / (spread or 1)
    weights = (
        _cubic(distances, _ANTIALIASED_SLOPE if spread else _SLOPE) if cubic else (1 - distances).clip(0)
    )
    inside = positions.clip(0, extent - 1)
    if spread:
        weights *= positions == inside
        weights /= weights.sum(0)
    return inside, weights


def _cubic(distance: np.ndarray, slope: float) -> np.ndarray:
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = slope * (((distance - 5) * distance + 8) * distance - 4)
    weights: np.ndarray = np.where(distance <= 1, near, far * (distance < 2))
    return weights
