"""The arguments of a call, as the values that a rule takes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import (
    ARG_STAR,
    ARG_STAR2,
    ArgKind,
    CallExpr,
    EllipsisExpr,
    Expression,
    FloatExpr,
    ListComprehension,
    ListExpr,
    SliceExpr,
    StarExpr,
    TempNode,
    TupleExpr,
)
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    TupleType,
    Type,
    TypeType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.table.rows import OPERAND_NAMES, Operand
from shapetape.mypy_plugin._expressions import size_of_expression
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import is_integer, size_of
from shapetape.mypy_plugin._tensors import (
    Described,
    class_name,
    describe,
    is_any,
    kind_name,
    number_kind,
    unknown_tensor,
)
from shapetape.mypy_plugin._walking import parts

# What stands in for a rank or a length that is not known. A result counts only if they all agree on it.
_SOME_RANKS = range(6)
_SOME_LENGTHS = range(1, 4)
_MAX_VALUES = 256

_VALUE = "shapetape._core.value.Value"


@dataclass(frozen=True)
class Actual:
    """One argument as written. One that the plugin makes up has no expression."""

    type: Type
    expression: Expression | None = None
    kind: ArgKind = ArgKind.ARG_POS
    name: str | None = None


@dataclass(frozen=True)
class Argument:
    """A parameter, with the arguments that it got."""

    name: str
    formal: Type
    actuals: Sequence[Actual]
    kind: ArgKind = ArgKind.ARG_POS


def arguments_of(
    context: FunctionContext | MethodContext, signature: CallableType, wanted: Sequence[str] = ()
) -> list[Argument]:
    """The parameters of `signature` that got arguments. The items of `*pair` go to one parameter each.

    mypy forgets the names of positional-only parameters, so these take the `wanted` names that are left.
    """
    spare = (name for name in wanted if name != "self" and name not in signature.arg_names)
    receivers = len(signature.arg_types) - len(context.args)
    parameters = list(zip(signature.arg_names, signature.arg_types, signature.arg_kinds))[receivers:]
    given = zip(context.arg_types, context.args, context.arg_kinds, context.arg_names)
    unpacked: dict[Expression | None, Iterator[Type]] = {}
    result = []
    for (name, formal, kind), columns in zip(parameters, given):
        actuals = list(map(Actual, *columns))
        for i, actual in enumerate(actuals):
            typ = get_proper_type(actual.type)
            if actual.kind == ARG_STAR and isinstance(typ, TupleType) and is_fixed_tuple(typ):
                actuals[i] = Actual(next(unpacked.setdefault(actual.expression, iter(typ.items)), typ))
        name = name or next(spare, "other")
        if actuals or kind.is_star():
            result.append(Argument(name, formal, actuals, kind))
    return result


def call_with(site: Site, callee: Type, actuals: Sequence[Actual]) -> tuple[Type, str | None]:
    """The result of a call that is not in the program's text, and its first error."""
    checker = site.checker.expr_checker
    nodes: list[Expression] = [TempNode(actual.type, context=site.node) for actual in actuals]
    kinds, names = [actual.kind for actual in actuals], [actual.name for actual in actuals]
    call = CallExpr(TempNode(callee, context=site.node), nodes, kinds, names)
    call.set_line(site.node)
    # A name with no dot in it is one that the plugin claims, so a function's sizes are solved as usual.
    proper = get_proper_type(callee)
    name = ((proper.get_name() or "function").partition(" ")[0]) if isinstance(proper, FunctionLike) else None
    return site.quietly(lambda: checker.check_call_expr_with_callee_type(callee, call, name, None))


def is_fixed_tuple(typ: Type) -> bool:
    """Whether this is a tuple of known length."""
    typ = get_proper_type(typ)
    return isinstance(typ, TupleType) and not any(isinstance(item, UnpackType) for item in typ.items)


@dataclass
class Reader:
    """Turns arguments into the lists of values that they may have, and notes the operands among them."""

    site: Site
    tensors: list[Described] = field(default_factory=list)
    number_kinds: list[str] = field(default_factory=list)  # Of numbers in a tensor's place.
    setting_kinds: list[str | None] = field(default_factory=list)  # Of other numbers that may be real.
    guessed: bool = False  # Whether some values are only samples, so that their failure proves nothing.

    def read(self, argument: Argument) -> list[Any]:
        """The values that a parameter may have. There are none if the checker cannot tell."""
        if argument.kind == ARG_STAR2:
            if any(actual.name is None for actual in argument.actuals):
                return []
            options = [self._actual(argument, actual) for actual in argument.actuals]
            return [dict(zip((a.name for a in argument.actuals), values)) for values in _product(options)]
        if argument.kind == ARG_STAR:
            # `zeros((3, 4))` means `zeros(3, 4)`.
            found = self._sequence(argument, argument.actuals)
            return [tuple(v[0]) if len(v) == 1 and type(v[0]) in (tuple, list) else v for v in found]
        (actual, *_) = argument.actuals
        return [] if actual.kind.is_star() else self._actual(argument, actual)

    def operand(self, tensor: Described) -> list[Any]:
        """The shapes that a tensor may have."""
        self.tensors.append(tensor)
        if tensor.starred is not None:
            return [_operand(tensor.starred, kind_name(tensor.kind))]
        self.guessed |= tensor.shape is None
        shapes = [tensor.shape] if tensor.shape is not None else [(UNKNOWN,) * rank for rank in _SOME_RANKS]
        return [_operand(shape, kind_name(tensor.kind)) for shape in shapes]

    def _actual(self, argument: Argument, actual: Actual) -> list[Any]:
        expression = actual.expression
        if isinstance(expression, TupleExpr | ListExpr):
            found = self._sequence(argument, [self._item(item) for item in expression.items])
            return found if isinstance(expression, TupleExpr) else [list(values) for values in found]
        if isinstance(expression, SliceExpr):
            bounds = (expression.begin_index, expression.end_index, expression.stride)
            options = [self._bound(bound) for bound in bounds]
            return [slice(*values) for values in _product(options)]
        if isinstance(expression, ListComprehension):  # Its context may have widened the items to `Tensor`.
            return self._type(argument, self.site.infer(expression))
        if isinstance(expression, EllipsisExpr):
            return [Ellipsis]
        if number := self._number(argument, actual.type):
            return number
        if isinstance(expression, FloatExpr):
            return [expression.value]
        if expression and is_integer(actual.type) and not isinstance(get_proper_type(actual.type), UnionType):
            return self._integer(argument, size_of_expression(self.site, expression, actual.type))
        return self._type(argument, actual.type)

    def _item(self, item: Expression) -> Actual:
        if isinstance(item, StarExpr):
            return Actual(self.site.type_of(item.expr), item.expr, ARG_STAR)
        return Actual(self.site.type_of(item), item)

    def _bound(self, bound: Expression | None) -> list[Any]:
        if bound is None or isinstance(get_proper_type(self.site.type_of(bound)), NoneType):
            return [None]
        return [size_of_expression(self.site, bound)]

    def _sequence(self, argument: Argument, actuals: Iterable[Actual]) -> list[Any]:
        runs = []
        for actual in actuals:
            if actual.kind == ARG_STAR:
                values = self._actual(argument, Actual(actual.type, actual.expression))
                runs.append([v for v in values if type(v) in (tuple, list)])
            else:
                runs.append([(value,) for value in self._actual(argument, actual)])
        return [tuple(itertools.chain(*chosen)) for chosen in _product(runs)]

    def _number(self, argument: Argument, typ: Type) -> list[Any]:
        """A number where a tensor may stand is a tensor of no axes."""
        kind = number_kind(typ)
        if kind is None:
            return []
        takes_float = "builtins.float" in map(class_name, parts(argument.formal))
        if not _takes_tensor(argument):
            self.setting_kinds += [kind] * takes_float
            return []
        if not (takes_float or is_any(argument.formal)):
            return []
        self.number_kinds.append(kind)
        return [_operand((), kind)]

    def _integer(self, argument: Argument, size: Any) -> list[Any]:
        if size is UNKNOWN and ("axis" in argument.name or "axes" in argument.name):
            self.guessed = True
            return list(range(max((len(t.shape or _SOME_RANKS) for t in self.tensors), default=1) + 1))
        return [size]

    def _type(self, argument: Argument, typ: Type) -> list[Any]:
        typ = get_proper_type(typ)
        if tensor := describe(typ):
            return self.operand(tensor)
        if isinstance(typ, UnionType):
            options = [self._actual(argument, Actual(item)) for item in typ.items]
            return list(itertools.chain(*options)) if all(options) else []
        if is_any(typ):
            return self._anything(argument)
        if isinstance(typ, NoneType):
            return [None]
        if isinstance(typ, Instance) and typ.last_known_value:
            typ = typ.last_known_value
        if isinstance(typ, LiteralType):
            return [typ.value]
        if is_integer(typ):
            return self._integer(argument, size_of(typ))
        if isinstance(typ, TupleType):
            return self._sequence(argument, map(Actual, typ.items)) if is_fixed_tuple(typ) else []
        if isinstance(typ, TypeType):
            return [size_of(typ.item)] if is_integer(typ.item) else []
        if isinstance(typ, FunctionLike) and typ.is_type_obj():
            named = Instance(typ.type_object(), [])
            return [size_of(named)] if is_integer(named) else []
        return self._instance(argument, typ) if isinstance(typ, Instance) else []

    def _instance(self, argument: Argument, typ: Instance) -> list[Any]:
        name = typ.type.fullname
        if name == "builtins.bool":
            return [False, True]
        if number_kind(typ):
            return [UNKNOWN]
        if name == "builtins.slice":
            return [slice(UNKNOWN, UNKNOWN)]
        if name == "numpy.ndarray":
            untaped = self.site.instance("shapetape._autodiff.tape.NoneTape")
            return self.operand(Described(None, untaped, unknown_tensor().kind))
        if name.startswith("builtins.str") or not typ.type.has_base("typing.Iterable"):
            return []
        (item,) = map_instance_to_supertype(typ, self.site.lookup("typing.Iterable")).args
        self.guessed = True
        values = self._actual(argument, Actual(item))
        container = tuple if name == "builtins.tuple" else list
        return [container([value] * length) for value in values for length in _SOME_LENGTHS]

    def _anything(self, argument: Argument) -> list[Any]:
        if _takes_tensor(argument):
            return self.operand(unknown_tensor())
        self.setting_kinds += [None] * ("builtins.float" in map(class_name, parts(argument.formal)))
        several = argument.kind == ARG_STAR and len(argument.actuals) > 1
        return self._integer(argument, UNKNOWN) if several or is_integer(argument.formal) else []


def _takes_tensor(argument: Argument) -> bool:
    if is_any(argument.formal):
        return argument.name in OPERAND_NAMES
    found = (get_proper_type(part) for part in parts(argument.formal))
    return any(isinstance(part, Instance) and part.type.has_base(_VALUE) for part in found)


def _operand(shape: Iterable[Any], kind: str | None) -> Operand:
    operand = Operand(shape)
    operand.kind = kind
    return operand


def _product(options: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
    found = list(itertools.islice(itertools.product(*options), _MAX_VALUES + 1))
    return found if len(found) <= _MAX_VALUES else []
