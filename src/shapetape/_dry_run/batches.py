"""Which batches a loader makes in a dry run."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from shapetape._core.axes import Axes, axes_of
from shapetape._core.value import Value
from shapetape._dry_run.sizes import UnknownSizes

_Batch = TypeVar("_Batch")


class Pace(enum.Enum):
    """What the code that asks for the next batch wants."""

    ENDS = "only the first batch and the last"
    EACH = "the next batch, as `next()` does, which may be called `len(loader)` times"
    PASSING = "any batch, which it will drop, to bring counts such as those of `enumerate` forward"


class Batches:
    """All the loaders of one dry run."""

    def __init__(self, sizes: UnknownSizes) -> None:
        self.pace = Pace.ENDS
        self.made = 0
        # How many batches the latest one takes the place of.
        self.stands_for = 1
        self.left_some_out = False
        self._sizes = sizes
        # The sizes of the two batches of each epoch that was cut short.
        self._ends: set[tuple[int, ...]] = set()

    def epoch(self, starts: range, make: Callable[[int], _Batch]) -> Iterator[tuple[int, _Batch]]:
        """Some of the `starts`, each with its batch."""
        position, batch = 0, None
        while position < len(starts):
            if self.pace is Pace.ENDS and 0 < position < len(starts) - 1:
                position, self.left_some_out = len(starts) - 1, True
                self._ends.add((starts.step, starts.stop - starts[-1]))
            if batch is None or self.pace is not Pace.PASSING or position == len(starts) - 1:
                batch = make(starts[position])
            self.made += 1
            self.stands_for = max(len(starts) - 1, 1) if self.pace is Pace.ENDS and not position else 1
            yield starts[position], batch
            position += 1

    def joined(self, axes: Axes, parts: Sequence[Value], axis: int) -> Axes:
        """The shape of a concatenation. That of results from a short epoch stands for the whole dataset."""
        if len(parts) == 2:
            first, last = (part._axes.plain[axis] for part in parts)
            if axis == 0 and any(first and not first % a and first * b == last * a for a, b in self._ends):
                return axes_of((self._sizes.unknown(first + last), *axes.sizes[1:]))
        return self._sizes.joined(axes, parts, axis)
