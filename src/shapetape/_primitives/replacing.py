"""Copies of an array with a part replaced."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import BOOL, INT64
from shapetape._primitives.arithmetic import ge, maximum, where
from shapetape._primitives.builders import each, like_first
from shapetape._primitives.indexing import gather
from shapetape._primitives.layout import (
    Shape,
    fill_batches,
    full,
    permute_to,
    reshape,
    reshape_to,
    slice_,
    unslice,
    window,
    zeros_like,
)


def _replace_slice(xp: Any, x: Array, part: Array, starts: Shape, steps: Shape) -> Array:
    result = x.copy()
    result[window(starts, part.shape, steps)] = part
    return result


def _expand(x: Operand, part: Operand, **place: Shape) -> Operand:
    inside = full(shape=part.shape, dtype=BOOL, value=True, device=device_of(x))
    return where(unslice(inside, shape=x.shape, **place), unslice(part, shape=x.shape, **place), x)


def _pushforward(tangents: Sequence[Operand], _: Operand, *operands: Operand, **place: Shape) -> Operand:
    return replace_slice(*(zeros_like(x) if t is None else t for t, x in zip(tangents, operands)), **place)


# The first operand, with the second in the window that `slice` would read.
replace_slice: Primitive = Primitive(
    "replace_slice",
    kernel=_replace_slice,
    infer=like_first,
    pullback=each(
        lambda g, y, x, part, **place: replace_slice(g, zeros_like(part), **place),
        lambda g, y, x, part, **place: slice_(g, sizes=part.shape, **place),
    ),
    pushforward=_pushforward,
    batch=lambda batched, *operands, starts, steps: replace_slice(
        *fill_batches(batched, operands), starts=(0, *starts), steps=(1, *steps)
    ),
    expand=_expand,
)


def _last_mention(xp: Any, indices: Array, size: int) -> Array:
    # Counted from 1 and unsigned, since CuPy has no atomic maximum of int64.
    mentions = xp.zeros(size, np.uint64)
    xp.maximum.at(mentions, indices, xp.arange(1, indices.size + 1, dtype=np.uint64))
    return mentions.astype(INT64) - 1


# For each position in [0, size), where a vector of indices holds it last, or -1.
last_mention = Primitive(
    "last_mention", kernel=_last_mention, infer=lambda indices, size: Spec((size,), INT64)
)


class Part(NamedTuple):
    """Cut a window, and view it without the axes that integers took and with those that None adds.

    Index tensors and masks then pick along some axes of the view. `order` makes those neighbours from `place`
    on, so that they merge into one axis to gather from.
    """

    starts: Shape
    sizes: Shape
    steps: Shape
    view: Shape
    order: Shape
    place: int
    # How many axes are picked.
    picked: int

    @property
    def arranged(self) -> Shape:
        return tuple(self.view[axis] for axis in self.order)

    @property
    def picked_sizes(self) -> Shape:
        return self.arranged[self.place : self.place + self.picked]

    @property
    def trailing(self) -> Shape:
        return self.arranged[self.place + self.picked :]

    def merged(self, size: int) -> Shape:
        """The arranged view, with one axis of `size` for the picked ones."""
        return (*self.arranged[: self.place], size, *self.trailing)

    def of(self, x: Operand) -> Operand:
        """This part of `x`, with the picked axes merged."""
        if self.sizes != x.shape or min(self.steps, default=1) < 0:
            x = slice_(x, starts=self.starts, sizes=self.sizes, steps=self.steps)
        arranged = permute_to(reshape_to(x, self.view), self.order)
        return reshape_to(arranged, self.merged(math.prod(self.picked_sizes)))

    def as_window(self, elements: Operand) -> Operand:
        """Undo the arranging and merging."""
        if self.picked:
            back = tuple(map(self.order.index, range(len(self.order))))
            elements = permute_to(reshape_to(elements, self.arranged), back)
        return reshape_to(elements, self.sizes)


def _expand_gathered(x: Operand, slices: Operand, indices: Operand, part: Part) -> Operand:
    place = {"starts": part.starts, "steps": part.steps}
    old = part.of(x)
    if not indices.shape[0]:
        return replace_slice(x, part.as_window(old), **place)
    source = last_mention(indices, size=int(old.shape[part.place]))
    replaced = reshape(ge(source, 0), shape=(*source.shape, *(1,) * len(part.trailing)))
    new = where(replaced, gather(slices, maximum(source, 0), axis=part.place), old)
    return replace_slice(x, part.as_window(new), **place)


# (x, slices, a vector of indices) -> `x` with `slices` where `gather` would read them from a part of it.
# Of equal indices the last wins, on every device, and it alone gets the gradient.
replace_gathered: Primitive = Primitive(
    "replace_gathered",
    kernel=lambda xp, *arrays, **params: _expand_gathered(*arrays, **params),
    infer=like_first,
    expand=_expand_gathered,
)
