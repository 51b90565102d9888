"""Calls of users' own functions and classes: their sizes are solved, and their arguments checked, here."""

from dataclasses import dataclass, field

from mypy.expandtype import expand_type
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import ARG_STAR, ARG_STAR2, CallExpr, Expression, LambdaExpr, ListExpr, StarExpr, TupleExpr
from mypy.subtypes import is_subtype
from mypy.types import (
    CallableType,
    Instance,
    NoneType,
    ParamSpecType,
    TupleType,
    Type,
    TypeVarId,
    TypeVarLikeType,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from shapetape._shapes import binding
from shapetape._shapes.errors import ShapeError
from shapetape._shapes.wording import unlike_tapes
from shapetape.mypy_plugin._arguments import is_fixed_tuple
from shapetape.mypy_plugin._demands import Demands, shape_or_star, without_open_ranks
from shapetape.mypy_plugin._expressions import size_of_expression
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import (
    ARITHMETIC,
    anything,
    is_integer,
    is_size_variable,
    is_varying,
    size_of,
    symbol_of,
)
from shapetape.mypy_plugin._tensors import (
    NONE_TAPE,
    OWNED_TAPE,
    RANKS,
    Described,
    class_name,
    describe,
    ignores_tape,
    is_any,
    unknown_tensor,
)
from shapetape.mypy_plugin._walking import is_loose_collection, mentions_sizes, parts
from shapetape.mypy_plugin._widening import members_of

_TAPES = {NONE_TAPE: "no tape", OWNED_TAPE: "a tape"}


def specialize(
    site: Site, op: str, signature: CallableType, arguments: list[list[Expression]], is_overload: bool
) -> CallableType:
    """`signature` for one call, with its sizes filled in.

    A parameter that was checked here takes anything, since mypy would compare sizes by their spelling. An
    overload that does not fit stays as it is, for mypy to pass over.
    """
    matcher = _Matcher(site, op, {v.id: v for v in signature.variables if not isinstance(v, ParamSpecType)})
    checked = [
        matcher.parameter(name or "the argument", formal, expressions)
        for name, formal, expressions in zip(signature.arg_names, signature.arg_types, arguments)
    ]
    sizes = [v for v in matcher.variables.values() if isinstance(v, TypeVarType) and is_size_variable(v)]
    demands = Demands(op, {symbol_of(variable, free=True): variable for variable in sizes}, matcher.demands)
    try:
        demands.verify()
        if matcher.problems:
            raise ShapeError(f"{op}: {matcher.problems[0]}")
    except ShapeError as error:
        if is_overload:
            return signature
        site.fail(str(error))
        checked = [True] * len(checked)
    # A size that is left to its default is known to the interpreter alone: mypy's cache has no defaults.
    left_out = (formal for formal, expressions in zip(signature.arg_types, arguments) if not expressions)
    solved: dict[TypeVarId, Type] = {
        v.id: anything() for formal in left_out for v in sizes if v in members_of(formal)
    }
    solved |= matcher.bound | demands.types(site.lookup)

    def filled(typ: Type) -> Type:
        # Names first: those that come in with the values of type variables are the caller's.
        return without_open_ranks(expand_type(demands.renamed(typ, site.lookup), solved), site.lookup)

    return signature.copy_modified(
        arg_types=[
            anything() if done else filled(formal) for formal, done in zip(signature.arg_types, checked)
        ],
        ret_type=filled(signature.ret_type),
        variables=[variable for variable in signature.variables if variable.id not in solved],
    )


@dataclass
class _Matcher:
    """Walks declared types and actual ones side by side. Each step says if it left nothing to mypy."""

    site: Site
    op: str
    variables: dict[TypeVarId, TypeVarLikeType]
    demands: list[binding.DeclaredShape] = field(default_factory=list)
    bound: dict[TypeVarId, Type] = field(default_factory=dict)  # Tapes and kinds.
    problems: list[str] = field(default_factory=list)
    _first: dict[TypeVarId, str] = field(default_factory=dict)  # The argument that bound each of those.
    _unpacked: dict[Expression, int] = field(default_factory=dict)

    def parameter(self, name: str, formal: Type, expressions: list[Expression]) -> bool:
        """Match a parameter with its arguments."""
        if not (mentions_sizes(formal) or any(map(self._is_open_size, parts(formal)))):
            return False
        return all([self._argument(name, formal, expression) for expression in expressions] or [False])

    def _argument(self, name: str, formal: Type, expression: Expression) -> bool:
        if isinstance(expression, LambdaExpr):
            return False
        actual = get_proper_type(self.site.infer(expression))
        call = self.site.node
        kinds = dict(zip(call.args, call.arg_kinds)) if isinstance(call, CallExpr) else {}
        if kinds.get(expression) == ARG_STAR and isinstance(actual, TupleType) and is_fixed_tuple(actual):
            self._unpacked[expression] = self._unpacked.get(expression, -1) + 1
            return self._match(name, formal, actual.items[self._unpacked[expression]])
        if kinds.get(expression) in (ARG_STAR, ARG_STAR2):
            return False
        return self._match(name, formal, actual, expression)

    def _match(self, name: str, formal: Type, actual: Type, expression: Expression | None = None) -> bool:
        formal, actual = get_proper_type(formal), get_proper_type(actual)
        if isinstance(formal, UnionType):
            return self._union(name, formal, actual, expression)
        if self._is_open_size(formal):
            return self._size(name, formal, actual, expression)
        if isinstance(formal, Instance) and (declared := describe(formal, self.variables)):
            given = unknown_tensor() if is_any(actual) else describe(actual)
            fits = given is not None and self._tensor(name, declared, given)
            return fits and formal.type.module_name == RANKS
        if isinstance(formal, TupleType) and isinstance(actual, TupleType):
            if not (is_fixed_tuple(formal) and is_fixed_tuple(actual) and formal.length() == actual.length()):
                return False
            written: list[Expression | None] = [*_items(expression), *[None] * actual.length()]
            triples = enumerate(zip(formal.items, actual.items, written))
            fit = [self._match(f"{name}[{i}]", *triple) for i, triple in triples]
            return all(fit) and class_name(formal.partial_fallback) == "builtins.tuple"
        if isinstance(formal, Instance):
            if _holds_any_of(formal, actual):
                return True
            self._generic(name, formal, actual, expression)
        elif isinstance(formal, CallableType) and isinstance(actual, CallableType) and not actual.variables:
            for pair in zip([*formal.arg_types, formal.ret_type], [*actual.arg_types, actual.ret_type]):
                if len(formal.arg_types) == len(actual.arg_types):
                    self._match(name, *pair)
        return False

    def _union(self, name: str, formal: UnionType, actual: Type, expression: Expression | None) -> bool:
        options = [item for item in formal.items if not isinstance(get_proper_type(item), NoneType)]
        actual = get_proper_type(actual)
        given = actual.items if isinstance(actual, UnionType) else [actual]
        if len(options) < len(formal.items):
            given = [item for item in given if not isinstance(get_proper_type(item), NoneType)]
        if not given:
            return True
        actual = UnionType.make_union(given)
        if len(options) > 1 and is_integer(actual):
            options = [option for option in options if self._is_open_size(option)]
        elif len(options) > 1:
            options = [option for option in options if class_name(option) == class_name(actual)]
        return len(options) == 1 and self._match(name, options[0], actual, expression)

    def _generic(self, name: str, formal: Instance, actual: Type, expression: Expression | None) -> None:
        actual = get_proper_type(actual)
        if len(formal.args) == 1 and (items := _items(expression)):
            for i, item in enumerate(items):
                self._match(f"{name}[{i}]", formal.args[0], self.site.type_of(item), item)
        elif isinstance(actual, Instance) and actual.type.has_base(formal.type.fullname):
            for declared, given in zip(formal.args, map_instance_to_supertype(actual, formal.type).args):
                self._match(f"a size of {name}" if is_integer(declared) else name, declared, given)

    def _is_open_size(self, formal: Type) -> bool:
        """Whether this is a size that is not just one name: mypy would not see through `4 * d`."""
        formal = get_proper_type(formal)
        return (
            class_name(formal) in ARITHMETIC
            or is_varying(formal)
            or (isinstance(formal, TypeVarType) and formal.id in self.variables and is_size_variable(formal))
        )

    def _size(self, name: str, formal: Type, actual: Type, expression: Expression | None) -> bool:
        formal = get_proper_type(formal)
        bound = formal.upper_bound if isinstance(formal, TypeVarType) else self.site.instance("builtins.int")
        if not is_subtype(actual, bound):
            return False
        size = size_of_expression(self.site, expression, actual) if expression else size_of(actual)
        self.demands.append(
            binding.DeclaredShape(name, (size_of(formal, self.variables),), (size,), is_size=True)
        )
        return True

    def _tensor(self, name: str, declared: Described, given: Described) -> bool:
        shape = declared.starred or declared.shape
        if shape is not None:
            self.demands.append(binding.DeclaredShape(name, shape, shape_or_star(given)))
        tape = declared.tape if ignores_tape(declared) else given.tape
        for wanted, actual in ((declared.tape, tape), (declared.kind, given.kind)):
            wanted = get_proper_type(wanted)
            if isinstance(wanted, TypeVarType) and wanted.id in self.variables:
                if is_any(self.bound.setdefault(wanted.id, actual)):
                    self.bound[wanted.id] = actual
                first, wanted = self._first.setdefault(wanted.id, name), self.bound[wanted.id]
                if actual is tape and first != name and not is_subtype(actual, wanted):
                    bare, other = (name, first) if class_name(actual) == NONE_TAPE else (first, name)
                    if NONE_TAPE in map(class_name, (actual, wanted)):
                        self.problems.append(unlike_tapes(bare, other))
            if not is_subtype(actual, wanted):
                self.problems.append(f"{name} must have {said(wanted)}, but has {said(actual)}")
        return shape is not None or given.shape is None or len(given.shape) > 4


def _holds_any_of(formal: Instance, actual: Type) -> bool:
    """Whether a `list[Tensor]` or a `dict[str, Module]` got one of a narrower type, which mypy inferred."""

    def fits(given: Type, declared: Type) -> bool:
        declared = get_proper_type(declared)
        return is_subtype(given, declared) or (
            isinstance(declared, Instance) and _holds_any_of(declared, given)
        )

    return is_loose_collection(formal) and all(
        isinstance(given, Instance) and given.type is formal.type and all(map(fits, given.args, formal.args))
        for given in map(get_proper_type, members_of(actual))
    )


def _items(expression: Expression | None) -> list[Expression]:
    if not isinstance(expression, TupleExpr | ListExpr):
        return []
    return [] if any(isinstance(item, StarExpr) for item in expression.items) else expression.items


def said(tape_or_kind: Type) -> str:
    """A tape or a kind, as errors speak of it."""
    typ = get_proper_type(tape_or_kind)
    if isinstance(typ, TypeVarType):
        is_tape = (class_name(typ.upper_bound) or "").endswith("Tape")
        return f"the {'tape' if is_tape else 'kind'} {typ.name}"
    name = class_name(typ) or str(typ)
    return _TAPES.get(name) or f"{name.rpartition('.')[2]} elements"
