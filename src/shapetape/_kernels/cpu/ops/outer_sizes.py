"""Which numbers of a kernel spec its code takes as arguments, even before they have been seen to change.

They are the sizes that follow the data (batch, sequence, rows, pixels) and the strides made of them. Widths
stay constants where the innermost loop gains by it. The choice never changes a result, only how many specs
share one piece of code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from shapetape._kernels.sizes import fixed
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.attention import Attention, AttentionGradients
from shapetape._kernels.specs.convolution import Convolution, Correlation, Correlations
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.nest import IndexedStep, LoopNest, Position
from shapetape._kernels.specs.pooling import MaxPool, Unpick
from shapetape._kernels.specs.product import MatrixProduct
from shapetape._kernels.specs.segment_sum import IndexSort, SegmentSum
from shapetape._kernels.specs.sequences import RunningSum, TopK
from shapetape._kernels.specs.windows import Windows
from shapetape._kernels.templates import mapped

_Part = TypeVar("_Part")

# With fewer elements, or multiplications, a kernel takes so short a time that loop bounds would show in it.
_SMALL_NEST, _SMALL_PRODUCT = 1 << 11, 1 << 17
# A longer last axis is usually several axes joined, and gains nothing from being a constant.
_WIDEST_CONSTANT = 2048


class Outer:
    """Marks a number of a spec as an argument."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size


def _outer(size: int) -> Any:
    """Zero and one mean broadcasting and neighbouring elements, which take other code."""
    return size if fixed(size) in (0, 1) else Outer(size)


def _along(sizes: tuple[int, ...], axes: Iterable[int]) -> tuple[int, ...]:
    chosen = set(axes)
    return tuple(_outer(size) if axis in chosen else size for axis, size in enumerate(sizes))


def _all(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(_outer, sizes))


def _strides(part: _Part, axes: Iterable[int]) -> _Part:
    """`part`, with the strides of its accesses along these axes as arguments, and the rows of its tables."""

    def change(x: Any) -> Any:
        if type(x) is IndexedStep:
            return replace(x, limit=_outer(x.limit))
        return replace(x, strides=_along(x.strides, axes)) if type(x) in (Access, Position) else x

    return mapped(change, part, (Access, Position, IndexedStep))


def _is_small(sizes: tuple[int, ...], limit: int) -> bool:
    return None not in map(fixed, sizes) and math.prod(sizes) < limit


def _nest(nest: LoopNest) -> LoopNest:
    if _is_small(nest.shape, _SMALL_NEST):
        return nest
    last, width = len(nest.shape) - 1, fixed(nest.shape[-1])
    axes = last + (not last or width is None or width >= _WIDEST_CONSTANT)
    return replace(_strides(nest, range(axes - 1)), shape=_along(nest.shape, range(axes)))


def _product(product: MatrixProduct) -> MatrixProduct:
    """The widths too: only a tile's shape matters to the innermost loop, and so layers share their code."""
    sizes = product.rows, product.columns, product.depth
    if _is_small((*product.batch, *sizes), _SMALL_PRODUCT):
        return product
    parts = _strides((product.left, product.right, product.epilogue), range(len(product.batch) + 2))
    return MatrixProduct(_all(product.batch), *_all(sizes), *parts)  # type: ignore[call-arg, arg-type]


def _sequences(spec: Any) -> Any:
    return replace(_strides(spec, range(len(spec.shape))), shape=_all(spec.shape))


def _attention(spec: Any) -> Any:
    mask, batch = spec.inputs.mask, len(spec.inputs.batch)
    spec = _strides(spec, range(batch))
    inputs = spec.inputs
    sizes = {"batch": _all(inputs.batch), "queries": _outer(inputs.queries), "keys": _outer(inputs.keys)}
    return replace(spec, inputs=replace(inputs, mask=_strides(mask, range(batch + 2)), **sizes))


def _images(spec: Any, *names: str) -> Any:
    """Strides follow `(batch, channel, row, column)`, and an epilogue's `(batch, row, column, channel)`.

    Signals, which are one row high, usually differ in length. Pictures usually keep their size.
    """
    changed: dict[str, Any] = {"batch": _outer(spec.batch)}
    if isinstance(spec, Convolution):
        is_signal = fixed(spec.down.phases[0].results) == 1
        phases = tuple(x._replace(results=_outer(x.results)) for x in spec.across.phases)
        signal: dict[str, Any] = {"across": spec.across._replace(phases=phases)}
    else:
        down, across = spec.windows
        is_signal = fixed(down.extent) == 1
        across = across._replace(extent=_outer(across.extent), windows=_outer(across.windows))
        signal = {"windows": Windows(down, across)}
    if is_signal:
        changed |= signal | {name: _strides(getattr(spec, name), (0, 2)) for name in names}
        if hasattr(spec, "epilogue"):
            changed["epilogue"] = _strides(spec.epilogue, (0, 1))
    return replace(spec, **changed)


OUTER_SIZES: dict[type, Callable[[Any], Any]] = {
    LoopNest: _nest,
    IndexCheck: lambda x: replace(x, count=Outer(x.count), lowest=Outer(x.lowest), size=Outer(x.size)),
    IndexSort: lambda x: replace(x, count=Outer(x.count), size=Outer(x.size)),
    SegmentSum: lambda x: SegmentSum(_nest(x.nest)),
    RunningSum: _sequences,
    TopK: _sequences,
    MatrixProduct: _product,
    Attention: _attention,
    AttentionGradients: _attention,
    Convolution: lambda x: _images(x, "source"),
    Correlation: lambda x: _images(x, "source", "change"),
    Correlations: lambda x: Correlations(_outer(x.count), _images(x.each, "source", "change")),
    MaxPool: lambda x: _images(x, "source", "result", "winners"),
    Unpick: lambda x: _images(x, "source", "winners"),
}
