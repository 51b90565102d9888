"""A check that indices are in range, described apart from any back end."""

from __future__ import annotations

from dataclasses import dataclass, field

from shapetape._kernels.specs.access import Access


@dataclass(frozen=True, slots=True)
class IndexCheck:
    """Stop the program unless all `count` integers of `indices` lie in `[lowest, size)`.

    The fault's detail is the highest index if that is too high, and otherwise the lowest. `what` is for
    the error message.
    """

    indices: Access
    count: int
    lowest: int
    size: int
    what: str = field(compare=False)
