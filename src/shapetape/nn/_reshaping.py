"""Layers that only move elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Generic

from shapetape._core.resolve import resolve
from shapetape._primitives import layout
from shapetape._shapes import Dim, images, reshaping
from shapetape._shapes.sizes import checked_size
from shapetape._tensor import Tensor
from shapetape._tensor.operands import tensor_argument
from shapetape._tensor.results import reshaped
from shapetape._typing.calls import Settings
from shapetape.nn._module import Module


class Unflatten(Module, Generic[Settings]):
    """Splits one axis into several, of which one size may be -1.

    >>> nn.Unflatten(1, (2, -1))(st.ones(5, 6)).shape
    (5, 2, 3)
    """

    def __init__(self, axis: int | type[Dim], unflattened_size: Sequence[int]) -> None:
        self.axis, self.unflattened_size = axis, tuple(unflattened_size)

    def forward(self, x: Tensor) -> Tensor:
        x = tensor_argument("Unflatten", x)
        return reshaped(x, resolve(reshaping.unflatten, x, self.axis, self.unflattened_size))

    def extra_repr(self) -> str:
        return f"{self.axis}, {self.unflattened_size}"


class PixelShuffle(Module, Generic[Settings]):
    """From `(..., channels * r * r, height, width)` to `(..., channels, height * r, width * r)`.

    >>> nn.PixelShuffle(2)(st.ones(1, 12, 5, 5)).shape
    (1, 3, 10, 10)
    """

    def __init__(self, upscale_factor: int) -> None:
        checked_size("PixelShuffle", upscale_factor, "upscale_factor", 1)
        self.upscale_factor = upscale_factor

    def forward(self, x: Tensor) -> Tensor:
        r = int(self.upscale_factor)
        axes = resolve(images.pixel_shuffle, tensor_argument("PixelShuffle", x), r)
        planes = math.prod(axes.plain[:-2])
        blocks = layout.reshape(x, shape=(planes, r, r, *x._axes.plain[-2:]))
        return reshaped(layout.permute(blocks, axes=(0, 3, 1, 4, 2)), axes)

    def extra_repr(self) -> str:
        return str(self.upscale_factor)
