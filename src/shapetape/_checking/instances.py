"""The sizes of a generic class, which all methods of one instance share."""

from __future__ import annotations

from typing import Any, TypeVarTuple, get_args, get_origin

from shapetape._checking.annotations import annotations_of
from shapetape._checking.demands import Found, demand_for
from shapetape._shapes import Dim
from shapetape._tensor.types.declaration import Bindings, extent
from shapetape._tensor.types.variadic import spread, starred

# Kept in the instance's own dict, by name, so that the sizes survive deepcopy and pickle.
_ATTRIBUTE = "_checked_sizes"


class ClassSizes:
    """The type variables of the class that defines a method."""

    def __init__(self, owner: type) -> None:
        self._owner = owner
        self._keys = {v: f"{owner.__qualname__}.{v.__name__}" for v in getattr(owner, "__parameters__", ())}

    @classmethod
    def of(cls, qualified_name: str, instance: object) -> ClassSizes | None:
        """Those for the method of this name, if `instance` is of its class and that class is generic."""
        name = qualified_name.rpartition(".")[0]
        owner = next((base for base in type(instance).__mro__ if base.__qualname__ == name), None)
        return cls(owner) if owner is not None and vars(owner).get("__parameters__") else None

    @staticmethod
    def fingerprint(instance: object) -> Any:
        """All that `known` depends on, once the instance has been through `remember`."""
        return getattr(instance, "__dict__", {}).get(_ATTRIBUTE)

    def known(self, instance: object) -> Bindings:
        """What earlier calls, the instance's type arguments and its annotated attributes have fixed."""
        stored = dict(self.fingerprint(instance) or ())
        bindings = {v: stored[key] for v, key in self._keys.items() if key in stored}
        written = [getattr(instance, "__orig_class__", None)]
        written += [
            alias for base in type(instance).__mro__ for alias in vars(base).get("__orig_bases__", ())
        ]
        for alias in written:
            if get_origin(alias) is self._owner:
                bindings |= self._given(get_args(alias))
        found: Found = []
        for name, form in annotations_of(self._owner).items():
            if hasattr(instance, name) and (demand := demand_for((self._owner.__name__, name), form)):
                demand.collect(getattr(instance, name), found)
        for demand, value in found:
            demand.meet(value, bindings)
        return {variable: size for variable, size in bindings.items() if variable in self._keys}

    def _given(self, arguments: tuple[Any, ...]) -> Bindings:
        """The sizes that the class's type arguments fix."""
        forms = [form for v in self._keys for form in (v if isinstance(v, TypeVarTuple) else [v])]
        sizes = [extent(argument, {}) for argument in arguments]
        given = dict(zip(spread(forms, len(sizes)), sizes)) | starred(forms, sizes)
        return {v: size for v, size in given.items() if all(isinstance(item, int) for item in _each(size))}

    def remember(self, instance: object, bindings: Bindings, constructing: bool) -> None:
        """Fix the sizes that a call has bound. A named axis may vary later, unless it built the instance."""
        if not hasattr(instance, "__dict__"):
            return
        stored = dict(self.fingerprint(instance) or ())
        for variable, size in bindings.items():
            is_own_size = variable in self._keys and isinstance(size, int | tuple)
            if is_own_size and (constructing or not any(isinstance(item, Dim) for item in _each(size))):
                stored[self._keys[variable]] = size
        vars(instance)[_ATTRIBUTE] = frozenset(stored.items())


def _each(size: object) -> tuple[object, ...]:
    """The sizes of a type variable tuple, or the one of a type variable."""
    return size if isinstance(size, tuple) else (size,)
