"""Methods that lengthen axes: padding, repeating and scaling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from shapetape._core.axes import Axes
from shapetape._core.contents import as_value
from shapetape._core.dispatch import on_one_tape
from shapetape._core.resolve import consult, resolve
from shapetape._core.value import Value
from shapetape._devices import transfer
from shapetape._devices.dtypes import INT64
from shapetape._primitives import indexing, layout, replacing
from shapetape._shapes import ShapeError, rules
from shapetape._shapes.axes import Axis
from shapetape._tensor.functional.creation import unpacked
from shapetape._tensor.methods.editing import held_by
from shapetape._tensor.operands import one_of
from shapetape._tensor.results import computed, reshaped

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor

PadMode: TypeAlias = Literal["constant", "reflect", "replicate", "circular"]

# NumPy's name for each mode.
_PAD_MODES: dict[str, Any] = {
    "constant": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}
# The source of pixel `i` when `old` pixels become `new`. In integers, so that no rounding picks a neighbour.
_SOURCE_PIXEL: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "asymmetric": lambda i, old, new: i * old // new,
    "half_pixel": lambda i, old, new: np.maximum((2 * i + 1) * old - new, 0) // (2 * new),
    "align_corners": lambda i, old, new: i * (old - 1) // max(new - 1, 1),
}


def take_at(x: Value, positions: np.ndarray, axis: int) -> Any:
    """The slices at positions that follow from the shapes alone."""
    return indexing.gather(x, as_value(transfer(positions.astype(INT64), x.device)), axis=axis)


def padded(operation: str, x: Value, widths: Sequence[int], mode: str, value: Any) -> Tensor:
    """The body of `pad`."""
    axes = resolve(rules.pad, x, widths)
    one_of(operation, mode, "the mode", _PAD_MODES)
    pairs = [(int(before), int(after)) for before, after in zip(widths[::2], widths[1::2])]
    pairs = [(0, 0)] * (axes.rank - len(pairs)) + pairs[::-1]
    x, value = on_one_tape(operation, x, value)
    for axis, (size, (before, after)) in enumerate(zip(x._axes.plain, pairs)):
        if before < 0 or after < 0:
            size += min(before, 0) + min(after, 0)
            x = layout.narrow(x, axis, max(-before, 0), size)
        if mode != "constant" and (before > 0 or after > 0):
            if not size:
                raise ShapeError(f"{operation}: axis {axis} is empty, so mode {mode!r} has nothing to repeat")
            x = take_at(x, np.pad(np.arange(size), (max(before, 0), max(after, 0)), _PAD_MODES[mode]), axis)
    if mode != "constant":
        return reshaped(x, axes)
    place = {"starts": tuple(max(before, 0) for before, _ in pairs), "steps": (1,) * axes.rank}
    if type(value) in (int, float) and value == 0:
        return computed(layout.unslice, axes, x, shape=axes.plain, **place)
    filling = held_by(operation, x, value)
    resolve(rules.same, operation, (), filling)
    return computed(replacing.replace_slice, axes, layout.broadcast(filling, shape=axes.plain), x, **place)


def _stretched(x: Value, unit: Sequence[int], stretched: Sequence[int], axes: Axes) -> Tensor:
    return reshaped(layout.broadcast(layout.reshape(x, shape=tuple(unit)), shape=tuple(stretched)), axes)


class ResizingMethods(Value):
    """Padding, repeating and scaling."""

    __slots__ = ()

    def pad(self, widths: Sequence[int], mode: PadMode = "constant", value: Tensor | float = 0) -> Tensor:
        """Add elements before and after axes. `widths` holds a pair for each, the last axis first.

        A negative width crops, before anything is added.

        >>> st.tensor([1, 2, 3]).pad((2, 1), "reflect").tolist()
        [3, 2, 1, 2, 3, 2]
        """
        return padded("pad", self, widths, mode, value)

    def repeat(self, repeats: int | Sequence[int], axis: Axis = None) -> Tensor:
        """Repeat each slice along an axis, as NumPy does; `tile` repeats the whole.

        >>> st.tensor([1, 2]).repeat(2).tolist()
        [1, 1, 2, 2]
        """
        axes = resolve(rules.repeat, self, repeats, axis)
        sizes = (math.prod(self._axes.plain),) if axis is None else self._axes.plain
        position = 0 if axis is None else consult(rules.axis_index, "repeat", self, axis)
        if isinstance(repeats, (tuple, list)):
            positions = np.repeat(np.arange(len(repeats)), np.array(repeats, INT64))
            return reshaped(take_at(layout.reshape_to(self, sizes), positions, position), axes)
        before, after = sizes[: position + 1], sizes[position + 1 :]
        count: Any = repeats
        return _stretched(self, (*before, 1, *after), (*before, int(count), *after), axes)

    def tile(self, *repeats: int | Sequence[int]) -> Tensor:
        """Repeat the whole tensor along each of the last axes.

        >>> st.tensor([1, 2]).tile(2).tolist()
        [1, 2, 1, 2]
        """
        counts = unpacked(repeats)
        axes = resolve(rules.tile, self, counts)
        sizes, times = (
            (*(1,) * (axes.rank - len(given)), *map(int, given)) for given in (self._axes.plain, counts)
        )
        unit = list(itertools.chain(*zip(itertools.repeat(1), sizes)))
        return _stretched(self, unit, list(itertools.chain(*zip(times, sizes))), axes)

    def scale(
        self,
        sizes: Sequence[int],
        coordinates: Literal["asymmetric", "half_pixel", "align_corners"] = "asymmetric",
        *,
        keep_size: bool = False,
        mode: PadMode = "constant",
        value: float = 0,
    ) -> Tensor:
        """Resize the last axes, such as an image's height and width, by repeating or dropping pixels.

        Pixel `i` comes from `i * old / new` ("asymmetric"), `(i + 0.5) * old / new - 0.5` ("half_pixel") or
        `i * (old - 1) / (new - 1)` ("align_corners"), truncated. `keep_size` then crops or pads about the
        centre, with the `mode` and `value` of `pad`, back to the old size.

        >>> st.tensor([[1, 2]]).scale((2, 4)).tolist()
        [[1, 1, 2, 2], [1, 1, 2, 2]]
        """
        axes = resolve(rules.scale, self, sizes, bool(keep_size))
        source = _SOURCE_PIXEL[one_of("scale", coordinates, "coordinates", _SOURCE_PIXEL)]
        result: Value = self
        widths: list[int] = []
        for axis, new in enumerate(map(int, sizes), axes.rank - len(sizes)):
            old = self._axes.plain[axis]
            result = take_at(result, source(np.arange(new), old, new), axis)
            before = math.trunc((old - new) / 2)
            widths[:0] = before, old - new - before
        return reshaped(padded("scale", result, widths, mode, value) if keep_size else result, axes)
