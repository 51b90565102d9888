"""The attributes of users' models: buffers, placeholders, optional layers, and parts that are replaced."""

from collections.abc import Iterator
from functools import partial, reduce

from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.erasetype import erase_typevars
from mypy.nodes import (
    ARG_POS,
    AssignmentStmt,
    Block,
    CallExpr,
    ClassDef,
    Decorator,
    Expression,
    ExpressionStmt,
    FuncDef,
    MemberExpr,
    NameExpr,
    OperatorAssignmentStmt,
    OpExpr,
    StrExpr,
    TypeInfo,
    Var,
)
from mypy.plugin import AttributeContext, ClassDefContext, MethodSigContext
from mypy.server.subexpr import get_subexpressions
from mypy.subtypes import is_subtype
from mypy.typeops import bind_self
from mypy.types import CallableType, Instance, NoneType, PartialType, Type, UnionType, get_proper_type

from shapetape.mypy_plugin._expressions import imports_shapetape
from shapetape.mypy_plugin._layers import NN
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._statements import assignments_in, blocks_of, current_statements, statements_in
from shapetape.mypy_plugin._tensors import (
    MODULE,
    UNRANKED,
    Described,
    class_name,
    describe,
    is_any,
    number_kind,
    tensor_type,
)
from shapetape.mypy_plugin._walking import is_tensor, mentions_sizes, parts, rewrite
from shapetape.mypy_plugin._widening import (
    UNKNOWN_LAYER,
    attribute_variable,
    changes_so_far,
    holds_parts,
    is_declared,
    is_layer,
    members_of,
    note_rebuilt,
    retype,
    widened,
)

IDENTITY = "shapetape.nn._activations.Identity"
_METADATA = "shapetape"


def prepare_model(context: ClassDefContext) -> None:
    """Read a model's methods before mypy does, for the attributes that they make and change."""
    methods = list(_methods(context.cls))
    for method in methods:
        _assign_buffers(method.body)
    changed = {name for method in methods if method.name != "__init__" for name in _attributes_set(method)}
    calls = (node for method in methods for node in get_subexpressions(method) if isinstance(node, CallExpr))
    facts = {"changed": sorted(changed), "dynamic": any(map(_sets_unknown_name, calls))}
    context.cls.info.metadata.setdefault(_METADATA, {}).update(facts)


def has_dynamic_attributes(info: TypeInfo) -> bool:
    """Whether a model sets attributes by names that it computes."""
    return any(base.metadata.get(_METADATA, {}).get("dynamic") for base in info.mro)


def may_change(info: TypeInfo, name: str) -> bool:
    """Whether this is an attribute without an annotation that holds, or may come to hold, a model's part."""
    node = info.names[name].node if name in info.names else None
    if not isinstance(node, Var) or is_declared(node) or info.fullname.startswith("shapetape."):
        return False
    if node.type is None or info.has_base(MODULE) or holds_parts(node.type):
        return node.type is not None
    checker = checker_state.type_checker
    is_own = (
        isinstance(checker, TypeChecker)
        and checker.tree.fullname == info.module_name
        and imports_shapetape(checker.tree)
    )
    return is_own and (isinstance(get_proper_type(node.type), NoneType) or number_kind(node.type) is not None)


def attribute_type(site: Site, context: AttributeContext, typ: Type) -> Type:
    """The type of such an attribute, to which mypy has given the type `typ`."""
    node = site.node
    variable = attribute_variable(site, node) if isinstance(node, MemberExpr) else None
    if variable is None or not isinstance(node, MemberExpr) or isinstance(variable.type, PartialType):
        return typ
    if is_declared(variable):
        return _replace_weight(site, node, context.type, typ) if context.is_lvalue else typ
    if is_layer(context.type):
        typ = rewrite(_without_objects(typ), partial(_one_layer, site))
    if variable.name in variable.info.metadata.get(_METADATA, {}).get("changed", ()):
        typ = _without_placeholder(site, typ)
    if change := changes_so_far(site).attributes.get(variable):
        typ = widened(site, typ, change)
    return _assign(site, node, typ) if context.is_lvalue else typ


def of_rebuilt_model(site: Site, op: str, signature: CallableType) -> CallableType:
    """The signature of a method of a model that had a layer replaced: its shapes no longer hold."""

    def forget(part: Type) -> Type | None:
        tensor = describe(part) if is_tensor(part) else None
        return tensor_type(Described(None, anything(), tensor.kind), site.lookup) if tensor else None

    if mentions_sizes(signature.ret_type):
        site.note_unknown(f"{op}: the result has an unknown rank, since a layer was replaced")
    return signature.copy_modified(
        arg_types=[anything() if mentions_sizes(typ) else typ for typ in signature.arg_types],
        ret_type=erase_typevars(rewrite(signature.ret_type, forget)),
    )


def compiled_method(site: Site, call: MethodSigContext) -> CallableType:
    """The signature of `Compiled.__get__`, by which a compiled method keeps its own, less `self`."""
    signature, compiled = call.default_signature, get_proper_type(call.type)
    method = get_proper_type(compiled.args[0]) if isinstance(compiled, Instance) else None
    owner = site.infer(call.args[0][0]) if call.args[0] else NoneType()
    if not isinstance(method, CallableType) or isinstance(get_proper_type(owner), NoneType):
        return signature
    assert isinstance(compiled, Instance)
    return signature.copy_modified(ret_type=compiled.copy_modified(args=[bind_self(method, owner)]))


def is_optional_layer(site: Site) -> bool:
    """Whether the layer that is called here is one of several, as a projection or `Identity` is."""
    callee = site.node.callee if isinstance(site.node, CallExpr) else None
    if callee is None or not site.checker.has_type(callee):
        return False
    return sum(map(is_layer, members_of(site.checker.lookup_type(callee)))) > 1


def _assign(site: Site, target: MemberExpr, old: Type) -> Type:
    """Make room in an attribute's type for the value that it is being given."""
    value = _value_for(site, target)
    given = site.infer(value) if value else anything()
    if not (holds_parts(old) or holds_parts(given)):
        return old
    new = anything() if isinstance(get_proper_type(old), NoneType) else widened(site, old, given)
    if new != old:
        retype(site, target, old, new)
    if any(map(is_layer, members_of(old))) and given not in members_of(old):
        note_rebuilt(site, target)
    # No value is a subtype of the types that stand for "unknown", though they are of every type.
    is_unknown = any(class_name(part) in (UNRANKED, UNKNOWN_LAYER) for part in parts(new))
    return anything() if is_unknown else new


def _replace_weight(site: Site, target: MemberExpr, layer: Type, declared: Type) -> Type:
    """A new `Parameter` may resize one of our layers, as pruning does. A weight that is tied must fit."""
    value, layer = _value_for(site, target), get_proper_type(layer)
    if value is None or not (isinstance(layer, Instance) and is_layer(layer) and is_tensor(declared)):
        return declared
    given = get_proper_type(site.infer(value))
    is_new = isinstance(value, CallExpr) and getattr(value.callee, "name", None) == "Parameter"
    if not layer.type.fullname.startswith(NN) or not (is_new or isinstance(given, NoneType)):
        return declared
    if is_new and not is_subtype(given, declared):
        retype(site, target.expr, layer, site.instance(layer.type.fullname))
        note_rebuilt(site, target.expr)
    return anything()


def _value_for(site: Site, target: MemberExpr) -> Expression | None:
    for statement in current_statements(site.checker):
        if isinstance(statement, OperatorAssignmentStmt) and statement.lvalue is target:
            return OpExpr(statement.op, target, statement.rvalue)
        for assigned, value in assignments_in([statement]):
            if assigned is target:
                return value
    return None


def _without_placeholder(site: Site, typ: Type) -> Type:
    """The type of an attribute that some method sets, if the constructor only reserved its place."""
    tensor = describe(typ)
    if tensor and any(type(size) is int and size == 0 for size in tensor.shape or ()):
        return site.instance(UNRANKED)
    if class_name(typ) == IDENTITY:
        return site.instance(UNKNOWN_LAYER)
    is_none = all(
        isinstance(get_proper_type(member), NoneType) or is_any(member) for member in members_of(typ)
    )
    return anything() if is_none else typ


def _one_layer(site: Site, typ: Type) -> Type | None:
    """One type for a choice of layers. mypy would hold a call to each, though the setting may choose both."""
    members = members_of(typ)
    layers = [member for member in members if is_layer(member)]
    if len(members) == 1:
        return typ if layers else None
    if sum(class_name(layer) != IDENTITY for layer in layers) < 2:
        return None
    return UnionType.make_union(
        [reduce(partial(widened, site), layers), *(m for m in members if m not in layers)]
    )


def _without_objects(typ: Type) -> Type:
    """A dict of layers and lists of them is a `dict[str, object]` to mypy, with which nothing can be done."""
    typ = get_proper_type(typ)
    if isinstance(typ, Instance) and typ.args and class_name(typ.args[-1]) == "builtins.object":
        return typ.copy_modified(args=[*typ.args[:-1], anything()])
    return typ


def _methods(model: ClassDef) -> Iterator[FuncDef]:
    for statement in statements_in(model.defs.body):
        method = statement.func if isinstance(statement, Decorator) else statement
        if isinstance(method, FuncDef):
            yield method


def _attributes_set(method: FuncDef) -> Iterator[str]:
    for target, _ in assignments_in(statements_in(method.body.body)):
        if isinstance(target, MemberExpr) and _is_self(target.expr):
            yield target.name


def _sets_unknown_name(call: CallExpr) -> bool:
    callee, first = call.callee, call.args[0] if call.args else None
    if isinstance(callee, MemberExpr):
        if callee.name == "update":
            return getattr(callee.expr, "name", None) == "__dict__"
        return callee.name == "register_buffer" and not isinstance(first, StrExpr)
    return isinstance(callee, NameExpr) and callee.name == "setattr"


def _is_self(expression: Expression) -> bool:
    return isinstance(expression, NameExpr) and expression.name == "self"


def _assign_buffers(block: Block) -> None:
    """Let mypy read `self.register_buffer("mask", x)` as `self.mask = x`, and the call on `self.mask`."""
    for statement in list(block.body):
        for inner in blocks_of(statement):
            _assign_buffers(inner)
        call = statement.expr if isinstance(statement, ExpressionStmt) else None
        if not (isinstance(call, CallExpr) and isinstance(callee := call.callee, MemberExpr)):
            continue
        if callee.name != "register_buffer" or not _is_self(callee.expr) or call.arg_kinds[:1] != [ARG_POS]:
            continue
        name, position = call.args[0], call.arg_names.index("tensor") if "tensor" in call.arg_names else 1
        if not isinstance(name, StrExpr) or position >= len(call.args):
            continue
        value = call.args[position]
        if isinstance(value, MemberExpr) and value.name == name.value and _is_self(value.expr):
            continue  # Done in an earlier pass.
        target, call.args[position] = (_attribute_at(name) for _ in range(2))
        assignment = AssignmentStmt([target], value)
        assignment.set_line(statement)
        block.body.insert(block.body.index(statement), assignment)


def _attribute_at(name: StrExpr) -> MemberExpr:
    attribute = MemberExpr(NameExpr("self"), name.value)
    for node in (attribute, attribute.expr):
        node.set_line(name)
    return attribute
