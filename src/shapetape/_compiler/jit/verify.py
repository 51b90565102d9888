"""Comparing two captures of one call, which differ only if something escaped the guards."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Mapping
from typing import Any

from shapetape._compiler.jit.capture import CapturedCall
from shapetape._compiler.jit.guards import is_plain
from shapetape._devices import CPU, transfer
from shapetape._graph.graph import Graph, Node


def transcript(captured: CapturedCall) -> list[str]:
    """All that a replay would do, a line for each thing. Captures that do the same have the same lines."""
    return [
        *_lines(captured.graph),
        *(f"a tensor of shape {x.shape} with id {x._id}" for x in captured.state),
        *(f"the result {_text(x)}" for x in captured.plain_results),
        *(f"{place.name} = {_text(value)}" for place, value in captured.writes),
    ]


def first_difference(earlier: list[str], now: list[str]) -> str | None:
    """Where two transcripts part, or None if they are equal."""
    pairs = itertools.zip_longest(earlier, now, fillvalue="nothing")
    return next((f"it had {old}, and now has {new}" for old, new in pairs if old != new), None)


def _lines(graph: Graph) -> list[str]:
    nodes = list(dict.fromkeys([*graph.inputs, *graph.draws, *graph.nodes()]))
    names = {node: f"v{number}" for number, node in enumerate(nodes)}
    lines = []
    for node in nodes:
        if node.primitive is not None:
            operands = [names[x] if type(x) is Node else repr(x) for x in node.operands]
            what = f"{node.primitive.name}({', '.join([*operands, *_settings(node.params)])})"
        elif node.array is not None:
            what = f"the constant {hashlib.sha256(transfer(node.array, CPU).tobytes()).hexdigest()[:16]}"
        else:
            what = "an input"
        lines.append(f"{names[node]} = {what} of {node.dtype}{list(node.shape)}")
    lines += [f"the output {names[node]}" for node in graph.outputs]
    return lines + [f"the update of v{at} to {names[node]}" for at, node in graph.updates.items()]


def _settings(params: Mapping[str, Any]) -> list[str]:
    return [f"{name}={_text(value)}" for name, value in params.items()]


def _text(value: Any) -> str:
    if isinstance(value, Graph):
        return f"{{{'; '.join(_lines(value))}}}"
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(_text, value))})"
    # Any other object may be made anew by each call.
    return repr(value) if is_plain(value) or isinstance(value, slice) else type(value).__name__
