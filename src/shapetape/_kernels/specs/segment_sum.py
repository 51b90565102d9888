"""Adding slices at indices by sorting the indices first, described apart from any back end.

A slice's terms are then summed before they meet what is there already, beside which each alone might round to
nothing. Each slice also has one owner, so threads share the work.
"""

from __future__ import annotations

from dataclasses import dataclass

from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.nest import LoopNest

# A key is an index, shifted up by so many bits, plus its position among the indices.
POSITION_BITS = 32
MOST_KEYS = 2**31 - 1


@dataclass(frozen=True, slots=True)
class IndexSort:
    """Write the int64 keys of `count` indices in ascending order. Indices are clamped to `[0, size)`."""

    indices: Access
    keys: Access
    count: int
    size: int


@dataclass(frozen=True, slots=True)
class SegmentSum:
    """A nest that has one scatter and writes nothing else. In place of an index, its jump reads sorted keys.

    The keys lie row-major along a run of the nest's axes, and each names the position that has its index.
    """

    nest: LoopNest
