"""Blueprints kept on disk, so that a second process need not plan a step or write its kernels again.

The key is all that planning depends on: the graph, the target, and the versions of Python, NumPy and our own
source. A graph with anything of the user's in it, such as a formula, has no key, and is planned each time.
Its machine code is still found, by its text.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import pickle
import pkgutil
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

import shapetape
from shapetape._core.primitive import Primitive
from shapetape._devices.dtypes import is_supported, parse_dtype
from shapetape._kernels.cpu.runtime.disk_cache import DiskCache

# Constants that would make a larger entry are cheaper to plan around again than to read.
_LARGEST_ENTRY = 16 << 20
_COVERED_BY_VERSION = ("shapetape", "numpy", "builtins")
_UNSTORABLE = (pickle.PicklingError, AttributeError, TypeError, RecursionError)


def key_of(description: Any) -> bytes | None:
    """The key for what has this description, or None if it cannot have one."""
    with contextlib.suppress(*_UNSTORABLE):
        return _pickled(description, by_value=True)
    return None


def load(key: bytes) -> tuple[Any] | None:
    """What was stored under `key`, in a tuple."""
    data = DiskCache(_version()).get(key)
    return None if data is None else (pickle.loads(data),)


def store(key: bytes, value: Any) -> None:
    """Keep `value`, if it is made of our own things."""
    with contextlib.suppress(*_UNSTORABLE):
        if len(data := _pickled(value)) <= _LARGEST_ENTRY:
            DiskCache(_version()).put({key: data})


@functools.cache
def _version() -> bytes:
    digest = hashlib.sha256(f"{sys.version} {np.__version__} {shapetape.__version__}".encode())
    for folder, _, names in sorted(os.walk(os.path.dirname(shapetape.__file__))):
        for name in sorted(name for name in names if name.endswith(".py")):
            digest.update(Path(folder, name).read_bytes())
    return digest.digest()


def _pickled(value: Any, by_value: bool = False) -> bytes:
    pickler = _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    # Without its memo, the bytes do not depend on which equal things are one object.
    pickler.fast = by_value
    pickler.dump(value)
    return file.getvalue()


class _Pickler(pickle.Pickler):
    """Takes primitives by their names, and refuses what could change without our version changing."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Primitive):
            return pkgutil.resolve_name, (_name_of(thing),)
        if isinstance(thing, np.dtype) and thing.isnative and is_supported(thing):
            # NumPy would unpickle a copy, and eager mode's quickest paths compare dtypes by identity.
            return parse_dtype, (thing.name,)
        named = (
            thing if isinstance(thing, (type, types.FunctionType, types.BuiltinFunctionType)) else type(thing)
        )
        if (named.__module__ or "").partition(".")[
            0
        ] not in _COVERED_BY_VERSION and thing is not pkgutil.resolve_name:
            raise pickle.PicklingError(f"{thing!r} is not ours")
        return NotImplemented


_names: dict[Primitive, str] = {}


def _name_of(primitive: Primitive) -> str:
    """Where one of our modules holds it. Its own `name` is only a label, which a user's may share."""
    if primitive not in _names:
        for path, module in sorted(sys.modules.copy().items()):
            if path.startswith("shapetape._"):
                for name, thing in vars(module).copy().items():
                    if isinstance(thing, Primitive):
                        _names.setdefault(thing, f"{path}:{name}")
    if primitive not in _names:
        raise pickle.PicklingError(f"{primitive!r} is not ours")
    return _names[primitive]
