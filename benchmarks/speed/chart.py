"""Times per step as a bar chart in SVG, with colours that read on a light page and on a dark one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.speed import markdown
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.training import LABELS, Result

_TEXT, _PEER = "#737d89", "#8c959f"
_COLOURS = {CONTENDERS["compiled"].label: "#2a7de1", CONTENDERS["eager"].label: "#d9772b"}
_LABELS_WIDTH, _PANEL_WIDTH, _LONGEST_BAR = 150, 150, 95
_ROW_HEIGHT, _BAR_HEIGHT, _TOP = 24, 16, 56
_TITLE = "Milliseconds per training step; shorter is better"


def chart(results: Sequence[Result]) -> str:
    """A panel for each workload, each on a linear scale of its own."""
    width, height = _LABELS_WIDTH + _PANEL_WIDTH * len(results), _TOP + _ROW_HEIGHT * len(LABELS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{_TEXT}">',
        f"<title>{_TITLE}</title>",
        f'<text x="{_LABELS_WIDTH}" y="16">{_TITLE}</text>',
    ]
    for row, label in enumerate(LABELS):
        parts.append(_beside_bar(_LABELS_WIDTH - 8, row, label, "end"))
    for column, result in enumerate(results):
        parts += _panel(result, _LABELS_WIDTH + column * _PANEL_WIDTH)
    return "\n".join([*parts, "</svg>\n"])


def _panel(result: Result, left: int) -> Iterator[str]:
    yield f'<text x="{left}" y="{_TOP - 10}" font-weight="bold">{escape(result.workload)}</text>'
    for row, label in enumerate(LABELS):
        seconds = result.seconds[label]
        length = max(1, _LONGEST_BAR * seconds / max(result.seconds.values()))
        yield (
            f'<rect x="{left}" y="{_TOP + row * _ROW_HEIGHT}" width="{length:.1f}" height="{_BAR_HEIGHT}" '
            f'fill="{_COLOURS.get(label, _PEER)}"/>'
        )
        yield _beside_bar(left + length + 4, row, markdown.milliseconds(seconds), "start")


def _beside_bar(x: float, row: int, text: str, anchor: str) -> str:
    baseline = _TOP + row * _ROW_HEIGHT + _BAR_HEIGHT - 3
    return f'<text x="{x:.1f}" y="{baseline}" text-anchor="{anchor}">{escape(text)}</text>'
