"""The rank-free value: an id, an array and a tape.

An array never changes while anything else can see it. An edit gives the value a new array, so
values, views and records share arrays freely.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from shapetape._core.axes import Axes
from shapetape._core.context import SymbolicArray
from shapetape._core.identity import next_id
from shapetape._devices import device_of

if TYPE_CHECKING:
    from shapetape._core.origins import Origin
    from shapetape._core.primitive import Operand, Primitive

# One operation on a tape: its result's id, the primitive, each operand's id (None where no
# gradient can go), the operands, the parameters, the result and the result's axes.
Record: TypeAlias = tuple[int, "Primitive", Sequence[int | None], Sequence[Any], Mapping[str, Any], Any, Axes]


class Recorder(Protocol):
    """What dispatch needs of a tape."""

    def _live(self, operation: str) -> list[Record]:
        """The list to append to; raises `TapeError` if the tape is spent."""

    def _joined(self, operation: str) -> set[int]:
        """The ids of the records that came from a `History`, each of which the list must hold only once."""

    def _merge(self, other: Any, operation: str) -> None:
        """Share one list of records with `other` from now on."""


class Notes(NamedTuple):
    """What a user has written about a tensor."""

    tags: tuple[str, ...] = ()
    description: str | None = None

    def rewritten(self, tags: tuple[str, ...], description: str | None) -> Notes:
        """Notes of the same kind with other words."""
        return Notes(tags, description)


class Inferred(Notes):
    """The notes of a tensor that depends on a layer in train mode which acted as in inference.

    Unlike a user's notes, they pass to each result, as `passed_on`, which names the layer.
    """

    passed_on: Inferred
    layer: str

    def rewritten(self, tags: tuple[str, ...], description: str | None) -> Notes:
        notes = Inferred(tags, description)
        notes.passed_on = self.passed_on
        return notes


class Value:
    """The state of every tensor. `_data` is a device array, a `SymbolicArray` or a `Box`."""

    __slots__ = ("__weakref__", "_axes", "_base", "_data", "_edit", "_id", "_notes", "_origin", "_tape")

    _id: int
    _data: Any
    _axes: Axes
    _tape: Recorder | None
    _origin: Origin | None
    _notes: Notes | None
    # The tensor with which this one would share its memory in PyTorch. It serves only to warn of lost edits,
    # as does `_edit`, which is unset until the first.
    _base: weakref.ref[Value] | None
    _edit: Any

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each axis. A named axis is an instance of its `Dim` class."""
        return self._axes.sizes

    @property
    def dtype(self) -> np.dtype:
        """The NumPy type of the elements."""
        dtype: np.dtype = self._data.dtype
        return dtype

    @property
    def device(self) -> str:
        """Where the elements live: "cpu" or "cuda:N"."""
        return device_of(self._data)


# The class of each rank. The rank classes enter themselves; the last serves every higher rank.
CLASS_OF_RANK: list[type[Value]] = [Value] * 65

_allocate, _ndarray = object.__new__, np.ndarray


def new_value(
    data: Any,
    axes: Axes,
    tape: Recorder | None = None,
    origin: Origin | None = None,
    id: int | None = None,
    notes: Notes | None = None,
) -> Any:
    """A tensor of the right class around `data`, which nobody may change afterwards."""
    value = _allocate(CLASS_OF_RANK[axes.rank])
    value._id = id or next_id()
    value._data = data
    value._axes = axes
    value._tape = tape
    value._origin = origin
    value._notes = notes
    value._base = None
    if type(data) is not _ndarray and isinstance(data, SymbolicArray):
        data.held_by(value)
    return value


def base_of(value: Value) -> weakref.ref[Value] | None:
    """The `_base` of a tensor, if that still exists."""
    base = value._base
    return base if base is not None and base() is not None else None


def as_view_of(source: Value, view: Value) -> Any:
    """`view`, a new tensor, with the `_base` that follows from `source`."""
    view._base = base_of(source) or weakref.ref(source)
    return view


class Level:
    """One running call of a transform. Later levels are nested inside earlier ones."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.depth = next_id()
        self.running = True

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *exception: object) -> None:
        self.running = False

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Value:
        """Run `primitive` on values of which at least one is boxed at this level."""
        raise NotImplementedError

    def apply_several(
        self, primitive: Any, operands: Sequence[Operand], params: Mapping[str, Any]
    ) -> Sequence[Value]:
        """Likewise for a `MultiPrimitive`."""
        raise NotImplementedError

    def box_of(self, operand: Operand) -> Any:
        """The operand's box if it belongs to this level, else None."""
        data = operand._data if isinstance(operand, Value) else None
        return data if isinstance(data, Box) and data.level is self else None


class Box:
    """Stands in for the array of a value that a transform follows; `inner` is a value one level down."""

    __slots__ = ("inner", "level")

    # Whether `inner` has this box's own shape and elements, as it has for derivatives.
    transparent = True

    def __init__(self, level: Level, inner: Value) -> None:
        self.level = level
        self.inner = inner

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inner._axes.plain

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    @property
    def device(self) -> str:
        return self.inner.device

    def map(self, change: Callable[[Value], Value]) -> Box:
        """The same box around changed values."""
        raise NotImplementedError

    def wrap(self, axes: Axes, notes: Notes | None = None) -> Any:
        """The tensor whose data this is. It shows the tape of the value inside."""
        return new_value(self, axes, self.inner._tape, self.inner._origin, self.inner._id, notes)
