"""Taking one batch from a dataset, and making tensors of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._core import trees
from shapetape._devices.dtypes import is_real, kind_letter
from shapetape._shapes import Dim, ShapeError
from shapetape._shapes.rules import format_shape
from shapetape._tensor import Tensor, stack, tensor
from shapetape._tensor.conversion import from_data

_OP = "DataLoader"


def columns_of(dataset: Any) -> tuple[list[Any], trees.Structure]:
    """The datasets that a tuple or dict holds side by side, or else the one dataset."""
    if isinstance(dataset, Mapping) and all(isinstance(key, str) for key in dataset):
        columns, shell = list(dataset.values()), dict.fromkeys(dataset)
    elif isinstance(dataset, tuple):
        columns = list(dataset)
        shell = getattr(dataset, "_make", tuple)([None] * len(dataset))
    else:
        columns, shell = [dataset], None
    # A table is indexed by column name, and its rows may be labelled in any order.
    return [x.to_numpy() if hasattr(x, "to_numpy") else x for x in columns], trees.flatten(shell)[1]


def length_of(columns: Sequence[Any]) -> int:
    """The number of samples, on which the columns must agree."""
    for column in columns:
        if isinstance(column, str) or not (hasattr(column, "__len__") and hasattr(column, "__getitem__")):
            raise TypeError(f"{_OP}: a dataset has a length and is indexed, unlike {type(column).__name__}")
    lengths = [len(column) for column in columns]
    if len(set(lengths)) != 1:
        raise ShapeError(f"{_OP}: the parts of the dataset differ in length: {lengths}")
    return lengths[0]


def taken(column: Any, indices: np.ndarray) -> Any:
    """The samples at `indices`, stacked: a tree of arrays, tensors and lists of text."""
    if isinstance(column, Tensor):
        return column.gather(tensor(indices, device=column.device))
    if isinstance(column, np.ndarray) and kind_letter(column.dtype) in "biuf":
        return column[indices]
    numbers = indices.tolist()
    return _stacked([column[number] for number in numbers], numbers)


def _stacked(samples: list[Any], numbers: list[int]) -> Any:
    first = samples[0]
    # A list of numbers is one vector, and not that many fields.
    if not _is_vector(first) and (parts := trees.parts(first)) is not None:
        shell = trees.Structure(type(first), parts[1], (trees.LEAF,) * len(parts[0]))
        fields = [trees.subtrees(shell, sample) for sample in samples]
        for number, found in zip(numbers, fields):
            if found is None:
                raise TypeError(f"{_OP}: samples {numbers[0]} and {number} do not have the same fields")
        return shell.unflatten(_stacked(list(field), numbers) for field in zip(*fields))
    if isinstance(first, (str, bytes)):
        return samples
    shapes = [x.shape if isinstance(x, Tensor) else np.shape(x) for x in samples]
    for number, shape in zip(numbers, shapes):
        if shape != shapes[0]:
            raise ShapeError(
                f"{_OP}: sample {numbers[0]} has shape {format_shape(shapes[0])} but sample {number} has "
                f"{format_shape(shape)}; give them one shape, or pad them in a collate_fn"
            )
    return stack(samples) if isinstance(first, Tensor) else np.stack([np.asarray(x) for x in samples])


def _is_vector(sample: Any) -> bool:
    return isinstance(sample, list) and all(
        isinstance(x, (int, float, np.number)) or _is_vector(x) for x in sample
    )


def named(batch: Any, axis: type[Dim], device: str | None) -> Any:
    """`batch` with each array as a tensor whose first axis is `axis`."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, (Tensor, np.ndarray)):
            return leaf
        x = leaf if isinstance(leaf, Tensor) else from_data(_OP, leaf, None, None)
        x = x.rename(0, axis) if x.shape else x
        return x if device is None else x.to(device)

    return trees.map_leaves(convert, batch)


def typed(batch: Any, types: Any, device: str | None) -> Any:
    """`batch` as tensors of the given type, or tuple of types, against which it is checked."""
    if isinstance(types, tuple):
        if not isinstance(batch, (tuple, list)) or len(batch) != len(types):
            found = f"{len(batch)} parts" if isinstance(batch, (tuple, list)) else "no tuple"
            raise TypeError(f"{_OP}: there are {len(types)} types, but a batch has {found}")
        return tuple(typed(part, kind, device) for part, kind in zip(batch, types))
    # The constructor would take a tensor's precision down to the default.
    x = types.check(batch) if isinstance(batch, Tensor) and is_real(batch.dtype) else types(batch)
    return x if device is None else x.to(device)
