"""Warning of an edit that nothing can have seen.

In PyTorch, editing a view, a `detach()` or a value of `state_dict()` changes the tensor behind it. Here it
changes only that one tensor. Such an edit is watched until the tensor is either read or freed. Other tensors
pay nothing for that, because the watched one has a class of its own meanwhile.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from shapetape._core.user_code import Site, users_line
from shapetape._core.value import Value, base_of
from shapetape._shapes.tracebacks import PACKAGE

_LOST = (
    "this edit was lost: it changed a temporary tensor that was never read afterwards. Unlike in PyTorch, "
    "a view, a detach(), a gradient or a value of state_dict() passes no edit on. Edit the tensor itself, as "
    "in x[i, j] = y or parameter.copy_(y), or put the result back with grads[w] = y or load_state_dict"
)
_REBOUND = (
    "this edit was lost: x += y and the like make a new tensor, and this one was never read. Unlike in "
    "PyTorch, the parameter or tensor that x stood for has not changed. Edit that itself, as in "
    "parameter.add_(y) or x[i] += y"
)

# What lies between an edit and its caller. `mut_data` is a context manager.
_METHODS = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
_POP_TOP, _STORE_SUBSCR, _CACHE = (dis.opmap[name] for name in ("POP_TOP", "STORE_SUBSCR", "CACHE"))
_DATA = vars(Value)["_data"]
_UNEDITED = object()


@dataclass(slots=True)
class _Edit:
    """The latest edit of a watched tensor, and the line that has read the tensor since."""

    site: Site
    message: str
    read_at: tuple[str, int] | None = None


def watch_edit(target: Value) -> None:
    """Called last in each edit. Once a tensor has been seen in use, this returns at once."""
    earlier = getattr(target, "_edit", _UNEDITED)
    if earlier is None:
        return
    frame = _caller()
    if frame is None or hasattr(target, "requires_grad") or _was_used(earlier, frame):
        target._edit = None
    elif earlier is not _UNEDITED or base_of(target):
        _watch(target, _Edit(Site.of(frame), _LOST))
    elif (offset := _dropped_at(frame)) is not None:
        target._edit = weakref.ref(target, functools.partial(_freed, Site.of(frame), id(frame), offset))


def augmented(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The method behind `x += y`, which makes a new tensor where PyTorch would edit the old one."""

    def method(self: Any, other: Any) -> Any:
        result = operation(self, other)
        if not isinstance(result, Value) or result._tape is not None:
            return result
        if self._base is None and not hasattr(self, "requires_grad"):
            return result
        base = weakref.ref(self) if hasattr(self, "requires_grad") else base_of(self)
        if base and (frame := _caller()) and not _was_used(getattr(self, "_edit", _UNEDITED), frame):
            result._base = base
            _watch(result, _Edit(Site.of(frame), _REBOUND))
        return result

    return method


def _caller() -> FrameType | None:
    """The frame that asked for this edit, unless that is the library's own."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith(_METHODS):
        frame = frame.f_back
    return None if frame is None or frame.f_code.co_filename.startswith(PACKAGE) else frame


def _was_used(earlier: object, frame: FrameType) -> bool:
    """Whether an earlier edit has served for more than this one, which reads the tensor on its own line."""
    if not isinstance(earlier, _Edit):
        return earlier is not _UNEDITED
    return earlier.read_at not in (None, (frame.f_code.co_filename, frame.f_lineno))


def _watch(target: Value, edit: _Edit) -> None:
    target._edit = edit
    if not isinstance(target, _Watched):
        plain: type = type(target)
        target.__class__ = _watched_class(plain)


class _Watched:
    """Mixed into the class of a tensor until its contents are next read."""

    __slots__ = ()

    @property
    def _data(self: Any) -> Any:
        self.__class__ = _PLAIN_CLASS.get(type(self), type(self))  # Another thread may have been first.
        self._edit.read_at = users_line()
        return _DATA.__get__(self)

    @_data.setter
    def _data(self, data: Any) -> None:
        _DATA.__set__(self, data)

    def __del__(self: Any) -> None:
        self._edit.site.warn_once(self._edit.message)


_PLAIN_CLASS: dict[type, type] = {}


@functools.cache
def _watched_class(plain: type) -> Any:
    watched = type(plain.__name__, (plain, _Watched), {"__slots__": (), "__module__": plain.__module__})
    watched._data = vars(_Watched)["_data"]  # type: ignore[attr-defined]
    _PLAIN_CLASS[watched] = plain
    return watched


def _dropped_at(frame: FrameType) -> int | None:
    """The instruction at which the calling statement lets go of the edited tensor, if it keeps no result."""
    code, offset = frame.f_code.co_code, frame.f_lasti
    if code[offset] == _STORE_SUBSCR:
        return offset
    following = next((at for at in range(offset + 2, len(code), 2) if code[at] != _CACHE), offset)
    return following if code[following] == _POP_TOP else None


def _freed(site: Site, caller: int, offset: int, _: object) -> None:
    """Warn if the tensor has gone with the very statement that edited it, as in `x[mask].add_(1)`."""
    frame = sys._getframe().f_back
    if frame is not None and (id(frame), frame.f_lasti, frame.f_lineno) == (caller, offset, site.line):
        site.warn_once(_LOST)
