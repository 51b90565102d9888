"""Arrays and tables of other libraries, as plain NumPy arrays. None of those libraries is imported here."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from shapetape._core.errors import TapeError
from shapetape._devices.dlpack import imported
from shapetape._devices.dtypes import bfloat16, is_bfloat16, kind_letter


def is_instance(data: object, module: str, name: str) -> bool:
    """Whether `data` is of a class of another library, which must be loaded already if it is."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def refuse_torch_gradient(operation: str, data: Any) -> None:
    """Raise for a tensor that PyTorch is differentiating. Its parameters may be copied, as ours may."""
    if (
        is_instance(data, "torch", "Tensor")
        and data.requires_grad
        and not is_instance(data, "torch.nn", "Parameter")
        and sys.modules["torch"].is_grad_enabled()
    ):
        raise TapeError(
            f"{operation}: PyTorch's gradient cannot follow this tensor into a copy; detach() it on "
            "purpose, or keep the gradient with shapetape.interop.wrap"
        )


def plain_array(operation: str, data: Any) -> np.ndarray:
    """`data` in bfloat16 or a dtype of NumPy's own, with every value kept. It may share their memory."""
    if is_instance(data, "torch", "Tensor"):
        refuse_torch_gradient(operation, data)
        if str(data.dtype) == "torch.bfloat16":
            bits = data.detach().resolve_neg().view(sys.modules["torch"].int16)
            return bits.numpy(force=True).view(bfloat16())  # type: ignore[no-any-return]
        # The other floating-point types that NumPy lacks all fit in float32.
        narrow = data.is_floating_point() and data.itemsize < 4 and str(data.dtype) != "torch.float16"
        return (data.float() if narrow else data).numpy(force=True)  # type: ignore[no-any-return]
    if is_instance(data, "pandas", "DataFrame") and len(data.columns):
        return _side_by_side(operation, ((name, _column(operation, x)) for name, x in data.items()))
    if is_instance(data, "pandas", "Series"):
        return _column(operation, data)
    if is_instance(data, "pandas.api.extensions", "ExtensionArray"):
        return _column(operation, sys.modules["pandas"].Series(data))
    if hasattr(data, "filled") and np.ma.flatten_mask(np.ma.getmask(data)).any():
        raise ValueError(
            f"{operation}: the array has masked elements; choose their value with .filled(value)"
        )
    only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
    array: np.ndarray = imported(data) if only_dlpack else np.asarray(data)
    if array.dtype.names:
        return _side_by_side(
            operation,
            (
                (name, array[name].reshape(-1) if array.ndim == 0 else array[name])
                for name in array.dtype.names
            ),
        )
    if array.dtype.type.__module__ == "ml_dtypes" and not is_bfloat16(array.dtype):
        # JAX's 8-bit floats and 4-bit integers.
        return array.astype(np.int32 if "int" in array.dtype.name else np.float32)
    return _from_objects(array)


def _from_objects(array: np.ndarray) -> np.ndarray:
    """An array of objects, each of which may be a number, in the dtype that fits them."""
    return np.asarray(array.tolist()) if array.dtype.kind == "O" and array.ndim else array


def _column(operation: str, column: Any) -> np.ndarray:
    # NaN in one of NumPy's own columns is a number; only the other columns can have holes.
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind != "O") and column.hasnans:
        name = "the column" if column.name is None else f"column {column.name!r}"
        raise ValueError(
            f"{operation}: {name} has a missing value at position {np.argmax(column.isna())}; "
            "use fillna(value) or dropna(), or astype(float) for NaN"
        )
    return _from_objects(column.to_numpy())


def _side_by_side(operation: str, columns: Iterable[tuple[Any, np.ndarray]]) -> np.ndarray:
    arrays = []
    for name, array in columns:
        if kind_letter(array.dtype) not in "biuf" or array.ndim != 1:
            example = f" (it starts with {str(array[0])[:40]!r})" if array.size else ""
            raise TypeError(
                f"{operation}: column {name!r} does not hold plain numbers{example}; drop it or encode it"
            )
        arrays.append(array)
    return np.stack(arrays, axis=-1)
