"""Rows for reductions, and for other operations along an axis."""

from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._shapes.sizes import Shape
from shapetape._shapes.table.rows import method


def _reduced(op: str, self: Shape, axis: Axis = None, keepdims: bool = False) -> Shape:
    return rules.reduce(op, self, axis, keepdims)


def _extreme(op: str, self: Shape, axis: Axis = None, keepdims: bool = False) -> Shape:
    return rules.reduce_filled(op, self, axis, keepdims)


def _along_one(op: str, self: Shape, axis: Axis) -> Shape:
    rules.axis_index(op, self, axis)
    return self


method("sum prod", _reduced, kind="number")
method("mean var std norm logsumexp", _reduced, kind="real")
method("any all", _reduced, kind="boolean")
method("max min median", _extreme)
method("argmax argmin", _extreme, kind="integer")
method(
    "stats",
    lambda op, self, axis=None, keepdims=False: (rules.reduce(op, self, axis, keepdims),) * 2,
    kind="real",
)
method("softmax log_softmax", _along_one)
method("cumsum cumprod", _along_one, kind="number")
method("argsort", lambda op, self, axis=-1: _along_one(op, self, axis), kind="integer")
method("sort", lambda op, self, axis=-1: (_along_one(op, self, axis),) * 2, kind=("first", "integer"))
method("topk", lambda self, k, axis=-1: (rules.topk(self, k, axis),) * 2, kind=("first", "integer"))
