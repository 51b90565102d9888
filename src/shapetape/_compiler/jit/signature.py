"""What about a call's arguments decides which capture it can replay."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._core.context import SymbolicArray
from shapetape._core.dispatch import LEAKED
from shapetape._core.errors import CaptureError, NeedsTape
from shapetape._core.trees import flatten
from shapetape._core.value import Box, Value
from shapetape._devices import device_of

Signature = tuple[object, ...]


def signature_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Signature, Sequence[Value]]:
    """The signature of a call, and the tensors among its arguments."""
    leaves, structure = flatten((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, Value)]
    return (structure, _aliasing(tensors), *map(_part, leaves)), tensors


def _aliasing(tensors: Sequence[Value]) -> Hashable:
    """For each tensor, the first that has its id and the first that is the same object."""
    by_id: dict[int, int] = {}
    by_object: dict[int, int] = {}
    return tuple((by_id.setdefault(x._id, n), by_object.setdefault(id(x), n)) for n, x in enumerate(tensors))


def _part(leaf: Any) -> Signature:
    if not isinstance(leaf, Value):
        return _static(leaf)
    if isinstance(leaf._data, Box):
        raise NeedsTape(None)
    if isinstance(leaf._data, SymbolicArray):
        raise CaptureError(f"compile: {LEAKED}")
    if leaf._tape is not None:
        raise NeedsTape("an argument is taped")
    origin = leaf._origin
    return leaf._axes, leaf._data.dtype, device_of(leaf._data), type(leaf), origin.priority if origin else 0


def _static(leaf: Any) -> Signature:
    """With its type, as 1, 1.0, True and Batch(1) are all equal. NaN is not even equal to itself."""
    if isinstance(leaf, (float, np.floating)):
        return type(leaf), repr(leaf)
    try:
        hash(leaf)
    except TypeError:
        cure = "wrap it with st.tensor" if hasattr(leaf, "__array__") else "pass a hashable value instead"
        raise TypeError(
            f"compile: an argument of type {type(leaf).__name__} is neither a tensor nor hashable; {cure}"
        ) from None
    return type(leaf), leaf


def describe_call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
    """The arguments in a few words, for messages."""
    leaves, _ = flatten((args, kwargs))
    return f"({', '.join(map(_describe, leaves))})"


def _describe(leaf: Any) -> str:
    if isinstance(leaf, Value):
        return f"{leaf.dtype}[{', '.join(map(repr, leaf.shape))}]"
    return repr(leaf) if isinstance(leaf, (int, float, str, type(None))) else type(leaf).__name__
