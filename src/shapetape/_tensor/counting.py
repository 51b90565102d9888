"""A step count that Python may compute with, even in a compiled function."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import draw
from shapetape._core.context import Capture, current_capture, in_nested_capture
from shapetape._core.errors import CaptureError
from shapetape._devices import CPU
from shapetape._devices.dtypes import FLOAT64, INT64
from shapetape._tensor.updates import lasting_zeros, relocate

# How far each capture has moved each count, whose real array stays as it was before the call.
_pending: weakref.WeakKeyDictionary[Capture, dict[int, int]] = weakref.WeakKeyDictionary()


class Counter:
    """The count is a tensor, so a compiled step that fails leaves it alone."""

    def __init__(self) -> None:
        self.count = lasting_zeros((), INT64, CPU)

    def advance(self, device: str) -> None:
        """Add one. The count moves to the `device` of the work that it counts."""
        if in_nested_capture():
            raise CaptureError(
                "a learning-rate schedule cannot step inside a compiled loop or branch, or checkpoint, "
                "because Python computes its rates before each call; step it outside"
            )
        if self.count.device != device:
            relocate(self.count, INT64, device)
        self.count.copy_(self.count + 1)
        if (capture := current_capture()) is not None:
            _pending.setdefault(capture, {})[id(self)] = self._ahead() + 1

    def mapped(self, function: Callable[[int], float], device: str) -> Any:
        """`function(count)` as a float64 scalar. A compiled function calls it before each replay."""
        count, ahead = self.count, self._ahead()
        return draw(
            lambda: np.array(function(int(count._data) + ahead), FLOAT64), axes_of(()), FLOAT64, device
        )

    def _ahead(self) -> int:
        capture = current_capture()
        return 0 if capture is None else _pending.get(capture, {}).get(id(self), 0)
