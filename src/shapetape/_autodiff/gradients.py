"""The result of a backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, Protocol, Self, TypeVar, final, overload

from shapetape._autodiff.listing import listing
from shapetape._core.axes import Axes
from shapetape._core.contents import as_value
from shapetape._core.dispatch import payload
from shapetape._core.errors import TapeError
from shapetape._core.origins import Origin
from shapetape._core.primitive import Operand, Primitive
from shapetape._core.value import Value, as_view_of, new_value
from shapetape._devices.dtypes import is_real
from shapetape._primitives.arithmetic import add, cast, div, mul
from shapetape._shapes import rules

_Gradient = TypeVar("_Gradient", covariant=True)


class Keyed(Protocol):
    """A tensor or its phantom."""

    _id: int
    _axes: Axes


class _Typed(Protocol[_Gradient]):
    """A tensor or phantom whose stub says what type its gradient has."""

    def _as_gradient(self) -> _Gradient: ...


@final
class Gradients:
    """The gradient of each tensor that took part in a loss, found by its `UniqueId`.

    Gradients add, and scale by a number, which is how several batches accumulate.

    >>> w = st.tensor([1.0, 2.0])
    >>> grads = (w.trace() * w).sum().backward()
    >>> ((grads + grads) / 4)[w].data.tolist()
    [1.0, 2.0]
    """

    __slots__ = ("_arrays",)

    def __init__(self) -> None:
        self._arrays: dict[int, Operand] = {}

    @classmethod
    def _of(cls, arrays: dict[int, Operand]) -> Self:
        gradients = cls()
        gradients._arrays = arrays
        return gradients

    @overload
    def __getitem__(self, tensor: _Typed[_Gradient]) -> _Gradient: ...
    @overload
    def __getitem__(self, tensor: Keyed) -> Any: ...
    def __getitem__(self, tensor: Any) -> Any:
        array = self._arrays.get(_id_of(tensor))
        if array is None:
            origin: Origin | None = getattr(tensor, "_origin", None)
            what = (origin and origin.description) or f"this tensor of shape {_format(tensor)}"
            raise TapeError(
                f"no gradient for {what}: it took no part in the loss, was left out of wrt, "
                "or is not a tensor of real numbers"
            )
        gradient = new_value(array, tensor._axes)
        return as_view_of(tensor, gradient) if isinstance(tensor, Value) else gradient

    @overload
    def get(self, tensor: _Typed[_Gradient]) -> _Gradient | None: ...
    @overload
    def get(self, tensor: Keyed) -> Any: ...
    def get(self, tensor: Any) -> Any:
        """The gradient of `tensor`, or None if it has none."""
        return self[tensor] if _id_of(tensor) in self._arrays else None

    def __setitem__(self, tensor: Keyed, gradient: Value) -> None:
        id = _id_of(tensor)
        if not isinstance(gradient, Value) or not is_real(gradient.dtype):
            raise TypeError("Gradients: a gradient is a tensor of real numbers")
        if gradient._tape is not None:
            raise TapeError("Gradients: a stored gradient has no tape; detach() it first")
        rules.same("Gradients", tensor._axes.sizes, gradient.shape)
        self._arrays[id] = _converted(payload(gradient), getattr(tensor, "dtype", gradient.dtype))

    def __contains__(self, tensor: Keyed) -> bool:
        return _id_of(tensor) in self._arrays

    def __len__(self) -> int:
        return len(self._arrays)

    __iter__ = None  # Ids do not lead back to tensors.

    def __repr__(self) -> str:
        return listing(self._arrays)

    def __copy__(self) -> Self:
        return self._of(dict(self._arrays))

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TapeError("Gradients cannot be pickled, as ids hold in one process only; pickle each grads[t]")

    def __add__(self, other: Gradients) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        arrays = dict(self._arrays)
        for id, array in other._arrays.items():
            arrays[id] = add(arrays[id], array) if id in arrays else array
        return self._of(arrays)

    def __radd__(self, zero: int) -> Gradients:
        """Lets the built-in `sum` add gradients."""
        return self._of(dict(self._arrays)) if type(zero) is int and zero == 0 else NotImplemented

    def __mul__(self, factor: float | Value) -> Gradients:
        return self._scaled(mul, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Value) -> Gradients:
        return self._scaled(div, divisor)

    def _scaled(self, primitive: Primitive, factor: float | Value) -> Gradients:
        if not isinstance(factor, Value):
            return self._of({id: primitive(g, float(factor)) for id, g in self._arrays.items()})
        rules.same("Gradients", (), factor.shape)
        data = payload(factor)
        return self._of({id: primitive(g, _converted(data, g.dtype)) for id, g in self._arrays.items()})

    def _tree_parts(self) -> tuple[list[Value], tuple[int, ...]]:
        return list(map(as_value, self._arrays.values())), tuple(self._arrays)

    @classmethod
    def _from_tree_parts(cls, children: Sequence[Value], ids: tuple[int, ...]) -> Self:
        return cls._of(dict(zip(ids, map(payload, children))))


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
