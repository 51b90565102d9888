"""Primitives that make arrays or move their elements without computing."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapetape._core.context import trace_context
from shapetape._core.primitive import DIRECT, NUMBERS, Operand, Primitive, SparseCotangent, Spec
from shapetape._devices import Array, device_of, transfer
from shapetape._primitives.builders import each, like_first, linear_in_each

Shape = tuple[int, ...]

full = Primitive(
    "full",
    kernel=lambda xp, shape, dtype, value, device: xp.full(shape, value, dtype),
    infer=lambda shape, dtype, value, device: Spec(shape, dtype),
)

iota = Primitive(
    "iota",
    kernel=lambda xp, size, dtype, device: xp.arange(size, dtype=dtype),
    infer=lambda size, dtype, device: Spec((size,), dtype),
)

move: Primitive = linear_in_each(
    Primitive(
        "move",
        kernel=lambda xp, x, device: transfer(x, device),
        infer=lambda x, device: Spec(x.shape, x.dtype),
        pullback=each(lambda g, y, x, device: move(g, device=device_of(x))),
        batch=lambda batched, x, device: move(x, device=device),
    )
)


# The operand, as something that no derivative passes through. It is how `detach` shows in a nested graph.
stop_gradient: Primitive = Primitive(
    "stop_gradient",
    kernel=lambda xp, x: x,
    infer=like_first,
    pullback=each(None),
    pushforward=lambda tangents, y, x: None,
    batch=lambda batched, x: stop_gradient(x),
    expand=lambda x: x,
)


def _reshape_work(x: Array, shape: Shape) -> int:
    """Nothing, unless the result cannot be a view."""
    if x.flags.c_contiguous:
        return 0
    try:
        x.reshape(shape, copy=False)
    except ValueError:
        return int(2 * x.size)
    return 0


reshape: Primitive = linear_in_each(
    Primitive(
        "reshape",
        is_view=True,
        kernel=lambda xp, x, shape: x.reshape(shape),
        infer=lambda x, shape: Spec(shape, x.dtype),
        pullback=each(lambda g, y, x, shape: reshape(g, shape=x.shape)),
        batch=lambda batched, x, shape: reshape(x, shape=(x.shape[0], *shape)),
        work=_reshape_work,
    )
)

permute: Primitive = linear_in_each(
    Primitive(
        "permute",
        is_view=True,
        kernel=lambda xp, x, axes: x.transpose(axes),
        infer=lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes), x.dtype),
        pullback=each(lambda g, y, x, axes: permute(g, axes=tuple(map(axes.index, range(len(axes)))))),
        batch=lambda batched, x, axes: permute(x, axes=(0, *past_batch(axes))),
    )
)

broadcast: Primitive = linear_in_each(
    Primitive(
        "broadcast",
        is_view=True,
        kernel=lambda xp, x, shape: xp.broadcast_to(x, shape),
        infer=lambda x, shape: Spec(shape, x.dtype),
        pullback=each(lambda g, y, x, shape: sum_to(g, x.shape)),
        batch=lambda batched, x, shape: broadcast(_widen(x, len(shape)), shape=(x.shape[0], *shape)),
    )
)


@functools.lru_cache(maxsize=1 << 12)
def window(starts: Shape, sizes: Shape, steps: Shape) -> tuple[Any, ...]:
    """The NumPy index of a window. The ellipsis keeps a window of rank 0 an array."""
    stops = (start + size * step for start, size, step in zip(starts, sizes, steps))
    slices = (
        slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)
        for start, stop, size, step in zip(starts, stops, sizes, steps)
    )
    return (*slices, ...)


def _unslice(xp: Any, x: Array, shape: Shape, starts: Shape, steps: Shape) -> Array:
    # In the layout of `x`, unless that is a broadcast: padding must not transpose a channels-last image.
    result = np.zeros_like(x, shape=shape) if xp is np and all(x.strides) else xp.zeros(shape, x.dtype)
    result[window(starts, x.shape, steps)] = x
    return result


class _InWindow(SparseCotangent):
    """The cotangent of a slice. Added in place, or each step of a loop over rows would cost a whole array."""

    __slots__ = ("_cotangent", "_index", "_whole", "dtype")

    def __init__(self, cotangent: Array, whole: Array, index: tuple[Any, ...]) -> None:
        self._cotangent, self._whole, self._index, self.dtype = cotangent, whole, index, cotangent.dtype

    def added_to(self, total: Array | None, owned: bool) -> Array:
        if total is None:
            # In the layout of the operand, so that undoing the views that made it copies nothing.
            total = np.zeros_like(self._whole)
        elif not owned:
            total = total.copy("K")
        part = total[self._index]
        DIRECT.copy().run(np.add, part, self._cotangent, part)
        return total


def _pull_slice(g: Operand, _: Operand, x: Operand, starts: Shape, sizes: Shape, steps: Shape) -> Operand:
    if type(g) is type(x) is np.ndarray and trace_context.get() is None:
        return _InWindow(g, x, window(starts, sizes, steps))
    return unslice(g, shape=x.shape, starts=starts, steps=steps)


# Along each axis, `sizes` elements from `starts`, `steps` apart. A negative step flips.
slice_: Primitive = linear_in_each(
    Primitive(
        "slice",
        is_view=True,
        kernel=lambda xp, x, starts, sizes, steps: x[window(starts, sizes, steps)],
        infer=lambda x, starts, sizes, steps: Spec(sizes, x.dtype),
        pullback=each(_pull_slice),
        batch=lambda batched, x, starts, sizes, steps: slice_(
            x, starts=(0, *starts), sizes=(x.shape[0], *sizes), steps=(1, *steps)
        ),
    )
)

# Zeros of `shape`, with the operand in the window that `slice` would read.
unslice: Primitive = linear_in_each(
    Primitive(
        "unslice",
        kernel=_unslice,
        infer=lambda x, shape, starts, steps: Spec(shape, x.dtype),
        pullback=each(
            lambda g, y, x, shape, starts, steps: slice_(g, starts=starts, sizes=x.shape, steps=steps)
        ),
        batch=lambda batched, x, shape, starts, steps: unslice(
            x, shape=(x.shape[0], *shape), starts=(0, *starts), steps=(1, *steps)
        ),
    )
)


def _concat_pullback(
    needed: Sequence[bool], g: Operand, _: Operand, *parts: Operand, axis: int
) -> list[Operand | None]:
    sizes = [part.shape[axis] for part in parts]
    starts = itertools.accumulate(sizes, initial=0)
    return [
        narrow(g, axis, start, size) if need else None for need, start, size in zip(needed, starts, sizes)
    ]


concat: Primitive = Primitive(
    "concat",
    kernel=lambda xp, *parts, axis: xp.concatenate(parts, axis),
    infer=lambda *parts, axis: Spec(
        with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts)), parts[0].dtype
    ),
    pullback=_concat_pullback,
    pushforward=lambda tangents, y, *parts, axis: concat(
        *(zeros_like(part) if t is None else t for t, part in zip(tangents, parts)), axis=axis
    ),
    batch=lambda batched, *parts, axis: concat(*fill_batches(batched, parts), axis=axis + 1),
)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with one size replaced."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def full_like(x: Operand, value: float, shape: Shape | None = None) -> Operand:
    """`value` everywhere, in the dtype and on the device of `x`, and by default in its shape."""
    return full(shape=x.shape if shape is None else shape, dtype=x.dtype, value=value, device=device_of(x))


def zeros_like(x: Operand) -> Operand:
    """Zeros of the shape, dtype and device of `x`."""
    return full_like(x, 0)


def narrow(x: Operand, axis: int, start: int, size: int, step: int = 1) -> Operand:
    """A slice along one axis."""
    shape = x.shape
    after = len(shape) - axis - 1
    return slice_(
        x,
        starts=(0,) * axis + (start,) + (0,) * after,
        sizes=(*shape[:axis], size, *shape[axis + 1 :]),
        steps=(1,) * axis + (step,) + (1,) * after,
    )


def move_axis(x: Operand, source: int, destination: int) -> Operand:
    """`x` with one axis moved, and the others in their order."""
    if source == destination:
        return x
    axes = [axis for axis in range(len(x.shape)) if axis != source]
    axes.insert(destination, source)
    return permute(x, axes=tuple(axes))


def permute_to(x: Operand, axes: Shape) -> Operand:
    """`permute`, skipped where it would do nothing."""
    return x if axes == tuple(range(len(axes))) else permute(x, axes=axes)


def reshape_to(x: Operand, shape: Shape) -> Operand:
    """`reshape`, skipped where it would do nothing."""
    return x if x.shape == shape else reshape(x, shape=shape)


def broadcast_to(x: Operand, shape: Shape) -> Operand:
    """`broadcast`, skipped where it would do nothing."""
    return x if x.shape == shape else broadcast(x, shape=shape)


def sum_to(x: Operand, shape: Shape) -> Operand:
    """Undo broadcasting: sum `x` over the axes that `shape` lacks or has once."""
    if x.shape == shape:
        return x
    from shapetape._primitives.reductions import reduce_sum

    extra = len(x.shape) - len(shape)
    axes = tuple(axis for axis, size in enumerate(x.shape) if axis < extra or size != shape[axis - extra])
    return reshape_to(reduce_sum(x, axes=axes, keepdims=False), shape)


def past_batch(axes: Shape) -> Shape:
    """Where `axes` stand once a batch axis leads."""
    return tuple(axis + 1 for axis in axes)


def fill_batches(batched: Sequence[bool], operands: Sequence[Operand]) -> list[Operand]:
    """The operands, each with the batch axis."""
    size = operands[batched.index(True)].shape[0]
    return [x if has else broadcast(x, shape=(size, *x.shape)) for has, x in zip(batched, operands)]


def align_batches(batched: Sequence[bool], operands: Sequence[Operand]) -> list[Operand]:
    """The operands, such that NumPy's broadcasting lines up the batch axes and nothing else with them."""
    rank = max(len(x.shape) - has for has, x in zip(batched, operands) if type(x) not in NUMBERS)
    return [_widen(x, rank) if has else x for has, x in zip(batched, operands)]


def _widen(x: Operand, rank: int) -> Operand:
    """Give a batch of arrays `rank` axes each."""
    size, *rest = x.shape
    return reshape_to(x, (size, *(1,) * (rank - len(rest)), *rest))
