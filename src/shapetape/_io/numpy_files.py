"""NumPy's .npy and .npz. NumPy parses and writes the headers; no pickle is ever read."""

from __future__ import annotations

import functools
import tokenize
import zipfile
from collections.abc import Callable, Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from shapetape._devices.dtypes import kind_letter
from shapetape._io.stored import (
    Contents,
    Stored,
    alone,
    bytes_left,
    check_length,
    inflate_array,
    read_array,
)


def read_npy(file: BufferedReader) -> Contents:
    """The one array of an .npy file."""
    shape, by_columns, dtype = _header(file)
    check_length(shape, dtype, bytes_left(file))
    return alone(_elements(read_array, file, shape, by_columns, dtype))


def read_npz(file: BufferedReader) -> Contents:
    """The arrays of an .npz file, compressed or not."""
    tensors = {}
    try:
        archive = zipfile.ZipFile(file)
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                raise ValueError(f"its member {member.filename!r} is not an .npy array")
            with archive.open(member) as stream:
                shape, _, dtype = _header(stream)
                check_length(shape, dtype, member.file_size - stream.tell())
            read = functools.partial(_read_member, archive, member)
            tensors[member.filename.removesuffix(".npy")] = Stored(shape, read)
    except zipfile.BadZipFile as error:
        raise ValueError(f"it is truncated, or is not an .npz archive ({error})") from None
    except RuntimeError as error:  # An encrypted member, or an unknown compression.
        raise ValueError(str(error)) from None
    return Contents(tensors)


def write_npy(array: np.ndarray, draft: Path) -> None:
    """Write one array."""
    with draft.open("wb") as file:
        np.save(file, array, allow_pickle=False)


def write_npz(arrays: Mapping[str, np.ndarray], draft: Path) -> None:
    """Write named arrays. Not by `np.savez`, which takes some names for its own parameters."""
    with zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        return _elements(inflate_array, stream, *_header(stream))


def _header(stream: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(stream)
    try:
        header = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)
    except (SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"its header is damaged ({error})") from None
    dtype = header[2]
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which can run code; save plain numeric arrays")
    if dtype.names:
        raise ValueError("it holds a table with named columns; use st.tensor(numpy.load(path))")
    return header


def _elements(
    read: Callable[..., np.ndarray], stream: Any, shape: tuple[int, ...], by_columns: bool, dtype: np.dtype
) -> np.ndarray:
    if kind_letter(dtype) not in "biuf":
        raise ValueError(f"a tensor cannot hold elements of {dtype}")
    return read(stream, shape[::-1], dtype).T if by_columns else read(stream, shape, dtype)
