"""How a kernel reaches memory: a buffer, and a stride for each axis of the kernel's loops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from shapetape._kernels.specs.expression import Expression


@dataclass(frozen=True, slots=True)
class Access:
    """At loop position `p`, the element `offset + sum(p[axis] * strides[axis])` of a buffer.

    `slot` is the buffer's place among the kernel's arguments. Strides and the offset count
    elements; a stride may be zero (a broadcast) or negative. Buffers are aligned to their element
    size and no more.
    """

    slot: int
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Store:
    """Write `value`, which has the target's dtype, at each loop position."""

    target: Access
    value: Expression


@dataclass(frozen=True, slots=True)
class Epilogue:
    """Element-wise work on a kernel's result, done before that result leaves the registers.

    Input 0 of the expressions is the result, and input `i + 1` is `loads[i]`. The stores are all
    that the kernel writes: a plain result is one store of input 0.

    Stores have stride 1 along the kernel's last axis, and loads stride 1 or 0. A store may
    overwrite the element that a load reads at the same position, as an optimiser's update does, so
    run the epilogue exactly once per position, and do its loads before its stores.
    """

    loads: tuple[Access, ...]
    stores: tuple[Store, ...]
