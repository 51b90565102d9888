"""The two formats that are only a shape and its elements: EDDL's .bin, and MNIST's IDX."""

from __future__ import annotations

import gzip
import struct
from io import BufferedIOBase, BufferedReader
from pathlib import Path

import numpy as np

from shapetape._formats.stored import (
    Contents,
    bytes_left,
    check_length,
    check_rank,
    inflate_array,
    read_array,
    read_header,
    unread,
)

PICKLED = (
    "PyTorch's own files are pickles, which can run code; convert it where you trust it, with "
    "safetensors.torch.save_file(torch.load(path, weights_only=True), 'model.safetensors')"
)

_EDDL_ELEMENT = np.dtype("<f4")
_IDX_ELEMENTS = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_eddl(file: BufferedReader) -> Contents:
    """An int32 rank, that many int32 sizes, then float32 elements; all little-endian."""
    start = read_header(file, 4)
    # `pytorch_model.bin` has the same extension. It is a zip archive or, if old, a bare pickle.
    if start.startswith((b"PK", b"\x80\x02")):
        raise ValueError(PICKLED)
    (rank,) = struct.unpack("<i", start)
    check_rank(rank)
    return _read_rest(file, struct.unpack(f"<{rank}i", read_header(file, 4 * rank)), _EDDL_ELEMENT)


def write_eddl(array: np.ndarray, draft: Path) -> None:
    """Write what `read_eddl` reads, unless float32 would change a value."""
    with np.errstate(over="ignore", invalid="ignore"):
        elements = np.asarray(array, _EDDL_ELEMENT, order="C")
        exact = array.dtype == elements.dtype or np.array_equal(
            elements.astype(array.dtype), array, equal_nan=True
        )
    if not exact:
        raise ValueError(
            f"a .bin file holds float32, which would round these {array.dtype} values; "
            "convert on purpose with .to('float32'), or save as .safetensors or .npy"
        )
    if any(size >= 2**31 for size in array.shape):
        raise ValueError("a .bin file holds sizes below 2**31; save as .safetensors or .npy")
    with draft.open("wb") as file:
        file.write(struct.pack(f"<{1 + array.ndim}i", array.ndim, *array.shape))
        file.write(elements.reshape(-1).data)


def read_idx(file: BufferedReader) -> Contents:
    """Two zero bytes, an element code, a rank, then big-endian sizes and elements; perhaps gzipped."""
    # By its contents, since browsers unpack such a download and keep the `.gz` in its name.
    if not file.peek(2).startswith(b"\x1f\x8b"):
        return _read_rest(file, *_idx_header(file))
    stream = gzip.GzipFile(fileobj=file)
    shape, dtype = _idx_header(stream)
    return unread(shape, dtype, lambda: inflate_array(stream, shape, dtype))


def _idx_header(stream: BufferedIOBase) -> tuple[tuple[int, ...], np.dtype]:
    start = read_header(stream, 4)
    zeros, code, rank = struct.unpack(">HBB", start)
    if zeros or code not in _IDX_ELEMENTS:
        raise ValueError(f"it is not an IDX file: it starts with {start!r}")
    check_rank(rank)
    return struct.unpack(f">{rank}I", read_header(stream, 4 * rank)), np.dtype(_IDX_ELEMENTS[code])


def _read_rest(file: BufferedReader, shape: tuple[int, ...], dtype: np.dtype) -> Contents:
    check_length(shape, dtype, bytes_left(file))
    return unread(shape, dtype, lambda: read_array(file, shape, dtype))
