"""Methods that copy a tensor, write it to a file, or hand it to another library."""

from __future__ import annotations

from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shapetape._core.contents import adopt, concrete
from shapetape._core.errors import TapeError
from shapetape._core.origins import CONSTANT
from shapetape._core.value import Box, Value
from shapetape._devices import CPU, Array, read_only, run_on, transfer
from shapetape._devices.casting import exact_copy
from shapetape._devices.dlpack import exported, imported
from shapetape._devices.dtypes import is_supported
from shapetape._devices.hollow import Hollow
from shapetape._shapes.sizes import within_rank
from shapetape._tensor.conversion import copied
from shapetape._tensor.exchange import _unpickle
from shapetape._tensor.foreign import plain_array, refuse_torch_gradient

if TYPE_CHECKING:
    from os import PathLike

# DLPack's numbers for the two kinds of device.
_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class ExchangeMethods(Value):
    """Files, pickle, the `copy` module and DLPack."""

    __slots__ = ()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the tensor in the format that the extension names. An old file stays whole on failure.

        The formats are .safetensors, .npy, .npz, .bin (EDDL's) and images.
        """
        from shapetape._tensor.files import save  # The formats load on first use.

        save(self, path)

    def __copy__(self) -> Self:
        return _like(self, copied("copy", self), _attributes(self))  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The array is shared: it never changes while two tensors hold it.
        twin = memo[id(self)] = _like(self, copied("deepcopy", self), {})
        for name, attribute in _attributes(self).items():
            setattr(twin, name, deepcopy(attribute, memo))
        return twin  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        array = _leaving("pickle", self)
        # Placeholders must not come back as elements.
        array = self._data if type(self._data) is Hollow else read_only(transfer(array, CPU))
        notes = self._notes and tuple(self._notes)
        arguments = (array, self.shape, self.device, notes, getattr(self, "requires_grad", None))
        return _unpickle, (*arguments, self._origin is CONSTANT), _attributes(self) or None

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self.device
        return (_DLPACK_CPU, 0) if device == CPU else (_DLPACK_CUDA, int(device.partition(":")[2]))

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Export a copy, because PyTorch writes to what it gets. `copy=False` lends the array itself."""
        return exported(_leaving("DLPack", self), copy is not False, **options)


def from_dlpack(source: Any, *, copy: bool = True) -> Any:
    """A tensor with the elements, dtype and device of an array from NumPy, PyTorch, JAX or CuPy.

    With `copy=False` the memory is shared, and its owner must leave it unchanged from then on.

    >>> st.from_dlpack(np.arange(3.0)).dtype
    dtype('float64')
    """
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack: {type(source).__name__} does not support DLPack; use st.tensor(data)")
    if isinstance(source, Value):
        return copied("from_dlpack", source)
    refuse_torch_gradient("from_dlpack", source)
    array = plain_array("from_dlpack", source) if copy and _on_host(source) else _shared(source)
    within_rank("from_dlpack", array.shape)
    if copy:
        return adopt(exact_copy("from_dlpack", array))
    if not is_supported(array.dtype) or not getattr(array.flags, "aligned", True):
        raise BufferError(f"from_dlpack: this array of {array.dtype} cannot be shared; leave out copy=False")
    # Either way a view, which is never written in place.
    return adopt(read_only(array) if isinstance(array, np.ndarray) else array.view())


def _on_host(source: Any) -> bool:
    return bool(source.__dlpack_device__()[0] != _DLPACK_CUDA)


def _shared(source: Any) -> Array:
    if getattr(source, "requires_grad", False):
        source = source.detach()
    try:
        if _on_host(source):
            return imported(source)
        return run_on(f"cuda:{source.__dlpack_device__()[1]}", lambda xp: xp.from_dlpack(source))
    except (RuntimeError, BufferError) as error:
        raise BufferError(f"from_dlpack: this array of {source.dtype} cannot be shared: {error}") from error


def _leaving(operation: str, value: Value) -> Array:
    """The array of a tensor that is about to go where no gradient can follow."""
    if value._tape is not None or isinstance(value._data, Box):
        raise TapeError(
            f"{operation}: a gradient cannot follow the tensor there; call detach() to stop it on purpose"
        )
    return concrete(value, operation)


def _attributes(value: Value) -> dict[str, Any]:
    """What a user has attached to a parameter."""
    return {name: x for name, x in getattr(value, "__dict__", {}).items() if name != "_owed"}


def _like(original: Value, copy: Value, attributes: dict[str, Any]) -> Any:
    """`copy`, as a parameter if `original` is one."""
    from shapetape._tensor.types.parameter import Parameter

    if not isinstance(original, Parameter):
        return copy
    parameter: Any = Parameter(copy, original.requires_grad)
    parameter._owed.description = original._owed.description
    vars(parameter).update(attributes)
    return parameter
