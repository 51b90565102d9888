"""Layers that normalise `(batch, channels, ...)` and scale each channel."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Generic

from numpy.typing import DTypeLike

from shapetape._core.precision import default_dtype
from shapetape._core.resolve import resolve
from shapetape._shapes import ShapeError, images, rules
from shapetape._tensor import Index0D, Tensor, Tensor1D, ones, zeros
from shapetape._tensor.functional.channel_norms import batch_norm, group_norm
from shapetape._tensor.operands import real, tensor_argument
from shapetape._tensor.types.parameter import Parameter
from shapetape._typing import Size
from shapetape._typing.calls import In, Out
from shapetape.nn._module import Module
from shapetape.nn._training import training_on


def _affine(channels: Any, wanted: bool) -> tuple[Any, Any]:
    return (Parameter(ones(channels)), Parameter(zeros(channels))) if wanted else (None, None)


class _BatchNorm(Module, Generic[In]):
    _axes: ClassVar[int]
    weight: Tensor1D[In]
    bias: Tensor1D[In]
    running_mean: Tensor1D[In]
    running_var: Tensor1D[In]
    num_batches_tracked: Index0D

    def __init__(
        self,
        num_features: Size[In],
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        channels: Any = rules.checked_size(type(self).__name__, num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        with default_dtype(dtype):
            self.weight, self.bias = _affine(channels, affine)
            buffers: Any = (
                (zeros(channels), ones(channels), zeros(dtype="int64")) if track_running_stats else [None] * 3
            )
        self.running_mean, self.running_var, self.num_batches_tracked = buffers

    def forward(self, x: Tensor) -> Tensor:
        op = "batch_norm"
        resolve(images.batch_norm, op, self._axes, tensor_argument(op, x), self.num_features)
        mean, variance = self.running_mean, self.running_var
        seen: Any = self.num_batches_tracked
        active, x = (False, x) if seen is None else training_on(self, x)
        if not active:
            return batch_norm(x, mean, variance, self.weight, self.bias, mean is None, eps=self.eps)
        momentum = 1 / (seen + 1) if self.momentum is None else self.momentum
        result = batch_norm(x, mean, variance, self.weight, self.bias, True, momentum, self.eps)
        seen.copy_(seen + 1)
        return result

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"


class BatchNorm1d(_BatchNorm[In]):
    """`BatchNorm2d` for `(batch, In)` or `(batch, In, length)`.

    >>> nn.BatchNorm1d(1, eps=0)(st.tensor([[1.0], [3.0]]).trace()).tolist()
    [[-1.0], [1.0]]
    """

    _axes = 1


class BatchNorm2d(_BatchNorm[In]):
    """Standardise each channel of `(batch, In, height, width)`, then scale and shift it.

    Taped input in train mode uses the batch's statistics and updates the running ones; all else uses the
    running ones. A `momentum` of None makes those the plain average over all batches.

    >>> norm = nn.BatchNorm2d(1, momentum=0.5)
    >>> _ = norm(st.ones(2, 1, 4, 4).trace())
    >>> norm.running_mean.tolist()
    [0.5]
    """

    _axes = 2


class _InstanceNorm(_BatchNorm[In]):
    def __init__(
        self,
        num_features: Size[In],
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype=dtype)

    def forward(self, x: Tensor) -> Tensor:
        op = "instance_norm"
        resolve(images.instance_norm, self._axes, real(op, x), self.num_features)
        running: Any = (self.running_mean, self.running_var)
        active, x = (True, x) if running[0] is None else training_on(self, x)
        if not active:
            return batch_norm(x, running[0], running[1], self.weight, self.bias, eps=self.eps)
        if math.prod(x.shape[2:]) == 1:
            raise ShapeError(
                f"{op}: needs more than one value in each channel: {rules.format_shape(x.shape)}"
            )
        if running[0] is not None:
            space, values = tuple(range(2, x.ndim)), x.detach()
            for old, measured in zip(running, (values.mean(space), values.var(space))):
                old.lerp_(measured.mean(0), self.momentum)
        return group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm1d(_InstanceNorm[In]):
    """`InstanceNorm2d` for `(batch, In, length)`."""

    _axes = 1


class InstanceNorm2d(_InstanceNorm[In]):
    """Standardise each channel of each image of `(batch, In, height, width)` by itself.

    By default it has no weights and no running statistics, so it acts alike in training and inference.

    >>> nn.InstanceNorm2d(1, eps=0)(st.tensor([[[[1.0, 5.0]]]])).tolist()
    [[[[-1.0, 1.0]]]]
    """

    _axes = 2


class GroupNorm(Module, Generic[In, Out]):
    """`group_norm` with a learned scale and shift, for `In` groups among `Out` channels.

    >>> nn.GroupNorm(4, 16)(st.ones(2, 16, 8, 8)).shape
    (2, 16, 8, 8)
    """

    weight: Tensor1D[Out]
    bias: Tensor1D[Out]

    def __init__(
        self,
        num_groups: Size[In],
        num_channels: Size[Out],
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        images.channel_groups("GroupNorm", num_channels, num_groups)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        with default_dtype(dtype):
            self.weight, self.bias = _affine(num_channels, affine)

    def forward(self, x: Tensor) -> Tensor:
        op = "group_norm"
        resolve(images.per_channel, op, tensor_argument(op, x), (self.num_channels,))
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}"
