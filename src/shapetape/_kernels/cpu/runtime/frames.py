"""Reading the variables and the value stack of a Python frame that a trace function has paused.

Python offers no view of the stack. In CPython a frame object points to one array that holds the local
variables, then the cells, then the stack. Where that array starts differs by version, so it is measured.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from types import CodeType, FrameType
from typing import Any

# An empty slot, such as the `self` of a call that has none.
NULL: Any = object()

_WORD = ctypes.sizeof(ctypes.c_void_p)
# From Python 3.14 the low bits of a slot say how it is owned. With both set it holds a bare integer.
_TAG = 3
_LONGEST_HEADER = 16

_word_at, _object_at = ctypes.c_size_t.from_address, ctypes.py_object.from_address


def can_read_frames() -> bool:
    """Whether this interpreter's frames are laid out as those that have been tested."""
    is_known = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
    return is_known and _header_size() is not None


def variable_count(code: CodeType) -> int:
    """The number of slots before the stack. An argument that is also a cell has one."""
    return len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)


def slots_of(frame: FrameType) -> int:
    """The address of the frame's first slot, which holds until the frame returns or yields."""
    return _interpreter_frame(frame) + (_header_size() or 0)


def objects_in(slots: int, indices: range) -> list[Any]:
    """The objects in some slots, which must be in use: variables, or operands of the next instruction."""
    found = []
    for index in indices:
        word = _word_at(address := slots + index * _WORD).value
        if word <= _TAG or word & _TAG == _TAG:
            found.append(NULL)
        else:
            holder = ctypes.cast(word & ~_TAG, ctypes.py_object) if word & _TAG else _object_at(address)
            found.append(holder.value)
    return found


def _interpreter_frame(frame: FrameType) -> int:
    # It follows the object's header and `f_back`.
    return _word_at(id(frame) + object.__basicsize__ + _WORD).value


@functools.cache
def _header_size() -> int | None:
    def probe(first: object, second: object) -> int | None:
        start = _interpreter_frame(sys._getframe())
        for offset in range(0, _LONGEST_HEADER * _WORD, _WORD):
            found = _word_at(start + offset).value & ~_TAG, _word_at(start + offset + _WORD).value & ~_TAG
            if found == (id(first), id(second)):
                return offset
        return None

    return probe(object(), object())
