"""Methods that read a tensor's elements into Python, or convert them."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.contents import device_array
from shapetape._core.dispatch import alias
from shapetape._core.errors import TapeError
from shapetape._core.value import Box, Value, as_view_of
from shapetape._devices import CPU, DeviceError, parse_device, read_only, transfer
from shapetape._devices.dtypes import FLOAT32, is_bfloat16, parse_dtype
from shapetape._devices.hollow import Hollow, dry_run_for
from shapetape._shapes import ShapeError
from shapetape._shapes.dim import StandIn
from shapetape._shapes.rules import format_shape
from shapetape._tensor.conversion import converted, moved

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_DTYPE_NAME = re.compile(r"b?float|u?int|bool|complex|double|half|[fiu]\d")
# These would call our method of the same name, whose arguments and defaults are not NumPy's.
_CALLING_METHODS = (
    np.sum,
    np.prod,
    np.mean,
    np.std,
    np.var,
    np.max,
    np.min,
    np.amax,
    np.amin,
    np.any,
    np.all,
)
_CALLING_METHODS += (np.cumprod, np.moveaxis, np.rollaxis)


def _for_numpy(x: Any) -> Any:
    """NumPy would add bfloat16 up in bfloat16, where a sum of ones stops at 256."""
    return converted(x, FLOAT32) if isinstance(x, Value) and is_bfloat16(x._data.dtype) else x


class ContentMethods(Value):
    """Reading and converting."""

    __slots__ = ()

    # Makes `ndarray + tensor` ask the tensor, instead of converting it.
    __array_priority__ = 1000

    @property
    def data(self) -> NDArray[Any]:
        """A read-only view of the device array. It never changes, even if the tensor is edited."""
        return read_only(device_array(self, "data"))  # type: ignore[no-any-return]

    if not TYPE_CHECKING:

        @data.setter
        def data(self, _):
            raise AttributeError("data is a read-only array; edit the tensor itself, as with x.copy_(new)")

    def numpy(self) -> NDArray[Any]:
        """A copy of the elements on the host."""
        if type(array := device_array(self, "numpy")) is Hollow:
            return dry_run_for("numpy").numpy(array, self.shape)
        return np.array(transfer(array, CPU), order="C")

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        if type(array := device_array(self, "tolist")) is Hollow:
            return dry_run_for("tolist").tolist(array, self.shape)
        return transfer(array, CPU).tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._only_element("item", "index it or reduce it first")

    def __float__(self) -> float:
        return float(self._only_element("float", "index it or reduce it first"))

    def __int__(self) -> int:
        return int(self._only_element("int", "index it or reduce it first"))

    def __bool__(self) -> bool:
        return bool(self._only_element("bool", "its truth is ambiguous, so use any() or all()"))

    def __format__(self, spec: str) -> str:
        return (
            format(self._only_element("format", "format its .numpy() instead"), spec) if spec else str(self)
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._tape is not None or isinstance(self._data, Box):
            raise TapeError(
                "NumPy cannot follow a gradient, so converting this tensor would lose it; "
                "call detach() or .numpy() to do that on purpose"
            )
        if self.device != CPU:
            raise DeviceError(f"the tensor is on {self.device}; copy it to the host with .numpy()")
        if type(self._data) is Hollow:
            return np.asarray(self.numpy(), dtype)
        return np.array(self.data, dtype=dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = tuple(map(_for_numpy, args)), {name: _for_numpy(x) for name, x in kwargs.items()}
        if function is np.size:
            args = (np.broadcast_to(0, self._axes.plain), *args[1:])
        elif function in _CALLING_METHODS:
            args = [np.asarray(x) if isinstance(x, Value) else x for x in args]
            kwargs = {name: np.asarray(x) if isinstance(x, Value) else x for name, x in kwargs.items()}
        return function.__wrapped__(*args, **kwargs)

    def to(self, target: DTypeLike) -> Any:
        """The tensor on another device, or in another dtype. Gradients flow back through both.

        >>> st.ones(2).to("float64").dtype
        dtype('float64')
        """
        if isinstance(target, str) and not _DTYPE_NAME.match(target):
            result = moved(self, parse_device(target))
        else:
            result = converted(self, parse_dtype(target))
        result._notes = self._notes
        return as_view_of(self, alias(self, self._tape)) if result is self else result

    def cpu(self) -> Any:
        """The tensor on the host."""
        return self.to(CPU)

    def cuda(self, number: int = 0) -> Any:
        """The tensor on a GPU."""
        return self.to(f"cuda:{number}")

    def _only_element(self, operation: str, cure: str) -> Any:
        if math.prod(self._axes.plain) != 1 and any(
            x != 1 and not isinstance(x, StandIn) for x in self.shape
        ):
            raise ShapeError(
                f"{operation}: a tensor of shape {format_shape(self.shape)} is not one number; {cure}"
            )
        array = device_array(self, operation)
        if type(array) is np.ndarray:
            return array.item()
        if type(array) is Hollow:
            return dry_run_for(operation).item(array, operation)
        return transfer(array, CPU).item()
