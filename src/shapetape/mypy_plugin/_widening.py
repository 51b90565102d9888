"""Variables whose value changes after mypy has inferred their type from the first one.

A list gains a layer of other sizes, an attribute gets a new head, a total that began as 0 gains a tensor.
Each is correct code, so the type is widened to what all the values have in common. A declared type never is.
"""

from dataclasses import dataclass, field
from functools import reduce

from mypy.checker import TypeChecker
from mypy.literals import literal_hash
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import Expression, IndexExpr, MemberExpr, RefExpr, TypeInfo, Var
from mypy.subtypes import is_proper_subtype
from mypy.types import Instance, NoneType, TupleType, Type, UnionType, get_proper_type

from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything, is_integer
from shapetape.mypy_plugin._tensors import (
    MODULE,
    describe,
    either,
    is_any,
    number_kind,
    tensor_type,
    unknown_tensor,
)
from shapetape.mypy_plugin._walking import is_tensor, parts

UNKNOWN_LAYER = "shapetape.nn._containers.LayerOfUnknownType"


@dataclass
class Changes:
    """What the module that is being checked has done to objects, whose classes may be cached from others."""

    checker: TypeChecker | None = None
    attributes: dict[Var, Type] = field(default_factory=dict)
    # Classes of which an instance had a layer replaced, so that their annotations no longer hold.
    rebuilt: set[TypeInfo] = field(default_factory=set)


_changes: dict[str, Changes] = {}


def changes_so_far(site: Site) -> Changes:
    """The changes that the present check of this module has met."""
    found = _changes.get(site.checker.tree.fullname)
    return found if found and found.checker is site.checker else Changes(site.checker)


def _changes_to_note(site: Site) -> Changes:
    _changes[site.checker.tree.fullname] = changes = changes_so_far(site)
    return changes


def is_layer(typ: Type) -> bool:
    """Whether this is an instance of `Module`."""
    typ = get_proper_type(typ)
    return isinstance(typ, Instance) and typ.type.has_base(MODULE)


def holds_parts(typ: Type) -> bool:
    """Whether a tensor or a layer appears anywhere in a type."""
    return any(is_tensor(part) or is_layer(part) for part in parts(typ))


def members_of(typ: Type) -> list[Type]:
    """The members of a union, or any other type alone."""
    typ = get_proper_type(typ)
    return (
        [member for item in typ.items for member in members_of(item)] if isinstance(typ, UnionType) else [typ]
    )


def item_of(site: Site, collection: Type) -> Type:
    """The type of a collection's items, or of a mapping's values."""
    collection = get_proper_type(collection)
    for base in ("typing.Mapping", "typing.Iterable"):
        if isinstance(collection, Instance) and collection.type.has_base(base):
            return map_instance_to_supertype(collection, site.lookup(base)).args[-1]
    return anything()


def widened(site: Site, old: Type, new: Type) -> Type:
    """A type for values of both types, which claims only what is true of each."""
    if old == new or is_any(old) or is_proper_subtype(new, old):
        return old
    members = [*members_of(old), *members_of(new)]
    values = [member for member in members if not isinstance(get_proper_type(member), NoneType)]
    if not values:
        return old
    joined = reduce(lambda a, b: _joined(site, a, b), values)
    return joined if len(values) == len(members) else UnionType.make_union([joined, NoneType()])


def _joined(site: Site, a: Type, b: Type) -> Type:
    a, b = get_proper_type(a), get_proper_type(b)
    if a == b:
        return a
    if is_tensor(a) or is_tensor(b):
        if not all(describe(side) or is_any(side) or number_kind(side) for side in (a, b)):
            return anything()
        return tensor_type(either(*(describe(side) or unknown_tensor() for side in (a, b))), site.lookup)
    if isinstance(a, TupleType) and isinstance(b, TupleType) and a.length() == b.length():
        return a.copy_modified(items=[widened(site, *pair) for pair in zip(a.items, b.items)])
    if isinstance(a, Instance) and isinstance(b, Instance) and a.type is b.type and not is_integer(a):
        return a.copy_modified(args=[widened(site, *pair) for pair in zip(a.args, b.args)])
    return site.instance(UNKNOWN_LAYER) if is_layer(a) or is_layer(b) else anything()


def attribute_variable(site: Site, expression: MemberExpr) -> Var | None:
    """The variable behind `owner.name`."""
    owner = get_proper_type(site.type_of(expression.expr))
    owner = get_proper_type(getattr(owner, "upper_bound", owner))
    symbol = owner.type.get(expression.name) if isinstance(owner, Instance) else None
    return symbol.node if symbol and isinstance(symbol.node, Var) else None


def is_inferred(site: Site, place: Expression) -> bool:
    """Whether mypy guessed the type of this variable, attribute or item, where the user declared none."""
    if isinstance(place, IndexExpr):
        return is_inferred(site, place.base)
    variable = _variable(site, place)
    return variable is not None and not is_declared(variable)


def is_declared(variable: Var) -> bool:
    """Whether a variable or an attribute has an annotation."""
    return variable.explicit_self_type or not variable.is_inferred


def retype(site: Site, place: Expression, old: Type, new: Type) -> None:
    """From here on, give a variable, an attribute or an item the type `new` where it had `old`."""
    if isinstance(place, IndexExpr):
        holder = get_proper_type(site.type_of(place.base))
        if isinstance(holder, Instance) and holder.args:
            # The last argument is a list's item, a dict's value, and the layers of a `Sequential`.
            item = new if holder.args[-1] == old else anything()
            retype(site, place.base, holder, holder.copy_modified(args=[*holder.args[:-1], item]))
        return
    if (variable := _variable(site, place)) is None or variable.type is None:
        return
    renarrow(site.checker, place, old, new)
    is_own = variable.fullname.startswith(f"{site.checker.tree.fullname}.") or "." not in variable.fullname
    if isinstance(place, MemberExpr) and place.node is None:
        changes = _changes_to_note(site)
        changes.attributes[variable] = widened(site, changes.attributes.get(variable, variable.type), new)
        if variable.info is site.checker.scope.enclosing_class():
            variable.type = changes.attributes[variable]
    elif is_own:
        variable.type = _replaced(variable.type, old, new)
    else:
        site.checker.binder.put(place, new)


def note_rebuilt(site: Site, place: Expression) -> None:
    """Note that a layer was put in this place, so that each model around it may now give other shapes."""
    function = site.checker.scope.current_function()
    building = site.checker.scope.enclosing_class() if function and function.name == "__init__" else None
    while isinstance(place, MemberExpr | IndexExpr):
        variable = _variable(site, place)
        place = place.expr if isinstance(place, MemberExpr) else place.base
        owner = get_proper_type(site.type_of(place))
        # A constructor may do as it likes with its own attributes: the annotations are of its result.
        if isinstance(owner, Instance) and variable and variable.info is not building:
            _changes_to_note(site).rebuilt.add(owner.type)


def is_rebuilt(site: Site, model: Type) -> bool:
    """Whether a model of this class has had a layer replaced."""
    model = get_proper_type(model)
    return isinstance(model, Instance) and model.type in changes_so_far(site).rebuilt


def _variable(site: Site, place: Expression) -> Var | None:
    if isinstance(place, MemberExpr) and (place.node is None or place.def_var):
        return attribute_variable(site, place)
    return place.node if isinstance(place, RefExpr) and isinstance(place.node, Var) else None


def _replaced(typ: Type, old: Type, new: Type) -> Type:
    members = (new if member == get_proper_type(old) else member for member in members_of(typ))
    return UnionType.make_union(list(dict.fromkeys(members)))


def renarrow(checker: TypeChecker, place: Expression, old: Type, new: Type) -> None:
    """Change what mypy remembers of the place on each path that leads here."""
    binder, key = checker.binder, literal_hash(place)
    if key is None:
        return
    for frame in (*binder.frames, *(frame for options in binder.options_on_return for frame in options)):
        if known := frame.types.get(key):
            frame.types[key] = type(known)(_replaced(known.type, old, new), known.from_assignment)
    if declared := binder.declarations.get(key):
        binder.declarations[key] = _replaced(declared, old, new)
    binder.version += 1
