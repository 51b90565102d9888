"""Tensors as mypy types, and back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import reduce

from mypy.maptype import map_instance_to_supertype
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    TupleType,
    Type,
    TypeVarId,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shapetape._shapes.sizes import Shape
from shapetape._shapes.stars import ANY_AXES, star_of, star_position
from shapetape._shapes.table.outcomes import common
from shapetape.mypy_plugin._sizes import Lookup, anything, is_integer, size_of, size_type

TENSOR = "shapetape._tensor.types.base.Tensor"
MODULE = "shapetape.nn._module.Module"
RANKS = "shapetape._tensor.types.ranks"
UNRANKED = f"{RANKS}.TensorOfUnknownRank"
NONE_TAPE = "shapetape._autodiff.tape.NoneTape"
OWNED_TAPE = "shapetape._autodiff.tape.OwnedTape"
KINDS = {name: f"shapetape._tensor.types.kinds.{name.title()}" for name in ("boolean", "integer", "real")}
_NUMBER_CLASSES = {
    "boolean": ("builtins.bool", "numpy.bool"),
    "integer": ("builtins.int", "numpy.integer"),
    "real": ("builtins.float", "numpy.floating"),
}
_EITHER = ("shapetape._autodiff.tape.Tape", "shapetape._tensor.types.kinds.ObjectKind")


@dataclass(frozen=True)
class Described:
    """What a type says of a tensor. The shape is `None` if not even the rank is known.

    Then `starred` may still tell some axes, as it does for `TensorND[tuple[*Lead, D]]`.
    """

    shape: Shape | None
    tape: Type
    kind: Type
    starred: Shape | None = None


def class_name(typ: Type) -> str | None:
    """The full name of the class, if this is an instance type."""
    typ = get_proper_type(typ)
    return typ.type.fullname if isinstance(typ, Instance) else None


def kind_name(kind: Type) -> str | None:
    """One of `KINDS`, if the kind is known."""
    return next((name for name, fullname in KINDS.items() if class_name(kind) == fullname), None)


def number_kind(typ: Type) -> str | None:
    """One of `KINDS`, if this is the type of one of Python's or NumPy's numbers."""
    typ = get_proper_type(typ)
    if isinstance(typ, LiteralType):
        typ = typ.fallback
    if not isinstance(typ, Instance):
        return "integer" if is_integer(typ) else None
    return next(
        (kind for kind, classes in _NUMBER_CLASSES.items() if any(map(typ.type.has_base, classes))), None
    )


def describe(typ: Type, free: Collection[TypeVarId] = ()) -> Described | None:
    """What is known of a tensor of this type, or `None` if it need not be a tensor."""
    typ = get_proper_type(typ)
    if isinstance(typ, TypeVarType):
        return describe(typ.upper_bound, free)
    if isinstance(typ, UnionType):
        items = [unknown_tensor() if is_any(item) else describe(item, free) for item in typ.items]
        known = [item for item in items if item]
        return reduce(either, known) if known and len(known) == len(items) else None
    if not isinstance(typ, Instance) or not typ.type.has_base(TENSOR):
        return None
    info = next((base for base in typ.type.mro if base.module_name == RANKS and base.type_vars), None)
    if (
        info is None
        or typ.type.fullname == f"{RANKS}.UnrankedTensor"
        or len(args := map_instance_to_supertype(typ, info).args) < 2
    ):
        return unknown_tensor()
    *sizes, tape, kind = map(_meant, args)
    if info.name == "TensorND":
        listed = get_proper_type(sizes[0])
        if not isinstance(listed, TupleType):
            return Described(None, tape, kind)
        if any(isinstance(item, UnpackType) for item in listed.items):
            return Described(None, tape, kind, tuple(size_of(size, free) for size in listed.items))
        sizes = listed.items
    shape = None if info.fullname == UNRANKED else tuple(size_of(size, free) for size in sizes)
    return Described(shape, tape, kind)


def _meant(argument: Type) -> Type:
    """Older versions of mypy leave our own variables in a type written as a value, in place of defaults."""
    if isinstance(argument, TypeVarType) and argument.fullname.startswith(f"{RANKS}."):
        return argument.default
    return anything() if class_name(argument) in _EITHER else argument


def unknown_tensor() -> Described:
    """A tensor of which nothing is known."""
    return Described(None, anything(), anything())


def ignores_tape(declared: Described) -> bool:
    """Whether this is a mask or indices written without a tape. No gradient reaches them, so any will do."""
    return class_name(declared.tape) == NONE_TAPE and kind_name(declared.kind) in ("boolean", "integer")


def is_any(typ: Type) -> bool:
    """Whether this is `Any`."""
    return isinstance(get_proper_type(typ), AnyType)


def either(a: Described, b: Described) -> Described:
    """What holds for both tensors."""
    same_rank = a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape)
    return Described(
        common(a.shape, b.shape) if same_rank else None,
        a.tape if a.tape == b.tape else anything(),
        a.kind if a.kind == b.kind else anything(),
    )


def tensor_type(tensor: Described, lookup: Lookup) -> Instance:
    """The type of a tensor, whose shape may have a star."""
    star = None if tensor.shape is None else star_position(tensor.shape)
    if tensor.shape is None or (star is not None and star_of(tensor.shape[star]) == ANY_AXES):
        return Instance(lookup(UNRANKED), [tensor.tape, tensor.kind])
    sizes = [size_type(size, lookup) for size in tensor.shape]
    if len(sizes) > 4 or star is not None:
        return Instance(lookup(f"{RANKS}.TensorND"), [tuple_type(sizes, lookup), tensor.tape, tensor.kind])
    return Instance(lookup(f"{RANKS}.Tensor{len(sizes)}D"), [*sizes, tensor.tape, tensor.kind])


def tuple_type(items: Iterable[Type], lookup: Lookup) -> TupleType:
    """The type of a plain tuple."""
    return TupleType(list(items), Instance(lookup("builtins.tuple"), [anything()]))


def merged_tape(tapes: Iterable[Type], lookup: Lookup) -> Type:
    """The tape of a result: there is one if any operand has one."""
    taped = list(dict.fromkeys(get_proper_type(tape) for tape in tapes if class_name(tape) != NONE_TAPE))
    if any(class_name(tape) == OWNED_TAPE for tape in taped):
        return Instance(lookup(OWNED_TAPE), [])
    if len(taped) > 1:
        return anything()
    return taped[0] if taped else Instance(lookup(NONE_TAPE), [])
