"""Sorting code by whether it is followed, and objects by how they can change."""

from __future__ import annotations

import array
import collections
import enum
import functools
import os
import random
import types
from typing import Any

import numpy as np

from shapetape._core.value import Value


class CodeKind(enum.Enum):
    """Whose code a frame runs."""

    # Followed. It includes installed packages, which may be the user's own.
    USER = enum.auto()
    # Followed if followed code calls it. Its globals are taken to be fixed.
    STANDARD = enum.auto()
    # Our layers, which are followed as they read attributes that users assign.
    LAYER = enum.auto()
    # Not followed, so all the data that it is given counts as read.
    LIBRARY = enum.auto()
    # Not followed. It only passes its arguments on.
    WRAPPER = enum.auto()
    # Neither it nor what it calls has a bearing on the result, although it has changing state.
    IGNORED = enum.auto()


def words(text: str) -> frozenset[str]:
    """The words of `text`, as a short way to write a set of names."""
    return frozenset(text.split())


def _rows(code: CodeKind, modules: str) -> dict[str, CodeKind]:
    return dict.fromkeys(modules.split(), code)


# The longest match decides.
_PACKAGES = {
    **_rows(CodeKind.LIBRARY, "shapetape shapetape.nn._module shapetape.nn._members"),
    **_rows(CodeKind.LIBRARY, "numpy cupy ml_dtypes safetensors"),
    **_rows(CodeKind.LAYER, "shapetape.nn"),
    **_rows(CodeKind.WRAPPER, "shapetape._checking shapetape._compiler beartype jaxtyping typing_extensions"),
    **_rows(CodeKind.IGNORED, "shapetape._devices shapetape._kernels tqdm ipykernel"),
}
_IGNORED_STANDARD = words(
    "_frozen_importlib _frozen_importlib_external importlib abc typing re logging warnings "
    "_py_warnings traceback linecache pprint bdb pdb"
)
_STANDARD_FOLDER = os.path.dirname(random.__file__)


@functools.lru_cache(maxsize=4096)
def code_kind(module: str, filename: str) -> CodeKind:
    """The kind of the code in this module and file."""
    is_standard = filename.startswith((_STANDARD_FOLDER, "<frozen ")) and "-packages" not in filename
    if is_standard or module.startswith("namedtuple_"):
        return CodeKind.IGNORED if module.partition(".")[0] in _IGNORED_STANDARD else CodeKind.STANDARD
    while module and module not in _PACKAGES:
        module = module.rpartition(".")[0]
    return _PACKAGES[module] if module and not filename.startswith("<doctest") else CodeKind.USER


class ObjectKind(enum.Enum):
    """How an object can change."""

    # It cannot, or only through attributes that are guarded when they are read.
    ATOM = enum.auto()
    # Its contents are an input of the graph.
    TENSOR = enum.auto()
    CONTAINER = enum.auto()
    ARRAY = enum.auto()
    # It cannot, but what it refers to may: a tuple, a method, a partial.
    FROZEN = enum.auto()
    FUNCTION = enum.auto()
    INSTANCE = enum.auto()
    # One of ours that calls `depends_on` for what it reads of itself, as a module or an optimiser does.
    SELF_GUARDING = enum.auto()
    # The state of these three is out of sight.
    ITERATOR = enum.auto()
    RANDOM = enum.auto()
    OPAQUE = enum.auto()


_KINDS: list[tuple[tuple[type, ...], ObjectKind]] = [
    ((Value,), ObjectKind.TENSOR),
    ((int, float, complex, str, bytes, range, type, np.generic, np.dtype, np.ufunc), ObjectKind.ATOM),
    ((types.NoneType, types.ModuleType, types.CellType, types.FrameType, types.CodeType), ObjectKind.ATOM),
    ((list, dict, set, collections.deque), ObjectKind.CONTAINER),
    ((np.ndarray, bytearray, memoryview, array.array), ObjectKind.ARRAY),
    ((types.FunctionType,), ObjectKind.FUNCTION),
    ((types.SimpleNamespace,), ObjectKind.INSTANCE),
    ((random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator), ObjectKind.RANDOM),
]
_SELF_GUARDING = tuple(f"shapetape.{name}" for name in ("nn", "optim", "_core", "_graph", "_shapes"))
# The modules whose native types hide no state, other than that of iterators.
_FROZEN = words(
    "builtins functools operator _operator datetime decimal re _thread typing types _struct numpy weakref "
    "_contextvars collections contextvars"
)
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def is_written_in_python(kind: type) -> bool:
    """Whether the class's attributes can be assigned."""
    return kind.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE


def _allocates(kind: type) -> bool:
    """Whether a class has fields in C, as Cython's and pybind11's do, whose attributes can be assigned."""
    return getattr(vars(kind).get("__new__"), "__self__", None) is kind and not issubclass(kind, tuple)


def is_ours(thing: object) -> bool:
    """Whether a class or a function is shapetape's."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "shapetape"


def kind_of(thing: Any) -> ObjectKind:
    """How `thing` can change."""
    return _kind_of_instances(type(thing))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _kind_of_instances(kind: type) -> ObjectKind:
    for bases, found in _KINDS:
        if issubclass(kind, bases):
            return found
    native = next(base for base in kind.__mro__ if not is_written_in_python(base) or _allocates(base))
    if native is object:
        is_guarding = any(str(base.__module__).startswith(_SELF_GUARDING) for base in kind.__mro__)
        return ObjectKind.SELF_GUARDING if is_guarding else ObjectKind.INSTANCE
    if hasattr(native, "__next__"):
        return ObjectKind.ITERATOR
    is_function = native.__name__.startswith(("cython_function", "fused_cython", "_ArrayFunction"))
    return ObjectKind.FROZEN if native.__module__ in _FROZEN or is_function else ObjectKind.OPAQUE
