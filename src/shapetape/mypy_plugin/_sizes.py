"""Sizes as mypy types, and back.

Arithmetic is kept in one canonical spelling, so that mypy's own comparison of types sees equal sizes as
equal, and nothing but ordinary types reaches its cache.
"""

import operator
from collections.abc import Callable, Collection
from functools import lru_cache, reduce
from typing import TypeAlias

from mypy.nodes import NameExpr, TypeInfo
from mypy.plugin import ClassDefContext
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    Type,
    TypeOfAny,
    TypeVarId,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shapetape._shapes.algebra import (
    UNKNOWN,
    Atom,
    Extent,
    Extremum,
    Monomial,
    Symbol,
    bounded,
    from_atom,
    maximum,
    minimum,
    terms_of,
)
from shapetape._shapes.stars import ANY_AXES

Lookup: TypeAlias = Callable[[str], TypeInfo]

ARITHMETIC_MODULE = "shapetape._shapes.arithmetic"
ARITHMETIC: dict[str, Callable[[Extent, Extent], Extent]] = {
    f"{ARITHMETIC_MODULE}.Add": operator.add,
    f"{ARITHMETIC_MODULE}.Sub": operator.sub,
    f"{ARITHMETIC_MODULE}.Mul": operator.mul,
    f"{ARITHMETIC_MODULE}.Div": lambda a, b: UNKNOWN if isinstance(b, int) and b == 0 else a // b,
    f"{ARITHMETIC_MODULE}.Min": minimum,
    f"{ARITHMETIC_MODULE}.Max": maximum,
}
DIM = "shapetape._shapes.dim.Dim"
_VAGUE = ("builtins.int", DIM, f"{ARITHMETIC_MODULE}.Arithmetic")


def anything() -> AnyType:
    """The type of what is left to the run time."""
    return AnyType(TypeOfAny.special_form)


def is_integer(typ: Type) -> bool:
    """Whether every value of this type is an `int`, and none a `bool`."""
    typ = get_proper_type(typ)
    if isinstance(typ, UnionType):
        return bool(typ.items) and all(map(is_integer, typ.items))
    if isinstance(typ, TypeVarType):
        return is_integer(typ.upper_bound)
    if isinstance(typ, LiteralType):
        typ = typ.fallback
    if not isinstance(typ, Instance):
        return False
    return typ.type.has_base("builtins.int") and typ.type.fullname != "builtins.bool" and not typ.type.is_enum


def is_size_variable(typ: Type) -> bool:
    """Whether this is a type variable that stands for a size."""
    return isinstance(typ, TypeVarType) and is_integer(typ)


def is_plain_int(typ: Type) -> bool:
    """Whether this is `int`, or another type that says nothing about which size it is."""
    typ = get_proper_type(typ)
    return isinstance(typ, UnionType) or (isinstance(typ, Instance) and typ.type.fullname in _VAGUE)


def is_varying(typ: object) -> bool:
    """Whether this is the type of a named axis that was declared with `varying=True`."""
    if not isinstance(typ, Instance):
        return False
    said = (base.metadata.get("shapetape", {}).get("varying") for base in typ.type.mro)
    return next((varying for varying in said if varying is not None), False) is True


def note_varying(context: ClassDefContext) -> None:
    """Keep a named axis's `varying` where mypy's cache does."""
    if isinstance(value := context.cls.keywords.get("varying"), NameExpr):
        context.cls.info.metadata.setdefault("shapetape", {})["varying"] = value.name == "True"


def star_symbol(unpacked: UnpackType, free: Collection[TypeVarId] = ()) -> Symbol:
    """The star of `*Lead`, or that of `*tuple[int, ...]`, which is the same as no other."""
    variable = unpacked.type
    if not isinstance(variable, TypeVarTupleType):
        return ANY_AXES
    key = f"*{variable.name}:{variable.id.namespace}:{variable.id.raw_id}:{variable.id in free}"
    return Symbol(key, f"*{variable.name.rpartition('.')[2]}", origin=unpacked, starred=True)


def symbol_of(variable: TypeVarType, free: bool = False) -> Symbol:
    """The symbol of a generic size. A free one stays apart from the same variable in a recursive call."""
    key = f"{variable.name}:{variable.id.namespace}:{variable.id.raw_id}:{variable.id.meta_level}:{free}"
    return Symbol(key, variable.name.rpartition(".")[2], generic=True, origin=variable)


def size_of(typ: Type, free: Collection[TypeVarId] = ()) -> Extent:
    """The size that a type stands for."""
    typ = get_proper_type(typ)
    if isinstance(typ, Instance) and typ.last_known_value:
        typ = typ.last_known_value
    if isinstance(typ, UnpackType):
        return from_atom(star_symbol(typ, free))
    if isinstance(typ, LiteralType):
        return typ.value if type(typ.value) is int else UNKNOWN
    if isinstance(typ, TypeVarType):
        return from_atom(symbol_of(typ, typ.id in free))
    if not isinstance(typ, Instance) or typ.type.fullname.startswith(("builtins.", "numpy.")):
        return UNKNOWN
    if typ.type.fullname in ARITHMETIC:
        return _evaluated(id(typ), typ, tuple(free)) if len(typ.args) == 2 else UNKNOWN
    if typ.type.is_enum or typ.type.fullname in _VAGUE:
        return UNKNOWN
    return from_atom(Symbol(f"{typ.type.name}:{typ.type.fullname}", typ.type.name, origin=typ))


@lru_cache(512)
def _evaluated(identity: int, typ: Instance, free: tuple[TypeVarId, ...]) -> Extent:
    """Each hook reads a type several times. An equal one will not do: its symbols have other origins."""
    return ARITHMETIC[typ.type.fullname](*(size_of(side, free) for side in typ.args))


def size_type(size: Extent, lookup: Lookup) -> Type:
    """The canonical type of a size."""

    def literal(value: int) -> Type:
        return LiteralType(value, Instance(lookup("builtins.int"), []))

    def apply(name: str, left: Type, right: Type) -> Type:
        return Instance(lookup(f"{ARITHMETIC_MODULE}.{name}"), [left, right])

    def atom_type(atom: Atom) -> Type:
        if isinstance(atom, Symbol):
            assert isinstance(atom.origin, Type)
            return atom.origin
        if isinstance(atom, Extremum):
            return apply(atom.name.title(), size_type(atom.left, lookup), size_type(atom.right, lookup))
        return apply("Div", size_type(atom.numerator, lookup), size_type(atom.denominator, lookup))

    def term(monomial: Monomial, factor: int) -> Type:
        factors = [literal(factor)] * (factor != 1 or not monomial) + list(map(atom_type, monomial))
        return reduce(lambda left, right: apply("Mul", left, right), factors)

    if bounded(size) is UNKNOWN:
        return anything()
    if isinstance(size, int):
        return literal(int(size))
    first, *rest = sorted(terms_of(size).items(), key=lambda item: item[1] < 0)
    total = term(*first)
    for monomial, factor in rest:
        total = apply("Add" if factor > 0 else "Sub", total, term(monomial, abs(factor)))
    return total
