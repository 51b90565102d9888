"""Users' data as an array that a tensor can own."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt
from shapetape._core.context import in_nested_capture
from shapetape._core.dispatch import apply, detached
from shapetape._core.errors import TapeError
from shapetape._core.origins import History, Owed
from shapetape._core.value import Box, Value
from shapetape._devices import Array, device_of, parse_device, transfer
from shapetape._devices.casting import check_range, copy_as, exact_copy, exact_dtype
from shapetape._devices.dtypes import is_supported, kind_letter, kind_order, parse_dtype
from shapetape._devices.hollow import dry
from shapetape._primitives import arithmetic, layout
from shapetape._shapes import ShapeError
from shapetape._shapes.dim import StandIn
from shapetape._shapes.sizes import MAX_RANK, within_rank
from shapetape._shapes.wording import format_shape
from shapetape._tensor.foreign import is_instance, plain_array
from shapetape._tensor.types.kinds import Kind, Real, kind_of, usual_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_PLAIN = frozenset((np.ndarray, *np.ScalarType))


def from_data(
    operation: str, data: Any, dtype: DTypeLike | None, device: str | None, kind: type[Kind] | None = None
) -> Any:
    """A new tensor with a copy of `data`, of the given kind or else of the data's own."""
    if isinstance(data, (list, tuple)) and (found := _first_tensor(data)) is not None:
        data = _stacked(operation, data, dtype, found.device if isinstance(found, Value) else None)
    if isinstance(data, Value):
        value = converted(copied(operation, data), _choose_dtype(operation, data.dtype, dtype, kind))
        return value if device is None else moved(value, parse_device(device))
    array = _as_array(operation, data)
    axes = axes_of(within_rank(operation, array.shape))
    # An empty list has no kind of its own.
    own = usual_dtype(kind) if kind and not array.size and isinstance(data, (list, tuple)) else array.dtype
    chosen = _choose_dtype(operation, own, dtype, kind)
    check_range(operation, array, chosen)
    if (run := dry.get()) is not None:
        array = run.hollow(array, chosen)
        if any(isinstance(x, StandIn) for x in (data if isinstance(data, (list, tuple)) else (data,))):
            array.elements = None
    else:
        array = copy_as(array, chosen)
    return adopt(array if device is None else transfer(array, parse_device(device)), axes)


def copied(operation: str, value: Value) -> Any:
    """An independent tensor with the elements of `value`, which must not silently leave a tape."""
    if value._tape is not None:
        raise TapeError(
            f"{operation}: the copy would leave the tape; use duplicate() to keep its gradient, "
            "or detach() to stop it"
        )
    origin = value._origin
    followed = isinstance(value._data, Box) or (in_nested_capture() and not isinstance(origin, Owed))
    if followed or (operation == "clone" and isinstance(origin, History)):
        return apply(layout.reshape, value._axes, value, shape=value._axes.plain)
    copy = detached(value)
    if origin is not None and origin.source is not None:
        copy._origin = origin if origin.is_lost else origin.lost
    return copy


def converted(value: Value, dtype: np.dtype) -> Any:
    """`value` in `dtype`: itself if it has that already."""
    return value if value._data.dtype == dtype else apply(arithmetic.cast, value._axes, value, dtype=dtype)


def could_wrap(value: Value, dtype: np.dtype) -> bool:
    """Whether `value` is a single integer, of a dtype whose values an integer `dtype` cannot all hold."""
    own = value._data.dtype
    return (
        not value._axes.rank and kind_order(own) == kind_order(dtype) == 1 and own.itemsize > dtype.itemsize
    )


def fitted(operation: str, value: Value, dtype: np.dtype) -> Any:
    """`converted`, except that a single integer raises if it does not fit, as a Python number does."""
    if could_wrap(value, dtype):
        return apply(arithmetic.exact_cast, value._axes, value, dtype=dtype, what=operation)
    return converted(value, dtype)


def moved(value: Value, device: str) -> Any:
    """`value` on `device`: itself if it is there already."""
    return (
        value if device_of(value._data) == device else apply(layout.move, value._axes, value, device=device)
    )


def exact_tensor(operation: str, data: Any) -> Any:
    """`data` itself if it is a tensor, else a copy that keeps every value, so float64 stays float64."""
    if isinstance(data, Value):
        return data
    array = _as_array(operation, data)
    axes = axes_of(within_rank(operation, array.shape))
    if (run := dry.get()) is not None:
        return adopt(run.hollow(array, exact_dtype(operation, array.dtype)), axes)
    return adopt(exact_copy(operation, array), axes)


def _first_tensor(level: Sequence[Any]) -> Any:
    """A tensor of ours or of PyTorch's inside nested lists. Plain data is searched without a Python loop."""
    for _ in range(MAX_RANK):
        kinds = set(map(type, level))
        if kinds <= _PLAIN:
            break
        if not kinds <= {list, tuple}:
            for item in level:
                if isinstance(item, Value) or is_instance(item, "torch", "Tensor"):
                    return item
            level = [item for item in level if isinstance(item, (list, tuple))]
        level = list(itertools.chain.from_iterable(level))
    return None


def _stacked(operation: str, rows: Sequence[Any], dtype: DTypeLike | None, device: str | None) -> Any:
    """Not through NumPy, which would forget axis names, devices, and gradients that are owed."""
    from shapetape._tensor import stack

    if any(isinstance(row, Value) and row._tape is not None for row in rows):
        raise TapeError(
            f"{operation}: a copy of taped tensors would lose their gradients; "
            "join them with st.stack, or detach() them on purpose"
        )
    tensors: list[Any] = [
        row if isinstance(row, Value) else from_data(operation, row, dtype, device) for row in rows
    ]
    for position, row in enumerate(tensors):
        if row._axes.plain != tensors[0]._axes.plain:
            raise ShapeError(
                f"{operation}: the data is ragged: item 0 has shape {format_shape(tensors[0].shape)} "
                f"but item {position} has shape {format_shape(row.shape)}"
            )
    return stack(*tensors)


def _as_array(operation: str, data: Any) -> Array:
    if type(data).__module__.partition(".")[0] == "cupy":
        return data
    try:
        array = (
            data if type(data) is np.ndarray and is_supported(data.dtype) else plain_array(operation, data)
        )
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        raise ShapeError(f"{operation}: the data is ragged: {_first_ragged(data)}") from None
    if kind_letter(array.dtype) not in "biuf":
        found = next((x for x in array.flat if kind_letter(np.asarray(x).dtype) not in "biuf"), array.dtype)
        shown = "text" if array.dtype.kind in "US" else repr(found)[:60]
        raise TypeError(
            f"{operation}: the data must be real numbers, 64-bit integers or booleans, not {shown}"
        )
    return array


def _first_ragged(data: Any) -> str:
    level: list[tuple[str, Any]] = [("data", data)]
    while level:
        lengths = [len(x) if isinstance(x, (list, tuple)) or np.ndim(x) else None for _, x in level]
        for (path, _), length in zip(level, lengths):
            if length != lengths[0]:
                first, other = (
                    "is a number" if n is None else f"has length {n}" for n in (lengths[0], length)
                )
                return f"{level[0][0]} {first} but {path} {other}"
        level = [(f"{path}[{i}]", x) for path, row in level if lengths[0] for i, x in enumerate(row)]
    return "its rows differ in length"


def _choose_dtype(
    operation: str, own: np.dtype, asked: DTypeLike | None, kind: type[Kind] | None
) -> np.dtype:
    if asked is not None:
        return dtype_of_kind(operation, asked, kind)
    found = kind_of(own)
    kind = kind or found
    if kind_order(usual_dtype(kind)) < kind_order(own):
        raise TypeError(
            f"{operation}: the elements must be {kind.__name__}, but the data is {own}; "
            "convert it on purpose with dtype="
        )
    own = own.newbyteorder("=")
    return parse_dtype(own) if kind is found and kind is not Real and is_supported(own) else usual_dtype(kind)


def dtype_of_kind(operation: str, asked: DTypeLike | None, kind: type[Kind] | None) -> np.dtype:
    """The dtype that was asked for, checked against `kind`, or else the default of that kind."""
    dtype = usual_dtype(kind or Real) if asked is None else parse_dtype(asked)
    if kind is not None and kind_of(dtype) is not kind:
        raise TypeError(f"{operation}: the elements must be {kind.__name__}, which dtype {dtype} is not")
    return dtype
