"""`assemble`: pieces written side by side into one array, which is how the compiler joins and pads."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array
from shapetape._graph.graph import Node
from shapetape._primitives import layout
from shapetape._primitives.layout import Shape, with_size

# Where a piece goes: its start and its step along each axis.
Window = tuple[Shape, Shape]


def _assemble(xp: Any, *pieces: Array, shape: Shape, windows: tuple[Window, ...]) -> Array:
    parts = (layout.unslice.kernel(xp, x, shape, *window) for x, window in zip(pieces, windows))
    return functools.reduce(xp.add, parts)


# Zeros of `shape`, with each operand in its window. No two windows overlap.
assemble = Primitive(
    "assemble", kernel=_assemble, infer=lambda *pieces, shape, windows: Spec(shape, pieces[0].dtype)
)


def from_unslice(node: Node, x: Node) -> Operand:
    """One piece among zeros."""
    if 0 in x.shape:
        return layout.zeros_like(node)
    return assemble(x, shape=node.shape, windows=((node.params["starts"], node.params["steps"]),))


def from_concat(node: Node) -> Operand | None:
    """Pieces end to end."""
    axis, pieces = node.params["axis"], [part for part in node.operands if 0 not in part.shape]
    if len(pieces) < 2:
        return pieces[0] if pieces else None
    rank, start, windows = len(pieces[0].shape), 0, []
    for piece in pieces:
        windows.append((with_size((0,) * rank, axis, start), (1,) * rank))
        start += piece.shape[axis]
    return assemble(*pieces, shape=with_size(pieces[0].shape, axis, start), windows=tuple(windows))


def permuted_pieces(node: Node, x: Node) -> Operand | None:
    """Stack slices straight into the permuted layout, as for the gradients of queries, keys and values."""
    axes = node.params["axes"]
    if any(size not in (1, whole) for piece in x.operands for size, whole in zip(piece.shape, x.shape)):
        return None

    def permuted(values: Shape) -> Shape:
        return tuple(values[axis] for axis in axes)

    windows = tuple((permuted(starts), permuted(steps)) for starts, steps in x.params["windows"])
    pieces = (layout.permute(piece, axes=axes) for piece in x.operands)
    return assemble(*pieces, shape=permuted(x.shape), windows=windows)


def side_by_side(node: Node, a: Node, b: Node) -> Operand | None:
    """The gradients of slices that do not overlap go side by side, instead of each into its own zeros."""
    if a.shape != b.shape or any(_may_overlap(one, other) for one in _extents(a) for other in _extents(b)):
        return None
    windows = a.params["windows"] + b.params["windows"]
    return assemble(*a.operands, *b.operands, shape=a.shape, windows=windows)


class _Extent(NamedTuple):
    """The positions that a piece takes along one axis."""

    first: int
    last: int
    step: int


def _extents(node: Node) -> list[list[_Extent]]:
    return [
        [_Extent(start, start + (size - 1) * step, step) for start, step, size in zip(*window, piece.shape)]
        for piece, window in zip(node.operands, node.params["windows"])
    ]


def _may_overlap(one: list[_Extent], other: list[_Extent]) -> bool:
    def apart(a: _Extent, b: _Extent) -> bool:
        interleaved = a.step == b.step and (a.first - b.first) % a.step != 0
        return interleaved or max(a[:2]) < min(b[:2]) or max(b[:2]) < min(a[:2])

    return not any(map(apart, one, other))
