"""What about a call's arguments decides which capture it can replay."""

from __future__ import annotations

import argparse
import dataclasses
import types
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._core.context import SymbolicArray
from shapetape._core.dispatch import LEAKED
from shapetape._core.errors import CaptureError, NeedsTape
from shapetape._core.trees import Structure, flatten, parts
from shapetape._core.value import Box, Value
from shapetape._devices import device_of

Signature = tuple[object, ...]


class Held:
    """Something unhashable that counts by identity, and that the function gets as it is."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Held) and other.thing is self.thing

    def __hash__(self) -> int:
        return id(self.thing)

    def _tree_parts(self) -> tuple[tuple[()], Held]:
        return (), self

    @staticmethod
    def _from_tree_parts(children: object, held: Held) -> object:
        return held.thing


def whole_parts(tree: Any) -> tuple[Sequence[Any], Hashable] | None:
    """`parts`, with the attributes that a dataclass has beside its fields, as from `__post_init__`."""
    found = parts(tree)
    if found is None or not dataclasses.is_dataclass(tree) or hasattr(tree, "_tree_parts"):
        return found
    names: Any = found[1]
    extra = {name: x for name, x in getattr(tree, "__dict__", {}).items() if name not in names}
    held = [x if _is_hashable_tree(x) else Held(x) for x in extra.values()]
    return [*found[0], *held], (*names, *extra)


def _is_hashable_tree(tree: Any) -> bool:
    # A dataclass is left whole, as it may point back to its owner.
    if (found := parts(tree)) is None:
        return isinstance(tree, (Value, Hashable))
    return not dataclasses.is_dataclass(tree) and all(map(_is_hashable_tree, found[0]))


def leaves_of(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of a function's arguments or of its result, and their structure."""
    return flatten(tree, whole_parts)


def signature_of(leaves: Sequence[Any], structure: Structure, varying: Container[int]) -> Signature:
    """The signature of a call. The numbers at the `varying` positions are inputs: only their types count."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, Value)]
    each = [type(leaf) if at in varying else _part(leaf) for at, leaf in enumerate(leaves)]
    return structure, _aliasing(tensors), *each


def without_sizes(signature: Signature, leaves: Sequence[Any]) -> Signature:
    """The signature of a call with these leaves, with only the name of each axis."""
    structure, aliasing, *each = signature
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, Value):
            each[at] = tuple(map(type, leaf.shape)), *_part(leaf)[1:]
    return structure, aliasing, *each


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
        if isinstance(leaf, (argparse.Namespace, types.SimpleNamespace)):
            return type(leaf), Held(leaf)  # Like any plain object, whose attributes are guarded when read.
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
