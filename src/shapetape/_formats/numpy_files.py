"""NumPy's .npy and .npz. NumPy parses and writes the headers; no pickle is ever read."""

from __future__ import annotations

import functools
import tokenize
import zipfile
from collections.abc import Callable, Mapping
from io import BufferedReader
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.lib import format as npy

from shapetape._devices.dtypes import is_bfloat16, kind_letter
from shapetape._formats.stored import (
    Contents,
    Stored,
    blamed,
    bytes_left,
    check_length,
    inflate_array,
    read_array,
    unread,
)


def read_npy(file: BufferedReader) -> Contents:
    """The one array of an .npy file."""
    shape, by_columns, dtype = _header(file)
    _check_elements(dtype)
    check_length(shape, dtype, bytes_left(file))
    return unread(shape, dtype, lambda: _elements(read_array, file, shape, by_columns, dtype))


def read_npz(file: BufferedReader) -> Contents:
    """The arrays of an .npz file, compressed or not. A member that is no array fails only if it is read."""
    tensors: dict[str, Stored] = {}
    try:
        archive = zipfile.ZipFile(file)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                tensors.setdefault(name, Stored((), _refuse_member))
                continue
            with blamed(Path(file.name), name), archive.open(member) as stream:
                shape, _, dtype = _header(stream)
                if not dtype.hasobject:
                    check_length(shape, dtype, member.file_size - stream.tell())
            tensors[name] = Stored(shape, functools.partial(_read_member, archive, member), dtype=dtype)
    except zipfile.BadZipFile as error:
        raise ValueError(f"it is truncated, or is not an .npz archive ({error})") from None
    except RuntimeError as error:  # An encrypted member, or an unknown compression.
        raise ValueError(str(error)) from None
    return Contents(tensors)


def write_npy(array: np.ndarray, draft: Path) -> None:
    """Write one array."""
    with draft.open("wb") as file:
        # Given a real file, NumPy writes through C's buffer, and misses an error when that is flushed.
        npy.write_array(SimpleNamespace(write=file.write), _built_in(array), allow_pickle=False)


def write_npz(arrays: Mapping[str, np.ndarray], draft: Path) -> None:
    """Write named arrays. Not by `np.savez`, which takes some names for its own parameters."""
    with zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _built_in(array), allow_pickle=False)


def _built_in(array: np.ndarray) -> np.ndarray:
    """These formats have no name for bfloat16, and float32 keeps its every value."""
    return array.astype(np.float32) if is_bfloat16(array.dtype) else array


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        shape, by_columns, dtype = _header(stream)
        _check_elements(dtype)
        return _elements(inflate_array, stream, shape, by_columns, dtype)


def _refuse_member() -> NoReturn:
    raise ValueError("it is not an .npy array")


def _header(stream: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(stream)
    try:
        return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)
    except (SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"its header is damaged ({error})") from None


def _check_elements(dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which can run code; save plain numeric arrays")
    if dtype.names:
        raise ValueError("it holds a table with named columns; use st.tensor(numpy.load(path))")
    if kind_letter(dtype) not in "biuf":
        raise ValueError(f"a tensor cannot hold elements of {dtype}")


def _elements(
    read: Callable[..., np.ndarray], stream: Any, shape: tuple[int, ...], by_columns: bool, dtype: np.dtype
) -> np.ndarray:
    return read(stream, shape[::-1], dtype).T if by_columns else read(stream, shape, dtype)
