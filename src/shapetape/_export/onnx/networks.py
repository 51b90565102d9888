"""Rules for the heavy primitives of networks, which ONNX has operators of its own for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.primitive import Primitive, Spec
from shapetape._devices.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from shapetape._export.onnx.emitter import Emitter
from shapetape._export.onnx.registry import exports
from shapetape._export.template import TemplateNode
from shapetape._kernels.specs.windows import Windows
from shapetape._primitives import (
    activations,
    affine,
    attention,
    batch_statistics,
    convolution,
    normalization,
    pooling,
    products,
    softmax,
)
from shapetape._primitives.builders import like_first
from shapetape._tensor import tensor
from shapetape._tensor.functional.interpolation import interpolate

Shape = Sequence[Any]


def _resize_kernel(
    xp: Any, x: np.ndarray, sizes: Shape, factors: Shape, mode: Any, align_corners: bool
) -> Any:
    return interpolate(tensor(x), None if factors else sizes, factors or None, mode, align_corners).numpy()


# These two stand for operations that the library composes of many primitives. See `contents.composite`.
resize = Primitive(
    "resize", kernel=_resize_kernel, infer=lambda x, sizes, **_: Spec((*x.shape[:2], *sizes), x.dtype)
)
rms_norm = Primitive(
    "rms_norm",
    kernel=lambda xp, x, axes, eps: x / xp.sqrt((x * x).mean(axes, keepdims=True) + eps),
    infer=like_first,
)


def _is_single(x: Any, *_: Any, **__: Any) -> bool:
    """Runtimes have most of these operators for single and half precision alone."""
    return bool(x.dtype != FLOAT64 and 0 not in x.shape)


def _over_last_axes(x: Any, *_: Any, axes: Shape, **__: Any) -> bool:
    return _is_single(x) and bool(axes) and tuple(axes) == tuple(range(axes[0], len(x.shape)))


@exports(products.matmul)
def _matmul(e: Emitter, step: TemplateNode, a: str, b: str, transpose_a: bool, transpose_b: bool) -> str:
    if 0 in step.operands[0].shape or 0 in step.shape:
        return e.full(step.shape, 0, step.dtype)
    operands = []
    for x, source, is_transposed in zip((a, b), step.operands, (transpose_a, transpose_b)):
        *batch, rows, columns = range(len(source.shape))
        x = e("Transpose", x, perm=[*batch, columns, rows]) if is_transposed else x
        operands.append(e.cast(x, INT32) if step.dtype == BOOL else x)
    return e.cast(e("MatMul", *operands), BOOL) if step.dtype == BOOL else e("MatMul", *operands)


@exports(activations.gelu, activations.gelu_tanh)
def _gelu(e: Emitter, step: TemplateNode, x: str) -> str:
    return e("Gelu", x, approximate="none" if step.primitive is activations.gelu else "tanh")


@exports(softmax.softmax, when=lambda x, axes: len(axes) == 1)
def _softmax(e: Emitter, _: TemplateNode, x: str, axes: Shape) -> str:
    return e("Softmax", x, axis=axes[0])


@exports(normalization.log_softmax)
def _log_softmax(e: Emitter, _: TemplateNode, x: str, axis: int) -> str:
    return e("LogSoftmax", x, axis=axis)


@exports(normalization.standardize, when=_over_last_axes)
@exports(
    affine.normalize,
    when=lambda x, weight, bias, axes, eps: (
        _over_last_axes(x, axes=axes) and weight.shape == bias.shape == x.shape[axes[0] :]
    ),
)
def _layer_norm(e: Emitter, step: TemplateNode, x: str, *weights: str, axes: Shape, eps: float) -> str:
    weights = weights or (e.full(step.shape[axes[0] :], 1, step.dtype),)
    return e("LayerNormalization", x, *weights, axis=axes[0], epsilon=float(eps))


@exports(rms_norm)
def _rms_norm(e: Emitter, step: TemplateNode, x: str, axes: Shape, eps: float) -> str:
    ones = e.full(step.shape[axes[0] :], 1, step.dtype)
    return e("RMSNormalization", x, ones, axis=axes[0], epsilon=float(eps))


def _by_channel(x: Any, *vectors: Any, eps: float) -> bool:
    column = (x.shape[1], *(1,) * (len(x.shape) - 2))
    return _is_single(x) and all(getattr(v, "shape", None) in (column, (1, *column)) for v in vectors)


@exports(batch_statistics.rescale, when=_by_channel)
def _batch_norm(e: Emitter, step: TemplateNode, x: str, *vectors: str, eps: float) -> str:
    mean, variance, weight, bias = (e.reshape(vector, [step.shape[1]]) for vector in vectors)
    return e("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(eps))


def _sliding(windows: Windows) -> dict[str, list[int]]:
    return {
        "kernel_shape": list(windows.kernel),
        "strides": [slide.stride for slide in windows],
        "dilations": [slide.dilation for slide in windows],
    }


def _padding(windows: Windows, sign: int = 1) -> list[Any]:
    """As `Pad` takes it: what gives exactly these windows. A `sign` of -1 takes it off again."""
    return [0, 0, *(sign * x.before for x in windows), 0, 0, *(sign * x.overhang for x in windows)]


def _slide(e: Emitter, op: str, x: str, rest: Sequence[str], fill: str, windows: Windows, **more: Any) -> str:
    """The operator pads by itself where that is the usual way: equally on both sides, and rounding down."""
    is_usual = all(
        isinstance(slide.before, int)
        and 0 <= slide.before < (slide.taps if op == "MaxPool" else math.inf)
        and e.constant_value((slide.before - slide.overhang) // slide.stride) == 0
        for slide in windows
    )
    if is_usual:
        return e(op, x, *rest, pads=[slide.before for slide in windows] * 2, **_sliding(windows), **more)
    return e(op, e("Pad", x, e.vector(_padding(windows)), fill), *rest, **_sliding(windows), **more)


@exports(convolution.convolve)
def _convolve(e: Emitter, step: TemplateNode, x: str, *weights: str, windows: Windows, groups: int) -> str:
    return _slide(e, "Conv", x, weights, e.number(0, step.dtype), windows, group=groups)


@exports(pooling.max_pool)
def _max_pool(e: Emitter, step: TemplateNode, x: str, windows: Windows) -> str:
    return _slide(e, "MaxPool", x, (), e.number(-math.inf, step.dtype), windows)


@exports(convolution.convolve_transposed)
def _convolve_transposed(
    e: Emitter, step: TemplateNode, x: str, weight: str, bias: str = "", *, windows: Windows, groups: int
) -> str:
    whole = e("ConvTranspose", x, weight, group=groups, **_sliding(windows))
    if any(e.constant_value(margin) != 0 for margin in _padding(windows)):
        whole = e("Pad", whole, e.vector(_padding(windows, -1)))
    return e("Add", whole, e.reshape(bias, [step.shape[1], 1, 1])) if bias else whole


@exports(resize)
def _resize(
    e: Emitter, step: TemplateNode, x: str, sizes: Shape, factors: Shape, mode: str, align_corners: bool
) -> str:
    # With a factor, positions follow it and not the rounded size, unless the corners are aligned.
    by_factor = factors and not align_corners
    target = (e.vector([1, 1, *factors], FLOAT32),) if by_factor else ("", e.vector(step.shape))
    return e(
        "Resize",
        x,
        "",
        *target,
        mode="cubic" if mode == "bicubic" else "linear",
        coordinate_transformation_mode="align_corners" if align_corners else "half_pixel",
    )


def _has_heads(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> bool:
    return _is_single(q) and _is_single(k) and len(q.shape) <= 4 and k.shape[:-2] == v.shape[:-2]


@exports(attention.attention, when=lambda *operands, dropout=0, **_: not dropout and _has_heads(*operands))
def _attention(e: Emitter, step: TemplateNode, *operands: str, scale: Any, causal: bool) -> str:
    shapes = [(1, 1, *source.shape)[-4:] for source in step.operands]
    q, k, v, *masks = (
        x if len(source.shape) == 4 else e.reshape(x, shape)
        for x, source, shape in zip(operands, step.operands, shapes)
    )
    if shapes[1][0] != shapes[0][0]:
        k, v = (e("Expand", x, e.vector([shapes[0][0], 1, 1, 1])) for x in (k, v))
    queries, keys, dtype = shapes[0][2], shapes[1][2], step.dtype
    if not isinstance(scale, (int, float)) or scale <= 0:
        q, scale = e("Mul", q, e.number(scale, dtype)), 1
    if not masks and (not causal or queries == keys):
        return e.reshape(e("Attention", q, k, v, scale=float(scale), is_causal=int(causal)), step.shape)
    # ONNX aligns a causal mask with the first key, and we with the last.
    zero, hidden = e.number(0, dtype), e.number(-math.inf, dtype)
    bias = (
        e("Where", masks[0], zero, hidden) if masks and step.operands[3].dtype == BOOL else (*masks, zero)[0]
    )
    if causal:
        last_seen = e.reshape(e("Add", e.positions(queries), e.number(keys - queries)), [queries, 1])
        bias = e("Where", e("LessOrEqual", e.positions(keys), last_seen), bias, hidden)
    bias = e("Expand", bias, e.vector([1, 1, queries, keys]))
    is_blind = e("Equal", e("ReduceMax", bias, e.vector([3])), hidden)
    result = e("Where", is_blind, zero, e("Attention", q, k, v, bias, scale=float(scale)))
    return e.reshape(result, step.shape)
