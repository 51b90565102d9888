"""The compiled function: its cache of captures, and the choice between replaying and running."""

from __future__ import annotations

import collections
import functools
import itertools
import os
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, overload

from shapetape._compiler.jit.capture import CapturedCall
from shapetape._compiler.jit.eviction import is_resized, surplus
from shapetape._compiler.jit.replay import Replay
from shapetape._compiler.jit.resizing import Resizing
from shapetape._compiler.jit.shortcut import OUTDATED, Shortcut, no_shortcut
from shapetape._compiler.jit.signature import Signature, leaves_of, signature_of
from shapetape._compiler.jit.varying import VaryingNumbers, VaryingPlaces
from shapetape._compiler.jit.verify import transcript
from shapetape._compiler.runtime.plans import Plans
from shapetape._core.context import trace_context
from shapetape._core.errors import CaptureError, NeedsTape
from shapetape._core.value import Value
from shapetape._devices.hollow import dry
from shapetape._graph.transcript import first_difference
from shapetape._typing.calls import CallsForward

_Function = TypeVar("_Function", bound=Callable[..., Any] | CallsForward, covariant=True)
_Wrapped = TypeVar("_Wrapped", bound=Callable[..., Any] | CallsForward)

_CACHE_SIZE = 32
# Training and evaluation, each with a shorter last batch, need four.
_CAPTURES_BEFORE_WARNING = 8

_clock = itertools.count(1).__next__
_living: weakref.WeakSet[Compiled[Any]] = weakref.WeakSet()


def _unlock_all() -> None:
    """A forked child lacks the thread that may have been capturing."""
    for compiled in _living:
        compiled._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_all)


class _Call(NamedTuple):
    """One call, taken apart."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    leaves: Sequence[Any]
    tensors: Sequence[Value]
    varying: VaryingPlaces
    signature: Signature


class Compiled(Generic[_Function]):
    """A function that `compile` has wrapped. Call it as you would the original."""

    __module__ = "shapetape"

    def __init__(self, function: _Function, cache_size: int = _CACHE_SIZE, verify: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"compile: expected a function or a module, not {type(function).__name__}")
        if type(cache_size) is not int or cache_size < 1:
            raise ValueError(f"compile: cache_size must be a positive integer, not {cache_size!r}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] = function
        self._name = str(getattr(function, "__name__", type(function).__name__))
        self._cache_size = cache_size
        self._replays: dict[Signature, tuple[Replay, ...]] = {}
        self._plans: Plans[Any] = Plans()
        self._latest_use = 0
        # That of the replay used last, which therefore need not note its use.
        self._shortcut: Shortcut = no_shortcut
        # The signatures whose capture met a live tape.
        self._eager: collections.deque[Signature] = collections.deque(maxlen=cache_size)
        self._verify = verify or os.environ.get("SHAPETAPE_VERIFY_CAPTURES", "0") not in ("", "0")
        self._numbers, self._resizing = VaryingNumbers(), Resizing()
        self._captures = 0
        self._warned: set[str] = set()
        # What the last capture changed after reading it.
        self._advanced: Sequence[str] = ()
        self._eager_because: str | None = None
        # Held to capture.
        self._lock = threading.RLock()
        _living.add(self)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if trace_context.get() is not None:
            if (run := dry.get()) is not None:
                return run.call_compiled(self._function, args, kwargs)
            # An outer capture takes these operations in, and an observer wants to see each of them.
            return self._function(*args, **kwargs)
        if (result := self._shortcut(args, kwargs)) is not OUTDATED:
            return result
        try:
            call = self._take_apart(args, kwargs)
            result = OUTDATED if self._verify else self._replay(call)
            return self._capture(call) if result is OUTDATED else result
        except NeedsTape as need:
            self._note_eager(need.reason)
        return self._function(*args, **kwargs)

    if TYPE_CHECKING:
        # As a property, it keeps a generic signature, which a ParamSpec would not.
        @property
        def __call__(self) -> _Function: ...
    else:
        __call__ = _call

    # A bound method is untyped: dropping `self` by a ParamSpec would turn generic sizes into false errors.
    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Compiled[Callable[..., Any]]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self._function, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            # As a decorator it has taken the name by which pickle would find the function.
            return str(self._name)
        # A copy starts with no captures, which would refer to the original's state.
        return Compiled, (self._function, self._cache_size, self._verify)

    def __repr__(self) -> str:
        return f"<compiled {self._name}>"

    def explain(self) -> str:
        """For each cached signature, the latest first: its kernels, their times, and its memory.

        The kernels are timed on copies, so no state changes.

        >>> double = st.compile(lambda x: x * 2)
        >>> print(double.explain())
        <lambda> has not been compiled yet: call it first
        """
        with self._lock:
            replays = sorted(self._all_replays(), key=lambda replay: -replay.last_used)
            sections = [f"{self._name}{replay.call}: {replay.explain()}" for replay in replays]
        if self._eager_because:
            sections.append(f"{self._name} has run eagerly, because {self._eager_because}")
        return "\n\n".join(sections) or f"{self._name} has not been compiled yet: call it first"

    def _take_apart(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> _Call:
        leaves, structure = leaves_of((args, kwargs))
        varying = self._numbers.given(leaves)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Value)]
        signature = signature_of(leaves, structure, varying.arguments)
        return _Call(args, kwargs, leaves, tensors, varying, signature)

    def _replay(self, call: _Call) -> Any:
        for replay in self._replays.get(call.signature, ()):
            if replay.holds(call.tensors):
                if self._verify and replay.fits_state():
                    self._compare(replay, call)
                elif not self._verify:
                    # Writing one pays only if calls repeat, which they do not while lengths keep changing.
                    repeats = replay.last_used == self._latest_use
                    self._shortcut = replay.shortcut(call.args, call.kwargs) if repeats else no_shortcut
                replay.last_used = self._latest_use = _clock()
                return replay.run(call.tensors, (call.args, call.kwargs))
        return OUTDATED

    def _compare(self, replay: Replay, call: _Call) -> None:
        fresh = CapturedCall(self._function, call.args, call.kwargs, replay.varying)
        difference = fresh.single_use or first_difference(replay.transcript, transcript(fresh))
        if difference is not None:
            doubt = "".join(f". {x.cause.capitalize()}; {x.cure}" for x in fresh.reads.doubts[:1])
            raise CaptureError(
                f"{self._name} differs from its capture, although no guard failed: {difference}{doubt}"
            )

    def _capture(self, call: _Call) -> Any:
        with self._lock:
            # Another thread may have captured it meanwhile.
            result = self._replay(call)
            if result is not OUTDATED:
                return result
            if call.signature in self._eager:
                raise NeedsTape(None)
            cause = self._note_miss(call)
            call = self._take_apart(call.args, call.kwargs)
            is_plain = not (self._verify or any(call.varying))
            borrowed = self._resizing.borrowable(call.signature, call.leaves) if is_plain else None
            try:
                captured = CapturedCall(self._function, call.args, call.kwargs, call.varying, borrowed)
            except NeedsTape as need:
                if need.reason is not None:
                    self._eager.append(call.signature)
                raise
            self._numbers.note_pinned(captured.reads.pinned)
            self._resizing.note(call.signature, call.leaves, captured)
            lines = transcript(captured) if self._verify else []
            replay = Replay(captured, call.tensors, self._plans)
            resizes = is_resized(replay, self._all_replays())
            replay.transcript = lines
            if captured.single_use is None and (self._verify or not captured.reads.doubts):
                self._remember(call.signature, replay)
            # First, as a warning may be raised as an error, and a tensor that was kept needs its data.
            result = replay.run(call.tensors, (call.args, call.kwargs))
            if not self._warn_of(captured) and not resizes:
                self._count_capture(f"{captured.single_use or cause}, in the call {replay.call}")
            return result

    def _note_miss(self, call: _Call) -> str:
        """Learn from a call that no capture serves, and say why none does."""
        earlier = self._replays.get(call.signature, ())
        if not earlier:
            self._numbers.note_arguments(call.leaves)
            return "of its new arguments"
        latest = max(earlier, key=lambda replay: replay.last_used)
        failed = [guard for guard in latest.guards if not guard.holds()]
        self._numbers.note_failed(failed)
        # Captures hold the objects that they expect, such as a whole model that has been replaced.
        replaced = {guard.place.identity for guard in failed if guard.is_replaced()}
        self._forget(
            [
                replay
                for replay in self._all_replays()
                if not replay.fits_state()
                or any(guard.place.identity in replaced and guard.is_replaced() for guard in replay.guards)
            ]
        )
        if failed:
            return f"{failed[0].place.name} changed"
        return "an argument is also part of its state" if latest.fits_state() else "its state changed type"

    def _warn_of(self, captured: CapturedCall) -> bool:
        """Warn once of each thing that cannot be replayed. True if one of them causes every capture."""
        cure = "change it outside the function, or keep it in a tensor and edit that with copy_"
        # What changes only once, such as a cache that is filled on first use, is no counter.
        counters = [] if captured.kept else [x for x in captured.reads.advanced if x in self._advanced]
        self._advanced = captured.reads.advanced
        slow = [
            # One cause for each cure, as a library such as pandas gives several in one line.
            *{doubt.cure: doubt for doubt in reversed(captured.reads.doubts)}.values(),
            *((f"it changes {x}, which it also reads", cure) for x in counters[:1]),
        ]
        messages = [f"is captured again at every call, because {cause}; {cure}" for cause, cure in slow]
        messages += [
            f"advances {x} only when captured, not at each call; {cure}" for x in captured.reads.tallies
        ]
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(f"{self._name} {message}", stacklevel=4)
        return bool(slow)

    def _remember(self, signature: Signature, replay: Replay) -> None:
        replay.last_used = self._latest_use = _clock()
        self._replays[signature] = (replay, *self._replays.get(signature, ()))
        self._forget(surplus(self._all_replays(), self._cache_size))

    def _all_replays(self) -> list[Replay]:
        return list(itertools.chain(*self._replays.values()))

    def _forget(self, unwanted: Sequence[Replay]) -> None:
        self._shortcut = no_shortcut
        if not unwanted:
            return
        left = {key: tuple(x for x in replays if x not in unwanted) for key, replays in self._replays.items()}
        self._replays = {key: replays for key, replays in left.items() if replays}

    def _count_capture(self, cause: str) -> None:
        self._captures += 1
        if self._captures == _CAPTURES_BEFORE_WARNING:
            warnings.warn(
                f"{self._name} keeps recompiling ({self._captures} times so far), last because {cause}; "
                "loop over a length with st.scan, pass numbers that change as tensors, and edit a tensor "
                "with copy_ instead of replacing it",
                stacklevel=4,
            )

    def _note_eager(self, reason: str | None) -> None:
        if reason is not None and self._eager_because is None:
            self._eager_because = reason
            warnings.warn(
                f"{self._name} runs eagerly, because {reason}; to compile it, put trace() and backward() "
                "inside the same function",
                stacklevel=3,
            )


@overload
def compile(function: _Wrapped, *, cache_size: int = ..., verify: bool = ...) -> Compiled[_Wrapped]: ...
@overload
def compile(*, cache_size: int = ..., verify: bool = ...) -> Callable[[_Wrapped], Compiled[_Wrapped]]: ...
def compile(function: Any = None, *, cache_size: int = _CACHE_SIZE, verify: bool = False) -> Any:
    """Turn a function of tensors, up to a whole training step, into native code.

    The function is captured once for each signature: the shapes, axis names, dtypes and devices of its
    tensors, and the values of its other arguments. Later calls replay the capture without running its
    Python, as long as each Python value that it read is unchanged. Tensors and random state are found by use,
    and read afresh at every call. At most `cache_size` captures are kept. Those that differ only in sizes
    share their plan and their machine code, and count as one.

    `verify` is for tests: it captures at every call, and raises `CaptureError` if a replay would have done
    anything else. `SHAPETAPE_VERIFY_CAPTURES=1` turns it on for every function.

    >>> @st.compile
    ... def norm(x):
    ...     return (x * x).sum()
    >>> norm(st.tensor([3.0, 4.0])).item()
    25.0
    """
    if function is None:
        return functools.partial(Compiled, cache_size=cache_size, verify=verify)
    return Compiled(function, cache_size, verify)
