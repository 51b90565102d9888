"""Exchanging arrays with other libraries through DLPack.

NumPy refuses bfloat16 in both directions. So it is shown uint16, and the capsule's type code is rewritten.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from shapetape._devices.dtypes import bfloat16, is_bfloat16
from shapetape._devices.placement import CPU, Array, copy_of, device_of, read_only, run_on

_VERSIONED, _UNVERSIONED = b"dltensor_versioned", b"dltensor"
_UNSIGNED, _BFLOAT = 1, 4
_IS_COPIED = 1 << 1

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of DLPack's `DLTensor`, and so of its `DLManagedTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Header(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _tensor_in(capsule: Any) -> Any:
    if _is_named(capsule, _VERSIONED):
        return _Header.from_address(_address_in(capsule, _VERSIONED)).tensor
    return _Tensor.from_address(_address_in(capsule, _UNVERSIONED))


class _Disguised:
    """Stands for a source of DLPack, and offers its bfloat16 as uint16."""

    def __init__(self, source: Any) -> None:
        self._source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        if (tensor.code, tensor.bits) == (_BFLOAT, 16):
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def imported(source: Any) -> np.ndarray:
    """A NumPy array that shares the memory of another library's array on the host."""
    disguised: Any = _Disguised(source)
    array = np.from_dlpack(disguised)
    return array.view(bfloat16()) if disguised.is_bfloat16 else array


def exported(array: Array, copy: bool, **options: Any) -> Any:
    """A capsule that lends `array`, or holds a copy of it and says so."""
    device = device_of(array)
    if copy:
        array = copy_of(array)
    else:
        if any(stride < 0 for stride in array.strides):
            raise BufferError("DLPack: a reversed view can only be exported as a copy")
        array, options = read_only(array) if device == CPU else array, {**options, "copy": False}
    if is_bfloat16(array.dtype):
        capsule = array.view(np.uint16).__dlpack__(**options)
        _tensor_in(capsule).code = _BFLOAT
    elif device == CPU:
        capsule = array.__dlpack__(**options)
    else:
        # CuPy makes the consumer wait for the current device's stream, whichever device holds the array.
        capsule = run_on(device, lambda _: array.__dlpack__(**options))
    # CuPy refuses to copy on a GPU, so the copy is ours to declare.
    if copy and _is_named(capsule, _VERSIONED):
        _Header.from_address(_address_in(capsule, _VERSIONED)).flags |= _IS_COPIED
    return capsule
