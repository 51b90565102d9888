"""The compiled function: its cache of captures, and the choice between replaying and running."""

from __future__ import annotations

import collections
import functools
import itertools
import sys
import threading
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from shapetape._compiler.jit.replay import Replay
from shapetape._compiler.jit.shortcut import OUTDATED, Shortcut, no_shortcut
from shapetape._compiler.jit.signature import Signature, signature_of
from shapetape._core.context import trace_context
from shapetape._core.errors import NeedsTape
from shapetape._core.value import Value
from shapetape._typing.calls import CallsForward

_Function = TypeVar("_Function", bound=Callable[..., Any] | CallsForward, covariant=True)
_Wrapped = TypeVar("_Wrapped", bound=Callable[..., Any] | CallsForward)

_CACHE_SIZE = 32
# Training and evaluation, each with a shorter last batch, need four.
_CAPTURES_BEFORE_WARNING = 8

_clock = itertools.count(1).__next__


class Compiled(Generic[_Function]):
    """A function that `compile` has wrapped. Call it as you would the original."""

    __module__ = "shapetape"

    def __init__(self, function: _Function, cache_size: int = _CACHE_SIZE) -> None:
        if not callable(function):
            raise TypeError(f"compile: expected a function or a module, not {type(function).__name__}")
        if type(cache_size) is not int or cache_size < 1:
            raise ValueError(f"compile: cache_size must be a positive integer, not {cache_size!r}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] = function
        self._name = str(getattr(function, "__name__", type(function).__name__))
        self._cache_size = cache_size
        self._replays: dict[Signature, tuple[Replay, ...]] = {}
        # That of the replay used last, which therefore need not note its use.
        self._shortcut: Shortcut = no_shortcut
        # The signatures whose capture met a live tape.
        self._eager: collections.deque[Signature] = collections.deque(maxlen=cache_size)
        self._captures = 0
        self._eager_because: str | None = None
        # Held to capture.
        self._lock = threading.RLock()

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if trace_context.get() is not None:
            # An outer capture takes these operations in, and an observer wants to see each of them.
            return self._function(*args, **kwargs)
        if (result := self._shortcut(args, kwargs)) is not OUTDATED:
            return result
        try:
            signature, tensors = signature_of(args, kwargs)
            result = self._replay(signature, tensors, args, kwargs)
            return self._capture(signature, tensors, args, kwargs) if result is OUTDATED else result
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
        return Compiled, (self._function, self._cache_size)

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
            replays = sorted(itertools.chain(*self._replays.values()), key=lambda replay: -replay.last_used)
            sections = [f"{self._name}{replay.call}: {replay.explain()}" for replay in replays]
        if self._eager_because:
            sections.append(f"{self._name} has run eagerly, because {self._eager_because}")
        return "\n\n".join(sections) or f"{self._name} has not been compiled yet: call it first"

    def _replay(
        self, signature: Signature, tensors: Sequence[Value], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        for replay in self._replays.get(signature, ()):
            if replay.objection(tensors) is None:
                replay.last_used = _clock()
                self._shortcut = replay.shortcut(args, kwargs)
                return replay.run(tensors)
        return OUTDATED

    def _capture(
        self, signature: Signature, tensors: Sequence[Value], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        with self._lock:
            # Another thread may have captured it meanwhile.
            result = self._replay(signature, tensors, args, kwargs)
            if result is not OUTDATED:
                return result
            earlier = self._replays.get(signature, ())
            objections = [replay.objection(tensors) for replay in earlier]
            settings = {key: value for replay in earlier for key, value in replay.settings().items()}
            if signature in self._eager:
                raise NeedsTape(None)
            try:
                replay = Replay(self._function, args, kwargs, settings)
            except NeedsTape as need:
                if need.reason is not None:
                    self._eager.append(signature)
                raise
            # A capture without an objection could not run: its state has another dtype or device now.
            gone = [x for x, why in zip(earlier, objections) if not why]
            cached = itertools.chain(*self._replays.values())
            self._forget([*gone, *(x for x in cached if any(v.is_replaced() for v in x.variables))])
            cause = replay.single_use
            if cause is None:
                self._remember(signature, replay)
                cause = (objections[0] or "its state changed type") if earlier else "of its new arguments"
            self._count_capture(f"{cause}, in the call {replay.call}")
            return replay.run(tensors)

    def _remember(self, signature: Signature, replay: Replay) -> None:
        replay.last_used = _clock()
        self._replays[signature] = (replay, *self._replays.get(signature, ()))
        replays = sorted(itertools.chain(*self._replays.values()), key=lambda replay: -replay.last_used)
        self._forget(replays[self._cache_size :])

    def _forget(self, unwanted: Sequence[Replay]) -> None:
        self._shortcut = no_shortcut
        left = {key: tuple(x for x in replays if x not in unwanted) for key, replays in self._replays.items()}
        self._replays = {key: replays for key, replays in left.items() if replays}

    def _count_capture(self, cause: str) -> None:
        self._captures += 1
        if self._captures == _CAPTURES_BEFORE_WARNING:
            warnings.warn(
                f"{self._name} keeps recompiling ({self._captures} times so far), last because {cause}; "
                "pad inputs to a few sizes, and pass numbers that change as tensors",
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
def compile(function: _Wrapped, *, cache_size: int = ...) -> Compiled[_Wrapped]: ...
@overload
def compile(*, cache_size: int = ...) -> Callable[[_Wrapped], Compiled[_Wrapped]]: ...
def compile(function: Any = None, *, cache_size: int = _CACHE_SIZE) -> Any:
    """Turn a function of tensors, up to a whole training step, into native code.

    The function is captured once for each signature: the shapes, axis names, dtypes and devices of its
    tensors, and the values of its other arguments. Later calls replay the capture without running its
    Python. Parameters, optimiser state and random state are found by use, and read afresh at every call.
    At most `cache_size` captures are kept.

    >>> @st.compile
    ... def norm(x):
    ...     return (x * x).sum()
    >>> norm(st.tensor([3.0, 4.0])).item()
    25.0
    """
    if function is None:
        return functools.partial(Compiled, cache_size=cache_size)
    return Compiled(function, cache_size)
