"""Looking through the statements around a hook's site, which mypy does not hand to a plugin."""

from collections.abc import Iterable, Iterator

from mypy.checker import TypeChecker
from mypy.nodes import (
    AssignmentStmt,
    Block,
    ClassDef,
    Decorator,
    Expression,
    ForStmt,
    FuncDef,
    OperatorAssignmentStmt,
    Statement,
    TupleExpr,
)

_BLOCK_FIELDS = ("body", "bodies", "else_body", "handlers", "finally_body")


def current_statements(checker: TypeChecker) -> Iterator[Statement]:
    """The statements of the function that is being checked, or else of the module."""
    function = checker.scope.current_function()
    return statements_in(function.body.body if function else checker.tree.defs)


def statements_in(body: Iterable[Statement]) -> Iterator[Statement]:
    """The statements of a scope, at any depth of its blocks."""
    for statement in body:
        yield statement
        for block in blocks_of(statement):
            yield from statements_in(block.body)


def all_statements(body: Iterable[Statement]) -> Iterator[Statement]:
    """The statements of a scope, and of the functions and classes within it."""
    for statement in statements_in(body):
        yield statement
        inner = statement.func if isinstance(statement, Decorator) else statement
        if isinstance(inner, FuncDef | ClassDef):
            yield from all_statements(inner.body.body if isinstance(inner, FuncDef) else inner.defs.body)


def blocks_of(statement: Statement) -> Iterator[Block]:
    """The blocks of a compound statement that belong to the same scope."""
    for field in () if isinstance(statement, FuncDef) else _BLOCK_FIELDS:
        found = getattr(statement, field, None)
        yield from (
            block for block in (found if isinstance(found, list) else [found]) if isinstance(block, Block)
        )


def assignments_in(statements: Iterable[Statement]) -> Iterator[tuple[Expression, Expression | None]]:
    """Each target that the statements assign to, with its value if that is written apart."""
    for statement in statements:
        if isinstance(statement, AssignmentStmt):
            for target in statement.lvalues:
                yield from _paired(target, statement.rvalue)
        elif isinstance(statement, OperatorAssignmentStmt):
            yield statement.lvalue, None
        elif isinstance(statement, ForStmt):
            yield from _paired(statement.index, None)


def _paired(target: Expression, value: Expression | None) -> Iterator[tuple[Expression, Expression | None]]:
    if not isinstance(target, TupleExpr):
        yield target, value
        return
    values = value.items if isinstance(value, TupleExpr) and len(value.items) == len(target.items) else None
    for position, item in enumerate(target.items):
        yield from _paired(item, values[position] if values else None)
