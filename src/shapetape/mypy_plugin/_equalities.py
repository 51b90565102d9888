"""The sizes that are equal at a place in a program, because of an `if` around it or an `assert` before it."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from mypy.nodes import (
    AssertStmt,
    Block,
    ComparisonExpr,
    ConditionalExpr,
    Context,
    ContinueStmt,
    Expression,
    FuncDef,
    IfStmt,
    IndexExpr,
    MemberExpr,
    NameExpr,
    OpExpr,
    RaiseStmt,
    ReturnStmt,
    SliceExpr,
    Statement,
    UnaryExpr,
)
from mypy.server.subexpr import get_subexpressions
from mypy.types import TupleType, get_proper_type

from shapetape._shapes.algebra import UNKNOWN, Extent, Symbol, as_atom, substitute, symbols_in
from shapetape.mypy_plugin._expressions import size_of_expression
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import size_of
from shapetape.mypy_plugin._statements import assignments_in, blocks_of, statements_in
from shapetape.mypy_plugin._tensors import describe

_Test: TypeAlias = tuple[Expression, bool]  # A condition, and how it has turned out.
_MOST_FLAGS = 3  # That are followed to one another.


def known_equalities(site: Site, anywhere: bool = False) -> dict[Symbol, Extent]:
    """The values that symbols have here. With `anywhere`, those in any branch of the function."""
    function = site.checker.scope.current_function()
    body = function.body.body if function else site.checker.tree.defs
    tests = list(_tests_before(body, site.node))
    if anywhere:
        branches = (test for s in statements_in(body) if isinstance(s, IfStmt) for test in s.expr)
        tests += [(test, outcome) for test in branches for outcome in (True, False)]
    if (constructor := _constructor(site)) and constructor is not function:
        tests += _tests_before(constructor.body.body, None)
    values: dict[Symbol, Extent] = {}
    for pair in (pair for test in tests for pair in _pairs(site, *test, depth=_MOST_FLAGS)):
        a, b = (substitute(size, values) for size in pair)
        for size, other in ((a, b), (b, a)):
            symbol = as_atom(size)
            if isinstance(symbol, Symbol) and other is not UNKNOWN and symbol not in symbols_in(other):
                values = {old: substitute(value, {symbol: other}) for old, value in values.items()}
                values[symbol] = other
                break
    return values


def _constructor(site: Site) -> FuncDef | None:
    owner = site.checker.scope.enclosing_class() if site.checker.scope.current_function() else None
    found = (node for node in owner.defn.defs.body if isinstance(node, FuncDef)) if owner else ()
    return next((node for node in found if node.name == "__init__"), None)


def _holds(outer: Context, inner: Context | None) -> bool:
    end = outer.end_line or outer.line, outer.end_column or 0
    return inner is not None and (outer.line, outer.column) <= (inner.line, inner.column) <= end


def _tests_before(body: Sequence[Statement], node: Context | None) -> Iterator[_Test]:
    """The conditions whose outcome is known at `node`, or at the end of `body` without one."""
    for statement in body:
        if _holds(statement, node):
            yield from _tests_within(statement, node)
            return
        if isinstance(statement, AssertStmt):
            yield statement.expr, True
        elif isinstance(statement, IfStmt):
            if _leaves(statement.body[0]):
                yield statement.expr[0], False
            elif _leaves(statement.else_body):
                yield statement.expr[0], True


def _tests_within(statement: Statement, node: Context | None) -> Iterator[_Test]:
    for block in blocks_of(statement):
        if any(_holds(inner, node) for inner in block.body):
            if isinstance(statement, IfStmt):
                yield statement.expr[0], block is not statement.else_body
            yield from _tests_before(block.body, node)
            return
    for choice in get_subexpressions(statement):
        if isinstance(choice, ConditionalExpr):
            if choice is node:  # Its two values are held against one type.
                yield from ((choice.cond, True), (choice.cond, False))
            yield from (
                (choice.cond, way is choice.if_expr)
                for way in (choice.if_expr, choice.else_expr)
                if _holds(way, node)
            )


def _leaves(block: Block | None) -> bool:
    return bool(block and block.body) and isinstance(
        block and block.body[-1], RaiseStmt | ReturnStmt | ContinueStmt
    )


def _pairs(site: Site, test: Expression, outcome: bool, depth: int) -> Iterator[tuple[Extent, Extent]]:
    """The sizes that are equal if a condition turns out so."""
    if isinstance(test, UnaryExpr) and test.op == "not":
        yield from _pairs(site, test.expr, not outcome, depth)
    elif isinstance(test, OpExpr) and test.op == ("and" if outcome else "or"):
        for side in (test.left, test.right):
            yield from _pairs(site, side, outcome, depth)
    elif isinstance(test, ComparisonExpr):
        for op, left, right in test.pairwise():
            if op == ("==" if outcome else "!=") and (outcome or len(test.operators) == 1):
                yield from zip(_sizes(site, left), _sizes(site, right))
            elif op in ("is", "is not") and _is_none(right):
                yield from _pairs(site, left, outcome == (op == "is not"), depth)
    elif isinstance(test, NameExpr | MemberExpr) and depth:
        for inner in _behind(site, test, outcome):
            yield from _pairs(site, *inner, depth - 1)


def _sizes(site: Site, expression: Expression) -> list[Extent]:
    # mypy takes shapes of two names that have been compared to be impossible, so ask the tensor.
    whole, index = (
        (expression.base, expression.index) if isinstance(expression, IndexExpr) else (expression, None)
    )
    tensor = (
        describe(site.type_of(whole.expr))
        if isinstance(whole, MemberExpr) and whole.name == "shape"
        else None
    )
    if tensor and tensor.shape:
        position = size_of_expression(site, index) if index and not isinstance(index, SliceExpr) else None
        if index is None or isinstance(position, int):
            return list(tensor.shape if position is None else tensor.shape[position:][:1])
    typ = get_proper_type(site.type_of(expression))
    return (
        list(map(size_of, typ.items))
        if isinstance(typ, TupleType)
        else [size_of_expression(site, expression)]
    )


def _behind(site: Site, flag: NameExpr | MemberExpr, outcome: bool) -> Iterator[_Test]:
    """The conditions behind a flag, as in `self.residual = inputs == outputs`, or an optional layer."""
    function = _constructor(site) if isinstance(flag, MemberExpr) else site.checker.scope.current_function()
    body = function.body.body if function else []
    values = [
        value
        for target, value in assignments_in(statements_in(body))
        if value and type(target) is type(flag) and getattr(target, "name", None) == flag.name
    ]
    given = [value for value in values if not _is_none(value)]
    if len(given) != 1:
        return
    (value,) = given
    if len(values) > 1:  # It is `None` unless the branch that sets it was taken.
        around = list(_tests_before(body, value))[-1:]
        yield from ((test, taken == outcome) for test, taken in around)
    elif isinstance(value, ConditionalExpr) and _is_none(value.if_expr) != _is_none(value.else_expr):
        yield value.cond, outcome == _is_none(value.else_expr)
    else:
        yield value, outcome


def _is_none(expression: Expression) -> bool:
    return isinstance(expression, NameExpr) and expression.name == "None"
