"""Safetensors files, which the safetensors package writes and validates.

All that we add stands as JSON under one key of the metadata, so they stay ordinary files to others.
"""

from __future__ import annotations

import functools
import json
import os
import re
import struct
from collections.abc import Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from shapetape._core.value import Notes, Value
from shapetape._devices.dtypes import FLOAT32, bfloat16
from shapetape._formats import plain_values
from shapetape._formats.axis_names import names_of
from shapetape._formats.stored import Contents, Stored, read_array, read_header

FORMAT_VERSION = 1

_OUR_KEY = "shapetape"
_METADATA = "__metadata__"
_ELEMENTS = {
    "BOOL": "?",
    "BF16": "<u2",
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def read_safetensors(file: BufferedReader) -> Contents:
    """The tensors of a file from any writer."""
    from safetensors import SafetensorError, safe_open

    try:
        # This checks every shape and offset against the others and against the file's length.
        with safe_open(file.name, "numpy"):
            pass
    except SafetensorError as error:
        raise ValueError(f"it is truncated, or is not a safetensors file ({error})") from None
    # The package cannot give NumPy a bfloat16, and its mapping of the file would count as memory too.
    (length,) = struct.unpack("<Q", read_header(file, 8))
    header = json.loads(read_header(file, length))
    metadata = header.pop(_METADATA, None) or {}
    try:
        ours = _our_record(metadata)
        tensors = {
            name: _stored(file, 8 + length, name, entry, ours.get("tensors", {}).get(name, {}))
            for name, entry in header.items()
        }
        theirs = {name: kept for name, kept in metadata.items() if kept in tensors and _is_tie(name, kept)}
        ties = {name: kept for name, kept in ours.get("ties", theirs).items() if name not in tensors}
        if not set(ties.values()) <= set(tensors):
            raise TypeError("a tied weight is absent")
        checkpoint = ours.get("checkpoint")
        return Contents(tensors, ties, checkpoint and plain_values.decoded(checkpoint))
    except (AttributeError, KeyError, TypeError, RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"its {_OUR_KEY} metadata is damaged ({error})") from None


def write_safetensors(
    tensors: Mapping[str, Value],
    arrays: Mapping[str, np.ndarray],
    draft: Path,
    checkpoint: Mapping[str, Any] | None = None,
) -> None:
    """Write the host `arrays` of `tensors`. A tied weight is stored once, under its first name."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if _METADATA in tensors:
        raise ValueError(f"safetensors reserves the name {_METADATA!r}")
    first: dict[int, str] = {}
    ties = {
        name: kept
        for name, tensor in tensors.items()
        if (checkpoint or hasattr(tensor, "requires_grad"))
        and (kept := first.setdefault(id(tensor), name)) != name
    }
    labels = {name: found for name, x in tensors.items() if name not in ties and (found := _labels(x))}
    record = checkpoint and plain_values.encoded(checkpoint)
    ours = {"version": FORMAT_VERSION, "tensors": labels, "ties": ties, "checkpoint": record}
    # The package writes an array's memory as it lies, whatever its strides.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items() if name not in ties}
    try:
        # Hugging Face's loaders ask for "format". Our layouts are PyTorch's.
        save_file(dense, draft, {"format": "pt", _OUR_KEY: json.dumps(ours)})
    except SafetensorError as error:
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from None
        raise ValueError(str(error)) from None


def _labels(tensor: Value) -> dict[str, Any]:
    names, notes = names_of(tensor.shape), tensor._notes or Notes()
    labels = {"axes": any(names) and names, "tags": notes.tags, "description": notes.description}
    return {key: label for key, label in labels.items() if label}


def _our_record(metadata: Mapping[str, str]) -> Any:
    if _OUR_KEY not in metadata:
        return {}
    record = json.loads(metadata[_OUR_KEY])
    if record["version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {record['version']}, and this shapetape reads up to version "
            f"{FORMAT_VERSION}; upgrade shapetape"
        )
    return record


def _is_tie(name: str, kept: str) -> bool:
    """Whether an entry of the metadata is how PyTorch's `save_model` notes a tied weight.

    Nothing marks these off from a user's own entries, except that the key reads like a parameter's name.
    """
    return name.rpartition(".")[2] in ("weight", "bias", kept.rpartition(".")[2])


def _stored(file: BufferedReader, start: int, name: str, entry: Any, labels: Any) -> Stored:
    shape = tuple(entry["shape"])
    names = tuple(labels.get("axes", [None] * len(shape)))
    notes = Notes(tuple(labels.get("tags", ())), labels.get("description"))
    if len(names) != len(shape) or not all(
        isinstance(text, str) for text in (*notes.tags, *(x or "" for x in (*names, notes.description)))
    ):
        raise TypeError(f"the labels of {name!r} do not fit it")
    read = functools.partial(_read, file, start + entry["data_offsets"][0], shape, entry["dtype"])
    kept, element = notes if any(notes) else None, _ELEMENTS.get(entry["dtype"])
    if entry["dtype"] == "BF16":
        return Stored(shape, lambda: _widened(read()), names, kept, FLOAT32, lambda: read().view(bfloat16()))
    return Stored(shape, read, names, kept, np.dtype(element) if element else None)


def _read(file: BufferedReader, offset: int, shape: tuple[int, ...], code: str) -> np.ndarray:
    if code not in _ELEMENTS:
        raise ValueError(f"a tensor cannot hold elements of type {code}")
    file.seek(offset)
    return read_array(file, shape, np.dtype(_ELEMENTS[code]))


def _widened(bits: np.ndarray) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    wide = np.empty(bits.shape, np.float32)
    np.left_shift(bits, 16, out=wide.view(np.uint32), dtype=np.uint32)
    return wide
