"""Native functions that Python calls as built-ins. A call through ctypes takes a microsecond more."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from shapetape._kernels.cpu.llvm.routine import Routine
from shapetape._kernels.cpu.runtime.engine import load

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    """`PyMethodDef`, of Python's stable ABI."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(routine: Routine, name: str) -> Callable[..., Any]:
    """A function of (unused, objects, count) that returns a new reference. Its code is never freed."""
    load([routine])
    method = _MethodDefinition(name.encode(), routine.addresses[0], _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((method, routine)))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    function: Callable[..., Any] = make(ctypes.addressof(method), None, None)
    return function
