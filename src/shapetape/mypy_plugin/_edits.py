"""Edits that PyTorch would pass on to another tensor. Here no tensor is a view, so they would do nothing."""

from collections.abc import Collection, Iterator, Sequence

from mypy.checker import TypeChecker
from mypy.nodes import (
    LDEF,
    AssignmentStmt,
    CallExpr,
    ClassDef,
    Decorator,
    Expression,
    ExpressionStmt,
    ForStmt,
    FuncDef,
    GlobalDecl,
    IndexExpr,
    MemberExpr,
    NameExpr,
    NonlocalDecl,
    OperatorAssignmentStmt,
    Statement,
    Var,
    WhileStmt,
    WithStmt,
)
from mypy.server.subexpr import get_subexpressions
from mypy.types import Type

from shapetape.mypy_plugin._numbers import GRADIENTS
from shapetape.mypy_plugin._site import SHAPE
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._statements import assignments_in, statements_in
from shapetape.mypy_plugin._tensors import class_name, describe
from shapetape.mypy_plugin._widening import is_layer

_RETURN_SELF = ("randomize", "mut_data", "tag", "describe")
_BY_INDEX = "assign with one pair of brackets, as in x[i, j] = ..."
_IN_PLACE = {"+": "add_", "-": "sub_", "*": "mul_", "/": "div_", "**": "pow_"}


def report_lost_edits(checker: TypeChecker, flagged: Collection[int]) -> None:
    """Report each such edit in a module whose types have been inferred, but on no line already `flagged`."""
    for body, is_function in _scopes(checker.tree.defs, False):
        scope = _Scope(checker, body, is_function)
        for statement in scope.statements:
            problem = scope.lost_edit(statement) or scope.lost_rebinding(statement)
            if problem and statement.line not in flagged:
                checker.fail(problem, statement, code=SHAPE)


def _scopes(body: Sequence[Statement], is_function: bool) -> Iterator[tuple[Sequence[Statement], bool]]:
    yield body, is_function
    for statement in statements_in(body):
        inner = statement.func if isinstance(statement, Decorator) else statement
        if isinstance(inner, FuncDef):
            yield from _scopes(inner.body.body, True)
        elif isinstance(inner, ClassDef):
            yield from _scopes(inner.defs.body, False)


def _edited(statement: Statement) -> tuple[str, Expression] | None:
    """The operation by which a statement edits a value and keeps no result, and that value."""
    if isinstance(statement, AssignmentStmt | OperatorAssignmentStmt):
        target, _ = next(assignments_in([statement]), (None, None))
        return ("setitem", target.base) if isinstance(target, IndexExpr) else None
    if not isinstance(statement, ExpressionStmt | WithStmt):
        return None
    value, op = statement.expr[0] if isinstance(statement, WithStmt) else statement.expr, ""
    while (method := _method_of(value)) and (method.name.endswith("_") or method.name in _RETURN_SELF):
        value, op = method.expr, method.name
    return (op, value) if op and not op.endswith("__") and op not in ("tag", "describe") else None


def _method_of(call: Expression) -> MemberExpr | None:
    return call.callee if isinstance(call, CallExpr) and isinstance(call.callee, MemberExpr) else None


class _Scope:
    """The body of one function, class or module."""

    def __init__(self, checker: TypeChecker, body: Sequence[Statement], is_function: bool) -> None:
        self.checker, self.body, self.is_function = checker, body, is_function
        self.statements = list(statements_in(body))

    def lost_edit(self, statement: Statement) -> str | None:
        """The error for `x[0][1] = v` or `x[0].fill_(0)`, also if `x[0]` got a name that nothing reads."""
        op, value = _edited(statement) or ("", None)
        if value is None or not self._is_tensor(value):
            return None
        cure = self._cure(value)
        if isinstance(value, NameExpr) and (source := self._only_source(value, statement)):
            origin, is_item = source
            if is_item:
                cure = _BY_INDEX if self._is_tensor(origin) else self._snapshot_cure(origin)
            elif isinstance(origin, IndexExpr):
                cure = self._cure(origin)
        return cure and f"{op}: this edits a temporary tensor, and changes nothing else; {cure}"

    def lost_rebinding(self, statement: Statement) -> str | None:
        """The error for `p *= 0.5`, where `p` is an item of a loop or a model's weight, and is not read."""
        if not isinstance(statement, OperatorAssignmentStmt) or not isinstance(
            name := statement.lvalue, NameExpr
        ):
            return None
        source = self._only_source(name, statement) if statement.op in _IN_PLACE else None
        if source is None:
            return None
        origin, is_item = source
        method = _method_of(origin)
        lists_parameters = method and method.name in ("parameters", "named_parameters")
        if not (self._is_tensor(name) or (lists_parameters and "torch" not in self.checker.tree.names)):
            return None
        if not (is_item or isinstance(origin, MemberExpr | IndexExpr)):
            return None
        cure = self._snapshot_cure(origin) or (_BY_INDEX if is_item and self._is_tensor(origin) else None)
        cure = cure or self._cure(origin) or f"write {name.name}.{_IN_PLACE[statement.op]}(...)"
        return f"{name.name} {statement.op}= makes a new tensor that nothing reads; {cure}"

    def _type_of(self, value: Expression) -> Type:
        return self.checker.lookup_type(value) if self.checker.has_type(value) else anything()

    def _is_tensor(self, value: Expression) -> bool:
        return describe(self._type_of(value)) is not None

    def _cure(self, value: Expression) -> str | None:
        """What to write instead, if this value is a temporary tensor."""
        if isinstance(value, IndexExpr):
            if class_name(self._type_of(value.base)) == GRADIENTS:
                return "assign the new gradient, as in grads[w] = ..."
            return _BY_INDEX if self._is_tensor(value.base) else self._snapshot_cure(value.base)
        method = _method_of(value)
        if method and self._is_tensor(method.expr) and not method.name.endswith("_"):
            return f"edit the tensor itself, and not its {method.name}()"
        return None

    def _snapshot_cure(self, value: Expression) -> str | None:
        """What to write instead, if this is a model's `state_dict()`, or its values or items."""
        method = _method_of(value)
        if method and method.name in ("values", "items"):
            return self._snapshot_cure(method.expr)
        if method and method.name == "state_dict" and is_layer(self._type_of(method.expr)):
            return "state_dict() is a snapshot: edit parameters(), or call load_state_dict"
        return None

    def _only_source(self, name: NameExpr, edit: Statement) -> tuple[Expression, bool] | None:
        """Where a name that is edited and never read got its value, and whether it is an item of that."""
        loops = [s for s in self.statements if isinstance(s, ForStmt) and _binds(s, name)]
        loop = next((s for s in reversed(loops) if edit in statements_in(s.body.body)), None)
        inside = list(statements_in(loop.body.body)) if loop else self.statements
        plain = assignments_in(s for s in inside if not isinstance(s, OperatorAssignmentStmt))
        given = [(target, value) for target, value in plain if _is(target, name)]
        if loop is None and not (len(given) == 1 and name.kind == LDEF and self.is_function):
            return None  # Another cell or module may read a global.
        if (loop and given) or self._is_read(
            name, edit, loop, [other for other in loops if other is not loop]
        ):
            return None
        if loop:
            return loop.expr, True
        is_argument = isinstance(name.node, Var) and name.node.is_argument
        return (given[0][1], False) if given[0][1] and not is_argument else None

    def _is_read(self, name: NameExpr, edit: Statement, loop: ForStmt | None, others: list[ForStmt]) -> bool:
        """Whether anything may read the name after this edit, other than to edit it again."""
        if any(isinstance(statement, NonlocalDecl | GlobalDecl) for statement in self.statements):
            return True
        written = {target for target, _ in assignments_in(self.statements)}
        written |= {edited[1] for edited in map(_edited, self.statements) if edited}
        # Another loop over the same name sees its own values.
        rebound = {node for other in others for node in get_subexpressions(other.body)}
        around = [s for s in self.statements if isinstance(s, ForStmt | WhileStmt) and s is not loop]
        repeated = [s for s in around if s.line > (loop.line if loop else 0) and edit in statements_in([s])]
        start = (repeated[0].line, 0) if repeated else (edit.end_line or edit.line, edit.end_column or 0)
        functions = [s for s in self.statements if isinstance(s, FuncDef | Decorator)]
        later = {node for function in functions for node in get_subexpressions(function)}
        return any(
            _is(node, name)
            and node not in written
            and node not in rebound
            and ((node.line, node.column) >= start or node in later)
            for statement in self.body
            for node in get_subexpressions(statement)
        )


def _is(node: Expression, name: NameExpr) -> bool:
    return isinstance(node, NameExpr) and node.node is name.node and node.name == name.name


def _binds(loop: ForStmt, name: NameExpr) -> bool:
    return any(_is(node, name) for node in get_subexpressions(loop.index))
