"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Generic, Literal, get_args

from numpy.typing import DTypeLike

from shapetape._core.precision import default_dtype
from shapetape._shapes import images, rules
from shapetape._tensor import Tensor, Tensor1D, Tensor3D, Tensor4D
from shapetape._tensor.functional import convolution
from shapetape._tensor.functional.convolution import Padding, PerAxis
from shapetape._typing import Size
from shapetape._typing.calls import In, Out, Settings
from shapetape.nn._initial import scaled
from shapetape.nn._module import Module

PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]


class _Filters(Module, Generic[In, Out, Settings]):
    """What convolutions and their transposes share."""

    _axes: ClassVar[int]
    weight: Tensor
    bias: Tensor1D[Out]

    def _set_up(self, channels: Any, kernel_size: Any, stride: Any, dilation: Any, groups: Any) -> None:
        self.in_channels: Size[In] = channels[0]
        self.out_channels: Size[Out] = channels[1]
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.stride, self.dilation = self._per_axis("stride", stride), self._per_axis("dilation", dilation)
        self.groups: int = groups

    def _per_axis(self, what: str, value: Any, minimum: int = 1) -> tuple[Any, ...]:
        return rules.per_axis(type(self).__name__, what, value, self._axes, minimum)

    def _draw(self, whole: Any, grouped: Any, bias: bool) -> None:
        images.channel_groups(type(self).__name__, whole, self.groups)
        part: Any = images.channel_groups(type(self).__name__, grouped, self.groups)
        fan_in = part * math.prod(self.kernel_size)
        self.weight = scaled((whole, part, *self.kernel_size), fan_in)
        shift: Any = scaled((self.out_channels,), fan_in) if bias else None
        self.bias = shift

    def extra_repr(self) -> str:
        usual = {
            "stride": 1,
            "padding": 0,
            "output_padding": 0,
            "dilation": 1,
            "groups": 1,
            "padding_mode": "zeros",
        }
        changed = [
            f"{name}={value!r}"
            for name, default in usual.items()
            if (value := getattr(self, name, default)) not in (default, (default,) * self._axes)
        ]
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return ", ".join([sizes, *changed, *(["bias=False"] if self.bias is None else [])])


class _Conv(_Filters[In, Out, Settings]):
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        if padding_mode not in get_args(PaddingMode):
            modes = ", ".join(map(repr, get_args(PaddingMode)))
            raise ValueError(f"{type(self).__name__}: padding_mode is one of {modes}, not {padding_mode!r}")
        self._set_up((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding: Padding = padding if isinstance(padding, str) else self._per_axis("padding", padding, 0)
        self.padding_mode = padding_mode
        self._widths()
        with default_dtype(dtype):
            self._draw(out_channels, in_channels, bias)

    def forward(self, x: Tensor) -> Tensor:
        function = convolution.conv1d if self._axes == 1 else convolution.conv2d
        padding = self.padding
        if self.padding_mode != "zeros":
            x, padding = x.pad(self._widths(), self.padding_mode), 0
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)

    def _widths(self) -> list[Any]:
        pairs = rules.conv_padding(
            type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation
        )
        return [width for pair in reversed(pairs) for width in pair]


class Conv1d(_Conv[In, Out, Settings]):
    """`conv1d` with a learned weight and bias, from `(batch, In, length)` to `(batch, Out, ...)`.

    >>> nn.Conv1d(4, 8, 3)(st.ones(2, 4, 10)).shape
    (2, 8, 8)
    """

    _axes = 1
    weight: Tensor3D[Out, Any, Any]


class Conv2d(_Conv[In, Out, Settings]):
    """`conv2d` with a learned weight and bias, from `(batch, In, height, width)` to `(batch, Out, ...)`.

    >>> nn.Conv2d(3, 16, 3, padding="same")(st.ones(2, 3, 32, 32)).shape
    (2, 16, 32, 32)
    """

    _axes = 2
    weight: Tensor4D[Out, Any, Any, Any]


class _ConvTranspose(_Filters[In, Out, Settings]):
    def __init__(
        self,
        in_channels: Size[In],
        out_channels: Size[Out],
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        self._set_up((in_channels, out_channels), kernel_size, stride, dilation, groups)
        self.padding = self._per_axis("padding", padding, 0)
        self.output_padding = self._per_axis("output_padding", output_padding, 0)
        with default_dtype(dtype):
            self._draw(in_channels, out_channels, bias)

    def forward(self, x: Tensor) -> Tensor:
        function = convolution.conv_transpose1d if self._axes == 1 else convolution.conv_transpose2d
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return function(x, self.weight, self.bias, *settings)


class ConvTranspose1d(_ConvTranspose[In, Out, Settings]):
    """`conv_transpose1d` with a learned weight and bias.

    >>> nn.ConvTranspose1d(8, 4, 2, stride=2)(st.ones(2, 8, 5)).shape
    (2, 4, 10)
    """

    _axes = 1
    weight: Tensor3D[In, Any, Any]


class ConvTranspose2d(_ConvTranspose[In, Out, Settings]):
    """`conv_transpose2d` with a learned weight and bias. A stride of 2 doubles the height and width.

    >>> nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1)(st.ones(2, 16, 7, 7)).shape
    (2, 8, 14, 14)
    """

    _axes = 2
    weight: Tensor4D[In, Any, Any, Any]
