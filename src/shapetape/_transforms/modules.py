"""Modules as arguments of transforms, whose derivative by a module is a `Gradients`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from shapetape._autodiff import Gradients
from shapetape._core import trees
from shapetape._core.dispatch import relabel
from shapetape._core.value import Value
from shapetape._typing.calls import CallsForward


def of_parameters(
    operation: str, function: Callable[[Any], Any], point: Any
) -> tuple[Callable[[Any], Any], Any]:
    """The same function and point, with a tree of its trainable parameters in the place of each module."""
    leaves, structure = trees.flatten(point)
    if not any(isinstance(leaf, CallsForward) for leaf in leaves):
        return function, point

    def with_modules(changed: Any) -> Any:
        with contextlib.ExitStack() as twins:
            given = [
                twins.enter_context(leaf._twin(part._tensors)) if hasattr(leaf, "_twin") else part
                for leaf, part in zip(leaves, trees.subtrees(structure, changed) or ())
            ]
            # A twin's own parameters end with it, and the function may return one.
            return trees.map_leaves(_snapshot, function(structure.unflatten(given)))

    return with_modules, structure.unflatten(_picked(operation, leaf, lambda p: p) for leaf in leaves)


def along_parameters(operation: str, point: Any, direction: Any) -> Any:
    """`direction`, with the `Gradients` that stands for each module of `point` cut down to its parameters."""
    leaves, structure = trees.flatten(point)
    changes = trees.subtrees(structure, direction)
    if changes is None or not any(isinstance(leaf, CallsForward) for leaf in leaves):
        return direction
    for leaf, change in zip(leaves, changes):
        if isinstance(leaf, CallsForward) and not isinstance(change, Gradients):
            raise TypeError(
                f"{operation}: the tangent of a module is a Gradients, not {type(change).__name__}"
            )
    return structure.unflatten(
        _picked(operation, leaf, change.__getitem__) if isinstance(leaf, CallsForward) else change
        for leaf, change in zip(leaves, changes)
    )


def _picked(operation: str, leaf: Any, pick: Callable[[Any], Any]) -> Any:
    if not isinstance(leaf, CallsForward):
        return leaf
    module: Any = leaf
    parameters = [p for p in module.parameters() if p.requires_grad]
    if not parameters:
        raise TypeError(f"{operation}: this {type(leaf).__name__} has no parameters that are not frozen")
    return Gradients._of({p._id: _snapshot(pick(p)) for p in parameters})


def _snapshot(leaf: Any) -> Any:
    return relabel(leaf, leaf._axes) if isinstance(leaf, Value) else leaf
