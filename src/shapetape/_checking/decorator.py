"""The `checked` decorator."""

from __future__ import annotations

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from shapetape._checking.annotations import annotations_of, signature_of
from shapetape._checking.bridge import meet_array_demands
from shapetape._checking.demands import Demand, Found, demand_for
from shapetape._checking.instances import ClassSizes
from shapetape._tensor.types.declaration import Bindings, checked_call

_Target = TypeVar("_Target", bound=Callable[..., Any])

_REMEMBERED_CALLS = 1024
_MENTIONS_TENSOR = re.compile(r"\b(Tensor|Index|Mask)[0-4N]D\b")


def checked(target: _Target) -> _Target:
    """Check a function's tensor and size annotations at every call; on a class, those of each method.

    A type variable or named axis has one size across the arguments and the result, and a generic class's
    type variables have one size for each instance. Under `compile` the checks run only during capture.

    >>> from typing import TypeVar
    >>> N = TypeVar("N", bound=int)
    >>> @st.checked
    ... def dot(a: st.Tensor1D[N], b: st.Tensor1D[N]) -> st.Tensor0D:
    ...     return (a * b).sum()
    >>> dot(st.ones(3), st.ones(1))
    Traceback (most recent call last):
    shapetape.ShapeError: dot: b must be (N,), not (1,): axis 0 differs, with N = 3
    """
    return _decorate(target, sys._getframe(1))  # type: ignore[no-any-return]


def _decorate(target: Any, caller: types.FrameType) -> Any:
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_decorate(target.__func__, caller))
    if isinstance(target, type):
        for name, member in list(vars(target).items()):
            function = getattr(member, "__func__", member)
            if (
                inspect.isfunction(function)
                and annotations_of(function)
                and not hasattr(function, "_checked")
            ):
                setattr(target, name, _decorate(member, caller))
        return target
    if not callable(target):
        raise TypeError(f"checked: expected a function or a class, not {type(target).__name__}")
    checker = _Checker(target, _local_types(caller))

    @functools.wraps(target)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return checker.call(arguments, keywords)

    vars(wrapper)["_checked"] = True
    return wrapper


def _local_types(frame: types.FrameType | None) -> dict[str, Any]:
    """Types defined in the enclosing functions, which annotations kept as strings may name."""
    found: dict[str, Any] = {}
    while frame is not None and frame.f_locals is not frame.f_globals:
        for name, value in frame.f_locals.items():
            if isinstance(value, (type, TypeVar, types.ModuleType)) or type(value).__module__ == "typing":
                found.setdefault(name, value)
        # A class body runs inside the function that defines the class.
        frame = None if frame.f_code.co_flags & inspect.CO_NEWLOCALS else frame.f_back
    return found


class _Checker:
    """Checks calls of one function, and remembers the kinds of call that have passed."""

    def __init__(self, function: Callable[..., Any], local_types: dict[str, Any]) -> None:
        self.function = function
        self.inner = inspect.unwrap(function)
        self.code = getattr(self.inner, "__code__", None)
        self.local_types = local_types
        self.name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        self.is_method = "." in self.name
        self.class_sizes: dict[type, ClassSizes | None] = {}
        # For each kind of arguments: what they bind, and the kinds of result that have passed.
        self.passed: dict[Hashable, tuple[Bindings, set[Hashable]]] = {}

    @functools.cached_property
    def parameters(self) -> list[tuple[int | slice | None, str | None, Demand]]:
        """Each demand with its position and keyword. Read at the first call, when all names exist."""
        plan: list[tuple[int | slice | None, str | None, Demand]] = []
        for position, parameter in enumerate(signature_of(self.function).parameters.values()):
            name, kind = parameter.name, parameter.kind
            if (demand := self.demand(name, parameter.annotation)) is None:
                continue
            if kind is parameter.VAR_POSITIONAL:
                plan.append((slice(position, None), None, demand))
            elif kind is parameter.VAR_KEYWORD:
                plan.append((None, None, demand))
            else:
                plan.append((sys.maxsize if kind is parameter.KEYWORD_ONLY else position, name, demand))
        return plan

    @functools.cached_property
    def named(self) -> set[str]:
        return set(signature_of(self.function).parameters)

    @functools.cached_property
    def result(self) -> Demand | None:
        if inspect.iscoroutinefunction(self.inner):
            return None
        return self.demand("the result", signature_of(self.function).return_annotation)

    def demand(self, where: str, annotation: Any) -> Demand | None:
        holder = types.SimpleNamespace(__annotations__={"form": annotation})
        scope = {**self.local_types, **{v.__name__: v for v in getattr(self.inner, "__type_params__", ())}}
        try:
            form = typing.get_type_hints(holder, getattr(self.inner, "__globals__", {}), scope)["form"]
        except NameError as error:
            if not _MENTIONS_TENSOR.search(str(annotation)):
                return None  # Imported for the type checker alone, and none of our business.
            raise NameError(f"checked: {self.name}: {where} cannot be checked: {error}") from None
        return demand_for((self.name, where), form)

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        found = self.collect(arguments, keywords)
        sizes = self.sizes_of(arguments[0]) if self.is_method and arguments else None
        fixed = sizes and sizes.fingerprint(arguments[0])
        key = (fixed, *[demand.fingerprint(value) for demand, value in found])
        # Until an instance has been through a call, nothing but the instance itself knows its sizes.
        settled = sizes is None or bool(fixed)
        entry = self.passed.get(key) if settled else None
        is_new = entry is None
        if entry is None:
            entry = _meet(found, sizes.known(arguments[0]) if sizes else {}), set()
        bindings, results = entry
        token = checked_call.set((self.code, bindings))
        try:
            result = self.function(*arguments, **keywords)
        finally:
            checked_call.reset(token)
        if self.result is not None:
            returned: Found = []
            self.result.collect(result, returned)
            result_key = tuple([demand.fingerprint(value) for demand, value in returned])
            if result_key not in results:
                _meet(returned + found, dict(bindings))
                _make_room(results).add(result_key)
        if is_new:
            if sizes:
                sizes.remember(arguments[0], bindings, constructing=self.name.endswith(".__init__"))
            if settled and (sizes is None or sizes.fingerprint(arguments[0]) == fixed):
                _make_room(self.passed)[key] = entry
        return result

    def collect(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Found:
        found: Found = []
        for position, name, demand in self.parameters:
            if isinstance(position, int):
                if position < len(arguments):
                    demand.collect(arguments[position], found)
                elif name in keywords:
                    demand.collect(keywords[name], found)
                continue
            rest = (
                arguments[position] if position else [v for k, v in keywords.items() if k not in self.named]
            )
            for value in rest:
                demand.collect(value, found)
        return found

    def sizes_of(self, instance: object) -> ClassSizes | None:
        kind = type(instance)
        if kind not in self.class_sizes:
            self.class_sizes[kind] = ClassSizes.of(self.inner.__qualname__, instance)
        return self.class_sizes[kind]


def _meet(found: Found, bindings: Bindings) -> Bindings:
    for demand, value in found:
        demand.bind(value, bindings)
    for demand, value in found:
        demand.meet(value, bindings)
    meet_array_demands(found, bindings)
    return bindings


def _make_room(cache: Any) -> Any:
    if len(cache) >= _REMEMBERED_CALLS:
        cache.clear()
    return cache
