"""The attributes of users' models: buffers, placeholders, optional layers, and parts that are replaced."""

from collections.abc import Iterator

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
from mypy.typeops import bind_self
from mypy.types import CallableType, Instance, NoneType, PartialType, Type, get_proper_type

from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._statements import assignments_in, blocks_of, current_statements, statements_in
from shapetape.mypy_plugin._tensors import UNRANKED, Described, class_name, describe, tensor_type
from shapetape.mypy_plugin._walking import is_tensor, mentions_sizes, parts, rewrite
from shapetape.mypy_plugin._widening import (
    MODULE,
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
    context.cls.info.metadata.setdefault(_METADATA, {})["changed"] = sorted(changed)


def may_change(info: TypeInfo, name: str) -> bool:
    """Whether this is an attribute without an annotation that holds, or may come to hold, a model's part."""
    node = info.names[name].node if name in info.names else None
    if not isinstance(node, Var) or is_declared(node) or info.fullname.startswith("shapetape."):
        return False
    return node.type is not None and (info.has_base(MODULE) or holds_parts(node.type))


def attribute_type(site: Site, context: AttributeContext, typ: Type) -> Type:
    """The type of such an attribute, to which mypy has given the type `typ`."""
    node = site.node
    variable = attribute_variable(site, node) if isinstance(node, MemberExpr) else None
    if variable is None or is_declared(variable) or isinstance(variable.type, PartialType):
        return typ
    assert isinstance(node, MemberExpr)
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
    new = widened(site, old, given)
    if new != old:
        retype(site, target, old, new)
    if any(map(is_layer, members_of(old))) and given not in members_of(old):
        note_rebuilt(site, target)
    # No value is a subtype of the types that stand for "unknown", though they are of every type.
    is_unknown = any(class_name(part) in (UNRANKED, UNKNOWN_LAYER) for part in parts(new))
    return anything() if is_unknown else new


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
    return anything() if isinstance(get_proper_type(typ), NoneType) else typ


def _methods(model: ClassDef) -> Iterator[FuncDef]:
    for statement in statements_in(model.defs.body):
        method = statement.func if isinstance(statement, Decorator) else statement
        if isinstance(method, FuncDef):
            yield method


def _attributes_set(method: FuncDef) -> Iterator[str]:
    for target, _ in assignments_in(statements_in(method.body.body)):
        if isinstance(target, MemberExpr) and _is_self(target.expr):
            yield target.name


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
