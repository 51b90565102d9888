"""Gradients as a table of names, shapes and norms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from shapetape._core.origins import PARAMETERS
from shapetape._devices import device_of, run_on
from shapetape._shapes.rules import format_shape

_MOST_PARAMETERS, _MOST_OTHERS = 200, 8


def listing(arrays: Mapping[int, Any]) -> str:
    """A row for each parameter's gradient, in the order of their making, and for the first few others."""
    named = {id: parameter for id in sorted(arrays) if (parameter := PARAMETERS.get(id)) is not None}
    others = [id for id in sorted(arrays) if id not in named]
    rows = [
        (_name(p), format_shape(p.shape), _norm(arrays[id]))
        for id, p in list(named.items())[:_MOST_PARAMETERS]
    ]
    rows += [
        (f"tensor {id}", format_shape(arrays[id].shape), _norm(arrays[id])) for id in others[:_MOST_OTHERS]
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(rows) < len(arrays):
        lines.append(f"  and {len(arrays) - len(rows):,} more")
    return "\n".join([f"Gradients of {len(arrays):,} tensor{'s' * (len(arrays) != 1)}", *lines])


def _name(parameter: Any) -> str:
    description: str = parameter._owed.description
    return (
        description.removeprefix("parameter ").strip("'")
        if "'" in description
        else f"parameter {parameter._id}"
    )


def _norm(array: Any) -> str:
    if not hasattr(array, "strides"):  # Inside `compile` or a transform, there are no elements to read.
        return ""
    squares = run_on(device_of(array), lambda xp, x: xp.square(x.astype("float64")).sum(), array)
    return f"norm {math.sqrt(float(squares)):.4g}"
