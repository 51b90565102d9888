"""Saving and loading tensors."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt
from shapetape._core.value import Value
from shapetape._devices import parse_device, transfer
from shapetape._devices.casting import check_range
from shapetape._devices.dtypes import kind_letter, parse_dtype
from shapetape._formats.axis_names import comparable_shape, known_shape
from shapetape._formats.extensions import opened, write
from shapetape._formats.stored import ONLY, Contents, Stored, StrPath
from shapetape._tensor.conversion import dtype_of_kind, exact_tensor
from shapetape._tensor.types.declaration import Declaration
from shapetape._tensor.types.kinds import kind_of, usual_dtype

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_NAMES_SHOWN = 8


def save(tensors: Value | Mapping[str, Any], path: StrPath) -> None:
    """Write named tensors or arrays as .safetensors or .npz. An old file stays whole if this fails.

    One tensor may stand in place of the mapping, as in `x.save(path)`.
    """
    named = {ONLY: tensors} if isinstance(tensors, Value) else tensors
    if not isinstance(named, Mapping) or not all(isinstance(name, str) for name in named):
        raise TypeError(
            "save: the first argument is a tensor or a mapping from names to tensors, and the second is "
            "the path; a model has model.save(path)"
        )
    write({name: exact_tensor(f"save: {name!r}", x) for name, x in named.items()}, Path(path))


def load(
    path: StrPath,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    palette: bool = True,
) -> Any:
    """The tensor in a file, or a dict of them if they have names; `name` reads just that one.

    The extension tells the format: .safetensors, .npy, .npz, .bin (EDDL's), IDX (MNIST's, gzipped or not)
    or an image, which comes channels first. Every value is kept as it is, and so float64 stays float64.
    bfloat16 becomes float32. `dtype` converts the one tensor, or those in the dict that are of its kind.
    With `palette=False`, an image with a palette gives its indices, such as class labels, not their colours.
    """
    target, wanted = parse_device(device), None if dtype is None else parse_dtype(dtype)
    with opened(Path(path), palette) as contents:
        if name is not None or list(contents.tensors) == [ONLY]:
            return tensor_of(_choose(contents, path, name), target, wanted)
        tensors = {key: tensor_of(x, target, _of_kind(x, wanted)) for key, x in contents.tensors.items()}
        return tensors | {key: tensors[kept].clone() for key, kept in contents.ties.items()}


def load_typed(
    declaration: Declaration,
    path: StrPath,
    name: str | None,
    dtype: DTypeLike | None,
    device: str | None,
    palette: bool,
) -> Any:
    """One tensor of a file, checked against a type and given its axis names."""
    operation, kind, target = f"load {path}", declaration.fixed_kind, parse_device(device)
    with opened(Path(path), palette) as contents:
        stored = _choose(contents, path, name)
        shape = declaration.match_shape(
            operation, "the file", comparable_shape(stored, declaration.forms(len(stored.names or ()))), {}
        )
        array = _read(operation, stored, None if dtype is None else dtype_of_kind(operation, dtype, kind))
    if kind is not None and kind is not kind_of(array.dtype):
        raise TypeError(
            f"{operation}: expected {kind.__name__} elements, but the file holds {array.dtype}; "
            f"convert on purpose with dtype={usual_dtype(kind).name!r}"
        )
    return _labelled(array, shape, stored, target)


def tensor_of(stored: Stored, device: str, dtype: np.dtype | None = None) -> Any:
    """Read a stored tensor, with its axis names and notes."""
    return _labelled(_read("load", stored, dtype), known_shape(stored), stored, device)


def _read(operation: str, stored: Stored, dtype: np.dtype | None) -> np.ndarray:
    array = stored.read_for(dtype)
    if dtype is None:
        return array
    check_range(operation, array, dtype)
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def _of_kind(stored: Stored, dtype: np.dtype | None) -> np.dtype | None:
    """`dtype`, if the stored elements are of its kind."""
    if dtype is None or stored.dtype is None or kind_letter(stored.dtype) not in "biuf":
        return None
    return dtype if kind_of(stored.dtype) is kind_of(dtype) else None


def _labelled(array: np.ndarray, shape: tuple[int, ...], stored: Stored, device: str) -> Any:
    tensor = adopt(transfer(array, device), axes_of(shape))
    tensor._notes = stored.notes
    return tensor


def _choose(contents: Contents, path: StrPath, name: str | None) -> Stored:
    if name is None and len(contents.tensors) == 1:
        return next(iter(contents.tensors.values()))
    if name is not None and (stored := contents.tensors.get(contents.ties.get(name, name))):
        return stored
    names = [*contents.tensors, *contents.ties]
    shown = ", ".join(map(repr, names[:_NAMES_SHOWN])) + (", ..." if len(names) > _NAMES_SHOWN else "")
    fault = "pass the name of one tensor" if name is None else f"no tensor is called {name!r}"
    raise ValueError(f"cannot load {path}: {fault}; it holds {len(names)}: {shown}")
