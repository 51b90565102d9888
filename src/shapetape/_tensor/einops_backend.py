"""Lets einops take tensors. It finds a back end by its being a subclass, so importing this is enough."""

from __future__ import annotations

from typing import Any

from einops._backends import AbstractBackend

from shapetape._devices.dtypes import is_real
from shapetape._tensor.functional.contractions import einsum
from shapetape._tensor.functional.sequences import arange
from shapetape._tensor.methods.joining import concat, stack
from shapetape._tensor.types.base import Tensor


class Backend(AbstractBackend):
    """The base class's `reshape` and `reduce` suit us as they are."""

    framework_name = "shapetape"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, Tensor)

    def shape(self, x: Tensor) -> tuple[int, ...]:
        # einops caches by shape, and would take a named size for an equal one of another name.
        return x._axes.plain

    def to_numpy(self, x: Tensor) -> Any:
        return x.numpy()

    def arange(self, start: int, stop: int) -> Tensor:
        return arange(start, stop)

    def transpose(self, x: Tensor, axes: list[int]) -> Tensor:
        return x.permute(axes)

    def stack_on_zeroth_dimension(self, tensors: list[Tensor]) -> Tensor:
        return stack(tensors)

    def add_axes(self, x: Tensor, n_axes: int, pos2len: dict[int, int]) -> Tensor:
        old = iter(x.shape)
        sizes = [pos2len[axis] if axis in pos2len else next(old) for axis in range(n_axes)]
        return x.broadcast_to(sizes, axis=tuple(pos2len))

    def concat(self, tensors: list[Tensor], axis: int) -> Tensor:
        return concat(tensors, axis=axis)

    def is_float_type(self, x: Tensor) -> bool:
        return is_real(x.dtype)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return einsum(pattern, *x)
