"""Pausing before each instruction of chosen frames, beside any debugger or coverage tool."""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Callable, Container
from types import FrameType
from typing import Any, Protocol

from shapetape._kernels.cpu.runtime.frames import can_read_frames

# Called with (frame, event, argument) for the "opcode", "exception" and "return" events of one frame.
Follower = Callable[[FrameType, str, Any], None]

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Listener(Protocol):
    """Decides which frames to follow."""

    # The ids of the globals of the modules whose frames are, just now, of no interest at all.
    skipped: Container[int]

    def enter(self, frame: FrameType) -> Follower | None:
        """Called when any frame starts or resumes."""

    def lose_track(self, why: str) -> None:
        """Called if some events may have been missed."""


class Stepper:
    """Takes the place of this thread's trace function for one call, and passes its events on to it."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._outer = sys.gettrace()
        self._hook = self._enter if self._outer else self._skipping()
        self._suspended: set[FrameType] = set()
        self._frames_entered = self._frames_open = 0

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `function`, and tell the listener what it does."""
        if not can_read_frames():
            self._listener.lose_track("this version of Python is too new for it to be followed")
            return function(*args, **kwargs)
        # Python 3.12 reports instructions only if some frame asked for them before `settrace`. It must be one
        # that has ended: a running one would crash, having no trace function, if another thread had one.
        if sys.version_info[:2] == (3, 12):
            (lambda: sys._getframe())().f_trace_opcodes = True
        # The collector would run finalisers and callbacks in the middle, as if the function had called them.
        collects = gc.isenabled()
        gc.disable()
        sys.settrace(self._hook)
        try:
            # At a debugger's prompt, trace functions are not called.
            (lambda: None)()
            is_heard = self._frames_entered > 0
            result = function(*args, **kwargs)
        except BaseException:
            # An exception in a trace function, such as Ctrl-C, removes it.
            if sys.gettrace() in (self._hook, None):
                sys.settrace(self._outer)
            raise
        finally:
            is_kept = sys.gettrace() is self._hook
            if is_kept:
                sys.settrace(self._outer)
            if collects:
                gc.enable()
            del self._hook
            while self._suspended:
                frame = self._suspended.pop()
                frame.f_trace_opcodes, frame.f_trace_lines = False, True
        if not (is_heard and is_kept) or self._frames_open:
            self._listener.lose_track("a debugger took over while it was captured")
        return result

    def _skipping(self) -> Callable[[FrameType, str, Any], Any]:
        """`_enter`, with a quick way out for most calls, which are from one of our functions to another."""
        listener, enter = self._listener, self._enter

        def hook(frame: FrameType, event: str, argument: Any) -> Any:
            return None if id(frame.f_globals) in listener.skipped else enter(frame, event, argument)

        return hook

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._frames_entered += 1
        outer = self._outer and self._pass_on(self._outer, frame, event, argument)
        try:
            follower = self._listener.enter(frame)
        except Exception as error:
            follower = None
            self._fail(error)
        if follower is None:
            return outer
        self._frames_open += 1

        def step(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal outer
            if outer and event != "opcode":
                outer = self._pass_on(outer, frame, event, argument) or outer
            if event != "line":
                try:
                    follower(frame, event, argument)
                except Exception as error:
                    self._fail(error)
            if event == "return":
                self._frames_open -= 1
                # Turning them off now would, from Python 3.13, affect the frames of a recursive call too.
                if frame.f_code.co_flags & _RESUMABLE:
                    self._suspended.add(frame)
                frame.f_trace = None
                return None
            return step

        # Python 3.13 turns instruction events on only for a frame that has a trace function already.
        frame.f_trace = step
        frame.f_trace_opcodes, frame.f_trace_lines = True, bool(outer)
        return step

    def _pass_on(self, outer: Any, frame: FrameType, event: str, argument: Any) -> Any:
        result = outer(frame, event, argument)
        if sys.gettrace() is self._outer:
            # coverage.py installs itself again whenever it is called.
            sys.settrace(self._hook)
        return result

    def _fail(self, error: Exception) -> None:
        """An odd object may raise when it is looked at. That must not fail the user's function."""
        self._listener.lose_track(f"following it raised {error!r}")
