"""Nested containers of tensors, as transforms and the compiler take and return them.

Tuples, lists, dicts and dataclasses are containers, and so is any class with `_tree_parts`.
All else is a leaf.
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple


class Structure(NamedTuple):
    """A tree without its leaves. It is hashable, and equal for trees that are nested alike."""

    container: Any = None
    keys: Hashable = None
    children: tuple[Structure, ...] = ()

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        """The tree that has this structure and these leaves."""
        return _build(self, iter(leaves))


LEAF = Structure()


def flatten(tree: Any, split: Callable[[Any], Any] | None = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and its structure. `split` takes the place of `parts`."""
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, split or parts)


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `change` applied to each leaf."""
    leaves, structure = flatten(tree)
    return structure.unflatten(map(change, leaves))


def subtrees(structure: Structure, tree: Any) -> list[Any] | None:
    """What `tree` holds where `structure` has its leaves, or None if it is nested otherwise.

    Dicts and `Gradients` are matched by key, and a list may stand for a tuple.
    """
    if structure.container is None:
        return [tree]
    children, keys = parts(tree) or (None, None)
    if children and isinstance(keys, tuple) and isinstance(structure.keys, tuple):
        by_key = dict(zip(keys, children))
        if len(keys) == len(children) and by_key.keys() == set(structure.keys):
            children, keys = [by_key[key] for key in structure.keys], structure.keys
    if children is None or keys != structure.keys or len(children) != len(structure.children):
        return None
    found = []
    for child_structure, child in zip(structure.children, children):
        if (below := subtrees(child_structure, child)) is None:
            return None
        found += below
    return found


def parts(tree: Any) -> tuple[Sequence[Any], Hashable] | None:
    """The children of a container and their keys, or None for a leaf."""
    kind = type(tree)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return tree, None
    if kind is dict or kind is OrderedDict:
        return list(tree.values()), tuple(tree)
    if hasattr(kind, "_tree_parts"):
        return tree._tree_parts()  # type: ignore[no-any-return]
    # A dataclass that is a model has an identity, which taking it apart would lose.
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "parameters"):
        names = tuple(field.name for field in dataclasses.fields(kind))
        return [getattr(tree, name) for name in names], names
    return None


def _collect(tree: Any, leaves: list[Any], split: Callable[[Any], Any]) -> Structure:
    found = split(tree)
    if found is None:
        leaves.append(tree)
        return LEAF
    return Structure(type(tree), found[1], tuple([_collect(child, leaves, split) for child in found[0]]))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    kind: Any = structure.container
    if kind is None:
        return next(leaves)
    keys: Any = structure.keys
    children = [_build(child, leaves) for child in structure.children]
    if kind is tuple or kind is list:
        return kind(children)
    if issubclass(kind, tuple):
        return kind(*children)
    if issubclass(kind, dict):
        return kind(zip(keys, children))
    if hasattr(kind, "_tree_parts"):
        return kind._from_tree_parts(children, keys)
    # Not through `__init__`, whose checks and conversions have already run once.
    instance = object.__new__(kind)
    for name, child in zip(keys, children):
        object.__setattr__(instance, name, child)
    return instance
