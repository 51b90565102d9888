"""A graph as lines of text, by which two captures of one function are compared."""

from __future__ import annotations

import enum
import hashlib
import itertools
from typing import Any

import numpy as np

from shapetape._devices import CPU, transfer
from shapetape._devices.hollow import Hollow
from shapetape._graph.graph import Graph, Node

_PLAIN = (
    int,
    float,
    complex,
    str,
    bytes,
    slice,
    range,
    frozenset,
    type(None),
    np.generic,
    np.dtype,
    enum.Enum,
)


def lines_of(graph: Graph) -> list[str]:
    """A line for each node, output and update. Graphs that do the same have the same lines."""
    nodes = list(dict.fromkeys([*graph.inputs, *graph.draws, *graph.nodes()]))
    names = {node: f"v{number}" for number, node in enumerate(nodes)}
    lines = []
    for node in nodes:
        if node.primitive is not None:
            operands = [names[x] if type(x) is Node else repr(x) for x in node.operands]
            settings = [f"{name}={text_of(value)}" for name, value in node.params.items()]
            what = f"{node.primitive.name}({', '.join([*operands, *settings])})"
        elif node.array is not None and type(node.array) is not Hollow:
            what = f"the constant {hashlib.sha256(transfer(node.array, CPU).tobytes()).hexdigest()[:16]}"
        else:
            what = "an input"
        lines.append(f"{names[node]} = {what} of {node.dtype}{list(node.shape)}")
    lines += [f"the output {names[node]}" for node in graph.outputs]
    return lines + [f"the update of v{at} to {names[node]}" for at, node in graph.updates.items()]


def text_of(value: Any) -> str:
    """Plain data and graphs in full. Any other object may be made anew by each call, so its type must do."""
    if isinstance(value, Graph):
        return f"{{{'; '.join(lines_of(value))}}}"
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(text_of, value))})"
    return repr(value) if isinstance(value, _PLAIN) else type(value).__name__


def first_difference(earlier: list[str], now: list[str]) -> str | None:
    """Where two transcripts part, or None if they are equal."""
    pairs = itertools.zip_longest(earlier, now, fillvalue="nothing")
    return next((f"it had {old}, and now has {new}" for old, new in pairs if old != new), None)
