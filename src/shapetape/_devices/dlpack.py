"""Handing arrays to other libraries through DLPack."""

from __future__ import annotations

import ctypes
from typing import Any

from shapetape._devices.placement import CPU, Array, copy_of, device_of, read_only, run_on

_VERSIONED = b"dltensor_versioned"
_IS_COPIED = 1 << 1

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


def exported(array: Array, copy: bool, **options: Any) -> Any:
    """A capsule that lends `array`, or holds a copy of it and says so."""
    device = device_of(array)
    if copy:
        array = copy_of(array)
    else:
        if any(stride < 0 for stride in array.strides):
            raise BufferError("DLPack: a reversed view can only be exported as a copy")
        array, options = read_only(array) if device == CPU else array, {**options, "copy": False}
    if device == CPU:
        capsule = array.__dlpack__(**options)
    else:
        # CuPy makes the consumer wait for the current device's stream, whichever device holds the array.
        capsule = run_on(device, lambda _: array.__dlpack__(**options))
    # CuPy refuses to copy on a GPU, so the copy is ours to declare.
    if copy and _is_named(capsule, _VERSIONED):
        _Header.from_address(_address_in(capsule, _VERSIONED)).flags |= _IS_COPIED
    return capsule
