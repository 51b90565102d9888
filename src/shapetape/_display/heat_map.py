"""A tensor as a compact HTML view."""

from __future__ import annotations

from html import escape

import numpy as np

from shapetape._core.value import Value
from shapetape._devices import CPU, Array, transfer
from shapetape._devices.dtypes import is_real
from shapetape._display.text import heading, notes_text, visible_array

_MOST_ROWS, _MOST_COLUMNS, _MOST_PANELS = 32, 48, 4
_MOST_NUMBERED = 12
# Laid over the page with some transparency, so that they suit light and dark themes alike.
_POSITIVE, _NEGATIVE, _NOT_FINITE = "#f2711c", "#2f81f7", "#d633c4"


def tensor_html(value: Value) -> str:
    """A heading, and a heat map of the last two axes. A large tensor is sampled evenly."""
    title = f"<b>{escape(heading(value))}</b>, {value.dtype}, {value.device} {escape(notes_text(value))}"
    array = visible_array(value)
    body = _body(array) if array is not None and array.size else ""
    return f'<div style="font:12px/1.6 monospace"><div>{title}</div>{body}</div>'


def _body(array: Array) -> str:
    array = array[(None,) * max(0, 2 - array.ndim)]
    *leading, rows, columns = array.shape
    count = int(np.prod(leading))
    places = [np.unravel_index(number, leading) for number in range(min(count, _MOST_PANELS))]
    steps = -(-rows // _MOST_ROWS), -(-columns // _MOST_COLUMNS)
    panels = [transfer(array[(*map(int, place), ...)][:: steps[0], :: steps[1]], CPU) for place in places]
    shown = np.stack(panels).astype(np.float64)
    finite = shown[np.isfinite(shown)]
    scale = float(np.abs(finite).max(initial=0)) or 1.0
    numbered = max(rows, columns) <= _MOST_NUMBERED and array.size <= _MOST_NUMBERED**2
    figures = "".join(
        f"<div><div>{[*map(int, place)] if leading else ''}</div>{_panel(panel, scale, numbered)}</div>"
        for place, panel in zip(places, panels)
    )
    facts = [f"from {finite.min():.4g} to {finite.max():.4g}"] if finite.size > 1 else []
    if finite.size < shown.size:
        facts.append(f"{shown.size - finite.size} not finite")
    if shown.size < array.size:
        facts.insert(0, f"{shown.size:,} of {array.size:,} elements shown")
    return (
        f'<div style="display:flex;flex-wrap:wrap;gap:12px">{figures}</div>'
        f'<div style="opacity:.7">{", ".join(facts)}</div>'
    )


def _panel(panel: np.ndarray, scale: float, numbered: bool) -> str:
    side = 7 if max(panel.shape) > 16 else 14
    width, height = (64, 22) if numbered else (side, side if len(panel) > 1 else 22)
    cells = []
    for (row, column), element in np.ndenumerate(panel):
        number = float(element)
        colour = _NOT_FINITE if not np.isfinite(number) else _NEGATIVE if number < 0 else _POSITIVE
        strength = abs(number) / scale if np.isfinite(number) else 1
        x, y = column * width, row * height
        cells.append(
            f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}" '
            f'fill-opacity="{strength * (0.6 if numbered else 1):.2f}"/>'
        )
        if numbered:
            text = f"{number:.3g}" if is_real(panel.dtype) or abs(number) >= 1e7 else element
            cells.append(f'<text x="{x + width - 4}" y="{y + 15}">{text}</text>')
    return (
        f'<svg width="{panel.shape[1] * width}" height="{panel.shape[0] * height}" fill="currentColor" '
        'text-anchor="end" font-size="11" shape-rendering="crispEdges" '
        f'style="display:block;outline:1px solid #8886">{"".join(cells)}</svg>'
    )
