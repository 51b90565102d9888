"""Rows for brackets, and for operations that take indices."""

from typing import Any

from shapetape._shapes import rules, searching
from shapetape._shapes.axes import Axis
from shapetape._shapes.errors import Undecided
from shapetape._shapes.sizes import Many, Shape
from shapetape._shapes.table.rows import Operand, function, method, of_kind


def _index_shape(indices: Any) -> Shape:
    """The shape of a tensor, or of a list of integers."""
    if isinstance(indices, Operand):
        return indices
    inner = indices and isinstance(indices[0], tuple | list)
    return (len(indices), *(_index_shape(indices[0]) if inner else ()))


def _item(item: Any) -> Any:
    if not isinstance(item, tuple | list):
        return item
    if not isinstance(item, Operand):
        if any(isinstance(x, bool) for x in item):
            return rules.Mask(_index_shape(item))
        return rules.Indices(_index_shape(item))
    if item.kind is None:
        raise Undecided
    return (
        rules.Mask(item)
        if item.kind == "boolean"
        else rules.Indices(of_kind("index", item, "integer", "the indices"))
    )


def _selected(self: Shape, index: Any, skipped: int = 0) -> Shape:
    items = index if type(index) is tuple else (index,)
    return rules.index(self, [*[slice(None)] * skipped, *map(_item, items)])


def _changed(op: str, self: Shape, index: Any, value: Shape, axis: Axis = None) -> Shape:
    skipped = 0 if axis is None else rules.axis_index(op, self, axis)
    rules.broadcast_into(op, _selected(self, index, skipped), value if isinstance(value, Operand) else ())
    return self


method("__getitem__", lambda self, index: _selected(self, index))
method("__setitem__", lambda op, self, index, value: _changed(op, self, index, value), untaped=True)
method("with_change", _changed)
method("__iter__", lambda self: Many(rules.reduce("iter", self, 0)))
method(
    "gather",
    lambda self, indices, axis=0: rules.gather(
        self, _index_shape(of_kind("gather", indices, "integer", "the indices")), axis
    ),
)
method(
    "scatter",
    lambda self, indices, size, axis=0: rules.scatter(self, _index_shape(indices), size, axis),
    kind="number",
)
method("take_along_axis", lambda self, indices, axis: rules.take_along_axis(self, indices, axis))
method("one_hot", lambda self, num_classes: rules.one_hot(self, num_classes), kind="real")
function("st.searchsorted", searching.searchsorted, kind="integer")
