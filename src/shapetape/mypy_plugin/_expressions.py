"""Sizes written as expressions: `heads * width`, `4 * d`."""

from mypy.nodes import (
    Expression,
    ForStmt,
    FuncDef,
    IntExpr,
    MemberExpr,
    MypyFile,
    NameExpr,
    OpExpr,
    RefExpr,
    UnaryExpr,
    Var,
    WhileStmt,
)
from mypy.types import Type

from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import (
    ARITHMETIC,
    ARITHMETIC_MODULE,
    is_integer,
    is_plain_int,
    size_of,
    size_type,
)
from shapetape.mypy_plugin._statements import assignments_in, statements_in

_OPERATORS = {
    sign: ARITHMETIC[f"{ARITHMETIC_MODULE}.{name}"]
    for sign, name in {"+": "Add", "-": "Sub", "*": "Mul", "//": "Div"}.items()
}
_MAX_EXPONENT = 32


def size_of_expression(site: Site, expression: Expression, typ: Type | None = None) -> Extent:
    """The size that an integer expression evaluates to."""
    if isinstance(expression, IntExpr):
        return expression.value
    if isinstance(expression, UnaryExpr) and expression.op == "-":
        return -size_of_expression(site, expression.expr)
    if isinstance(expression, OpExpr):
        left, right = size_of_expression(site, expression.left), size_of_expression(site, expression.right)
        if expression.op in _OPERATORS:
            return _OPERATORS[expression.op](left, right)
        if expression.op == "**" and isinstance(left, int) and isinstance(right, int):
            return left**right if 0 <= right <= _MAX_EXPONENT else UNKNOWN
        if expression.op not in ("and", "or"):  # Its type may be what is being asked for.
            return UNKNOWN
    if type(constant := _constant(expression)) is int:
        return constant
    typ = typ or site.type_of(expression)
    return size_of(typ) if is_integer(typ) else UNKNOWN


def type_arithmetic(site: Site, default: Type) -> Type:
    """The type of arithmetic on sizes.

    It is more than `int` only where that cannot make an error of correct code: where a size is expected, and
    in the only assignment to a name.
    """
    node = site.node
    if not isinstance(node, OpExpr) or not is_plain_int(default):
        return default
    context = site.checker.type_context[-1]
    is_expected = context is not None and _is_size(context)
    if not (is_expected or _involves_size(site, node)) or not uses_shapetape(site):
        return default
    size = size_of_expression(site, node)
    if size is UNKNOWN or not (is_expected or _is_only_value(site, node)):
        return default
    return size_type(size, site.lookup)


def starts_a_loop(site: Site) -> bool:
    """Whether this expression is the first value of a variable that a loop of its function goes on to set."""
    function = site.checker.scope.current_function()
    statements = list(statements_in(function.body.body)) if function else []
    target = next((target for target, value in assignments_in(statements) if value is site.node), None)
    loops = [
        loop for loop in statements if isinstance(loop, ForStmt | WhileStmt) and loop.line > site.node.line
    ]
    later = (other for loop in loops for other, _ in assignments_in(statements_in(loop.body.body)))
    return isinstance(target, NameExpr) and any(
        isinstance(o, NameExpr) and o.name == target.name for o in later
    )


def _constant(expression: Expression) -> object:
    node = expression.node if isinstance(expression, RefExpr) else None
    return node.final_value if isinstance(node, Var) else None


def _is_size(typ: Type) -> bool:
    return is_integer(typ) and size_of(typ) is not UNKNOWN


def _involves_size(site: Site, expression: Expression) -> bool:
    if isinstance(expression, OpExpr):
        return _involves_size(site, expression.left) or _involves_size(site, expression.right)
    if isinstance(expression, IntExpr):
        return False
    return _constant(expression) is not None or _is_size(site.type_of(expression))


def uses_shapetape(site: Site) -> bool:
    """Whether this module imports anything of ours. In others, plain arithmetic is left as mypy has it."""
    return imports_shapetape(site.checker.tree)


def imports_shapetape(module: MypyFile) -> bool:
    """Whether a module has a name for anything of ours."""
    return any((symbol.fullname or "").partition(".")[0] == "shapetape" for symbol in module.names.values())


def _is_only_value(site: Site, value: OpExpr) -> bool:
    """Whether `value` is assigned to a variable or attribute that nothing else in its scope assigns to."""
    function = site.checker.scope.current_function()
    pairs = list(assignments_in(statements_in(function.body.body if function else site.checker.tree.defs)))
    target = next((target for target, assigned in pairs if assigned is value), None)
    if isinstance(target, MemberExpr) and (owner := site.checker.scope.enclosing_class()):
        methods = (item for item in owner.defn.defs.body if isinstance(item, FuncDef))
        pairs = [pair for method in methods for pair in assignments_in(statements_in(method.body.body))]
    if not isinstance(target, NameExpr | MemberExpr):
        return False
    others = (other for other, _ in pairs if other is not target and isinstance(other, type(target)))
    return all(other.name != target.name for other in others)
