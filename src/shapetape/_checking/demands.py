"""What an annotation demands of a value, and whether a set of demands can all be met."""

from __future__ import annotations

import collections.abc
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

from shapetape._checking.annotations import annotations_of
from shapetape._core.value import Value
from shapetape._shapes.arithmetic import Arithmetic
from shapetape._tensor.types.declaration import Bindings, bind, describe, is_name, match_sizes
from shapetape._tensor.types.ranked import GenericSubscripted, Ranked
from shapetape._tensor.types.variadic import flattened, spread, star_position, unpacked

Where: TypeAlias = tuple[str, str]


class Demand:
    """One annotation on one value. `where` is the function's name and the argument's."""

    def __init__(self, where: Where, form: Any) -> None:
        self.where = where
        self.form = form

    def collect(self, value: Any, found: Found) -> None:
        """Add this demand, or those on the parts of a container, to `found`."""
        found.append((self, value))

    def fingerprint(self, value: Any) -> object:
        """All about `value` that decides the outcome, so that equal calls are checked once."""
        raise NotImplementedError

    def bind(self, value: Any, bindings: Bindings) -> None:
        """Note the sizes that `value` gives outright, before any arithmetic on them is checked."""

    def meet(self, value: Any, bindings: Bindings) -> None:
        """Raise unless `value` agrees with the annotation and with `bindings`, which it adds to."""
        raise NotImplementedError


Found: TypeAlias = list[tuple[Demand, Any]]


class TensorDemand(Demand):
    """A tensor type."""

    def fingerprint(self, value: Any) -> object:
        if isinstance(value, Value):
            return self, value._axes, value._tape is None, value._data.dtype
        return self, type(value)

    def bind(self, value: Any, bindings: Bindings) -> None:
        if isinstance(value, Value):
            bind(self.form._declaration.sizes or (), value.shape, bindings)

    def meet(self, value: Any, bindings: Bindings) -> None:
        self.form._declaration.match(*self.where, value, bindings)


class SizeDemand(Demand):
    """A size that travels as a value."""

    def fingerprint(self, value: Any) -> object:
        return self, type(value), value if isinstance(value, Hashable) else None

    def bind(self, value: Any, bindings: Bindings) -> None:
        if isinstance(value, int):
            bind((self.form,), (value,), bindings)

    def meet(self, value: Any, bindings: Bindings) -> None:
        if not hasattr(value, "__index__"):
            raise wrong_type(self.where, f"the size {describe(self.form)}", value)
        size = value if isinstance(value, int) else operator.index(value)
        match_sizes(*self.where, (self.form,), (size,), bindings, is_size=True)


class ShapeDemand(Demand):
    """A shape that travels as a value: `tuple[*Lead, D]`. Such a tuple may also hold what is no size."""

    def collect(self, value: Any, found: Found) -> None:
        if isinstance(value, tuple) and all(isinstance(size, int) for size in value):
            found.append((self, value))

    def fingerprint(self, value: Any) -> object:
        return self, value, tuple(map(type, value))

    def bind(self, value: Any, bindings: Bindings) -> None:
        bind(self.form, value, bindings)

    def meet(self, value: Any, bindings: Bindings) -> None:
        match_sizes(*self.where, self.form, value, bindings)


class ArrayDemand(Demand):
    """A jaxtyping annotation, on an array or a tensor. The bridge meets these together."""

    def fingerprint(self, value: Any) -> object:
        return self, type(value), getattr(value, "shape", None), getattr(value, "dtype", None)

    def meet(self, value: Any, bindings: Bindings) -> None:
        pass


class _Container(Demand):
    """A container: `pair` gives each of its items with the demand on it."""

    def __init__(self, where: Where, form: Any, pair: Callable[[Any], Any]) -> None:
        super().__init__(where, form)
        self.pair = pair

    def collect(self, value: Any, found: Found) -> None:
        for demand, item in self.pair(value):
            if demand is not None:
                demand.collect(item, found)


def wrong_type(where: Where, wanted: str, value: object) -> TypeError:
    """The error for a value that is not even of the right sort."""
    return TypeError(f"{where[0]}: {where[1]} must be {wanted}, not {type(value).__name__}")


def demand_for(where: Where, form: Any) -> Demand | None:
    """The demand of an annotation, or None if it says nothing about tensors or sizes."""
    form = getattr(form, "__value__", form) if type(form).__name__ == "TypeAliasType" else form
    form = form.__origin__ if isinstance(form, GenericSubscripted) else form
    origin, arguments = get_origin(form), get_args(form)
    if origin is None and isinstance(form, type):
        if issubclass(form, Ranked):
            return TensorDemand(where, form)
        if hasattr(form, "dim_str"):
            return ArrayDemand(where, form)
    if origin is Annotated:
        return demand_for(where, arguments[0])
    if _is_size(form):
        return SizeDemand(where, form)
    if origin in (Union, types.UnionType):
        return _union(where, arguments)
    if origin is tuple and ... not in arguments:
        forms = flattened(arguments)
        if star_position(forms) is not None and all(_is_size(item) or unpacked(item) for item in forms):
            return ShapeDemand(where, forms)
        return _fixed_tuple(where, forms)
    if origin is None and isinstance(form, type) and hasattr(form, "_fields"):
        fields = next(filter(None, map(annotations_of, form.__mro__)), {})
        return _fixed_tuple(where, [fields.get(name) for name in form._fields])
    if isinstance(origin, type) and issubclass(origin, collections.abc.Iterable) and arguments:
        return _collection(where, origin, arguments)
    return None


def _is_size(form: Any) -> bool:
    origin, arguments = get_origin(form), get_args(form)
    if isinstance(form, TypeVar):
        bound = form.__bound__
        return bound is int or is_name(bound) or set(get_args(bound)) == {Literal[0], int}
    if origin is Literal:
        return len(arguments) == 1 and type(arguments[0]) is int
    return is_name(form) or (isinstance(origin, type) and issubclass(origin, Arithmetic))


def _union(where: Where, forms: Sequence[Any]) -> Demand | None:
    members = [(form, demand_for(where, form)) for form in forms]
    demands = [demand for _, demand in members if demand is not None]
    others = [get_origin(form) or form for form, demand in members if demand is None]

    def pair(value: Any) -> list[tuple[Demand, Any]]:
        if value is None and types.NoneType in others:
            return []
        for demand in demands:
            if _fits_alone(demand, value):
                return [(demand, value)]
        # Only tensors and sizes are ours to judge; the first member words the error.
        ours = isinstance(value, Value) or set(others) <= {types.NoneType}
        return [(demands[0], value)] if ours else []

    if len(demands) == 1 and others == [types.NoneType]:
        return _Container(where, forms, lambda value: () if value is None else [(demands[0], value)])
    # A plain `Tensor`, or `Any`, among the members takes every tensor.
    takes_all = any(other is Any or other in Ranked.__mro__ for other in others)
    return _Container(where, forms, pair) if demands and not takes_all else None


def _fits_alone(demand: Demand, value: Any) -> bool:
    found: Found = []
    try:
        demand.collect(value, found)
        for part, item in found:
            part.meet(item, {})
    except (TypeError, RuntimeError):
        return False
    return all(isinstance(item, part.form) for part, item in found if isinstance(part, ArrayDemand))


def _fixed_tuple(where: Where, forms: Sequence[Any]) -> Demand | None:
    demands = [demand_for((where[0], f"{where[1]}[{position}]"), form) for position, form in enumerate(forms)]
    star = star_position(forms)

    def pair(value: Any) -> Any:
        if not isinstance(value, (tuple, list)) or len(value) != len(spread(forms, len(value))):
            raise wrong_type(where, f"a tuple of {len(demands)}", value)
        if star is None:
            return zip(demands, value)
        return [*zip(demands[:star], value), *zip(demands[:star:-1], value[::-1])]

    return _Container(where, forms, pair) if any(demands) else None


def _collection(where: Where, origin: type, forms: Sequence[Any]) -> Demand | None:
    is_mapping = issubclass(origin, collections.abc.Mapping)
    demand = demand_for((where[0], f"each item of {where[1]}"), forms[-1 if is_mapping else 0])

    def pair(value: Any) -> Any:
        if not isinstance(value, origin):
            raise wrong_type(where, f"a {origin.__name__}", value)
        # Anything else may be an iterator, which looking at would use up.
        items = value.values() if is_mapping else value if isinstance(value, (tuple, list)) else ()  # type: ignore[attr-defined]
        return [(demand, item) for item in items]

    return _Container(where, forms, pair) if demand else None
