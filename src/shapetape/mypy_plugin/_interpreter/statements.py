"""Statements."""

import ast
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from shapetape.mypy_plugin._interpreter import (
    annotations,
    batches,
    calls,
    classes,
    conditions,
    expressions,
    imports,
    loops,
    objects,
    operators,
    sequences,
)
from shapetape.mypy_plugin._interpreter.control import finishing, fork, leave
from shapetape.mypy_plugin._interpreter.findings import fail
from shapetape.mypy_plugin._interpreter.machine import Dead, Machine
from shapetape.mypy_plugin._interpreter.sizes import give_name
from shapetape.mypy_plugin._interpreter.source import changes_in
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    STALE,
    Arguments,
    Dict,
    Object,
    Scope,
    Tensor,
    Value,
)

# What a handler for one of these cannot catch is an error of shape.
_UNRELATED = {"KeyboardInterrupt", "OSError", "FileNotFoundError", "ImportError", "StopIteration", "KeyError"}
_UNRELATED |= {"AttributeError", "EOFError", "IOError", "MemoryError", "ModuleNotFoundError", "SystemExit"}


def execute(m: Machine, body: Iterable[ast.stmt]) -> None:
    """Follow statements."""
    frame = m.frame
    flagged = m.findings.flagged if frame.scope.source is m.findings.source else ()
    for node in body:
        m.step()
        frame.node = node
        if flagged and isinstance(node, _SIMPLE) and any(n in flagged for n in _lines(node)):
            _flagged(m, node)
        else:
            _STATEMENTS.get(type(node), _not_followed)(m, node)


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    """Give a value to a name, an attribute, an item, or several of those."""
    if isinstance(target, ast.Name):
        expressions.note_shape(m, target, value)
        give_name(value, target.id)
        set_variable(m, target.id, value)
    elif isinstance(target, ast.Attribute):
        give_name(value, target.attr)
        if target.attr == "shape" and isinstance(expressions.evaluate(m, target.value), Tensor):  # Of NumPy.
            assign(m, target.value, m.unknown())
        objects.set_attribute(m, expressions.evaluate(m, target.value), target.attr, value)
    elif isinstance(target, ast.Subscript):
        container, index = expressions.evaluate(m, target.value), expressions.evaluate(m, target.slice)
        m.frame.node = target
        if isinstance(container, Dict) and getattr(target.value, "id", None) not in (
            None,
            *m.frame.scope.slots,
        ):
            objects.note_stale(m, sequences.entry(m, container, index), value)  # As a hook's record does.
        sequences.set_item(m, container, index, value)
    elif isinstance(target, ast.Tuple | ast.List):
        star = next((i for i, item in enumerate(target.elts) if isinstance(item, ast.Starred)), None)
        for item, part in zip(target.elts, sequences.unpack(m, value, len(target.elts), star)):
            assign(m, item.value if isinstance(item, ast.Starred) else item, part)


def set_variable(m: Machine, name: str, value: Value) -> None:
    """Assign to a name of the present scope."""
    scope = m.frame.scope
    if name in scope.outer:
        objects.note_stale(m, scope.outer[name].slots.get(name), value)
    m.write(scope.outer.get(name, scope).slots, name, value)


def forget_targets(m: Machine, node: ast.AST) -> None:
    """Make unknown the variables that a statement would have set or edited."""
    for function, target in changes_in(node):
        if function is None and isinstance(target, ast.Name):
            set_variable(m, target.id, m.unknown())


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _flagged(m: Machine, node: Any) -> None:
    """A statement in which mypy has found a fault already. What it gives would only cause more errors."""
    findings = m.findings
    failures, was_cleared = findings.failures, findings.cleared.get(node.lineno, True)
    findings.cleared.update(dict.fromkeys(_lines(node), False))
    with m.silence():
        if node.value:
            expressions.evaluate(m, node.value)
        is_stale = STALE in m.clobbered or batches.uses_last(m, node)
        is_cleared = was_cleared and is_stale and findings.failures == failures
        findings.cleared.update(dict.fromkeys(_lines(node), is_cleared))
        if isinstance(node, ast.Return):
            raise leave(m, m.frame.returns, m.unknown())
        for target in getattr(node, "targets", [node.target] if hasattr(node, "target") else []):
            assign(m, target, m.unknown())


def _not_followed(m: Machine, node: ast.stmt) -> None:
    """`match`, `async` and whatever else is rare in a model. It may have changed anything that it names."""
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute) and not isinstance(part.ctx, ast.Load):
            m.write(m.clobbered, part.attr, True)
    forget_targets(m, node)
    if isinstance(node, ast.AsyncFunctionDef):
        set_variable(m, node.name, m.unknown())


def _assign(m: Machine, node: ast.Assign) -> None:
    value = expressions.evaluate(m, node.value)
    for target in node.targets:
        m.frame.node = node
        assign(m, target, value)


def _annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value:
        value = expressions.evaluate(m, node.value)
        assign(m, node.target, annotations.as_declared(m, node.annotation, value))


def _augmented(m: Machine, node: ast.AugAssign) -> None:
    old, other = expressions.evaluate(m, node.target), expressions.evaluate(m, node.value)
    m.frame.node = node
    assign(m, node.target, operators.in_place(m, type(node.op), old, other))


def _return(m: Machine, node: ast.Return) -> None:
    value = expressions.evaluate(m, node.value) if node.value else None
    m.frame.node = node
    raise leave(m, m.frame.returns, annotations.returned(m, value))


def _if(m: Machine, node: ast.If) -> None:
    conditions.branch(
        m, expressions.evaluate(m, node.test), *(partial(execute, m, b) for b in (node.body, node.orelse))
    )


def _assert(m: Machine, node: ast.Assert) -> None:
    test = expressions.evaluate(m, node.test)
    if conditions.truth(m, test) is not False:
        conditions.assume(m, test, True)
        return
    if _is_about_sizes(node.test):
        m.frame.node = node
        fail(m, f"assert: {ast.unparse(node.test)} is false")
    raise Dead


def _is_about_sizes(test: ast.expr) -> bool:
    """Whether a test compares shapes, or asks for a size to divide evenly."""
    return isinstance(test, ast.Compare | ast.BoolOp) and any(
        isinstance(part, ast.Mod) or (isinstance(part, ast.Attribute) and part.attr in ("shape", "ndim"))
        for part in ast.walk(test)
    )


def _raise(m: Machine, node: ast.Raise) -> None:
    raise Dead


def _try(m: Machine, node: ast.Try) -> None:
    caught = [handler.type for handler in node.handlers if not _raises_again(handler)]
    names = [name for kinds in caught for name in (kinds.elts if isinstance(kinds, ast.Tuple) else [kinds])]

    def attempt() -> None:
        if all(getattr(name, "id", None) in _UNRELATED for name in names):
            execute(m, node.body)
        else:
            with m.silence():
                execute(m, node.body)
        execute(m, node.orelse)

    def handle(handler: ast.ExceptHandler) -> None:
        if handler.name:
            set_variable(m, handler.name, m.unknown())
        with m.silence():  # How far the body came is not known.
            execute(m, handler.body)

    ways: list[Callable[[], None]] = [attempt, *(partial(handle, handler) for handler in node.handlers)]
    finishing(
        m, partial(fork, m, ways, False), partial(execute, m, node.finalbody) if node.finalbody else None
    )


def _raises_again(handler: ast.ExceptHandler) -> bool:
    """Whether a handler only tidies up, and lets the error go on."""
    leaves = any(isinstance(part, ast.Return | ast.Continue | ast.Break) for part in ast.walk(handler))
    return isinstance(handler.body[-1], ast.Raise) and handler.body[-1].exc is None and not leaves


def _with(m: Machine, node: ast.With) -> None:
    managers = []
    for item in node.items:
        manager = expressions.evaluate(m, item.context_expr)
        is_known = isinstance(manager, Object)
        managers += [manager] * is_known
        value = calls.call_method(m, manager, "__enter__", Arguments()) if is_known else m.unknown()
        if item.optional_vars:
            assign(m, item.optional_vars, value)

    def close() -> None:
        for manager in reversed(managers):
            calls.call_method(m, manager, "__exit__", Arguments((None, None, None)))

    text = " ".join(ast.unparse(item.context_expr) for item in node.items).lower()
    if "raises" not in text and "suppress" not in text:
        finishing(m, partial(execute, m, node.body), close if managers else None)
        return
    with m.silence():
        fork(m, [partial(execute, m, node.body), lambda: None], guarded=False)
    close()


def _match(m: Machine, node: ast.Match) -> None:
    subject = expressions.evaluate(m, node.subject)

    def cases(rest: Sequence[ast.match_case]) -> None:
        if not rest:
            return
        pattern = rest[0].pattern
        test = _matches(m, subject, pattern)
        for part in ast.walk(pattern):
            if name := getattr(part, "name", None) or getattr(part, "rest", None):
                set_variable(m, name, m.unknown())
        test = m.unknown("boolean") if rest[0].guard and test is not False else test
        conditions.branch(m, test, partial(execute, m, rest[0].body), partial(cases, rest[1:]))

    cases(node.cases)


def _matches(m: Machine, subject: Value, pattern: ast.pattern) -> Value:
    if isinstance(pattern, ast.MatchValue):
        return operators.compare(m, ast.Eq, subject, expressions.evaluate(m, pattern.value))
    if isinstance(pattern, ast.MatchSingleton):
        return operators.compare(m, ast.Is, subject, pattern.value)
    if isinstance(pattern, ast.MatchOr):
        answers = {conditions.truth(m, _matches(m, subject, option)) for option in pattern.patterns}
        return True in answers or (None in answers and m.unknown("boolean"))
    return (isinstance(pattern, ast.MatchAs) and pattern.pattern is None) or m.unknown("boolean")


def _outer(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    for name in node.names:
        scope: Scope = m.frame.scope
        while scope.parent and (
            scope is m.frame.scope or isinstance(node, ast.Global) or name not in scope.slots
        ):
            scope = scope.parent
        m.frame.scope.outer[name] = scope


def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            objects.escape(m, expressions.evaluate(m, target.value), depth=1)
        else:
            assign(m, target, MISSING if isinstance(target, ast.Name) else m.unknown())


def _define(m: Machine, node: ast.FunctionDef) -> None:
    set_variable(m, node.name, calls.decorated(m, node, calls.define(m, node)))


_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)
_STATEMENTS: dict[type, Callable[[Machine, Any], object]] = {
    ast.Expr: lambda m, node: expressions.evaluate(m, node.value),
    ast.Pass: lambda m, node: None,
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.If: _if,
    ast.For: lambda m, node: loops.for_loop(m, node),
    ast.While: lambda m, node: loops.while_loop(m, node),
    ast.Break: lambda m, node: loops.jump(m, 0),
    ast.Continue: lambda m, node: loops.jump(m, 1),
    ast.Assert: _assert,
    ast.Raise: _raise,
    ast.Try: _try,
    ast.With: _with,
    ast.Match: _match,
    ast.Global: _outer,
    ast.Nonlocal: _outer,
    ast.Delete: _delete,
    ast.FunctionDef: _define,
    ast.ClassDef: lambda m, node: set_variable(m, node.name, classes.define(m, node)),
    ast.Import: lambda m, node: imports.import_modules(m, node),
    ast.ImportFrom: lambda m, node: imports.import_names(m, node),
}
