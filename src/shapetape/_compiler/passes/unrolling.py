"""Noticing a Python loop of thousands of steps in a capture, before minutes go into compiling it."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from shapetape._core.user_code import warn_once
from shapetape._graph.graph import Node

# The deepest models repeat one operation a few hundred times along a chain, forward and backward together.
_MOST_REPEATS = 1000


def warn_if_unrolled(nodes: Sequence[Node]) -> None:
    """Warn if one operation, on one shape, keeps coming back along a graph's longest chain."""
    if len(nodes) < _MOST_REPEATS:
        return
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = 1 + max(map(depth.__getitem__, node.sources), default=0)
    repeats: collections.Counter[tuple[str, tuple[int, ...]]] = collections.Counter()
    links = nodes
    while links and (last := max(links, key=depth.__getitem__)).primitive is not None:
        repeats[last.primitive.name, last.shape] += 1
        links = last.sources
    for (name, _), count in repeats.most_common(1):
        if count >= _MOST_REPEATS:
            warn_once(
                f"compile has unrolled a Python loop into {len(nodes):,} operations, with {name} "
                f"{count:,} times in a row, which may take minutes; write the loop with st.scan, "
                "whose body is compiled once"
            )
