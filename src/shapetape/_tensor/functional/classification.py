"""What the classification losses need of a tensor's insides."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from shapetape._core.context import current_capture
from shapetape._core.dispatch import apply
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._primitives import indexing, losses
from shapetape._shapes import rules

_REARRANGEMENTS = frozenset(("reshape", "permute", "slice", "cast"))


def checked_labels(operation: str, labels: Value, classes: int) -> Any:
    """`labels` as int64, each of which must name one of the classes."""
    what = f"{operation}: label"
    return apply(indexing.check_index, labels._axes, labels, size=int(classes), wrap=False, what=what)


def label_losses(logits: Value, labels: Value) -> Any:
    """The softmax cross-entropy of each of `checked_labels`."""
    return apply(losses.cross_entropy, resolve(rules.cross_entropy, logits, labels), logits, labels)


def may_contain(labels: Value, number: int) -> bool:
    """False only where it is cheap to see that no label is `number`."""
    array = _on_host(labels)
    return array is None or bool(np.count_nonzero(array == number))


def warn_unless_logits(operation: str, logits: Value, squashing: str) -> None:
    """Warn if `logits` came out of `squashing`, "softmax" or "sigmoid", which the loss applies itself."""
    if _made_by(logits) == squashing or (squashing == "softmax" and _are_distributions(_on_host(logits))):
        warnings.warn(
            f"{operation}: the input looks like the output of {squashing}, but the loss takes logits and "
            f"applies {squashing} itself; pass what went into it",
            stacklevel=3,
        )


def _on_host(value: Value) -> np.ndarray | None:
    return value._data if type(value._data) is np.ndarray and current_capture() is None else None


def _made_by(value: Value) -> str | None:
    """The operation that gave a taped value its elements, which the tape knows under capture too."""
    if value._tape is None:
        return None
    wanted, after_exp = value._id, False
    for result, primitive, operands, *_ in reversed(value._tape._live("loss")):
        if result < wanted:
            break
        if result == wanted:
            if after_exp:
                return "softmax" if primitive.name == "log_softmax" else None
            after_exp = primitive.name == "exp"
            if not after_exp and primitive.name not in _REARRANGEMENTS:
                return primitive.name
            wanted = operands[0] or 0
    return None


def _are_distributions(array: np.ndarray | None) -> bool:
    """Whether every row is positive and sums to 1. Almost any logits fail at the first row."""
    if array is None or array.shape[-1] < 2 or not array.size or not 0 <= array.item(0) <= 1:
        return False
    rows = (array[(0,) * (array.ndim - 1)], array)
    spread = all(x.min() >= 0 and abs(x.sum(-1, np.float64) - 1).max() < 1e-4 for x in rows)
    return spread and bool((array % 1).any())
