"""Defining classes and making instances."""

import ast
from collections.abc import Sequence
from functools import cache

from shapetape._shapes.dim import Dim
from shapetape.mypy_plugin._interpreter import calls, expressions, objects, statements
from shapetape.mypy_plugin._interpreter.machine import Frame, Machine
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    Applied,
    Arguments,
    Class,
    External,
    Field,
    Function,
    Object,
    Scope,
    Super,
    TypeVariable,
    Value,
)

# Bases that give an instance nothing, and those that give it a constructor from its annotations.
_EMPTY = ("builtins.object", "typing.Generic", "typing.Protocol", "abc.ABC")
_RECORDS = ("typing.NamedTuple", "pydantic.BaseModel")


@cache
def named_axis(name: str, module: str) -> type[Dim]:
    """A class like the program's subclass of `Dim`, so that the rules treat it as they do at run time."""
    return type(name, (Dim,), {"__module__": module, "__slots__": ()})


def define(m: Machine, node: ast.ClassDef) -> Value:
    """The class that a `class` statement makes."""
    outer = m.frame.scope
    written = [expressions.evaluate(m, base) for base in node.bases]
    if any(_is_axis(base) for base in written):
        return named_axis(node.name, outer.source.name)
    made = Class(m.next_serial(), node, calls.with_type_parameters(m, node, outer))
    if made.scope is not outer:
        made.variables += made.scope.slots.values()
    bases = []
    for base in written:
        if isinstance(base, Applied):
            made.variables += [part for part in base.arguments if isinstance(part, TypeVariable)]
            base = External(base.origin)
        if not (isinstance(base, External) and base.name in _EMPTY):
            bases.append(base if isinstance(base, Class | External) else External("?"))
    made.order += _linearised(bases)
    body = Scope(m.next_serial(), outer.source, made.scope)
    body.slots = made.slots
    is_top = m.frame.function is None
    m.frames.append(Frame(body, m.mark(), owner=made))
    count = len(m.defined)
    try:
        statements.execute(m, node.body)
    finally:
        m.frames.pop()
        if not is_top:
            del m.defined[count:]
    if objects.is_enum(made):
        for name, value in list(made.slots.items()):
            if not name.startswith("_") and not hasattr(value, "node"):
                member = Object(m.next_serial(), made.order)
                member.slots.update(name=name, value=value)
                m.write(made.slots, name, member)
    if any(isinstance(base, External) and base.name in _RECORDS for base in made.order):
        make_record(m, made)
    if isinstance(hook := objects.own_member(Super(made.order[1:], made), "__init_subclass__"), Function):
        keywords = {k.arg: expressions.evaluate(m, k.value) for k in node.keywords if k.arg}
        calls.call(m, hook, Arguments((made,), keywords))
    return calls.decorated(m, node, made)


def make_record(m: Machine, cls: Class) -> Class:
    """Give a class the constructor of a dataclass."""
    cls.fields = {}
    for base in reversed(cls.order[1:]):
        cls.fields |= getattr(base, "fields", None) or {}
    for node in cls.node.body:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            if "ClassVar" in (text := ast.unparse(node.annotation)) or "KW_ONLY" in text:
                continue
            default = cls.slots.get(node.target.id, MISSING)
            field = default if isinstance(default, Field) else Field(node.annotation, cls.scope, default)
            cls.fields[node.target.id] = field._replace(annotation=node.annotation, scope=cls.scope)
            m.write(cls.slots, node.target.id, field.default)
    return cls


def constructor(cls: Class) -> Value:
    """What makes an instance: an `__init__`, the class whose fields do, a library's class, or `MISSING`."""
    for base in cls.order:
        if isinstance(base, External):
            return base
        if "__init__" in base.slots:
            return base.slots["__init__"]
        if base.fields is not None:
            return base
    return MISSING


def instantiate(m: Machine, cls: Class, arguments: Arguments) -> Value:
    """A new instance."""
    own = [base for base in cls.order if isinstance(base, Class)]
    is_magic = any({"__new__", "__setattr__", "__getattribute__"} & base.slots.keys() for base in own)
    if is_magic or objects.is_enum(cls):
        return calls.unknown_call(m, arguments)
    instance = Object(m.next_serial(), cls.order, m.frame.node)
    maker = constructor(cls)
    if isinstance(maker, Class):
        return _record(m, instance, maker, arguments)
    if maker is not MISSING:
        calls.call_method(m, instance, "__init__", arguments)
    return instance


def _record(m: Machine, instance: Object, cls: Class, arguments: Arguments) -> Value:
    fields = cls.fields or {}
    given = dict(zip((name for name, field in fields.items() if field.init), arguments.positional))
    given |= arguments.keywords
    for name, field in fields.items():
        if name in given:
            value = given[name]
        elif arguments.open or arguments.rest is not None:
            value = m.unknown(label=name)
        else:
            value = field.default if field.factory is MISSING else calls.apply(m, field.factory)
        instance.slots[name] = m.unknown(label=name) if value is MISSING else value
    bases = [base.name for base in cls.order if isinstance(base, External)]
    if "typing.NamedTuple" in bases:
        instance.slots[ITEMS] = tuple(instance.slots.values())
    if "pydantic.BaseModel" in bases and any(isinstance(node, ast.FunctionDef) for node in cls.node.body):
        objects.escape(m, instance)  # Its validators may change any field.
    if objects.own_member(instance, "__post_init__") is not MISSING:
        calls.call_method(m, instance, "__post_init__", Arguments())
    return instance


def _is_axis(base: Value) -> bool:
    return isinstance(base, type) or (isinstance(base, External) and base.name == "shapetape.Dim")


def _linearised(bases: Sequence[Value]) -> list[Value]:
    """The bases in the order of lookup: depth first, and a class that several share after them all."""
    found = [ancestor for base in bases for ancestor in (base.order if isinstance(base, Class) else [base])]
    return list(dict.fromkeys(reversed(found)))[::-1]
