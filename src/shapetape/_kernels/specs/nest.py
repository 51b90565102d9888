"""A fused loop nest, described apart from any back end: what is computed, not in which order.

A nest visits every position of `shape`. Input `i` of its expressions is `sources[i]`. Positions
that differ only along `row_axes` make one row; a `RowReduction` combines a value over the row, and
later expressions use the result, as softmax and layer norm do.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from shapetape._kernels.specs.access import Access, Store
from shapetape._kernels.specs.expression import Expression

Combine: TypeAlias = Literal["sum", "prod", "max", "min"]
"""How a reduction joins two values. `max` and `min` pass NaN on. Values are never bool or half precision."""


@dataclass(frozen=True, slots=True)
class Position:
    """`offset + sum(p[axis] * strides[axis])` at loop position `p`, as int32 or int64."""

    strides: tuple[int, ...]
    offset: int
    dtype: np.dtype


@dataclass(frozen=True, slots=True)
class IndexedStep:
    """A step of `index * stride` elements that depends on data.

    `index` is int64. The kernel clamps it to `[0, limit)`, so that no data leads outside a buffer.
    """

    index: Expression
    stride: int
    limit: int


@dataclass(frozen=True, slots=True)
class Lookup:
    """The element that lies one `jump` past `base`."""

    base: Access
    jump: IndexedStep


@dataclass(frozen=True, slots=True)
class RowReduction:
    """`value` combined over the row. It uses only earlier sources."""

    combine: Combine
    value: Expression


Source: TypeAlias = Access | Position | Lookup | RowReduction


@dataclass(frozen=True, slots=True)
class Total:
    """Write `value`, combined over the axes along which `target` has stride zero.

    The target is dense and starts at offset zero. Nothing in the same nest reads it.
    """

    target: Access
    combine: Combine
    value: Expression


@dataclass(frozen=True, slots=True)
class Scatter:
    """Add `value` to the element that lies one `jump` past `base`. Positions may collide.

    If it `replaces` that element, the last position wins. Only the CPU has that.
    """

    base: Access
    jump: IndexedStep
    value: Expression
    replaces: bool = False


@dataclass(frozen=True, slots=True)
class LoopNest:
    """One pass over `shape`, which has at least one axis and no zero; the last axis varies fastest.

    A store whose target has stride zero along `row_axes` has a value that is the same all along the
    row, and happens once per row. A store may overwrite what a source reads at the same position,
    provided that the nest has no rows or that the store happens once per row. A nest with scatters
    has neither rows nor totals.
    """

    shape: tuple[int, ...]
    sources: tuple[Source, ...]
    stores: tuple[Store, ...]
    row_axes: tuple[int, ...] = ()
    totals: tuple[Total, ...] = ()
    scatters: tuple[Scatter, ...] = ()
