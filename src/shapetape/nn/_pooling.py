"""Layers that change the height and width, and have no parameters."""

from __future__ import annotations

from typing import Generic

from shapetape._shapes import images
from shapetape._tensor import Tensor
from shapetape._tensor.functional import pooling
from shapetape._tensor.functional.convolution import PerAxis
from shapetape._tensor.functional.interpolation import Mode, Scale, interpolate
from shapetape._tensor.functional.pooling import OutputSize
from shapetape._typing.calls import Settings
from shapetape.nn._module import Module


class _Pool(Module, Generic[Settings]):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode

    def extra_repr(self) -> str:
        return f"{self.kernel_size}, stride={self.stride}, padding={self.padding}"


class _MaxPool(_Pool[Settings]):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation


class _AvgPool(_Pool[Settings]):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad


class _AdaptivePool(Module, Generic[Settings]):
    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def extra_repr(self) -> str:
        return str(self.output_size)


class MaxPool1d(_MaxPool[Settings]):
    """`max_pool1d` as a layer.

    >>> nn.MaxPool1d(2)(st.ones(2, 4, 10)).shape
    (2, 4, 5)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.max_pool1d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class MaxPool2d(_MaxPool[Settings]):
    """`max_pool2d` as a layer.

    >>> nn.MaxPool2d(2)(st.ones(2, 4, 10, 10)).shape
    (2, 4, 5, 5)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class AvgPool1d(_AvgPool[Settings]):
    """`avg_pool1d` as a layer.

    >>> nn.AvgPool1d(2)(st.ones(2, 4, 10)).shape
    (2, 4, 5)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.avg_pool1d(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class AvgPool2d(_AvgPool[Settings]):
    """`avg_pool2d` as a layer.

    >>> nn.AvgPool2d(2)(st.ones(2, 4, 10, 10)).shape
    (2, 4, 5, 5)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class AdaptiveMaxPool1d(_AdaptivePool[Settings]):
    """`adaptive_max_pool1d` as a layer. A size of 1 is global pooling.

    >>> nn.AdaptiveMaxPool1d(1)(st.ones(2, 4, 10)).shape
    (2, 4, 1)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.adaptive_max_pool1d(x, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool[Settings]):
    """`adaptive_max_pool2d` as a layer. A size of 1 is global pooling.

    >>> nn.AdaptiveMaxPool2d(1)(st.ones(2, 4, 10, 10)).shape
    (2, 4, 1, 1)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.adaptive_max_pool2d(x, self.output_size)


class AdaptiveAvgPool1d(_AdaptivePool[Settings]):
    """`adaptive_avg_pool1d` as a layer. A size of 1 is global pooling.

    >>> nn.AdaptiveAvgPool1d(1)(st.ones(2, 4, 10)).shape
    (2, 4, 1)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool1d(x, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool[Settings]):
    """`adaptive_avg_pool2d` as a layer. A size of 1 is global pooling.

    >>> nn.AdaptiveAvgPool2d(1)(st.ones(2, 4, 10, 10)).shape
    (2, 4, 1, 1)
    """

    def forward(self, x: Tensor) -> Tensor:
        return pooling.adaptive_avg_pool2d(x, self.output_size)


class Upsample(Module, Generic[Settings]):
    """`interpolate` as a layer.

    >>> nn.Upsample(scale_factor=2, mode="bilinear")(st.ones(2, 4, 10, 10)).shape
    (2, 4, 20, 20)
    """

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: Scale | None = None,
        mode: Mode = "nearest",
        align_corners: bool = False,
    ) -> None:
        images.check_interpolation("Upsample", size, scale_factor, mode)
        self.size, self.scale_factor = size, scale_factor
        self.mode: Mode = mode
        self.align_corners = align_corners

    def forward(self, x: Tensor) -> Tensor:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)

    def extra_repr(self) -> str:
        target = f"scale_factor={self.scale_factor}" if self.size is None else f"size={self.size}"
        return f"{target}, mode={self.mode!r}"
