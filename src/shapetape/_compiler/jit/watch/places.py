"""The kinds of `Place`. Reading one runs none of the user's properties or `__getitem__` methods."""

from __future__ import annotations

import collections
import keyword
import operator
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from shapetape._compiler.jit.guards import ABSENT, Place, same

if TYPE_CHECKING:
    from shapetape._kernels.cpu.runtime.identity_check import IdentityCheck

# Below this many bytes, copying an array is quicker than arranging not to.
_SMALL_ARRAY = 4096
# The types that look in an object's class and then in its dict, and nowhere else, for what is there.
_ORDINARY_LOOKUP = (object, types.ModuleType, types.SimpleNamespace)
# Native attributes that only read a field of the object.
_FIELDS = ("__class__", "__code__", "__defaults__", "__dict__")


def lookup(kind: type, name: str) -> Any:
    """What a class or its bases hold under `name`, not bound to anything."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return ABSENT


def stored(owner: object, name: str) -> Any:
    """An attribute, as it is without the user's `__getattribute__` and `__getattr__`."""
    get: Any = type(owner).__getattribute__
    if type(get) is not types.WrapperDescriptorType:
        found = (vars(base).get("__getattribute__") for base in type(owner).__mro__)
        get = next(x for x in found if type(x) is types.WrapperDescriptorType)
    try:
        return get(owner, name)
    except (AttributeError, ReferenceError):
        return ABSENT


def attribute(owner: object, name: str, path: str) -> Place:
    """An attribute that is kept in the object itself."""
    own = stored(owner, "__dict__")
    if _is_name(name) and type(lookup(type(owner), "__getattribute__")) is types.WrapperDescriptorType:
        source: str | None = f"{{0}}.{name}"
    else:
        source = "{0}.__dict__[{1}]" if own is not ABSENT and name in own else None
    identity = id(owner if own is ABSENT else own), name
    put = None if type(lookup(type(owner), name)) is types.GetSetDescriptorType else _put_attribute
    return Place(f"{path}.{name}", owner, name, stored, put, source, identity, _locate_attribute)


def class_attribute(kind: type, name: str) -> Place:
    """An attribute of a class or of its bases."""
    value = lookup(kind, name)
    is_direct = isinstance(value, (types.FunctionType, property)) or not hasattr(type(value), "__get__")
    source = f"{{0}}.{name}" if is_direct and _is_name(name) else None
    path, identity = f"{kind.__name__}.{name}", (id(kind), name)
    return Place(path, kind, name, lookup, _put_in_class, source, identity, _locate_in_class)


def entry(mapping: dict[Any, Any], key: object, name: str) -> Place:
    """An entry of a dict, which may be a module's globals or an object's attributes."""
    source = "{0}[{1}]" if type(mapping) in (dict, collections.OrderedDict) else None
    return Place(name, mapping, key, _get_entry, _put_entry, source, (id(mapping), key), _locate_entry)


def element(sequence: Any, index: int, path: str) -> Place:
    """An element of a list or a deque."""
    source = "{0}[{1}]" if type(sequence) in (list, collections.deque) else None
    return Place(
        f"{path}[{index}]", sequence, index, _get_element, _put_element, source, (id(sequence), index)
    )


def variable(cell: types.CellType, name: str) -> Place:
    """A variable of an enclosing function."""
    source = "{0}.cell_contents"
    return Place(name, cell, None, _get_variable, _put_variable, source, (id(cell), None), _locate_variable)


def context_value(context: ContextVar[Any]) -> Place:
    """What a context variable has been set to."""
    return derived(context.name, ContextVar.get, context, ABSENT)


def derived(name: str, get: Callable[[Any, Any], Any], owner: object, key: object = None) -> Place:
    """Something that is worked out from `owner`, and cannot be written."""
    return Place(name, owner, key, get, identity=(id(owner), get, id(key)))


def length(container: Any, path: str) -> Place:
    """The length of a list, dict, set or deque."""
    source = "len({0})" if type(container) is _base(container) else None
    return Place(f"the length of {path}", container, None, _length, None, source, (id(container), _length))


def keys(container: Any, path: str) -> Place:
    """The keys of a dict or the members of a set, in order."""
    return derived(f"the keys of {path}", _keys, container)


def contents(container: Any, path: str) -> Place:
    """Whether a long container still holds what it does now."""
    place = derived(f"the contents of {path}", _has_items, container, items_of(container))
    place.identity = id(container), _has_items
    return place


def elements(array: Any, path: str, index: object = ...) -> Place:
    """Whether `array[index]`, or the whole of any buffer, still holds what it does now."""
    part = _part(array, index)
    # The copy keeps alive the objects whose addresses are the bytes of an array of objects.
    saved = index, part.shape, part.dtype, part.tobytes(), part.copy() if part.dtype.hasobject else None
    identity = id(array), _has_elements, repr(index)
    return Place(f"the contents of {path}", array, saved, _has_elements, identity=identity)


def items_of(container: Any) -> tuple[Any, ...]:
    """What a list, set or deque holds, or a dict's values."""
    return tuple(dict.values(container) if isinstance(container, dict) else _keys(container, None))


def _is_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _base(container: object) -> Any:
    kinds = (collections.OrderedDict, dict, list, set, collections.deque)
    return next(kind for kind in kinds if isinstance(container, kind))


def _length(container: Any, _: None) -> Any:
    return _base(container).__len__(container)


def _keys(container: Any, _: None) -> tuple[Any, ...]:
    return tuple(_base(container).__iter__(container))


def _has_items(container: Any, items: tuple[Any, ...]) -> bool:
    now = items_of(container)
    return len(now) == len(items) and (all(map(operator.is_, now, items)) or same(now, items))


def _part(array: Any, index: object) -> np.ndarray:
    return np.asarray(np.asarray(array)[index])  # type: ignore[call-overload]


def _has_elements(array: Any, saved: Any) -> bool:
    index, shape, dtype, data, _ = saved
    part = array if index is ... and type(array) is np.ndarray else _part(array, index)
    if part.shape != shape or part.dtype != dtype:
        return False
    if len(data) > _SMALL_ARRAY and part.flags.c_contiguous and dtype.kind in "biuf":
        return bool(data.startswith(part))
    return bool(part.tobytes() == data)


def _locate_attribute(check: IdentityCheck, owner: Any, name: str) -> bool:
    kind = type(owner)
    inherited = lookup(kind, name)
    if getattr(kind.__getattribute__, "__objclass__", None) not in _ORDINARY_LOOKUP:
        return False
    check.class_attribute(kind, name)
    if type(inherited) is types.MemberDescriptorType or name in _FIELDS:
        return check.field(owner, kind) and check.field(owner, stored(owner, name))
    own = stored(owner, "__dict__")
    if hasattr(type(inherited), "__get__") or type(own) is not dict:
        return False
    check.entry(own, name)
    return check.field(owner, kind) and check.field(owner, own)


def _locate_in_class(check: IdentityCheck, kind: type, name: str) -> bool:
    check.class_attribute(kind, name)
    return True


def _locate_entry(check: IdentityCheck, mapping: dict[Any, Any], key: object) -> bool:
    if type(key) is str:  # Any other key may run Python when it is compared.
        check.entry(mapping, key)
    return type(key) is str


def _locate_variable(check: IdentityCheck, cell: types.CellType, _: None) -> bool:
    return check.field(cell, _get_variable(cell, None))


def _put_attribute(owner: object, name: str, value: Any) -> None:
    own = stored(owner, "__dict__")
    if own is not ABSENT and type(lookup(type(owner), name)) is not types.MemberDescriptorType:
        _put_entry(own, name, value)
    elif value is not ABSENT:
        object.__setattr__(owner, name, value)
    elif stored(owner, name) is not ABSENT:
        object.__delattr__(owner, name)


def _put_in_class(kind: type, name: str, value: Any) -> None:
    type.__setattr__(next((base for base in kind.__mro__ if name in base.__dict__), kind), name, value)


def _get_entry(mapping: dict[Any, Any], key: object) -> Any:
    return dict.get(mapping, key, ABSENT)


def _put_entry(mapping: dict[Any, Any], key: object, value: Any) -> None:
    if value is ABSENT:
        _base(mapping).pop(mapping, key, None)
    else:
        _base(mapping).__setitem__(mapping, key, value)


def _get_element(sequence: Any, index: int) -> Any:
    try:
        return _base(sequence).__getitem__(sequence, index)
    except IndexError:
        return ABSENT


def _put_element(sequence: Any, index: int, value: Any) -> None:
    _base(sequence).__setitem__(sequence, index, value)


def _get_variable(cell: types.CellType, _: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _put_variable(cell: types.CellType, _: None, value: Any) -> None:
    if value is ABSENT:
        del cell.cell_contents
    else:
        cell.cell_contents = value
