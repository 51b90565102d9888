"""Functions that look into objects and classes."""

import builtins

from shapetape.mypy_plugin._interpreter import (
    objects,
    sequences,
)
from shapetape.mypy_plugin._interpreter.joins import join
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model, modules
from shapetape.mypy_plugin._interpreter.values import (
    CONSTANTS,
    EPOCH,
    MISSING,
    Applied,
    Arguments,
    Bound,
    Class,
    Dict,
    External,
    Function,
    List,
    Native,
    Object,
    Sizes,
    Super,
    Tensor,
    Unknown,
    Value,
    is_constant,
    is_tuple,
    number_kind,
    options_of,
)

_BUILT_IN = ("int", "float", "str", "bool", "tuple", "list", "dict")


@model("builtins.super")
def _super(m: Machine, owner: Value = None, receiver: Value = None) -> Value:
    frame = m.frame
    owner, receiver = owner or frame.owner, receiver or next(iter(frame.arguments), None)
    if not isinstance(receiver, Object | Class) or owner not in receiver.order:
        return MISSING
    return Super(receiver.order[receiver.order.index(owner) + 1 :], receiver)


@model("builtins.eval", whole=True)
def _evaluate(m: Machine, arguments: Arguments) -> Value:
    objects.escape(
        m, tuple(value for value in m.frame.scope.slots.values() if isinstance(value, List | Dict | Object))
    )
    return m.unknown()


@model("builtins.exec", whole=True)
def _execute(m: Machine, arguments: Arguments) -> Value:
    objects.escape(m, (_locals(m), *arguments.positional))
    return None


@model("builtins.locals")
def _locals(m: Machine) -> Value:
    return objects.view(m, m.frame.scope)


@model("builtins.globals")
def _globals(m: Machine) -> Value:
    return objects.view(m, m.modules[m.frame.scope.source.name])


@model("builtins.vars")
def _variables(m: Machine, value: Value) -> Value:
    return objects.view(m, value) if isinstance(value, Object) else m.unknown(plain=sequences.is_plain(value))


@model("builtins.callable")
def _is_callable(m: Machine, value: Value) -> Value:
    if isinstance(value, Object):
        return modules.is_module(m, value) or m.unknown("boolean")
    if number_kind(value) or is_constant(value) or is_tuple(value) or isinstance(value, Tensor | List | Dict):
        return False
    return isinstance(value, Function | Bound | Class) or m.unknown("boolean")


@model("builtins.type")
def _type(m: Machine, value: Value) -> Value:
    if is_tuple(value) or isinstance(value, Dict):
        return External("builtins.tuple" if is_tuple(value) else "builtins.dict")
    return value.order[0] if isinstance(value, Object) else m.unknown()


@model("builtins.getattr")
def _get_attribute(m: Machine, owner: Value, name: Value, default: Value = MISSING) -> Value:
    if not isinstance(name, str):
        return m.unknown()
    if default is MISSING or not isinstance(owner, Object):
        return objects.attribute(m, owner, name)
    return join(
        m, [default if option is MISSING else option for option in options_of(objects.find(m, owner, name))]
    )


@model("builtins.hasattr")
def _has_attribute(m: Machine, owner: Value, name: Value) -> Value:
    if not (isinstance(owner, Object) and isinstance(name, str)):
        return m.unknown("boolean")
    options = options_of(objects.find(m, owner, name))
    is_sure = name in owner.slots or not any(isinstance(option, Unknown | Native) for option in options)
    return join(m, [option is not MISSING for option in options]) if is_sure else m.unknown("boolean")


@model("builtins.setattr", "builtins.object.__setattr__")
def _set_attribute(m: Machine, owner: Value, name: Value, value: Value) -> Value:
    if isinstance(name, str):
        objects.set_attribute(m, owner, name, value)
    elif isinstance(owner, Unknown):  # It may be any part of any model.
        m.write(m.clobbered, EPOCH, True)
    else:
        objects.escape(m, owner)
    return None


@model("builtins.isinstance")
def _is_instance(m: Machine, value: Value, kinds: Value) -> Value:
    while isinstance(kinds, Applied) and kinds.origin == "typing.Union":
        kinds = kinds.arguments
    each_kind = kinds if is_tuple(kinds) else (kinds,)
    answers = []
    for option in options_of(value):
        found = [_is_of(m, option, kind) for kind in each_kind]
        answers.append(True if any(found) else m.unknown("boolean") if None in found else False)
    return join(m, answers)


def _is_of(m: Machine, value: Value, kind: Value) -> bool | None:
    name = kind.name.removeprefix("builtins.") if isinstance(kind, External) else ""
    if isinstance(value, Object):
        if kind in value.order or name == "shapetape.nn.Module":
            return (
                True
                if kind in value.order or any(m.library.is_layer(getattr(b, "name", "")) for b in value.order)
                else None
            )
        is_closed = all(isinstance(base, Class) or base.name.startswith("shapetape.") for base in value.order)
        return (
            False
            if isinstance(kind, Class) or (is_closed and (name in _BUILT_IN or m.library.is_layer(name)))
            else None
        )
    if isinstance(value, Tensor):
        if name == "shapetape.Tensor" and value.library == "shapetape":
            return True
        return False if name in _BUILT_IN or isinstance(kind, Class) else None
    if isinstance(value, Unknown) and value.kind == "integer" and name in ("tuple", "list", "str"):
        return False
    if isinstance(value, CONSTANTS) or is_tuple(value) or isinstance(value, Dict):
        actual = dict if isinstance(value, Dict) else type(value)
        # `Sequence` is known as `list`, so a tuple may be one.
        if name in _BUILT_IN and not (name == "list" and actual in (tuple, str, range)):
            return issubclass(actual, getattr(builtins, name))
        return False if isinstance(kind, Class) or name == "shapetape.Tensor" else None
    return (
        False
        if isinstance(value, List | Sizes) and name in ("int", "float", "str", "dict", "shapetape.Tensor")
        else None
    )
