"""Conditions on a tensor's elements, checked at every call of a compiled function too."""

from __future__ import annotations

import numpy as np

from shapetape._core.context import trace_context
from shapetape._core.dispatch import detached
from shapetape._core.value import Value
from shapetape._devices.dtypes import INT64
from shapetape._primitives.arithmetic import cast
from shapetape._primitives.bits import bit_not
from shapetape._primitives.indexing import Requirement, check_index


def require(holds: Value, message: str) -> None:
    """Raise `ValueError(message)` unless the mask `holds` is true throughout."""
    if type(holds._data) is not np.ndarray or trace_context.get() is not None:
        # A failure is the index 1 into an axis of one element, which native code knows how to report.
        check_index(
            cast(bit_not(detached(holds)), dtype=INT64), size=1, wrap=False, what=Requirement(message)
        )
    elif not holds._data.all():
        raise ValueError(message)
