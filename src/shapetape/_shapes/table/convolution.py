"""Rows for convolution, pooling, resampling and the norms of channels."""

from typing import Any

from shapetape._shapes import images, rules
from shapetape._shapes.table.rows import Rule, function, layer


def _weight(op: str, axes: int, whole: Any, grouped: Any, kernel_size: Any, groups: Any) -> tuple[Any, ...]:
    images.channel_groups(op, whole, groups)
    return (
        whole,
        images.channel_groups(op, grouped, groups),
        *rules.per_axis(op, "kernel_size", kernel_size, axes),
    )


def _add_convolutions(axes: int) -> None:
    def conv(
        op: str,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: Any = 1,
    ) -> Rule:
        weight = _weight(op, axes, out_channels, in_channels, kernel_size, groups)
        return lambda x: rules.conv(f"conv{axes}d", axes, x, weight, None, stride, padding, dilation, groups)

    def transposed(
        op: str,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: Any = 1,
        dilation: Any = 1,
    ) -> Rule:
        weight = _weight(op, axes, in_channels, out_channels, kernel_size, groups)
        settings = stride, padding, output_padding, groups, dilation
        return lambda x: rules.conv_transpose(f"conv_transpose{axes}d", axes, x, weight, None, *settings)

    layer(f"nn.Conv{axes}d", conv)
    layer(f"nn.ConvTranspose{axes}d", transposed)
    function(
        f"nn.conv{axes}d",
        lambda op, input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1: rules.conv(
            op, axes, input, weight, bias, stride, padding, dilation, groups
        ),
    )
    function(
        f"nn.conv_transpose{axes}d",
        lambda op, input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1: (
            rules.conv_transpose(
                op, axes, input, weight, bias, stride, padding, output_padding, groups, dilation
            )
        ),
    )


def _add_pooling(axes: int) -> None:
    function(
        f"nn.max_pool{axes}d",
        lambda op, input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False: rules.pool(
            op, input, kernel_size, stride, padding, dilation, ceil_mode, axes
        ),
    )
    function(
        f"nn.avg_pool{axes}d",
        lambda op, input, kernel_size, stride=None, padding=0, ceil_mode=False: rules.pool(
            op, input, kernel_size, stride, padding, 1, ceil_mode, axes
        ),
    )
    function(
        f"nn.adaptive_max_pool{axes}d nn.adaptive_avg_pool{axes}d",
        lambda op, input, output_size: images.adaptive_pool(op, axes, input, output_size),
    )
    layer(
        f"nn.MaxPool{axes}d",
        lambda kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False: (
            lambda x: rules.pool(
                f"max_pool{axes}d", x, kernel_size, stride, padding, dilation, ceil_mode, axes
            )
        ),
    )
    layer(
        f"nn.AvgPool{axes}d",
        lambda kernel_size, stride=None, padding=0, ceil_mode=False: (
            lambda x: rules.pool(f"avg_pool{axes}d", x, kernel_size, stride, padding, 1, ceil_mode, axes)
        ),
    )
    layer(
        f"nn.AdaptiveMaxPool{axes}d",
        lambda output_size: lambda x: images.adaptive_pool(f"adaptive_max_pool{axes}d", axes, x, output_size),
    )
    layer(
        f"nn.AdaptiveAvgPool{axes}d",
        lambda output_size: lambda x: images.adaptive_pool(f"adaptive_avg_pool{axes}d", axes, x, output_size),
    )


def _upsample(op: str, size: Any = None, scale_factor: Any = None, mode: Any = "nearest") -> Rule:
    images.check_interpolation(op, size, scale_factor, mode)
    return lambda x: images.interpolate("interpolate", x, size, scale_factor, mode)


def _group_norm(op: str, num_groups: Any, num_channels: Any) -> Rule:
    images.channel_groups(op, num_channels, num_groups)
    return lambda x: images.per_channel("group_norm", x, (num_channels,))


for _axes in (1, 2):
    _add_convolutions(_axes)
    _add_pooling(_axes)

function(
    "nn.interpolate",
    lambda op, input, size=None, scale_factor=None, mode="nearest": images.interpolate(
        op, input, size, scale_factor, mode
    ),
)
function(
    "nn.batch_norm",
    lambda op, input, running_mean, running_var, weight=None, bias=None: images.per_channel(
        op, input, running_mean, running_var, weight, bias
    ),
)
function(
    "nn.group_norm",
    lambda op, input, num_groups, weight=None, bias=None: images.group_norm(
        op, input, num_groups, weight, bias
    ),
)
layer("nn.Upsample", _upsample)
layer("nn.BatchNorm1d", lambda num_features: lambda x: images.batch_norm("batch_norm", 1, x, num_features))
layer("nn.BatchNorm2d", lambda num_features: lambda x: images.batch_norm("batch_norm", 2, x, num_features))
layer("nn.GroupNorm", _group_norm)
layer("nn.InstanceNorm1d", lambda num_features: lambda x: images.instance_norm(1, x, num_features))
layer("nn.InstanceNorm2d", lambda num_features: lambda x: images.instance_norm(2, x, num_features))
layer("nn.PixelShuffle", lambda upscale_factor: lambda x: images.pixel_shuffle(x, upscale_factor))
