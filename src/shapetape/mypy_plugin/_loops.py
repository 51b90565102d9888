"""`scan`, `while_loop` and `cond`: what their functions are given, and that a carry keeps its shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mypy.nodes import ARG_POS, CallExpr, Expression, LambdaExpr
from mypy.types import CallableType, Instance, NoneType, TupleType, Type, TypedDictType, get_proper_type

from shapetape._shapes import loops
from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import Shape
from shapetape.mypy_plugin._arguments import Actual, Argument, is_fixed_tuple
from shapetape.mypy_plugin._expressions import size_of_expression
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything, size_of
from shapetape.mypy_plugin._tensors import (
    NONE_TAPE,
    Described,
    class_name,
    describe,
    merged_tape,
    number_kind,
    tensor_type,
    tuple_type,
)
from shapetape.mypy_plugin._transforms import each_tensor, output_of
from shapetape.mypy_plugin._walking import is_tensor, parts

# The parameters of each that are functions.
_FUNCTIONS = {"scan": ("f",), "while_loop": ("condition", "body"), "cond": ("if_true", "if_false")}
FULLNAMES = {
    f"shapetape._transforms.{'branches' if name == 'cond' else 'loops'}.{name}": name for name in _FUNCTIONS
}


def signature(
    site: Site, name: str, default: CallableType, arguments: list[list[Expression]]
) -> CallableType:
    """The signature for one call. A lambda learns the types of its parameters; `result` checks all else."""
    given = {
        key: [site.infer(x) for x in own]
        for key, own in zip(default.arg_names, arguments)
        if key and key not in _FUNCTIONS[name]
    }
    try:
        parameters = _parameters(site, name, given)
    except (ShapeError, Undecided):
        return default
    expected = CallableType(
        parameters,
        [ARG_POS] * len(parameters),
        [None] * len(parameters),
        anything(),
        site.instance("builtins.function"),
    )
    formals = [
        formal
        if key not in _FUNCTIONS[name]
        else expected
        if own and isinstance(own[0], LambdaExpr)
        else anything()
        for key, formal, own in zip(default.arg_names, default.arg_types, arguments)
    ]
    return default.copy_modified(arg_types=formals, ret_type=anything(), variables=[])


def result(site: Site, name: str, arguments: Sequence[Argument], default: Type) -> Type:
    """The result of a call, which is checked against what its functions return."""
    actuals = {argument.name: argument.actuals for argument in arguments}
    given = {key: [actual.type for actual in own] for key, own in actuals.items()}
    if not all(given.get(key) for key in _FUNCTIONS[name]):
        return default
    try:
        parameters = _parameters(site, name, given)
        outputs = [output_of(site, given[key][0], list(map(Actual, parameters))) for key in _FUNCTIONS[name]]
        if name == "scan":
            return _scan(site, parameters[0], outputs[0], _length(site, actuals))
        if name == "while_loop":
            _check_condition(name, outputs[0])
            typ = _kept(name, parameters[0], outputs[1])
        else:
            _check_condition(name, given["predicate"][0])
            for one, other in _shape_pairs(*outputs):
                loops.same_branches(one, other)
            typ = _each_leaf(site, outputs[0], lambda tensor: tensor, lambda other: other)
    except ShapeError as error:
        site.fail(str(error))
        return anything()
    except Undecided:
        return anything()
    return _on_tape_of(site, typ, outputs if name == "cond" else [*parameters, outputs[-1]])


def _parameters(site: Site, name: str, given: dict[str, list[Type]]) -> list[Type]:
    """What the functions are called with."""
    if isinstance(site.node, CallExpr) and any(kind.is_star() for kind in site.node.arg_kinds):
        raise Undecided
    if name == "cond":
        return given.get("operands", [])
    if not given.get("init"):
        raise Undecided
    init, xs = given["init"][0], (given.get("xs") or [NoneType()])[0]
    parameters = [_each_leaf(site, init, lambda tensor: tensor, lambda other: other)]
    if name == "scan":
        parameters.append(_each_leaf(site, xs, lambda x: replace(x, shape=x.shape and x.shape[1:])))
    return [_on_tape_of(site, parameter, [init, xs]) for parameter in parameters]


def _length(site: Site, actuals: dict[str, Sequence[Actual]]) -> Extent:
    tensors = [x for actual in actuals.get("xs", ()) for x in _tensors(actual.type)]
    shapes = [x.shape for x in tensors if x.shape is not None]
    for typ, expression in ((x.type, x.expression) for x in actuals.get("length", ())):
        if not isinstance(get_proper_type(typ), NoneType):
            size = size_of_expression(site, expression, typ) if expression else size_of(typ)
            return loops.scan_length(shapes, size)
    return loops.scan_length(shapes) if shapes else UNKNOWN


def _scan(site: Site, carry: Type, output: Type, length: Extent) -> Type:
    pair = get_proper_type(output)
    if isinstance(pair, TupleType) and is_fixed_tuple(pair) and pair.length() == 2:
        carry = _on_tape_of(site, _kept("scan", carry, pair.items[0]), [carry, pair.items[0]])
        untaped = all(class_name(x.tape) == NONE_TAPE for x in _tensors(carry))

        def stacked(y: Described) -> Described:
            # A function declared without tapes still passes on that of its arguments, unless it detaches.
            tape = y.tape if untaped or class_name(y.tape) != NONE_TAPE else anything()
            return Described(None if y.shape is None else (length, *y.shape), tape, y.kind)

        return tuple_type([carry, _each_leaf(site, pair.items[1], stacked)], site.lookup)
    if is_fixed_tuple(pair) or isinstance(pair, NoneType) or ((x := describe(pair)) and x.shape is not None):
        raise ShapeError(loops.NOT_A_PAIR)
    return tuple_type([carry, anything()], site.lookup)


def _kept(name: str, carry: Type, returned: Type) -> Type:
    for before, after in _shape_pairs(carry, returned):
        loops.same_carry(name, before, after)
    return carry


def _check_condition(name: str, condition: Type) -> None:
    if (tensor := describe(condition)) and tensor.shape is not None:
        loops.scalar_condition(name, tensor.shape)


def _shape_pairs(one: Type, other: Type) -> Iterator[tuple[Shape, Shape]]:
    """The shapes that are known at the same place in two trees."""
    a, b = get_proper_type(one), get_proper_type(other)
    if (first := describe(a)) and (second := describe(b)):
        if first.shape is not None and second.shape is not None:
            yield first.shape, second.shape
    elif isinstance(a, TupleType) and isinstance(b, TupleType) and is_fixed_tuple(a) and is_fixed_tuple(b):
        if a.length() == b.length():
            for pair in zip(a.items, b.items):
                yield from _shape_pairs(*pair)
    elif isinstance(a, Instance) and isinstance(b, Instance) and a.type is b.type:
        for pair in zip(a.args, b.args):
            yield from _shape_pairs(*pair)


def _each_leaf(
    site: Site,
    tree: Type,
    change: Callable[[Described], Described],
    other: Callable[[Type], Type] = lambda _: anything(),
) -> Type:
    """`tree` with its tensors changed, numbers among them. A class, with its own fields, goes to `other`."""

    def below(part: Type) -> Type:
        return _each_leaf(site, part, change, other)

    typ = get_proper_type(tree)
    if tensor := describe(typ):
        return tensor_type(change(tensor), site.lookup)
    if number_kind(typ):
        return tensor_type(change(Described((), merged_tape([], site.lookup), anything())), site.lookup)
    if (
        isinstance(typ, TupleType)
        and is_fixed_tuple(typ)
        and class_name(typ.partial_fallback) == "builtins.tuple"
    ):
        return tuple_type(map(below, typ.items), site.lookup)
    if isinstance(typ, TypedDictType):
        return typ.copy_modified(item_types=list(map(below, typ.items.values())))
    if isinstance(typ, Instance) and typ.type.fullname in (
        "builtins.list",
        "builtins.tuple",
        "builtins.dict",
    ):
        return typ.copy_modified(args=[*typ.args[:-1], below(typ.args[-1])])
    return typ if isinstance(typ, NoneType) else other(typ)


def _tensors(tree: Type) -> list[Described]:
    return [tensor for part in parts(tree) if is_tensor(part) and (tensor := describe(part))]


def _on_tape_of(site: Site, tree: Type, sources: Sequence[Type]) -> Type:
    tape = merged_tape([x.tape for source in sources for x in _tensors(source)], site.lookup)
    return each_tensor(site, tree, lambda tensor: replace(tensor, tape=tape))
