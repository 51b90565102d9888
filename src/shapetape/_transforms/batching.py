"""Mapping a function over an axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from shapetape._autodiff.batching import BatchLevel
from shapetape._core import trees
from shapetape._core.axes import Axes, axes_of
from shapetape._core.contents import draw
from shapetape._core.context import EAGER, TraceContext, trace_context, within
from shapetape._core.dispatch import apply, relabel
from shapetape._core.value import Value
from shapetape._primitives import layout
from shapetape._shapes import ShapeError, rules
from shapetape._shapes.sizes import differ, merge, within_rank
from shapetape._transforms.boundary import carrying_tape, output_leaves


def vmap(
    function: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    randomness: Literal["same", "different"] = "same",
) -> Callable[..., Any]:
    """`function` applied to each slice along an axis, in one pass, with the results stacked.

    `in_axes` is a position, a name or None (not mapped): one for all positional arguments, or nested as they
    are. `out_axes` places the new axis likewise. Keyword arguments are shared by the slices, and so are
    random draws, such as dropout's, unless `randomness` is "different".

    >>> st.vmap(lambda row, v: row @ v, in_axes=(0, None))(st.ones(2, 3), st.ones(3)).tolist()
    [3.0, 3.0]
    """
    if randomness not in ("same", "different"):
        raise ValueError(f'vmap: randomness is "same" or "different", not {randomness!r}')

    @functools.wraps(function, updated=())
    def mapped(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = trees.flatten(arguments)
        batches = {
            position: _batch_first(leaf, axis)
            for position, (leaf, axis) in enumerate(zip(leaves, _axis_of_each("in_axes", in_axes, arguments)))
            if axis is not None
        }
        size = _common_size(list(batches.values()))
        with BatchLevel("vmap") as level, within(_drawing(level, size, randomness)):
            examples = [level.follow(batches[i]) if i in batches else leaf for i, leaf in enumerate(leaves)]
            returned = function(*structure.unflatten(examples), **keywords)
        outputs, nesting = output_leaves("vmap", returned)
        outputs = carrying_tape("vmap", outputs, list(batches.values()))
        axes = _axis_of_each("out_axes", out_axes, returned)
        return nesting.unflatten(_stacked(level, output, size, axis) for output, axis in zip(outputs, axes))

    return mapped


def _drawing(level: BatchLevel, size: int, randomness: str) -> TraceContext | None:
    """The trace context for the mapped function."""
    around = trace_context.get()

    def for_each_slice(sample: Callable[[], np.ndarray], axes: Axes, dtype: np.dtype, device: str) -> Any:
        batch = axes_of((size, *axes.sizes))

        def sample_all() -> np.ndarray:
            return np.array([sample() for _ in range(size)], dtype).reshape(batch.plain)

        with within(around):
            return relabel(level.follow(draw(sample_all, batch, dtype, device)), axes)

    return around if randomness == "same" else (around or EAGER)._replace(draw=for_each_slice)


def _axis_of_each(name: str, axes: Any, tree: Any) -> list[Any]:
    """One axis for each leaf of `tree`: an axis given for a container holds for all that is in it."""
    if trees.parts(axes) is None:
        return [axes] * len(trees.flatten(tree)[0])
    children, keys = trees.parts(tree) or ((), None)
    given = trees.subtrees(trees.Structure(type(tree), keys, (trees.LEAF,) * len(children)), axes)
    if given is None:
        raise ValueError(f"vmap: {name} {axes!r} must be one axis, or one for each value, nested as they are")
    return [axis for pair in zip(given, children) for axis in _axis_of_each(name, *pair)]


def _batch_first(value: Any, axis: Any) -> Any:
    if not isinstance(value, Value):
        raise TypeError(f"vmap: cannot map over a {type(value).__name__}; give it None in in_axes")
    position = rules.axis_index("vmap", value.shape, axis)
    return _moved(value, position, 0)


def _moved(value: Value, source: int, destination: int) -> Any:
    sizes = list(value.shape)
    sizes.insert(destination, sizes.pop(source))
    return relabel(layout.move_axis(value, source, destination), axes_of(sizes))


def _common_size(batches: list[Value]) -> int:
    if not batches:
        raise ValueError("vmap: no positional argument is mapped")
    size: int = batches[0].shape[0]
    for batch in batches:
        if differ(size, batch.shape[0]):
            raise ShapeError(f"vmap: the mapped axes differ: {size!r} and {batch.shape[0]!r}")
        size = merge(size, batch.shape[0])
    return size


def _stacked(level: BatchLevel, output: Value, size: int, axis: Any) -> Any:
    box = level.box_of(output)
    if axis is None:
        if box is not None:
            raise ValueError("vmap: a result that depends on a mapped argument needs an axis in out_axes")
        return output
    axes = axes_of(within_rank("vmap", (size, *output.shape)))
    batch = relabel(box.inner, axes) if box else apply(layout.broadcast, axes, output, shape=axes.plain)
    return _moved(batch, 0, rules.new_axis_index("vmap", output.shape, axis))
