"""Searching and rewriting types. mypy's own visitors are compiled, so a plugin cannot subclass them."""

from collections.abc import Callable, Iterator, Sequence

from mypy.types import (
    CallableType,
    Instance,
    Overloaded,
    TupleType,
    Type,
    TypeAliasType,
    TypedDictType,
    UnionType,
    get_proper_type,
)

from shapetape.mypy_plugin._sizes import (
    ARITHMETIC,
    Lookup,
    anything,
    is_plain_int,
    is_size_variable,
    size_of,
    size_type,
)
from shapetape.mypy_plugin._tensors import MODULE, RANKS, TENSOR, class_name, describe, tensor_type

_ANY_RANK = f"{RANKS}.TensorND"


def parts(typ: Type) -> Iterator[Type]:
    """A type and all the types within it."""
    if isinstance(typ, TypeAliasType) and (typ.alias is None or typ.is_recursive):
        return
    typ = get_proper_type(typ)
    yield typ
    for child in _children(typ):
        yield from parts(child)


def rewrite(typ: Type, change: Callable[[Type], Type | None]) -> Type:
    """`typ` with the outermost parts replaced for which `change` gives something. The same object if none."""
    if isinstance(typ, TypeAliasType) and (typ.alias is None or typ.is_recursive):
        return typ
    proper = get_proper_type(typ)
    if (changed := change(proper)) is not None:
        return changed
    old = _children(proper)
    new = [rewrite(child, change) for child in old]
    if all(a is b for a, b in zip(old, new)):
        return typ
    if isinstance(proper, Instance):
        return proper.copy_modified(args=new)
    if isinstance(proper, TupleType):
        fallback = proper.partial_fallback
        fallback = fallback.copy_modified(args=[rewrite(arg, change) for arg in fallback.args])
        return proper.copy_modified(items=new, fallback=fallback)
    if isinstance(proper, CallableType):
        return proper.copy_modified(arg_types=new[:-1], ret_type=new[-1])
    if isinstance(proper, TypedDictType):
        return proper.copy_modified(item_types=new)
    if isinstance(proper, UnionType):
        return UnionType.make_union(new, proper.line, proper.column)
    return typ


def is_tensor(typ: Type) -> bool:
    """Whether this is an instance of a tensor class."""
    typ = get_proper_type(typ)
    return isinstance(typ, Instance) and typ.type.has_base(TENSOR)


def mentions_tensor(typ: Type) -> bool:
    """Whether a tensor class appears anywhere in a type."""
    return any(map(is_tensor, parts(typ)))


def is_loose_collection(typ: Instance) -> bool:
    """Whether this is a list or a dict of any tensors or any layers, or of such collections."""
    if typ.type.fullname not in ("builtins.list", "builtins.dict") or not typ.args:
        return False
    item = get_proper_type(typ.args[-1])
    if isinstance(item, TupleType | UnionType):
        return any(class_name(part) in (TENSOR, MODULE) for part in parts(item))
    return class_name(item) in (TENSOR, MODULE) or (isinstance(item, Instance) and is_loose_collection(item))


def mentions_sizes(typ: Type) -> bool:
    """Whether a tensor, or another class that is generic in a size, appears anywhere in a type."""
    return any(
        isinstance(part := get_proper_type(item), Instance)
        and (
            is_tensor(part)
            or is_loose_collection(part)
            or any(map(is_size_variable, part.type.defn.type_vars))
        )
        for item in parts(typ)
    )


def normalized(typ: Type, lookup: Lookup) -> Type:
    """`typ` with its arithmetic in canonical form, and `Any` for a plain `int` that stands for a size."""

    def change(part: Type) -> Type | None:
        part = get_proper_type(part)
        if not isinstance(part, Instance):
            return None
        if part.type.fullname in ARITHMETIC:
            return size_type(size_of(part), lookup)
        if part.type.fullname == _ANY_RANK and (tensor := describe(part)) and tensor.shape is not None:
            return tensor_type(tensor, lookup)  # `*Lead` may have turned out short enough for `Tensor2D`.
        variables = part.type.defn.type_vars
        plain = [is_plain_int(arg) and is_size_variable(v) for arg, v in zip(part.args, variables)]
        if not any(plain) or len(part.args) != len(variables):
            return None
        args = [anything() if is_plain else rewrite(arg, change) for arg, is_plain in zip(part.args, plain)]
        return part.copy_modified(args=args)

    return rewrite(typ, change)


def _children(typ: Type) -> Sequence[Type]:
    typ = get_proper_type(typ)
    if isinstance(typ, Instance):
        return typ.args
    if isinstance(typ, TupleType | UnionType | Overloaded):
        return typ.items
    if isinstance(typ, CallableType):
        return [*typ.arg_types, typ.ret_type]
    if isinstance(typ, TypedDictType):
        return list(typ.items.values())
    return ()
