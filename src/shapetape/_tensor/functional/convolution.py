"""Convolution of `(batch, channels, *space)`, with PyTorch's arguments and weight layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from shapetape._core.axes import Axes, axes_of
from shapetape._core.primitive import Primitive
from shapetape._core.resolve import consult
from shapetape._kernels.specs.windows import Windows
from shapetape._primitives import convolution
from shapetape._shapes import rules
from shapetape._tensor.functional.spatial import slide, windows_of
from shapetape._tensor.operands import real, tensor_argument, unify
from shapetape._tensor.types.base import Tensor

# One integer for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = PerAxis | Literal["valid", "same"]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight `(out, in // groups, kernel)` along `(batch, in, length)`.

    >>> nn.conv1d(st.tensor([[[1.0, 2.0, 4.0]]]), st.tensor([[[-1.0, 1.0]]])).tolist()
    [[[1.0, 2.0]]]
    """
    return _run(convolution.convolve, "conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slide a weight `(out, in // groups, height, width)` over `(batch, in, height, width)`.

    >>> nn.conv2d(st.ones(8, 3, 32, 32), st.ones(16, 3, 5, 5), stride=2, padding=2).shape
    (8, 16, 16, 16)
    """
    return _run(convolution.convolve, "conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight `(in, out // groups, kernel)`.

    >>> nn.conv_transpose1d(st.tensor([[[1.0, 2.0]]]), st.ones(1, 1, 2), stride=2).tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """
    settings = stride, padding, output_padding, groups, dilation
    return _run(convolution.convolve_transposed, "conv_transpose1d", 1, input, weight, bias, *settings)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight `(in, out // groups, height, width)`.

    >>> nn.conv_transpose2d(st.ones(8, 16, 7, 7), st.ones(16, 3, 2, 2), stride=2).shape
    (8, 3, 14, 14)
    """
    settings = stride, padding, output_padding, groups, dilation
    return _run(convolution.convolve_transposed, "conv_transpose2d", 2, input, weight, bias, *settings)


def _run(
    primitive: Primitive, op: str, spatial: int, x: Any, weight: Any, bias: Any, *settings: Any
) -> Tensor:
    operands = [real(op, x), tensor_argument(op, weight)]
    if bias is not None:
        operands.append(tensor_argument(op, bias))
    plan = _plan if primitive is convolution.convolve else _plan_transposed
    axes, windows, groups = consult(plan, op, spatial, x, weight, bias, *settings)
    if any(operand._data.dtype is not x._data.dtype for operand in operands):
        operands = unify(op, operands)
    return slide(primitive, axes, *operands, windows=windows, groups=groups)


def _plan(op: str, spatial: int, x: Any, weight: Any, bias: Any, *settings: Any) -> tuple[Axes, Windows, int]:
    shape: Any = rules.conv(op, spatial, x, weight, bias, *settings)
    stride, padding, dilation, groups = settings
    strides, dilations = (rules.per_axis(op, "", value, spatial) for value in (stride, dilation))
    before = [widths[0] for widths in rules.conv_padding(op, padding, weight[2:], strides, dilations)]
    return axes_of(shape), windows_of(x[2:], shape[2:], weight[2:], strides, dilations, before), int(groups)


def _plan_transposed(
    op: str, spatial: int, x: Any, weight: Any, bias: Any, *settings: Any
) -> tuple[Axes, Windows, int]:
    shape: Any = rules.conv_transpose(op, spatial, x, weight, bias, *settings)
    stride, padding, _, groups, dilation = settings
    columns = (rules.per_axis(op, "", value, spatial, 0) for value in (stride, dilation, padding))
    return axes_of(shape), windows_of(shape[2:], x[2:], weight[2:], *columns), int(groups)
