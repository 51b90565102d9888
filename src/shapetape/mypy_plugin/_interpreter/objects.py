"""Attributes, and what becomes of an object that unknown code gets hold of."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shapetape._shapes.wording import format_shape
from shapetape.mypy_plugin._interpreter import calls, expressions, imports, models
from shapetape.mypy_plugin._interpreter.control import each
from shapetape.mypy_plugin._interpreter.joins import join
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import layers, tensors
from shapetape.mypy_plugin._interpreter.sizes import as_tensor, resolved_shape
from shapetape.mypy_plugin._interpreter.source import changes_in
from shapetape.mypy_plugin._interpreter.values import (
    EPOCH,
    ITEMS,
    MISSING,
    REBUILT,
    REST,
    STALE,
    Applied,
    Bound,
    Class,
    Descriptor,
    Dict,
    Either,
    External,
    Function,
    List,
    Many,
    Native,
    Object,
    Scope,
    Super,
    Tensor,
    TypeVariable,
    Unknown,
    Value,
    is_tuple,
    options_of,
)


def attribute(m: Machine, owner: Value, name: str) -> Value:
    """`owner.name`."""
    if isinstance(owner, Object):
        value = find(m, owner, name)
        if value is MISSING and own_member(owner, "__getattr__") is not MISSING and not name.startswith("__"):
            return calls.apply(m, attribute(m, owner, "__getattr__"), name)
        return m.unknown() if value is MISSING else expressions.present(value)
    if isinstance(owner, External):
        return models.member(m, owner, name)
    if isinstance(owner, Tensor):
        return tensors.attribute(m, owner, name)
    if isinstance(owner, Unknown):
        if name in ("shape", "ndim") and not owner.plain:
            return tensors.attribute(m, as_tensor(m, owner), name)
        return part(m, owner, name, name if owner.label == "?" else f"{owner.label}.{name}")
    if isinstance(owner, Either):
        return each(m, owner, lambda option: attribute(m, option, name))
    if isinstance(owner, Scope):
        if name in owner.slots:
            return expressions.present(owner.slots[name])
        return imports.module(m, f"{owner.source.name}.{name}")
    if isinstance(owner, Applied):
        return Native(lambda arguments: tensors.typed(m, owner, name, arguments))
    if isinstance(owner, Descriptor):
        return Native(lambda given: owner._replace(setter=given.positional[0]) if name == "setter" else owner)
    if isinstance(owner, Class | Function) and name == "__name__":
        return owner.name
    if isinstance(owner, Class | Super):
        value = _inherited(m, owner.order, owner.receiver if isinstance(owner, Super) else owner, name)
        return m.unknown() if value is MISSING else expressions.present(value)
    if isinstance(owner, List | Dict):
        return Native(lambda arguments: calls.call_method(m, owner, name, arguments), owner)
    return m.unknown()


def find(m: Machine, owner: Object, name: str) -> Value:
    """An instance's attribute. It is `MISSING`, or has that as an option, if there may be none."""
    if name in m.clobbered or EPOCH in m.clobbered or EPOCH in owner.slots:
        is_method = name == "__call__" or isinstance(own_member(owner, name), Function | Descriptor)
        if not is_method or name in m.clobbered:
            return m.unknown()
    own = owner.slots.get(name, MISSING)
    if own is not MISSING and not (isinstance(own, Either) and any(o is MISSING for o in own.options)):
        return own
    if name in ("__class__", "__dict__"):
        return owner.order[0] if name == "__class__" else view(m, owner)
    shared = _inherited(m, owner.order, owner, name)
    if own is MISSING and getattr(own_member(owner, name), "kind", "") == "cached_property":
        m.write(owner.slots, name, shared)
    return shared if own is MISSING else join(m, [expressions.present(own), shared])


def view(m: Machine, owner: Object | Scope) -> Dict:
    """`vars(owner)`. A library's class and Python itself keep more there than is known."""
    names = [name for name in owner.slots if isinstance(name, str)]
    order = getattr(owner, "order", [External("?")])
    is_whole = EPOCH not in owner.slots and all(
        isinstance(base, Class) or base.name == "argparse.Namespace" for base in order
    )
    entries = {
        name: find(m, owner, name) if isinstance(owner, Object) else owner.slots[name] for name in names
    }
    result = m.new_dict(entries, MISSING if is_whole else _anything(m).item)
    result.sources = (owner,)
    return result


@contextmanager
def editing(m: Machine, target: List | Dict) -> Iterator[None]:
    """Carry an edit of a list or dict over to its sources."""
    old, rest = target.slots[ITEMS], target.slots.get(REST)
    yield
    for source in target.sources:
        if isinstance(source, List | Dict) or target.slots.get(REST) is not rest or len(target.sources) > 1:
            _escape_source(m, source)
            continue
        for name, value in target.slots[ITEMS].items():
            if value is not old.get(name, MISSING):
                set_attribute(m, source, name, value)


def own_member(owner: Object | Class | Super, name: str) -> Value:
    """What the program's own classes have under a name, as it stands in the class."""
    return next((b.slots[name] for b in owner.order if isinstance(b, Class) and name in b.slots), MISSING)


def is_enum(value: Object | Class) -> bool:
    """Whether this is an enumeration, or a member of one."""
    return any(isinstance(base, External) and base.name.startswith("enum.") for base in value.order)


def part(m: Machine, owner: Unknown, key: object, label: str, kind: str | None = None) -> Value:
    """An attribute or item of an unknown value. It is the same at each use, until that may have changed."""
    key = key, owner.slots.get(EPOCH)
    if key not in owner.parts:
        owner.parts[key] = Unknown(owner.born, label, kind, owner.plain, owner.free)
    return owner.parts[key]


def set_attribute(m: Machine, owner: Value, name: str, value: Value) -> None:
    """`owner.name = value`."""
    if isinstance(owner, Either):
        for option in owner.options:
            if isinstance(option, Object):
                set_attribute(m, option, name, join(m, [option.slots.get(name, MISSING), value]))
    elif isinstance(owner, Object | Class | Scope):
        if isinstance(owner, Object):
            layers.before_change(m, owner, name, value)
            if setter := getattr(own_member(owner, name), "setter", None):
                calls.apply(m, setter, owner, value)
                return
        note_replaced(m, owner.slots.get(name))
        if name == "forward" or not isinstance(owner, Object):
            note_stale(m, owner if name == "forward" else owner.slots.get(name), value)
        is_one_of_many = owner.slots.born in m.forgotten
        m.write(
            owner.slots, name, join(m, [owner.slots.get(name, MISSING), value]) if is_one_of_many else value
        )
    elif isinstance(owner, Unknown):
        escape(m, owner)
        if not owner.plain:
            m.write(m.clobbered, name, True)


def note_stale(m: Machine, old: Value, new: Value) -> None:
    """Note that `new` takes the place of `old` where mypy does not look, which matters if sizes change."""
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        shapes = [format_shape(resolved_shape(m, tensor.shape)) for tensor in (old, new)]
        if shapes[0] == shapes[1] and "?" not in shapes[0]:
            return
    if old is not new and isinstance(old, Tensor | Object | Class | Function):
        m.write(m.clobbered, STALE, True)


def note_replaced(m: Machine, old: Value) -> None:
    """Note that something else takes the place of `old`, which matters if that is part of a model."""
    is_building = m.frame.function and m.frame.function.name == "__init__"
    if not is_building and any(isinstance(option, Object) for option in options_of(old)):
        m.write(m.clobbered, REBUILT, True)


def escape(m: Machine, value: Value, depth: int = 8, seen: set[int] | None = None) -> None:
    """Forget all that unknown code could change, once it has a value."""
    seen = set() if seen is None else seen
    if depth == 0 or id(value) in seen or isinstance(value, int | float | str | Tensor | External | None):
        return
    seen.add(id(value))
    m.step()
    held: Sequence[Value] = ()
    if is_tuple(value) or isinstance(value, Either | Bound | Many):
        held = options_of(value) if isinstance(value, Either) else value
        depth += 1
    elif isinstance(value, Native):
        held = [value.holds]
    elif isinstance(value, Function):
        held = _changed_by(m, value)
    elif isinstance(value, Unknown | Object):
        held = [*value.slots.values(), *getattr(value, "parts", {}).values()]
        m.write(value.slots, EPOCH, m.next_serial())
        if ITEMS in value.slots:
            m.write(value.slots, ITEMS, _anything(m))
    elif isinstance(value, List | Dict):
        held = [value.slots[ITEMS]] if isinstance(value, List) else list(value.slots[ITEMS].values())
        _forget_items(m, value)
    for inner in held:
        escape(m, inner, depth - 1, seen)
    for source in getattr(value, "sources", ()):
        _escape_source(m, source, depth, seen)


def _escape_source(m: Machine, source: Value, depth: int = 1, seen: set[int] | None = None) -> None:
    if isinstance(source, List | Dict):  # What it holds, and its own sources, its join has too.
        _forget_items(m, source)
    elif not isinstance(source, Scope):
        escape(m, source, depth, seen)
    elif source.parent is None:  # A function's variables cannot be set through `locals()`.
        for name, old in list(source.slots.items()):
            if not isinstance(old, Function | Class | External | Scope | TypeVariable | type | str):
                m.write(source.slots, name, m.unknown(label=name))


def _forget_items(m: Machine, container: List | Dict) -> None:
    if isinstance(container, Dict):
        m.write(container.slots, ITEMS, {})
        m.write(container.slots, REST, _anything(m).item)
    else:
        m.write(container.slots, ITEMS, _anything(m))


def _anything(m: Machine) -> Many:
    mark = m.mark()
    items = Many(m.unknown())
    m.forget(mark)
    return items


def _changed_by(m: Machine, function: Function) -> list[Value]:
    """Forget the variables and attributes that a call of `function` may set. Returns what they held."""
    held = []
    for _, target in changes_in(function.node):
        if isinstance(target, ast.Attribute):
            m.write(m.clobbered, target.attr, True)
        elif isinstance(target, ast.Name) and isinstance(target.ctx, ast.Load):
            scope: Scope | None = function.scope
            while scope and target.id not in scope.slots:
                scope = scope.parent
            if scope and not isinstance(scope.slots[target.id], External):
                held.append(scope.slots[target.id])
                m.write(scope.slots, target.id, m.unknown())
    return held


def _inherited(m: Machine, order: Sequence[Value], receiver: Object | Class, name: str) -> Value:
    """What the first class that has `name` gives to an instance, or to the class itself."""
    for base in order:
        if isinstance(base, External):
            if (value := models.inherited(m, base, receiver, name)) is not MISSING:
                return value
        elif name in base.slots:
            return _bound(m, base.slots[name], receiver)
    return MISSING


def _bound(m: Machine, member: Value, receiver: Object | Class) -> Value:
    if isinstance(member, Descriptor):
        if member.kind == "classmethod":
            return Bound(member.function, receiver.order[0])
        if member.kind == "staticmethod":
            return member.function
        return calls.apply(m, member.function, receiver) if isinstance(receiver, Object) else m.unknown()
    if isinstance(member, Unknown):  # Under a decorator that is not known, it may be a method.
        return m.unknown()
    return (
        Bound(member, receiver) if isinstance(member, Function) and isinstance(receiver, Object) else member
    )
