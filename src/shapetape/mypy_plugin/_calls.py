"""The result of a call, by what is called."""

from mypy.nodes import (
    ARG_STAR,
    CallExpr,
    ComparisonExpr,
    Decorator,
    Expression,
    FuncBase,
    IndexExpr,
    MemberExpr,
    OpExpr,
    RefExpr,
    SuperExpr,
    SymbolNode,
    TypeInfo,
    UnaryExpr,
    Var,
)
from mypy.plugin import FunctionContext, MethodContext
from mypy.subtypes import is_subtype
from mypy.types import CallableType, Instance, Overloaded, Type, TypeVarType, UnionType, get_proper_type
from mypy.typevars import fill_typevars

from shapetape._shapes import table
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.table.kinds import check_kinds
from shapetape._shapes.table.outcomes import parameter_names
from shapetape._shapes.table.rows import Row
from shapetape.mypy_plugin import _containers, _data, _distributions, _layers, _loops, _transforms
from shapetape.mypy_plugin._arguments import Actual, Argument, arguments_of
from shapetape.mypy_plugin._attributes import IDENTITY, is_optional_layer
from shapetape.mypy_plugin._operations import apply_row, kinds_of, report_loss
from shapetape.mypy_plugin._results import Results, settled_tensors
from shapetape.mypy_plugin._signatures import specialize
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._tensors import (
    KINDS,
    NONE_TAPE,
    RANKS,
    TENSOR,
    Described,
    class_name,
    describe,
    is_any,
    merged_tape,
    tensor_type,
)
from shapetape.mypy_plugin._text import REVEALED, shape_text
from shapetape.mypy_plugin._walking import mentions_sizes, normalized, parts

Call = FunctionContext | MethodContext

_CALLS_FORWARD = "shapetape._typing.calls.CallsForward.__call__"


def signature_of(node: SymbolNode | None) -> CallableType | None:
    """The declared signature of a function, a method or a class's constructor. Of overloads, the last."""
    if isinstance(node, TypeInfo):
        owner = next(base for base in node.mro if "__init__" in base.names or "__new__" in base.names)
        return signature_of((owner.names.get("__init__") or owner.names["__new__"]).node)
    typ = get_proper_type(node.type) if isinstance(node, FuncBase | Decorator | Var) else None
    if isinstance(typ, Overloaded):
        typ = typ.items[-1]
    return typ.with_unpacked_kwargs() if isinstance(typ, CallableType) else None


def member_of(info: TypeInfo, name: str) -> SymbolNode | None:
    """What `instance.name` refers to. Calling a module refers to its `forward`."""
    symbol = info.get(name)
    if name == "__call__" and symbol and (symbol.fullname or "") == _CALLS_FORWARD:
        symbol = info.get("forward")
    return symbol.node if symbol else None


def tidied(site: Site, result: Type) -> Type:
    """A result that mypy inferred, with its sizes in canonical form."""
    return settled_tensors(site, normalized(result, site.lookup))


def function_result(site: Site, call: Call, node: SymbolNode) -> Type:
    """The result of calling one of our functions or classes."""
    default = get_proper_type(normalized(call.default_return_type, site.lookup))
    signature = signature_of(node)
    if signature is None or len(signature.arg_types) < len(call.args):
        return default
    if isinstance(node, TypeInfo):
        return _constructed(site, node, arguments_of(call, signature), default)
    if node.fullname == f"{_distributions.PACKAGE}_distribution.kl_divergence":
        return _distributions.divergence(site, arguments_of(call, signature), default)
    package = node.fullname.split(".")[1]
    namespace = package if package in ("nn", "linalg") else "st"
    if (namespace, node.name) == ("st", "tensor"):
        return _data.tensor_of_data(site, arguments_of(call, signature))
    if node.fullname.startswith("shapetape._transforms.") and node.name in _transforms.NAMES:
        return _transforms.transform(site, node.name, arguments_of(call, signature), default)
    if node.fullname in _loops.FULLNAMES:
        return _loops.result(site, node.name, arguments_of(call, signature), default)
    rows = table.load()
    if row := rows.get(f"{namespace}.{node.name}") or rows.get(f"nn.{node.name}"):
        return apply_row(site, row, arguments_of(call, signature, _wanted(row)), default)
    return _loose(site, call, default)


def method_result(site: Site, call: Call, receiver: Type, name: str, skip: int = 0) -> Type:
    """The result of calling a method. A `super()` call skips the first classes of the receiver's."""
    receiver = get_proper_type(receiver)
    instance = get_proper_type(receiver.upper_bound) if isinstance(receiver, TypeVarType) else receiver
    default = tidied(site, call.default_return_type)
    if not isinstance(instance, Instance):
        return default
    info = instance.type.mro[min(skip, len(instance.type.mro) - 1)]
    node = member_of(info, name)
    signature = signature_of(node)
    if not node or not node.fullname.startswith("shapetape.") or signature is None:
        return default
    if len(signature.arg_types) < len(call.args):
        return default
    if info.fullname == _transforms.TRANSFORMED and name == "__call__":
        actuals = [actual for argument in arguments_of(call, signature) for actual in argument.actuals]
        return _transforms.call_transformed(site, instance, actuals)
    if info.has_base(TENSOR):
        row = table.load().get(f"Tensor.{name}")
        own = Argument("self", instance, [Actual(_whole_receiver(site, receiver))])
        if row is None:
            try:
                check_kinds(name, kinds_of([own]))
            except ShapeError as error:
                site.fail(str(error))
            return _loose(site, call, default)
        result = apply_row(site, row, [own, *arguments_of(call, signature, _wanted(row))], default)
        return default if isinstance(receiver, TypeVarType) and result == instance else result
    if (
        name == "__rshift__"
        and isinstance(chained := get_proper_type(default), Instance)
        and call.arg_types[0]
    ):
        return _containers.chain(site, receiver, call.arg_types[0][0], chained)
    if node.fullname.startswith(_distributions.PACKAGE):
        return _distributions.call(site, instance, name, arguments_of(call, signature), default)
    if base := _layers.library_layer(info):
        return _layer_method(site, call, instance, base, name, signature, default)
    return _loose(site, call, default, any_is_tensor=(info.name, name) == ("Operation", "__call__"))


def super_result(site: Site, call: FunctionContext) -> Type:
    """The result of a call that mypy has no full name for: through `super()`, or of a local variable."""
    callee = site.node.callee if isinstance(site.node, CallExpr) else None
    if callee and not isinstance(callee, RefExpr):
        _check_late(site, call, callee)
    if isinstance(callee, SuperExpr) and callee.info:
        return method_result(site, call, fill_typevars(callee.info), callee.name, skip=1)
    return tidied(site, call.default_return_type)


def parameter_result(site: Site, call: FunctionContext) -> Type:
    """A parameter has the type of its data, as real numbers without a tape."""
    data = [Argument("data", anything(), list(map(Actual, call.arg_types[0], call.args[0])))]
    shape, _ = _data.read_data(site, "Parameter", data if call.args[0] else [])
    return tensor_type(Described(shape, site.instance(NONE_TAPE), site.instance(KINDS["real"])), site.lookup)


def reveal_shape(site: Site, call: FunctionContext) -> Type:
    """Note the shape of the argument."""
    for typ in call.arg_types[0] if call.arg_types else ():
        site.checker.note(REVEALED + (shape_text(typ) or "unknown"), site.node)
    return call.default_return_type


def _check_late(site: Site, call: FunctionContext, callee: Expression) -> None:
    """Solve the sizes of a call for which mypy asked for no signature, unless it found a fault itself."""
    inferred, declared = get_proper_type(site.type_of(callee)), get_proper_type(site.infer(callee))
    if isinstance(declared, CallableType) and isinstance(inferred, CallableType) and mentions_sizes(declared):
        pairs = zip(call.arg_types, inferred.arg_types)
        if declared.variables and all(is_subtype(typ, formal) for types, formal in pairs for typ in types):
            specialize(
                site, (declared.name or "call").partition(" ")[0], declared, call.args, is_overload=False
            )


def _wanted(row: Row) -> tuple[str, ...]:
    return parameter_names(row.rule) if row.rule else ()


def _constructed(site: Site, info: TypeInfo, arguments: list[Argument], default: Type) -> Type:
    default = get_proper_type(default)
    if not isinstance(default, Instance):
        return default
    if info.module_name == RANKS:
        return _data.check_data(site, arguments, default)
    if info.fullname.startswith(_distributions.PACKAGE):
        return _distributions.construct(site, arguments, default)
    if info.name == "DataLoader":
        return _data.batches_of(site, arguments, default)
    if _containers.is_container(info):
        return _containers.construct_container(site, [a for item in arguments for a in item.actuals], default)
    if row := _layers.row_of(info):
        return _layers.construct(site, row, arguments, default)
    return default


def _layer_method(
    site: Site, call: Call, layer: Instance, base: TypeInfo, name: str, signature: CallableType, default: Type
) -> Type:
    first = call.arg_types[0][0] if call.arg_types and call.arg_types[0] else None
    if name == "__getitem__" and first and _containers.is_container(base):
        return _containers.layer_at(layer, base, first) or default
    if name not in ("__call__", "forward"):
        return default
    if _containers.is_container(base) and first and ARG_STAR not in call.arg_kinds[0]:
        return _containers.call_container(site, layer, base, first)
    if base.fullname == IDENTITY and is_optional_layer(site) and (given := first and describe(first)):
        # It is chosen only where it gives what the other layer would, which no type can say.
        shape = given.shape and (UNKNOWN,) * len(given.shape)
        return tensor_type(Described(shape, given.tape, given.kind), site.lookup)
    if _layers.row_of(base):
        return _layers.call_layer(site, layer, base, arguments_of(call, signature), default)
    result = _loose(site, call, default, any_is_tensor=first is not None and describe(first) is not None)
    if first:
        report_loss(site, layer.type.name, first, result)
    return result


def _loose(site: Site, call: Call, default: Type, any_is_tensor: bool = False) -> Type:
    """The result of an operation that has no row: tensors of unknown rank, which fit anywhere."""
    if TENSOR not in map(class_name, parts(default)) and not (any_is_tensor and is_any(default)):
        return default
    tensors = [tensor for types in call.arg_types for tensor in map(describe, types) if tensor]
    tape = merged_tape((tensor.tape for tensor in tensors), site.lookup) if tensors else anything()
    return Results(site, tape, (anything(),)).unknown(default)


def _whole_receiver(site: Site, receiver: Type) -> Type:
    """The union that `receiver` is a member of, if any. mypy tries each, even one that cannot occur."""
    node = site.node
    written: list[Expression] = []
    if isinstance(node, CallExpr) and isinstance(node.callee, MemberExpr):
        written = [node.callee.expr]
    elif isinstance(node, OpExpr):
        written = [node.left, node.right]
    elif isinstance(node, ComparisonExpr):
        written = node.operands
    elif isinstance(node, IndexExpr | UnaryExpr):
        written = [node.base if isinstance(node, IndexExpr) else node.expr]
    for expression in written:
        typ = (
            get_proper_type(site.checker.lookup_type(expression))
            if site.checker.has_type(expression)
            else None
        )
        if isinstance(typ, UnionType) and receiver in typ.items and describe(typ):
            return typ
    return receiver
