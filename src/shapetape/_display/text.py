"""A tensor as text that evaluates to its elements."""

from __future__ import annotations

import re
import sys

import numpy as np

from shapetape._core.contents import concrete
from shapetape._core.context import SymbolicArray, current_capture
from shapetape._core.value import Box, Value
from shapetape._devices import CPU, Array, run_on, transfer
from shapetape._devices.hollow import Hollow
from shapetape._shapes import Dim
from shapetape._shapes.wording import format_size

_CALL = "st.tensor("
_SHOWN_IN_FULL = 1000


def shape_text(shape: tuple[int, ...]) -> str:
    """A shape with both the name and the size of each named axis: `(Batch=32, 10)`."""
    sizes = [
        f"{type(size).__name__}={size}" if isinstance(size, Dim) else format_size(size) for size in shape
    ]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def heading(value: Value) -> str:
    """The class, shape and tape."""
    tape = "NoneTape" if value._tape is None else "OwnedTape"
    return f"{type(value).__name__} {shape_text(value.shape)}, {tape}"


def notes_text(value: Value) -> str:
    """The tags and description on one line, or nothing."""
    tags, description = value._notes or ((), None)
    words = " ".join([*tags, description or ""]).split()
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(words))


def visible_array(value: Value) -> Array | None:
    """The device array, or None inside `compile`, `vmap` or a dry run, where there is none to show."""
    inner = value
    while isinstance(inner._data, Box) and inner._data.transparent:
        inner = inner._data.inner
    return None if isinstance(inner._data, (Box, SymbolicArray, Hollow)) or current_capture() else inner._data


def tensor_repr(value: Value) -> str:
    """Code for the elements, abridged if there are many, and a comment with the rest."""
    about = ", ".join(filter(None, (heading(value), notes_text(value))))
    array = visible_array(value)
    if array is None:
        return f"<{about}, {value.dtype} on {value.device}, without values>"
    return f"{_call(array, value, abridge=array.size > _SHOWN_IN_FULL)}  # {about}"


def tensor_code(value: Value) -> str:
    """An expression for all the elements and the axis names."""
    named = [(axis, type(size).__name__) for axis, size in enumerate(value.shape) if isinstance(size, Dim)]
    renames = "".join(f".rename({axis}, {name})" for axis, name in named)
    return _call(concrete(value, "to_code"), value, abridge=False) + renames


def _call(array: Array, value: Value, abridge: bool) -> str:
    options = f"dtype={value.dtype.name!r}, device={value.device!r})"
    if not array.size:
        return f"st.zeros({array.shape}, {options}"
    edge = max(1, 5 - max(2, array.ndim))
    if abridge:
        # Only the corners leave the device; the one element between them is printed as dots.
        kept = [
            [*range(min(size, edge + 1)), *range(max(edge + 1, size - edge), size)] for size in array.shape
        ]
        array = run_on(value.device, lambda _, whole: whole[np.ix_(*kept)], array)
    elements = np.array2string(
        transfer(array, CPU),
        max_line_width=100,
        separator=", ",
        prefix=_CALL,
        threshold=0 if abridge else sys.maxsize,
        edgeitems=edge,
        floatmode="maxprec" if abridge else "unique",
        precision=4,
    )
    return _CALL + re.sub(r"-?inf|nan", r"float('\g<0>')", elements) + ", " + options
