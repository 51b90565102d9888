"""Norms over the last axes, which behave alike in training and evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic

import numpy as np
from numpy.typing import DTypeLike

from shapetape._core.contents import composite
from shapetape._core.precision import default_dtype
from shapetape._core.resolve import resolve
from shapetape._devices.dtypes import FLOAT32
from shapetape._shapes import layers
from shapetape._tensor import Tensor, ones, zeros
from shapetape._tensor.conversion import converted
from shapetape._tensor.functional.layers import normalize
from shapetape._tensor.operands import real
from shapetape._tensor.types.parameter import Parameter
from shapetape._typing import Size
from shapetape._typing.calls import In
from shapetape.nn._module import Module


class _Norm(Module):
    weight: Any

    def __init__(self, normalized_shape: int | Sequence[int], elementwise_affine: bool) -> None:
        self.normalized_shape: tuple[Any, ...] = layers.normalized_shape(
            type(self).__name__, normalized_shape
        )
        self.weight = Parameter(ones(self.normalized_shape)) if elementwise_affine else None

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.normalized_shape))

    def _axes(self, op: str, x: Tensor) -> range:
        rank = resolve(layers.normalized, op, real(op, x), self.normalized_shape).rank
        return range(rank - len(self.normalized_shape), rank)


class LayerNorm(_Norm, Generic[In]):
    """Gives the last axes mean 0 and variance 1, then applies a learned weight and bias.

    >>> nn.LayerNorm(2, eps=0.0)(st.tensor([[1.0, 5.0]])).tolist()
    [[-1.0, 1.0]]
    """

    bias: Any

    def __init__(
        self,
        normalized_shape: Size[In] | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        with default_dtype(dtype):
            super().__init__(normalized_shape, elementwise_affine)
            self.eps = eps
            self.bias = Parameter(zeros(self.normalized_shape)) if elementwise_affine and bias else None

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = normalize(x, self.weight, self.bias, self._axes("LayerNorm", x), self.eps)
        return result


class RMSNorm(_Norm, Generic[In]):
    """Divides the last axes by their root mean square, then applies a learned weight.

    `eps` is by default the machine epsilon of the arithmetic, which is at least single precision.
    """

    def __init__(
        self,
        normalized_shape: Size[In] | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        with default_dtype(dtype):
            super().__init__(normalized_shape, elementwise_affine)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        axes = tuple(self._axes("RMSNorm", x))
        wide = converted(x, np.promote_types(x.dtype, FLOAT32))
        eps = float(np.finfo(wide.dtype).eps) if self.eps is None else self.eps
        scaled = composite("rms_norm", wide, wide._axes, axes=axes, eps=eps)
        if scaled is None:
            scaled = wide * ((wide * wide).mean(axes, keepdims=True) + eps).rsqrt()
        result: Tensor = converted(scaled, x.dtype)
        return result if self.weight is None else result * self.weight
