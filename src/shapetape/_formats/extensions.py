"""Choosing a file's format by its name."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from shapetape._core.contents import concrete
from shapetape._core.turns import in_turn
from shapetape._core.value import Value
from shapetape._devices import CPU, transfer
from shapetape._devices.casting import exact_copy, exact_dtype
from shapetape._devices.dtypes import bfloat16, is_real, kind_letter
from shapetape._devices.hollow import dry
from shapetape._formats import images, numpy_files, raw
from shapetape._formats.atomic import replacing
from shapetape._formats.safetensors_files import read_safetensors, write_safetensors
from shapetape._formats.stored import ONLY, Contents, Stored, blamed, check_rank

SAFETENSORS = ".safetensors"

_READERS: dict[str, Callable[[BufferedReader], Contents]] = {
    SAFETENSORS: read_safetensors,
    ".npy": numpy_files.read_npy,
    ".npz": numpy_files.read_npz,
    ".bin": raw.read_eddl,
    **dict.fromkeys(images.FORMATS, images.read_image),
}
# As in `train-images-idx3-ubyte.gz`, `t10k-labels.idx1-ubyte` and `digits.idx`.
_IDX_NAME = re.compile(r"([-._]idx\d?([-._][a-z]+)?|[-._]ubyte)(\.gz)?$")
_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".feather", ".xls", ".xlsx")
_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle")
_SHARD_INDEX = ".safetensors.index.json"
_KNOWN = ".safetensors, .npy, .npz, .bin, or an image's (.png, .jpg, .tiff, .webp, .bmp, .ppm)"


@contextlib.contextmanager
def opened(path: Path, palette: bool = True) -> Iterator[Contents]:
    """What the file holds. Its tensors read as row-major arrays of a supported dtype, inside the block."""
    if (run := dry.get()) is not None and (saved := run.storage.find(path)) is not None:
        yield saved
        return
    with contextlib.ExitStack() as files:
        with blamed(path):
            sharded = path.name.lower().endswith(_SHARD_INDEX)
            contents = _open_shards(path, files) if sharded else _open(path, files, palette)
        yield contents


def write(tensors: Mapping[str, Value], path: Path, checkpoint: Mapping[str, Any] | None = None) -> None:
    """Replace the file with `tensors`, or leave it as it was."""
    suffix = path.suffix.lower()
    try:
        if checkpoint is not None and suffix != SAFETENSORS:
            raise ValueError(f"a checkpoint's name ends in {SAFETENSORS}")
        if suffix not in _READERS:
            cure = "; for a table, pass x.numpy() to pandas or NumPy" if suffix in _TABLES else ""
            raise ValueError(f"the extension chooses the format, and must be {_KNOWN}{cure}")
        if suffix not in (SAFETENSORS, ".npz") and list(tensors) != [ONLY]:
            raise ValueError(f"a {suffix} file holds one tensor, without a name; use {SAFETENSORS} or .npz")
        if (run := dry.get()) is not None:
            run.storage.save(path, tensors, checkpoint)
            return
        ids = [tensor._id for tensor in tensors.values()]
        held = in_turn(ids, lambda: [concrete(tensor, "save") for tensor in tensors.values()])
        arrays = {name: transfer(array, CPU) for name, array in zip(tensors, held)}
        with replacing(path) as draft:
            if suffix == SAFETENSORS:
                write_safetensors(tensors, arrays, draft, checkpoint)
            elif suffix == ".npz":
                numpy_files.write_npz(arrays, draft)
            elif suffix == ".npy":
                numpy_files.write_npy(arrays[ONLY], draft)
            elif suffix == ".bin":
                raw.write_eddl(arrays[ONLY], draft)
            else:
                images.write_image(arrays[ONLY], draft, images.FORMATS[suffix])
    except ValueError as error:
        raise ValueError(f"cannot save {path}: {error}") from None


def _open(path: Path, files: contextlib.ExitStack, palette: bool = True) -> Contents:
    read = _reader(path)
    if read is images.read_image:
        read = functools.partial(images.read_image, palette=palette)
    file = files.enter_context(path.open("rb"))
    start = file.peek(32)
    if not start:
        raise ValueError("it is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is only a Git LFS pointer; fetch the file with `git lfs pull`")
    contents = read(file)
    is_alone = list(contents.tensors) == [ONLY]
    tensors = {
        name: _supported(path, None if is_alone else name, stored)
        for name, stored in contents.tensors.items()
    }
    return dataclasses.replace(contents, tensors=tensors)


def _reader(path: Path) -> Callable[[BufferedReader], Contents]:
    suffix = path.suffix.lower()
    if suffix in _READERS:
        return _READERS[suffix]
    if Path(path.name.lower().removesuffix(".gz")).suffix in _TABLES:
        raise ValueError("tables are read by pandas or NumPy, as in st.tensor(pandas.read_csv(path))")
    if suffix in _PICKLES:
        raise ValueError(raw.PICKLED)
    if path.is_dir():
        raise ValueError("it is a folder; name a file in it, such as model.safetensors")
    if _IDX_NAME.search(path.name.lower()):
        return raw.read_idx
    raise ValueError(f"the extension tells the format, and must be {_KNOWN}, or that of an IDX file")


def _open_shards(index: Path, files: contextlib.ExitStack) -> Contents:
    """Hugging Face's split models: an index gives the file of each tensor."""
    try:
        homes = {name: Path(shard) for name, shard in json.loads(index.read_bytes())["weight_map"].items()}
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it has no weight_map from names to files") from None
    shards = {}
    for shard in dict.fromkeys(homes.values()):
        if len(shard.parts) != 1 or shard.suffix.lower() != SAFETENSORS:
            raise ValueError(f"a shard is a {SAFETENSORS} file beside the index, which {str(shard)!r} is not")
        with blamed(index.parent / shard):
            shards[shard] = _open(index.parent / shard, files).tensors
    for name, shard in homes.items():
        if name not in shards[shard]:
            raise ValueError(f"{name!r} is not in {shard}")
    return Contents({name: shards[shard][name] for name, shard in homes.items()})


def _supported(path: Path, name: str | None, stored: Stored) -> Stored:
    def read(wanted: np.dtype | None = None) -> Any:
        with blamed(path, name):
            check_rank(len(stored.shape))
            run, own = dry.get(), stored.dtype if wanted is None else wanted
            if run is not None and own is not None and kind_letter(own) in "biuf" and own.itemsize <= 8:
                dtype = exact_dtype("load", own)
                if not run.follows(stored.shape, dtype):
                    return run.blank(stored.shape, dtype)
            array = stored.read_for(wanted)
            if array.dtype.kind == "b":
                return np.array(array.view(np.uint8) != 0, order="C")  # Kernels count on 0 and 1.
            if is_real(array.dtype) and array.itemsize > 8:
                raise ValueError(f"a tensor cannot hold elements of {array.dtype}")
            ready = array.dtype == exact_dtype("load", array.dtype) and array.flags.carray
            return array if ready else np.asarray(exact_copy("an element", array))

    return dataclasses.replace(
        stored, read=read, read_bfloat16=stored.read_bfloat16 and (lambda: read(bfloat16()))
    )
