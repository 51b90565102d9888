"""Bringing the operands of an operation to one dtype and one shape."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from shapetape._core.contents import concrete
from shapetape._core.dispatch import on_one_tape
from shapetape._core.errors import CaptureError, TapeError
from shapetape._core.precision import default_real
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.resolve import resolve
from shapetape._core.value import Value
from shapetape._devices.dtypes import BOOL, FLOAT32, INT64, is_real, kind_letter, kind_order, promote
from shapetape._shapes import rules
from shapetape._tensor.conversion import converted, could_wrap, fitted, from_data
from shapetape._tensor.results import SameType, computed

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor

# What may stand beside a tensor in an operator.
Other: TypeAlias = "Tensor | float | np.ndarray | np.number"

_DTYPE_OF_NUMBER = {bool: BOOL, int: INT64, float: FLOAT32}
_COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge"))
_OPERANDS = (Value, int, float, np.ndarray, np.integer, np.floating, np.bool_)


def binary(operation: str, primitive: Primitive, a: Any, b: Any, least: np.dtype = INT64) -> Tensor:
    """The body of an operator: `elementwise`, or NotImplemented for an operand of a foreign type."""
    if isinstance(a, Value):
        dtype = a._data.dtype
        if is_real(dtype):
            if type(b) is float or type(b) is int:
                return computed(primitive, a._axes, a, b)
            if isinstance(b, Value) and b._axes is a._axes and b._data.dtype is dtype:
                return computed(primitive, a._axes, a, b)
    if _is_operand(a) and _is_operand(b):
        return elementwise(operation, primitive, a, b, least=least)
    return NotImplemented  # type: ignore[no-any-return]


def elementwise(operation: str, primitive: Primitive, *operands: Any, least: np.dtype = INT64) -> Tensor:
    """Apply `primitive` to tensors, arrays and numbers under the broadcast rule."""
    unified = unify(operation, operands, least)
    axes = resolve(rules.broadcast, operation, *[x for x in unified if isinstance(x, Value)])
    return computed(primitive, axes, *unified)


def unify(operation: str, operands: Sequence[Any], least: np.dtype = BOOL) -> list[Operand]:
    """The operands as tensors of one dtype and as Python numbers. They have at least the kind of `least`."""
    tensors = [x for x in operands if isinstance(x, Value)]
    if not tensors:
        raise TypeError(f"{operation}: at least one operand must be a tensor")
    plain = [x if isinstance(x, Value) else _plain(operation, x) for x in operands]
    dtype = promote(
        tuple(x._data.dtype for x in tensors if x._axes.rank),
        tuple(x._data.dtype for x in tensors if not x._axes.rank),
    )
    for x in plain:
        if not isinstance(x, Value):
            dtype = _widened(dtype, x)
        elif x._data.dtype is not dtype and could_wrap(x, dtype) and _needs_own_dtype(operation, x, dtype):
            dtype = x._data.dtype
    if kind_order(dtype) < kind_order(least):
        dtype = default_real() if is_real(least) else least
    if is_real(dtype) and any(x._data.dtype != dtype for x in tensors):
        plain = on_one_tape(operation, *plain)
    return [_in_dtype(operation, x, dtype, tensors[0]) for x in plain]


def real(operation: str, value: SameType) -> SameType:
    """`value`, which must hold real numbers."""
    if not is_real(tensor_argument(operation, value)._data.dtype):
        raise TypeError(
            f"{operation}: needs real numbers, not {value.dtype}; convert with .to('float32') first"
        )
    return value


def of_kind(operation: str, value: Any, kinds: str, what: str) -> Any:
    """`value`, a tensor whose dtype is of one of NumPy's `kinds`. `what` reads like "the mask"."""
    if kind_letter(tensor_argument(operation, value)._data.dtype) not in kinds:
        wanted = "booleans, as a comparison gives" if kinds == "b" else "integers"
        raise TypeError(f"{operation}: {what} must hold {wanted}, not {value.dtype}")
    return value


def real_number(operation: str, number: Any, what: str) -> float:
    """A setting, such as a slope, as a Python number. It cannot be a tensor, which would get no gradient."""
    if not isinstance(number, (int, float, np.integer, np.floating)):
        raise TypeError(f"{operation}: {what} must be a number, not {type(number).__name__}")
    return float(number)


def whole_number(operation: str, number: Any, what: str) -> int:
    """A setting, such as an offset, as a Python integer."""
    if not isinstance(number, (int, np.integer)):
        raise TypeError(f"{operation}: {what} must be an integer, not {type(number).__name__}")
    return int(number)


def one_of(operation: str, choice: str, what: str, choices: Collection[str]) -> str:
    """`choice`, which must be among `choices`."""
    if choice not in choices:
        raise ValueError(f"{operation}: {what} is one of {', '.join(map(repr, choices))}, not {choice!r}")
    return choice


def zero_of(value: Value) -> int:
    """The zero that leaves the dtype of `value` as it is."""
    return False if value._data.dtype.kind == "b" else 0


def numeric(value: Value) -> Any:
    """`value`, with a mask counted as zeros and ones."""
    return converted(value, INT64) if value._data.dtype.kind == "b" else value


def tensor_argument(operation: str, argument: Any) -> Any:
    """`argument`, which must be a tensor."""
    if not isinstance(argument, Value):
        raise TypeError(f"{operation}: expected a tensor, not {type(argument).__name__}; use st.tensor(data)")
    return argument


def _is_operand(x: Any) -> bool:
    # An element of a bfloat16 array is of none of NumPy's classes of number.
    return isinstance(x, _OPERANDS) or (isinstance(x, np.generic) and is_real(x.dtype))


def _plain(operation: str, operand: Any) -> Any:
    if not _is_operand(operand):
        raise TypeError(f"{operation}: expected a tensor or a number, not {type(operand).__name__}")
    if isinstance(operand, (np.generic, np.ndarray)):
        if kind_letter(operand.dtype) not in "biuf":
            raise TypeError(f"{operation}: an array of {operand.dtype} is not supported")
        if operand.ndim:
            return operand
        operand = operand.item()
    if type(operand) in NUMBERS:
        return operand
    return int(operand) if isinstance(operand, int) else float(operand)


def _widened(dtype: np.dtype, operand: Any) -> np.dtype:
    """Numbers and arrays take the tensors' precision, unless they are of a higher kind or would not fit."""
    if isinstance(operand, np.ndarray):
        own = (BOOL, INT64, FLOAT32)[kind_order(operand.dtype)]
        fits = dtype.kind not in "iu" or own != INT64 or np.can_cast(operand.dtype, dtype)
    else:
        own = _DTYPE_OF_NUMBER[type(operand)]
        fits = dtype.kind not in "iu" or own != INT64 or np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max
    if kind_order(own) > kind_order(dtype):
        return default_real() if is_real(own) else own
    return dtype if fits else own


def _needs_own_dtype(operation: str, number: Value, dtype: np.dtype) -> bool:
    """Whether an operation with a single integer must be done in its dtype, and not in the narrower `dtype`.

    Under `compile` or `vmap` the result's dtype cannot depend on the value, which is then checked instead.
    """
    if operation in _COMPARISONS:
        return True
    try:
        return _widened(dtype, concrete(number, operation).item()) != dtype
    except (CaptureError, TapeError):
        return False


def _in_dtype(operation: str, operand: Any, dtype: np.dtype, beside: Value) -> Operand:
    if isinstance(operand, Value):
        return operand if operand._data.dtype is dtype else fitted(operation, operand, dtype)
    if isinstance(operand, np.ndarray):
        return from_data(operation, operand, dtype, beside.device)
    if dtype.kind == "i" and not -(1 << 63) <= operand < 1 << 63:
        raise OverflowError(f"{operation}: {operand} does not fit in int64")
    return int(operand) if type(operand) is bool and dtype != BOOL else operand
