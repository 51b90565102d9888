"""The result of a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, Protocol, Self, TypeVar, final, overload

from shapetape._autodiff.listing import listing
from shapetape._core.axes import Axes, axes_of
from shapetape._core.contents import as_value
from shapetape._core.context import SymbolicArray, trace_context
from shapetape._core.dispatch import payload, relabel
from shapetape._core.errors import TapeError
from shapetape._core.identity import next_id
from shapetape._core.origins import PARAMETERS, Origin
from shapetape._core.primitive import Operand, Primitive
from shapetape._core.value import Value, as_view_of, new_value
from shapetape._devices.dtypes import is_real
from shapetape._primitives.arithmetic import add, cast, div, mul
from shapetape._primitives.indexing import ScatteredRows
from shapetape._shapes import rules

_Gradient = TypeVar("_Gradient", covariant=True)


class Keyed(Protocol):
    """A tensor or its phantom."""

    _id: int
    _axes: Axes


class _Typed(Protocol[_Gradient]):
    """A tensor or phantom whose stub says what type its gradient has."""

    def _as_gradient(self) -> _Gradient: ...


class _Entry(Value):
    """One symbolic gradient, seen as a tensor, so that a capture fills it in if it is kept outside."""

    def __init__(self, arrays: dict[int, Operand], key: int) -> None:
        self._arrays, self._key = arrays, key
        self._id, self._axes = next_id(), axes_of(arrays[key].shape)
        self._tape = self._origin = self._notes = self._base = None
        arrays[key].held_by(self)

    @property
    def _data(self) -> Operand:
        return self._arrays[self._key]

    @_data.setter
    def _data(self, array: Operand) -> None:
        self._arrays[self._key] = array


@final
class Gradients:
    """The gradient of each tensor that took part in a loss, found by its `UniqueId`.

    Gradients add, and scale by a number, which is how several batches accumulate.

    >>> w = st.tensor([1.0, 2.0])
    >>> grads = (w.trace() * w).sum().backward()
    >>> ((grads + grads) / 4)[w].data.tolist()
    [1.0, 2.0]
    """

    __slots__ = ("_held", "_symbolic", "_tensors")

    def __init__(self) -> None:
        # Arrays, or the `ScatteredRows` of a table until something needs the whole of it.
        self._held: dict[int, Operand] = {}
        # What a transform gives is more than an array: it may have a tape, a batch axis, or parts.
        self._tensors: dict[int, Any] = {}
        self._symbolic: Sequence[_Entry] = ()

    @classmethod
    def _of_arrays(cls, arrays: dict[int, Operand]) -> Self:
        gradients = cls()
        gradients._held = arrays
        if trace_context.get() is not None:
            gradients._symbolic = [
                _Entry(arrays, id) for id, x in arrays.items() if isinstance(x, SymbolicArray)
            ]
        return gradients

    @classmethod
    def _of(cls, entries: dict[int, Any]) -> Self:
        """From arrays, tensors, or whatever else `tree_map` has made of them."""
        gradients = cls._of_arrays(
            {id: payload(x) if isinstance(x, Value) else x for id, x in entries.items()}
        )
        gradients._tensors = {id: x for id, x in entries.items() if not _is_array(x)}
        return gradients

    @property
    def _arrays(self) -> dict[int, Operand]:
        for id in [id for id, x in self._held.items() if type(x) is ScatteredRows]:
            self._array(id)
        return self._held

    def _array(self, id: int) -> Operand:
        if type(array := self._held.get(id)) is ScatteredRows:
            array = self._held[id] = array.dense()
        return array

    def _entries(self) -> dict[int, Any]:
        return self._arrays | self._tensors

    @overload
    def __getitem__(self, tensor: _Typed[_Gradient]) -> _Gradient: ...
    @overload
    def __getitem__(self, tensor: Keyed) -> Any: ...
    def __getitem__(self, tensor: Any) -> Any:
        array = self._array(_id_of(tensor))
        if array is None:
            origin: Origin | None = getattr(tensor, "_origin", None)
            what = (origin and origin.description) or f"this tensor of shape {_format(tensor)}"
            raise TapeError(
                f"no gradient for {what}: it took no part in the loss, was left out of wrt, "
                "or is not a tensor of real numbers"
            )
        if tensor._id not in self._tensors:
            gradient = new_value(array, tensor._axes)
        elif isinstance(kept := self._tensors[tensor._id], Value):
            gradient = relabel(kept, tensor._axes if kept._axes.plain == tensor._axes.plain else kept._axes)
        else:
            return kept
        return as_view_of(tensor, gradient) if isinstance(tensor, Value) else gradient

    @overload
    def get(self, tensor: _Typed[_Gradient]) -> _Gradient | None: ...
    @overload
    def get(self, tensor: Keyed) -> Any: ...
    def get(self, tensor: Any) -> Any:
        """The gradient of `tensor`, or None if it has none."""
        return self[tensor] if _id_of(tensor) in self._held else None

    def items(self) -> list[tuple[Any, Any]]:
        """Each parameter that has a gradient here, with that gradient, in the order of their making.

        Other tensors are left out, as their ids do not lead back to them.

        >>> layer = nn.Linear(2, 1)
        >>> [gradient.shape for _, gradient in layer(st.ones(2).trace()).sum().backward().items()]
        [(1, 2), (1,)]
        """
        return [(x, self[x]) for x in map(PARAMETERS.get, sorted(self._held)) if x is not None]

    def __setitem__(self, tensor: Keyed, gradient: Value) -> None:
        id = _id_of(tensor)
        if not isinstance(gradient, Value) or not is_real(gradient.dtype):
            raise TypeError("Gradients: a gradient is a tensor of real numbers")
        if gradient._tape is not None:
            raise TapeError("Gradients: a stored gradient has no tape; detach() it first")
        rules.same("Gradients", tensor._axes.sizes, gradient.shape)
        self._held[id] = _converted(payload(gradient), getattr(tensor, "dtype", gradient.dtype))
        self._tensors.pop(id, None)
        if isinstance(self._held[id], SymbolicArray):
            others = (entry for entry in self._symbolic if entry._key != id)
            self._symbolic = [*others, _Entry(self._held, id)]

    def __contains__(self, tensor: Keyed) -> bool:
        return _id_of(tensor) in self._held

    def __len__(self) -> int:
        return len(self._held)

    __iter__ = None  # Ids do not lead back to tensors.

    def __repr__(self) -> str:
        return listing(self._arrays)

    def __copy__(self) -> Self:
        return self._of(self._entries())

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TapeError("Gradients cannot be pickled, as ids hold in one process only; pickle each grads[t]")

    def __add__(self, other: Gradients) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        arrays = self._entries()
        for id, array in other._entries().items():
            arrays[id] = add(arrays[id], array) if id in arrays else array
        return self._of(arrays)

    def __radd__(self, zero: int) -> Gradients:
        """Lets the built-in `sum` add gradients."""
        return self.__copy__() if type(zero) is int and zero == 0 else NotImplemented

    def __mul__(self, factor: float | Value) -> Gradients:
        return self._scaled(mul, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Value) -> Gradients:
        return self._scaled(div, divisor)

    def _scaled(self, primitive: Primitive, factor: float | Value) -> Gradients:
        if not isinstance(factor, Value):
            return self._of({id: primitive(g, float(factor)) for id, g in self._entries().items()})
        rules.same("Gradients", (), factor.shape)
        data = factor if self._tensors else payload(factor)
        return self._of({id: primitive(g, _converted(data, g.dtype)) for id, g in self._entries().items()})

    def _tree_parts(self) -> tuple[list[Any], tuple[int, ...]]:
        return [as_value(x) if _is_array(x) else x for x in self._entries().values()], tuple(self._arrays)

    @classmethod
    def _from_tree_parts(cls, children: Sequence[Any], ids: tuple[int, ...]) -> Self:
        return cls._of(dict(zip(ids, children)))


def _is_array(entry: Any) -> bool:
    return hasattr(entry, "dtype") and not isinstance(entry, Value)


def _id_of(tensor: Keyed) -> int:
    try:
        return tensor._id
    except AttributeError:
        raise TypeError(
            f"Gradients: the key is a tensor or its phantom, not {type(tensor).__name__}"
        ) from None


def _format(tensor: Keyed) -> str:
    return rules.format_shape(tensor._axes.sizes)


def _converted(array: Operand, dtype: Any) -> Operand:
    return array if array.dtype == dtype else cast(array, dtype=dtype)
