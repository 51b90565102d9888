"""Applying a function throughout nested containers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shapetape._core import trees


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree` with `function` applied to each leaf, and to what the `others` hold in the same place.

    Tuples, lists, dicts, dataclasses and `Gradients` are containers. None stays None.

    >>> weights, steps = {"w": st.ones(2)}, {"w": st.full((2,), 4.0)}
    >>> st.tree_map(lambda w, step: w - 0.5 * step, weights, steps)["w"].tolist()
    [-1.0, -1.0]
    """
    leaves, structure = trees.flatten(tree)
    columns = [leaves]
    for position, other in enumerate(others, 2):
        if (found := trees.subtrees(structure, other)) is None:
            raise ValueError(f"tree_map: tree {position} is not nested like the first, or has other keys")
        columns.append(found)
    return structure.unflatten([None if row[0] is None else function(*row) for row in zip(*columns)])
