"""What the index in `x[index]` selects, and how to read or replace that part."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.axes import Axes, axes_of
from shapetape._core.contents import adopt, as_constant, device_array
from shapetape._core.dispatch import on_one_tape
from shapetape._core.errors import CaptureError
from shapetape._core.resolve import applied, consult, resolve
from shapetape._core.value import Value
from shapetape._devices import run_on
from shapetape._devices.dtypes import INT64
from shapetape._devices.hollow import Hollow, dry, dry_run_for
from shapetape._primitives import arithmetic, indexing, layout, replacing
from shapetape._primitives.builders import total
from shapetape._primitives.layout import Shape
from shapetape._shapes import rules
from shapetape._tensor.conversion import from_data
from shapetape._tensor.methods.editing import held_by
from shapetape._tensor.methods.gathering import checked, index_operand
from shapetape._tensor.results import computed, reshaped
from shapetape._tensor.spans import TensorSlice, span_of

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor

_PLAIN_ITEMS = frozenset((int, type(None), type(Ellipsis)))


@dataclass(frozen=True, slots=True)
class IndexPlan:
    """The axes of what an index selects, and where that lies."""

    axes: Axes
    part: replacing.Part
    # How many elements each index tensor or mask chooses among.
    extents: Shape


def _plan(shape: Shape, described: tuple[Any, ...]) -> IndexPlan:
    """A tensor is described by `(its shape,)`, and a mask by `(its shape, its count)`."""
    items = [
        item if type(item) is not tuple else rules.Indices(*item) if len(item) == 1 else rules.Mask(*item)
        for item in described
    ]
    axes = axes_of(applied(rules.index, shape, items))
    ranges = iter(map(range, shape))
    window: list[range] = []
    view: list[int] = []
    picked: list[int] = []
    extents = []
    for item in rules.expand_ellipsis(shape, items):
        if item is None:
            view.append(1)
        elif isinstance(item, slice):
            window.append(next(ranges)[item])
            view.append(len(window[-1]))
        elif isinstance(item, (rules.Indices, rules.Mask)):
            taken = list(itertools.islice(ranges, len(item.shape) if isinstance(item, rules.Mask) else 1))
            sizes = list(map(len, taken)) or [1]
            window += taken
            picked += range(len(view), len(view) + len(sizes))
            view += sizes
            extents.append(math.prod(sizes))
        else:
            position = next(ranges)[item]
            window.append(range(position, position + 1))
    others = [axis for axis in range(len(view)) if axis not in picked]
    place = picked[0] if picked and picked[-1] - picked[0] < len(picked) else 0
    part = replacing.Part(
        starts=tuple(span.start if span else 0 for span in window),
        sizes=tuple(map(len, window)),
        steps=tuple(span.step if len(span) > 1 else 1 for span in window),
        view=tuple(view),
        picked=len(picked),
        order=(*others[:place], *picked, *others[place:]),
        place=place,
    )
    return IndexPlan(axes, part, tuple(extents))


def _bound(bound: Any) -> Any:
    """A bound of a slice, with a tensor as the integer that it holds. A named size keeps its name."""
    if not isinstance(bound, Value):
        return bound
    scalar: Any = bound
    position = operator.index(scalar)
    return scalar.item() if dry.get() else position  # In a dry run it may be unknown.


def _item(item: Any, beside: Value) -> Any:
    """An item of an index, with lists and arrays as tensors."""
    if type(item) in _PLAIN_ITEMS:
        return item
    if isinstance(item, slice):
        bounds: tuple[Any, ...] = (item.start, item.stop, item.step)
        if _PLAIN_ITEMS.issuperset(map(type, bounds)):
            return item
        return span_of(item) or slice(*map(_bound, bounds))
    if isinstance(item, (list, tuple, range, np.ndarray)):
        empty = not isinstance(item, np.ndarray) and not item
        item = as_constant(
            index_operand("index", item, beside) if empty else from_data("index", item, None, beside.device)
        )
    if isinstance(item, Value) and item.dtype.kind != "b":
        return index_operand("index", item, beside)
    return item


def _true_positions(mask: Value) -> Any:
    """The result's shape depends on these, so neither `compile` nor `vmap` can leave them open."""
    try:
        array = device_array(mask, "indexing by a mask")
        positions = None
        if type(array) is Hollow or dry.get() is not None:
            positions = dry_run_for("index").true_positions(array)
    except CaptureError as error:
        raise CaptureError(
            "indexing by a mask: the shape would depend on the elements, and a compiled function has fixed "
            "shapes; choose with st.where or masked_fill"
        ) from error
    if positions is None:
        positions = adopt(run_on(mask.device, lambda xp: xp.flatnonzero(array).astype(INT64, copy=False)))
    positions._origin = mask._origin
    return positions


def items_of(index: Any, x: Value) -> tuple[Any, ...]:
    """The items of an index into `x`."""
    return tuple([_item(item, x) for item in index]) if isinstance(index, tuple) else (_item(index, x),)


def selected(x: Value, items: tuple[Any, ...]) -> Tensor:
    """The part of `x` that the items select."""
    if any(isinstance(item, (Value, TensorSlice)) for item in items):
        if span := _first_span(items):
            return selected(selected(x, span.alone(x, items)), span.done(items))
        return Selection("index", x, items).gathered()
    plan = consult(_plan, x, items)
    return (
        _window(x, plan, plan.axes)
        if plan.part.sizes == plan.part.view
        else reshaped(_window(x, plan, None), plan.axes)
    )


def _first_span(items: tuple[Any, ...]) -> TensorSlice | None:
    return next((item for item in items if type(item) is TensorSlice), None)


def selection_for_edit(operation: str, x: Value, items: tuple[Any, ...], value: Any) -> Selection:
    """The selection that puts `value` in the part of `x` that the items select."""
    if span := _first_span(items):
        alone = span.alone(x, items)
        if sum(isinstance(item, (Value, TensorSlice)) for item in items) == 1:
            items = tuple(alone[-1] if item is span else item for item in items)
        else:
            # Index tensors would broadcast together, where slices do not.
            inner = selection_for_edit(operation, selected(x, alone), span.done(items), value)
            items, value = alone, inner.replaced(held_by(operation, x, inner.value))
    return Selection(operation, x, items, value)


def _window(x: Value, plan: IndexPlan, axes: Axes | None) -> Tensor:
    part = plan.part
    return computed(layout.slice_, axes, x, starts=part.starts, sizes=part.sizes, steps=part.steps)


class Selection:
    """A part of the tensor `x`. It and `value`, which may replace that part, join any tape of the index."""

    def __init__(self, operation: str, x: Value, items: tuple[Any, ...], value: Any = None) -> None:
        self.operation = operation
        self.x, self.value, *self.items = on_one_tape(operation, x, value, *items)
        self.choosers = [item for item in self.items if isinstance(item, Value)]

    def gathered(self) -> Tensor:
        """The part itself, which index tensors or masks choose."""
        plan, positions = self.locate()
        return computed(indexing.gather, plan.axes, plan.part.of(self.x), positions, axis=plan.part.place)

    def replaced(self, value: Value) -> Any:
        """A copy of the whole, with `value`, of its dtype, broadcast into the part."""
        plan = self._plan([1] * len(self.choosers))
        if [x.dtype.kind for x in self.choosers] == ["b"] and value._axes.rank <= len(plan.part.trailing):
            # The same value for every true element: nothing depends on their number, so this compiles.
            resolve(rules.broadcast_into, self.operation, plan.axes.sizes, value)
            mask = layout.reshape(self.choosers[0], shape=(*plan.extents, *(1,) * len(plan.part.trailing)))
            return self._restored(plan, arithmetic.where(mask, value, plan.part.of(self.x)))
        plan, positions = self.locate(value)
        part = layout.broadcast_to(value, plan.axes.plain)
        if positions is None:
            return self._restored(plan, part)
        count = math.prod(positions.shape)
        flat, slices = (
            layout.reshape_to(positions, (count,)),
            layout.reshape_to(part, plan.part.merged(count)),
        )
        return computed(replacing.replace_gathered, self.x._axes, self.x, slices, flat, part=plan.part)

    def locate(self, value: Value | None = None) -> tuple[IndexPlan, Any]:
        """The plan, and the positions along its merged axis, if any. `value` must fit the part."""
        found = [_true_positions(x) if x.dtype.kind == "b" else x for x in self.choosers]
        plan = self._plan([x.shape[0] if x.shape else 1 for x in found])
        if value is not None:
            resolve(rules.broadcast_into, self.operation, plan.axes.sizes, value)
        terms = []
        for number, (chooser, indices) in enumerate(zip(self.choosers, found)):
            if indices is chooser:
                indices = checked(self.operation, indices, plan.extents[number])
            stride = math.prod(plan.extents[number + 1 :])
            terms.append(indices if stride == 1 else arithmetic.mul(indices, stride))
        return plan, total(terms) if terms else None

    def _plan(self, counts: list[int]) -> IndexPlan:
        descriptions = ((x, n) if x.dtype.kind == "b" else (x,) for x, n in zip(self.choosers, counts))
        return consult(
            _plan, self.x, tuple(next(descriptions) if isinstance(x, Value) else x for x in self.items)
        )

    def _restored(self, plan: IndexPlan, elements: Any) -> Any:
        """The whole, with the plan's part replaced."""
        part = plan.part
        place = {"starts": part.starts, "steps": part.steps}
        return computed(replacing.replace_slice, self.x._axes, self.x, part.as_window(elements), **place)
