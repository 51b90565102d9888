"""A tensor as a compact HTML view.

Jupyter strips SVG from a notebook that is not trusted, and GitHub strips styles too. So numbers stand in a
table, and SVG holds nothing but colours.
"""

from __future__ import annotations

import math
from html import escape
from typing import Any

import numpy as np

from shapetape._core.value import Value
from shapetape._devices import CPU, Array, run_on, transfer
from shapetape._devices.dtypes import is_real
from shapetape._display.text import heading, notes_text, tensor_repr, visible_array

_MOST_ROWS, _MOST_COLUMNS, _MOST_PANELS = 32, 48, 4
_MOST_NUMBERED = 12
# Laid over the page with some transparency, so that they suit light and dark themes alike.
_POSITIVE, _NEGATIVE, _NOT_FINITE = "242,113,28", "47,129,247", "214,51,196"
_TALLIED_AT_ONCE = 1 << 22


def tensor_html(value: Value) -> str:
    """A heading, and a heat map of the last two axes. A large tensor is sampled evenly."""
    title = f"<b>{escape(heading(value))}</b>, {value.dtype}, {value.device} {escape(notes_text(value))}"
    array = visible_array(value)
    if array is None or not array.size:
        body = ""
    elif array.ndim == 0:
        body = f"<div>{transfer(array, CPU)[()]!s}</div>"
    else:
        body = _heat_map(value, array)
    return f'<div style="font:12px/1.6 monospace"><div>{title}</div>{body}</div>'


def as_text(text: str) -> str:
    """A fold with the plain text of a picture, which is all that is left where SVG is stripped."""
    return f'<details><summary style="opacity:.7">as text</summary><pre>{escape(text)}</pre></details>'


def _heat_map(value: Value, array: Array) -> str:
    array = array[(None,) * max(0, 2 - array.ndim)]
    *leading, rows, columns = array.shape
    count = math.prod(leading)
    places = [np.unravel_index(number, leading) for number in range(min(count, _MOST_PANELS))]
    steps = -(-rows // _MOST_ROWS), -(-columns // _MOST_COLUMNS)
    panels = [transfer(array[(*map(int, place), ...)][:: steps[0], :: steps[1]], CPU) for place in places]
    shown = np.stack(panels).astype(np.float64)
    scale = float(np.abs(shown[np.isfinite(shown)]).max(initial=0)) or 1.0
    numbered = max(rows, columns) <= _MOST_NUMBERED and array.size <= _MOST_NUMBERED**2
    draw = _table if numbered else _picture
    figures = "".join(
        f"<div><div>{[*map(int, place)] if leading else ''}</div>{draw(panel, scale)}</div>"
        for place, panel in zip(places, panels)
    )
    facts = [f"{shown.size:,} of {array.size:,} elements shown"] * (shown.size < array.size)
    return (
        f'<div style="display:flex;flex-wrap:wrap;gap:12px">{figures}</div>'
        f'<div style="opacity:.7">{", ".join(facts + _facts(array, value.device))}</div>'
    ) + ("" if numbered else as_text(tensor_repr(value)))


def _facts(array: Array, device: str) -> list[str]:
    """The range and the counts of what is not finite, over all elements, whether they are shown or not."""
    # An axis that was broadcast repeats the same elements, which need to be read only once.
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    counts, ends = np.zeros(3, np.int64), []
    for block in _blocks(distinct):
        if is_real(block.dtype):
            counts += transfer(run_on(device, _count_not_finite, block), CPU)
        ends += list(transfer(run_on(device, _finite_ends, block), CPU))
    repeats = array.size // distinct.size
    facts = [f"from {_rounded(min(ends))} to {_rounded(max(ends))}"] if ends and array.size > 1 else []
    return facts + [f"{int(n) * repeats:,} {name}" for n, name in zip(counts, ("NaN", "inf", "-inf")) if n]


def _blocks(array: Array) -> list[Array]:
    """Views small enough that a mask of one costs little memory."""
    if array.size <= _TALLIED_AT_ONCE:
        return [array]
    axis = int(np.argmax(array.shape))
    before, half = (slice(None),) * axis, array.shape[axis] // 2
    return [*_blocks(array[(*before, slice(half))]), *_blocks(array[(*before, slice(half, None))])]


def _count_not_finite(xp: Any, block: Array) -> Array:
    return xp.stack([(block != block).sum(), (block == math.inf).sum(), (block == -math.inf).sum()])


def _finite_ends(xp: Any, block: Array) -> Array:
    finite = block[xp.isfinite(block)] if is_real(block.dtype) else block
    return xp.stack([finite.min(), finite.max()]) if finite.size else finite


def _rounded(element: Any) -> str:
    return f"{float(element):.4g}" if is_real(element.dtype) else str(element)


def _colour(element: Any, scale: float, strongest: float) -> str:
    number = float(element)
    if not math.isfinite(number):
        return f"rgba({_NOT_FINITE},{strongest})"
    return f"rgba({_NEGATIVE if number < 0 else _POSITIVE},{abs(number) / scale * strongest:.2f})"


def _table(panel: np.ndarray, scale: float) -> str:
    def cell(element: Any) -> str:
        style = f"background-color:{_colour(element, scale, 0.6)};text-align:right;padding:2px 8px"
        text = str(element) if panel.size == 1 else _rounded(element)
        return f'<td style="{style}" title="{element!s}">{text}</td> '

    rows = "".join(f"<tr>{''.join(map(cell, row))}</tr>\n" for row in panel)
    return f'<table style="border-collapse:collapse;margin:0;font:inherit">{rows}</table>'


def _picture(panel: np.ndarray, scale: float) -> str:
    width = 7 if max(panel.shape) > 16 else 14
    height = width if len(panel) > 1 else 22
    cells = "".join(
        f'<rect x="{column * width}" y="{row * height}" width="{width}" height="{height}" '
        f'fill="{_colour(element, scale, 1)}"/>'
        for (row, column), element in np.ndenumerate(panel)
    )
    return (
        f'<svg width="{panel.shape[1] * width}" height="{panel.shape[0] * height}" '
        f'shape-rendering="crispEdges" style="display:block;outline:1px solid #8886">{cells}</svg>'
    )
