"""Rebuilding a pickled tensor. Stored pickles name this module and its function, so neither may move."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt, as_constant
from shapetape._core.value import Notes
from shapetape._devices import parse_device, transfer
from shapetape._devices.casting import exact_copy


def _unpickle(
    array: np.ndarray,
    shape: tuple[int, ...],
    device: str,
    notes: Any,
    requires_grad: bool | None,
    is_constant: bool = False,
) -> Any:
    """The arguments are those that stored pickles hold."""
    from shapetape._tensor.types.parameter import Parameter

    # Copied, because an out-of-band buffer still belongs to whoever passed it.
    value = adopt(transfer(exact_copy("pickle", array), parse_device(device)), axes_of(shape))
    value._notes = notes and Notes(*notes)
    value = as_constant(value) if is_constant else value
    return value if requires_grad is None else Parameter(value, requires_grad)
