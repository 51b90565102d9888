"""The objects that were there before a capture, and the guards on what it read of them.

An object is outside if it was reached from the function, its arguments or a global. What the function makes
itself follows from those, and needs no guard.
"""

from __future__ import annotations

import collections
import gc
import types
import weakref
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from shapetape._compiler.jit.guards import ABSENT, Guard, Place, is_plain
from shapetape._compiler.jit.watch import places
from shapetape._compiler.jit.watch.kinds import ObjectKind, is_ours, is_written_in_python, kind_of

# Up to this length each item has a guard of its own, which is quick and lets a number become an input.
_SHORT = 32
_SCALARS = frozenset((bool, int, float, str, types.NoneType))
_ARRAY_LAYOUT = ("shape", "dtype", "ndim", "size")
_NATIVE_ATTRIBUTES = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Doubt(NamedTuple):
    """Why a capture cannot be trusted at the next call, and what the user can do about that."""

    cause: str
    cure: str


class Outside:
    """Each method takes any object, and does nothing for one that the function made."""

    def __init__(self) -> None:
        self.guards: dict[Hashable, Guard] = {}
        # The places that were assigned before they were read. A replay assigns them again.
        self.writes: dict[Hashable, Place] = {}
        # As they were before a `+= 1` or an `append`. Each becomes a guard only if something else reads it.
        self.tallies: dict[Hashable, Guard] = {}
        self.doubts: list[Doubt] = []
        # By id: the object, which is held so that no other gets that id, and the path that led to it.
        self.objects: dict[int, tuple[Any, str]] = {}
        self._searched: set[int] = set()
        # By id, the first length of each list that has been appended to.
        self._grown: dict[int, int] = {}
        self._functions: dict[int, list[types.FunctionType]] = {}
        self._methods: dict[int, list[tuple[type, str]]] = {}

    def __contains__(self, thing: object) -> bool:
        return id(thing) in self.objects

    def path(self, thing: object) -> str:
        """How the function reached `thing`."""
        return self.objects[id(thing)][1] if thing in self else type(thing).__name__

    def add(self, thing: object, path: str, deep: bool = False) -> None:
        """Note that `thing` is outside. With `deep` so is all that it holds, which our code may hand out."""
        pending = [(thing, deep)]
        while pending:
            thing, deep = pending.pop()
            kind = kind_of(thing)
            if id(thing) in (self._searched if deep else self.objects):
                continue
            if isinstance(thing, type):
                self.add_class(thing)
            elif kind is not ObjectKind.ATOM or isinstance(thing, types.CellType):
                if thing not in self:
                    self.objects[id(thing)] = thing, path
                    self.add_class(type(thing))
                    if isinstance(thing, types.FunctionType):
                        self._functions.setdefault(id(thing.__code__), []).append(thing)
                deep = deep or kind is ObjectKind.SELF_GUARDING or _is_our_wrapper(thing)
                if deep:
                    self._searched.add(id(thing))
                pending += [(part, deep) for part in _parts(thing, kind, deep)]

    def add_class(self, kind: type) -> None:
        """Note a class and its methods, which Python may call without any instruction naming them."""
        if kind in self or not is_written_in_python(kind):
            return
        self.objects[id(kind)] = kind, kind.__name__
        for base in kind.__mro__:
            if is_written_in_python(base) and not is_ours(base):
                self.objects.setdefault(id(namespace := _proxied(vars(base))), (namespace, base.__name__))
                for name, member in list(vars(base).items()):
                    if name.startswith("__") and isinstance(member, types.FunctionType):
                        self._methods.setdefault(id(member.__code__), []).append((kind, name))

    def read(self, place: Place, is_tally: bool = False) -> None:
        """Guard `place`, unless the function has read or written it already."""
        identity = place.identity
        if identity in self.guards or identity in self.writes:
            return
        guard = self.tallies.pop(identity, None) or Guard(place, place.read())
        is_count = is_tally and (type(guard.expected) in (int, float) or place.put is None)
        (self.tallies if is_count else self.guards)[identity] = guard
        if type(value := guard.expected) not in _SCALARS:
            self.add(value, place.name)
            if value in self and not isinstance(value, type):
                self.objects[id(value)] = value, place.name

    def write(self, place: Place) -> None:
        """Note that `place` is about to be assigned."""
        if place.identity not in self.guards and place.identity not in self.tallies:
            self.writes[place.identity] = place

    def run(self, code: types.CodeType) -> None:
        """Guard the function that has this code, which a notebook's autoreload may replace in place."""
        for kind, name in self._methods.pop(id(code), ()):
            self.read(places.class_attribute(kind, name))
        for function in self._functions.pop(id(code), ()):
            self.read(places.attribute(function, "__code__", function.__name__))
            if function.__defaults__:
                self.read(places.attribute(function, "__defaults__", function.__name__))
            if function.__kwdefaults__:
                self.read(places.attribute(function, "__kwdefaults__", function.__name__))
                self.read_items(function.__kwdefaults__)

    def read_attribute(self, owner: Any, name: str, is_tally: bool = False) -> None:
        """Guard everything that decides `owner.name`. A property guards itself, as its code is followed."""
        if isinstance(owner, super):
            self.read_inherited(owner.__self_class__, name)  # type: ignore[attr-defined]
        elif isinstance(owner, types.ModuleType):
            place, fallback = places.attribute(owner, name, owner.__name__), vars(owner).get("__getattr__")
            if name in vars(owner) or fallback is None or is_ours(fallback):
                self.read(place, is_tally)
            else:
                self.read(places.entry(vars(owner), name, place.name))
                self.add(fallback, place.name)
        elif isinstance(owner, type):
            if is_written_in_python(owner) and not is_ours(owner) and name != "__dict__":
                self.add_class(owner)
                self.read(places.class_attribute(owner, name), is_tally)
                if places.lookup(owner, name) is ABSENT:
                    self.read_attribute(type(owner), name)
        else:
            self._read_instance_attribute(owner, name, is_tally)

    def read_inherited(self, kind: type, name: str) -> None:
        """Guard `super().name`."""
        for base in kind.__mro__:
            if name in vars(base) and is_written_in_python(base):
                self.read(places.class_attribute(base, name))

    def _read_instance_attribute(self, owner: Any, name: str, is_tally: bool) -> None:
        cls, kind, path = type(owner), kind_of(owner), self.path(owner)
        inherited = places.lookup(cls, name)
        if kind is ObjectKind.ARRAY and owner in self:
            if name in _ARRAY_LAYOUT:
                self.read(places.attribute(owner, name, path))
            else:
                self.read_items(owner)
        elif kind is ObjectKind.TENSOR and inherited is not ABSENT:
            if name in ("dtype", "device") and owner in self:
                self.read(places.attribute(owner, name, path))
        elif name == "__dict__":
            if owner in self:
                self.read(places.attribute(owner, name, path))
                own = places.stored(owner, name)
                self.objects[id(own)] = own, f"vars({path})"
        elif isinstance(inherited, _NATIVE_ATTRIBUTES):
            if owner in self:
                self.read(places.attribute(owner, name, path), is_tally)
        else:
            own = None if hasattr(type(inherited), "__set__") else places.stored(owner, "__dict__")
            is_own = isinstance(own, dict) and name in own
            if owner in self and (is_own or (inherited is ABSENT and not isinstance(owner, dict))):
                self.read(places.attribute(owner, name, path), is_tally)
            elif owner in self and isinstance(own, dict):
                # The class's value counts only while the object has none of its own.
                self.read(places.entry(own, name, f"{path}.{name}"))
            if not is_own and is_written_in_python(cls) and (owner in self or not is_ours(cls)):
                self.add_class(cls)
                self.read(places.class_attribute(cls, name))
                if owner in self and not is_ours(cls):
                    self.read(places.attribute(owner, "__class__", path))
            if inherited is ABSENT and not is_own and isinstance(owner, dict):
                self.read_item(owner, name, is_tally)  # As after `__getattr__ = dict.__getitem__`.

    def write_attribute(self, owner: Any, name: str) -> None:
        """Note that `owner.name` is about to be assigned or deleted."""
        inherited = places.lookup(type(owner), name)
        if isinstance(owner, type):
            if (id(owner), name) not in self.tallies:
                self.read_attribute(owner, name)
        elif isinstance(owner, types.ModuleType):
            self.write(places.entry(vars(owner), name, f"{owner.__name__}.{name}"))
        elif hasattr(type(inherited), "__set__") and not isinstance(inherited, types.MemberDescriptorType):
            self.read_attribute(owner, name)
        elif owner in self:
            self.write(places.attribute(owner, name, self.path(owner)))
            if isinstance(owner, dict):
                self.write_item(owner, name)

    def read_item(self, container: Any, key: Any, is_tally: bool = False) -> None:
        """Guard `container[key]`."""
        if (place := self._item(container := _proxied(container), key)) is not None:
            self.read(place, is_tally)
        elif container in self and isinstance(container, np.ndarray) and _is_basic_index(key):
            self._add_objects_in(container)
            self.read(places.elements(container, self.path(container), key))
        else:
            self.read_items(container)

    def write_item(self, container: Any, key: Any) -> None:
        """Note that `container[key]` is about to be assigned."""
        if (place := self._item(container, key)) is not None:
            self.write(place)
        else:
            self.read_items(container)

    def _item(self, container: Any, key: Any) -> Place | None:
        if container not in self:
            return None
        path = self.path(container)
        if isinstance(container, dict) and (is_plain(key) or isinstance(key, type) or key in self):
            return places.entry(container, key, f"{path}[{repr(key) if is_plain(key) else '...'}]")
        if isinstance(container, (list, collections.deque)) and isinstance(key, (int, np.integer)):
            if key < 0 or id(container) in self._grown:
                self.read_length(container)
            index = int(key) + (len(container) if key < 0 else 0)
            if index < self._grown.get(id(container), index + 1):
                return places.element(container, index, path)
        return None

    def _add_objects_in(self, array: Any) -> None:
        if isinstance(array, np.ndarray) and array.dtype.hasobject and id(array) not in self._searched:
            self._searched.add(id(array))
            self.add(tuple(array.flat), f"an item of {self.path(array)}")

    def read_length(self, container: Any) -> None:
        """Guard `len(container)`."""
        if container in self and kind_of(container) is ObjectKind.CONTAINER:
            self.read(places.length(container, self.path(container)))
        elif isinstance(container, np.ndarray):
            self.read_attribute(container, "shape")
        else:
            self.read_items(_proxied(container))

    def append(self, container: Any) -> None:
        """Note that a list is about to grow, which matters only if something reads it."""
        if container in self:
            self._grown.setdefault(id(container), len(container))
            self.read(places.length(container, self.path(container)), is_tally=True)
            if getattr(container, "maxlen", None) is not None:
                self.read(places.contents(container, self.path(container)), is_tally=True)

    def read_items(self, container: Any) -> None:
        """Guard which items a container or an array holds, but not what is inside those."""
        if container not in self:
            return
        kind, path = kind_of(container), self.path(container)
        if kind is ObjectKind.ARRAY:
            self._add_objects_in(container)
            for name, part in getattr(container, "__dict__", {}).items():
                if isinstance(part, np.ndarray | np.generic):  # Such as the mask of a masked array.
                    self.read(places.attribute(container, name, path))
                    self.read_items(part)
            if (id(container), "elements") not in self.guards:
                self.guards[id(container), "elements"] = Guard(places.elements(container, path), True)
        elif kind is ObjectKind.CONTAINER:
            is_keyed = isinstance(container, (dict, set))
            self.read(places.keys(container, path) if is_keyed else places.length(container, path))
            items = places.items_of(container)
            if len(items) > _SHORT or getattr(container, "maxlen", None) is not None:
                self.read(places.contents(container, path))
                self.add(items, f"an item of {path}")
            elif not isinstance(container, set):
                count = min(len(items), self._grown.get(id(container), len(items)))
                for key in list(dict.keys(container)) if isinstance(container, dict) else range(count):
                    self.read(self._item(container, key) or places.contents(container, path))
        elif kind is ObjectKind.FROZEN and not isinstance(container, tuple):
            for part in gc.get_referents(container):
                if isinstance(part, dict):  # Of a view, such as `weights.values()`.
                    self.read_items(part)


def _is_basic_index(key: object) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(x is None or x is ... or isinstance(x, (int, np.integer, slice)) for x in parts)


def _proxied(mapping: Any) -> Any:
    return gc.get_referents(mapping)[0] if type(mapping) is types.MappingProxyType else mapping


def _is_our_wrapper(thing: object) -> bool:
    if isinstance(thing, types.FunctionType):
        return str(thing.__globals__.get("__name__")).startswith(("shapetape.", "jaxtyping.", "beartype."))
    return is_ours(type(thing))


def _parts(thing: Any, kind: ObjectKind, deep: bool) -> Iterable[Any]:
    """What can be had from `thing` without an instruction that would guard it."""
    if kind is ObjectKind.FUNCTION:
        wrapped = vars(thing).get("__wrapped__")
        return (*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__, wrapped)
    if isinstance(thing, weakref.ref):
        return (weakref.ref.__call__(thing),)
    if kind is ObjectKind.INSTANCE and is_ours(type(thing)) and hasattr(thing, "__wrapped__"):
        return (thing.__wrapped__,)  # A compiled function, without its captures.
    if kind is ObjectKind.FROZEN or (deep and kind not in (ObjectKind.TENSOR, ObjectKind.ITERATOR)):
        return [part for part in gc.get_referents(thing) if type(part) not in _SCALARS]
    return ()
