"""Convolution, and its transposes by the input and by the weight. Each one's derivatives are the other two.

An image is `(batch, in, *windows.image)`, a weight `(out, in // groups, *windows.kernel)`, and their
convolution `(batch, out, *windows.grid)`. All are in single or double precision.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._kernels.specs.windows import Windows
from shapetape._primitives.arithmetic import add
from shapetape._primitives.builders import each, linear_in_each, total
from shapetape._primitives.layout import broadcast_to, fill_batches, move_axis, reshape_to
from shapetape._primitives.reductions import reduce_sum

# The array kernels copy out every window, so they take a large batch in parts of this many elements.
_PATCH_ELEMENTS = 1 << 24


def _patches(xp: Any, x: Array, windows: Windows, groups: int) -> Array:
    """Every window as a column: `(batch, groups, channels of a group * taps, windows)`."""
    patches = xp.zeros((*x.shape[:2], math.prod(windows.kernel), *windows.grid), x.dtype)
    for tap, in_grid, in_image in windows.reaches():
        patches[:, :, tap][in_grid] = x[in_image]
    return patches.reshape(x.shape[0], groups, -1, math.prod(windows.grid))


def _parts(x: Array, windows: Windows) -> Iterator[slice]:
    step = max(1, _PATCH_ELEMENTS // (x.shape[1] * math.prod(windows.kernel + windows.grid)))
    return (slice(start, start + step) for start in range(0, len(x), step))


def _by_group(y: Array, groups: int) -> Array:
    return y.reshape(y.shape[0], groups, y.shape[1] // groups, -1)


def _add_convolution(xp: Any, y: Array, x: Array, weight: Array, windows: Windows, groups: int) -> None:
    filters = weight.reshape(groups, weight.shape[0] // groups, -1)
    for part in _parts(x, windows):
        y[part] += (filters @ _patches(xp, x[part], windows, groups)).reshape(-1, *y.shape[1:])


def _add_transposed(xp: Any, x: Array, y: Array, weight: Array, windows: Windows, groups: int) -> None:
    filters = weight.reshape(groups, weight.shape[0] // groups, -1).swapaxes(1, 2)
    for part in _parts(x, windows):
        patches = (filters @ _by_group(y[part], groups)).reshape(*x[part].shape[:2], -1, *windows.grid)
        for tap, in_grid, in_image in windows.reaches():
            x[part][in_image] += patches[:, :, tap][in_grid]


def _add_correlation(xp: Any, weight: Array, x: Array, y: Array, windows: Windows, groups: int) -> None:
    for part in _parts(x, windows):
        rows = _by_group(y[part], groups).transpose(1, 2, 0, 3)
        columns = _patches(xp, x[part], windows, groups).transpose(1, 0, 3, 2)
        depth = rows.shape[2] * rows.shape[3]
        product = rows.reshape(groups, -1, depth) @ columns.reshape(groups, depth, -1)
        weight += product.reshape(weight.shape)


def _kernel(accumulate: Callable[..., None], infer: Callable[..., Spec]) -> Callable[..., Array]:
    def kernel(xp: Any, a: Array, b: Array, bias: Array = None, **params: Any) -> Array:
        result = xp.zeros(*infer(a, b, **params))
        if a.size and b.size and result.size:
            accumulate(xp, result, a, b, **params)
        if bias is not None:
            result += bias[:, None, None]
        return result

    return kernel


def _infer_convolution(x: Operand, weight: Operand, *_: Operand, windows: Windows, groups: int) -> Spec:
    return Spec((x.shape[0], weight.shape[0], *windows.grid), x.dtype)


def _infer_transposed(y: Operand, weight: Operand, *_: Operand, windows: Windows, groups: int) -> Spec:
    return Spec((y.shape[0], weight.shape[1] * groups, *windows.image), y.dtype)


def _infer_correlation(x: Operand, y: Operand, *, windows: Windows, groups: int) -> Spec:
    return Spec((y.shape[1], x.shape[1] // max(1, groups), *windows.kernel), x.dtype)


def _work(batch: int, weight_shape: Sequence[int], windows: Windows) -> int:
    """The multiplications, and the copying of every window."""
    return batch * math.prod((*windows.grid, *weight_shape[1:])) * (weight_shape[0] // 4 + 4)


def _pull_bias(g: Operand, *_: Operand, **__: Any) -> Operand:
    return reduce_sum(g, axes=(0, 2, 3), keepdims=False)


def _push(
    primitive: Primitive,
    tangents: Sequence[Operand],
    result: Operand,
    image: Operand,
    weight: Operand,
    *_: Operand,
    **params: Any,
) -> Operand:
    terms = [reshape_to(t, (*t.shape, 1, 1)) for t in tangents[2:] if t is not None]
    if tangents[0] is not None:
        terms.append(primitive(tangents[0], weight, **params))
    if tangents[1] is not None:
        terms.append(primitive(image, tangents[1], **params))
    return broadcast_to(total(terms), result.shape)


def merge_leading(x: Operand) -> Operand:
    """`x` with its first two axes as one."""
    return reshape_to(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _among_channels(images: Operand) -> Operand:
    """A batch of batches of images as one, in which each has its own groups of channels."""
    count, batch, channels, *space = images.shape
    return reshape_to(move_axis(images, 0, 1), (batch, count * channels, *space))


def _batch(
    primitive: Primitive, batched: Sequence[bool], *operands: Operand, windows: Windows, groups: int
) -> Operand:
    image, weight, *bias = operands
    count = operands[batched.index(True)].shape[0]
    channels = weight.shape[-4] if primitive is convolve else weight.shape[-3] * groups
    if batched[1]:
        image, weight = fill_batches(batched[:2], (image, weight))
        joined = primitive(
            _among_channels(image), merge_leading(weight), windows=windows, groups=count * groups
        )
        result = move_axis(reshape_to(joined, (image.shape[1], count, channels, *joined.shape[2:])), 1, 0)
    elif batched[0]:
        joined = primitive(merge_leading(image), weight, windows=windows, groups=groups)
        result = reshape_to(joined, (*image.shape[:2], *joined.shape[1:]))
    else:
        result = primitive(image, weight, windows=windows, groups=groups)
    return add(result, reshape_to(bias[0], (*bias[0].shape[:-1], 1, channels, 1, 1))) if bias else result


def _batch_correlation(batched: Sequence[bool], *operands: Operand, windows: Windows, groups: int) -> Operand:
    x, y = fill_batches(batched, operands)
    return correlate_each(
        merge_leading(x), merge_leading(y), count=x.shape[0], windows=windows, groups=groups
    )


def _infer_each(x: Operand, y: Operand, *, count: int, **params: Any) -> Spec:
    return Spec((count, *_infer_correlation(x, y, **params).shape), x.dtype)


def _expand_each(x: Operand, y: Operand, *, count: int, windows: Windows, groups: int) -> Operand:
    parts = (reshape_to(a, (count, a.shape[0] // max(1, count), *a.shape[1:])) for a in (x, y))
    joined = correlate(*map(_among_channels, parts), windows=windows, groups=count * groups)
    return reshape_to(joined, _infer_each(x, y, count=count, windows=windows, groups=groups).shape)


def _with_bias(primitive: Primitive) -> Primitive:
    primitive.pushforward = functools.partial(_push, primitive)
    primitive.batch = functools.partial(_batch, primitive)
    return primitive


# (image, weight[, bias]) -> their convolution.
convolve: Primitive = _with_bias(
    Primitive(
        "convolve",
        kernel=_kernel(_add_convolution, _infer_convolution),
        infer=_infer_convolution,
        work=lambda x, weight, *bias, windows, groups: _work(len(x), weight.shape, windows),
        pullback=each(
            lambda g, y, x, weight, *bias, **params: convolve_transposed(g, weight, **params),
            lambda g, y, x, weight, *bias, **params: correlate(x, g, **params),
            _pull_bias,
        ),
    )
)

# (convolution, weight[, bias]) -> an image: each element is spread over its window.
convolve_transposed: Primitive = _with_bias(
    Primitive(
        "convolve_transposed",
        kernel=_kernel(_add_transposed, _infer_transposed),
        infer=_infer_transposed,
        work=lambda x, weight, *bias, windows, groups: _work(len(x), weight.shape, windows),
        pullback=each(
            lambda g, x, y, weight, *bias, **params: convolve(g, weight, **params),
            lambda g, x, y, weight, *bias, **params: correlate(g, y, **params),
            _pull_bias,
        ),
    )
)

# (image, convolution) -> a weight: the sum of the windows, each times its element.
correlate: Primitive = linear_in_each(
    Primitive(
        "correlate",
        kernel=_kernel(_add_correlation, _infer_correlation),
        infer=_infer_correlation,
        work=lambda x, y, **params: _work(
            len(x), _infer_correlation(x, y, **params).shape, params["windows"]
        ),
        pullback=each(
            lambda g, weight, x, y, **params: convolve_transposed(y, g, **params),
            lambda g, weight, x, y, **params: convolve(x, g, **params),
        ),
        batch=_batch_correlation,
    )
)

# `correlate` for each of `count` equal parts of the batch, along a new first axis.
correlate_each: Primitive = Primitive(
    "correlate_each",
    kernel=lambda xp, x, y, **params: _expand_each(x, y, **params),
    infer=_infer_each,
    expand=_expand_each,
    work=lambda x, y, **params: _work(len(x), _infer_each(x, y, **params).shape[1:], params["windows"]),
)
