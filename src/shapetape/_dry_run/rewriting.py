"""Putting calls of `Probes` into a user's module. Every node keeps its line.

| Written | Runs as |
|---|---|
| `for x in xs:` | `for x in over(xs):` |
| `while test:` | `with rounds(): while again() and test:` |
| `if a < b:`, `a % b` | `if reached() and left(a) < right(b):`, and a count of the runs of its body |
| `n += k`, `n = n + k` | `n += step(n, k)` |
| `xs.append(x)`, `xs[key] = x`, `xs = xs + [x]` | `grows(xs).append(x)`, and so on |
| `xs = concat(xs, x)` | `xs = lengthened(xs, concat(xs, x))` |
| `int(x)`, `float(x)`, `len(x)` | `converted(int, x)` |
| `[f(x) for x in xs]` | `[y for x, n in counted(xs) for y in [f(x)] * n]` |
| `next(xs)` | `each_batch(next, xs)` |
| `assert test` | `assert test or excuses()`, unless the test is about shapes |
"""

from __future__ import annotations

import ast
import copy
from typing import Any

from shapetape._dry_run.loops import Condition, Growth, IfStatement, LoopStatement
from shapetape._dry_run.probes import Probes

# The built-in name under which a rewritten module finds its `Probes`.
PROBES = "__shapetape_probes__"

_COUNT, _ITEM = "__shapetape_count__", "__shapetape_item__"
_ORDERINGS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn)
_APPENDING, _ADDING = ("append", "extend"), ("insert", "appendleft", "add", "setdefault", "update")
_JOINING = ("concat", "concatenate", "append", "vstack", "hstack", "column_stack")
_SIGNS = {ast.Add: 1, ast.Sub: -1}
_ABOUT_SHAPES = frozenset(("shape", "ndim", "dtype", "device", "size", "numel", "tape"))


def rewritten(tree: ast.Module, file: str, probes: Probes, shows_shapes: bool) -> ast.Module:
    """`tree`, changed in place. With `shows_shapes` it also reports what each statement assigns."""
    if shows_shapes:
        _ShapeReporter(file, probes).visit(tree)
    _Rewriter(file, probes).visit(tree)
    return ast.fix_missing_locations(tree)


class _Transformer(ast.NodeTransformer):
    def __init__(self, file: str, probes: Probes) -> None:
        self.file, self.probes = file, probes

    def site(self, thing: object) -> ast.expr:
        self.probes.sites.append(thing)
        return ast.Constant(len(self.probes.sites) - 1)


def _probe(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(PROBES, ast.Load()), name, ast.Load())


def _call(at: ast.AST, name: str, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(_probe(name), list(arguments), []), at)


class _Rewriter(_Transformer):
    def __init__(self, file: str, probes: Probes) -> None:
        super().__init__(file, probes)
        self._scope: ast.AST | None = None
        self._in_loop = False
        # The variable to which the statement in hand assigns.
        self._assigned: ast.expr | None = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if any("jit" in ast.unparse(x) for x in node.decorator_list):
            return node  # Another compiler, such as Numba, will read its bytecode.
        outer = self._scope, self._in_loop
        self._scope, self._in_loop = node, False
        self.generic_visit(node)
        self._scope, self._in_loop = outer
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        if self._visit_loop(node):
            node.iter = _call(node.iter, "over", self.site(LoopStatement(self.file, node.lineno)), node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        is_whole = self._visit_loop(node)
        self._watch(node.test, None)
        if not is_whole:
            return node
        node.test = ast.copy_location(
            ast.BoolOp(ast.And(), [_call(node.test, "again"), node.test]), node.test
        )
        context = _call(node.test, "rounds", self.site(LoopStatement(self.file, node.lineno)))
        return ast.copy_location(ast.With([ast.withitem(context)], [node]), node)

    def visit_If(self, node: ast.If) -> ast.AST:
        self.generic_visit(node)
        branch = IfStatement()
        if self._watch(node.test, branch):
            site = self.site(branch)
            both = ast.BoolOp(ast.And(), [_call(node.test, "reached", site), node.test])
            node.test = ast.copy_location(both, node.test)
            # Without a call, which `branches` would take for work.
            counted = ast.Attribute(ast.Subscript(_probe("sites"), site, ast.Load()), "entered", ast.Store())
            node.body.insert(
                0, ast.copy_location(ast.AugAssign(counted, ast.Add(), ast.Constant(1)), node.body[0])
            )
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self._assigned = node.targets[0] if _is_variable(node.targets[0]) else None
        self.generic_visit(node)
        self._assigned = None
        if isinstance(node.value, (ast.Compare, ast.BoolOp)):
            self._watch(node.value, None)
        elif _is_variable(target := node.targets[0]):
            for part in ast.walk(node.value):
                if isinstance(part, ast.BinOp) and ast.unparse(part.left) == ast.unparse(target):
                    part.right = self._counted(target, part.op, part.right)
                    break
        if isinstance(target := node.targets[0], ast.Subscript) and not _is_variable(target):
            target.value = self._growing(target.value)
        elif isinstance(joined := node.value, ast.BinOp) and ast.List in map(type, ast.walk(joined)):
            node.value = self._growing(joined)
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if node.value is not None:
            self._watch(node.value, None)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if _is_variable(node.target):
            node.value = self._counted(node.target, node.op, node.value, extends=True)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function, name = node.func, None if node.keywords else getattr(node.func, "id", None)
        if self._assigned and getattr(function, "attr", None) in _JOINING:
            parts = (part for x in node.args for part in getattr(x, "elts", (x,)))
            if old := next((x for x in parts if ast.unparse(x) == ast.unparse(self._assigned)), None):
                return _call(node, "lengthened", self.site(object()), copy.deepcopy(old), node)
        if isinstance(function, ast.Attribute) and function.attr in (*_APPENDING, *_ADDING):
            function.value = self._growing(function.value, appends=function.attr in _APPENDING)
        elif name == "next":
            return _call(node, "each_batch", function, *node.args)
        elif (
            name in ("int", "float", "len")
            and len(node.args) == 1
            and not isinstance(node.args[0], ast.Starred)
        ):
            return _call(node, "converted", function, *node.args)
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        first = node.generators[0]
        if first.is_async or any(isinstance(x, (ast.NamedExpr, ast.Await)) for x in ast.walk(node)):
            return node
        first.target = ast.Tuple([first.target, ast.Name(_COUNT, ast.Store())], ast.Store())
        first.iter = _call(
            first.iter, "counted", self.site(LoopStatement(self.file, node.lineno)), first.iter
        )
        copies = ast.BinOp(ast.Tuple([node.elt], ast.Load()), ast.Mult(), ast.Name(_COUNT, ast.Load()))
        node.generators.append(ast.comprehension(ast.Name(_ITEM, ast.Store()), copies, [], 0))
        node.elt = ast.Name(_ITEM, ast.Load())
        return node

    visit_GeneratorExp = visit_ListComp

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        parts = list(ast.walk(node.test))
        is_about_shapes = any(
            getattr(x, "attr", None) in _ABOUT_SHAPES or getattr(x, "id", None) == "isinstance" for x in parts
        )
        self.generic_visit(node)
        if not is_about_shapes:
            either = ast.BoolOp(ast.Or(), [node.test, _call(node.test, "excuses")])
            node.test = ast.copy_location(either, node.test)
        return node

    def _visit_loop(self, node: ast.For | ast.While) -> bool:
        """Says whether the loop runs from start to end without handing control to other code."""
        is_whole = not any(isinstance(x, (ast.Yield, ast.YieldFrom, ast.Await)) for x in ast.walk(node))
        outer, self._in_loop = self._in_loop, True
        self.generic_visit(node)
        self._in_loop = outer
        return is_whole

    def _growing(self, items: ast.expr, appends: bool = False) -> ast.expr:
        return _call(items, "grows", self.site(Growth(appends)), items)

    def _counted(
        self, target: ast.expr, operator: ast.operator, amount: ast.expr, extends: bool = False
    ) -> ast.expr:
        if type(operator) not in _SIGNS:
            return amount
        counter: Any = copy.deepcopy(target)
        counter.ctx = ast.Load()
        if extends:  # `+=` is also `extend`.
            counter = self._growing(counter, appends=True)
        # Statements that change one counter share a key. An attribute's may be in several methods.
        key = (self.file, self._scope if isinstance(target, ast.Name) else None, ast.unparse(target))
        return _call(amount, "step", self.site(key), ast.Constant(_SIGNS[type(operator)]), counter, amount)

    def _watch(self, test: ast.expr, branch: IfStatement | None, remainder: int = 0) -> bool:
        """Have the comparisons and remainders in a test report their operands. Says whether there are any."""
        if isinstance(test, ast.BoolOp):
            return sum(self._watch(x, branch) for x in test.values) > 0
        if isinstance(test, ast.UnaryOp):
            return self._watch(test.operand, branch)
        if isinstance(test, ast.BinOp) and isinstance(test.op, ast.Mod):
            site = self.site(Condition(remainder, branch, False))
            test.left = _call(test.left, "left", site, test.left)
            test.right = _call(test.right, "right", site, test.right)
            return True
        if not (isinstance(test, ast.Compare) and all(isinstance(x, _ORDERINGS) for x in test.ops)):
            return False
        operands = [test.left, *test.comparators]
        if isinstance(test.left, ast.BinOp) and isinstance(test.left.op, ast.Mod):
            wanted = getattr(operands[1], "value", 0)
            return self._watch(test.left, branch, wanted if type(wanted) is int else 0)
        may_count = self._in_loop and any(isinstance(x, (ast.Name, ast.Attribute)) for x in operands)
        for at in range(len(test.ops)):
            site = self.site(Condition(None, branch, may_count))
            operands[at] = _call(operands[at], "left", site, operands[at])
            operands[at + 1] = _call(operands[at + 1], "right", site, operands[at + 1])
        test.left, *test.comparators = operands
        return True


class _ShapeReporter(_Transformer):
    """Reports values under their file and the four numbers of their position."""

    def _reported(self, value: ast.expr, place: ast.expr) -> ast.expr:
        position = place.lineno, place.col_offset, place.end_lineno, place.end_col_offset
        return _call(value, "shown", self.site((self.file, *position)), value)

    def _afterwards(self, target: ast.expr) -> list[ast.stmt]:
        """A report of each variable in `target`."""
        if isinstance(target, (ast.Tuple, ast.List)):
            return [report for part in target.elts for report in self._afterwards(part)]
        if not isinstance(target, ast.Name):
            return []
        return [ast.copy_location(ast.Expr(self._reported(ast.Name(target.id, ast.Load()), target)), target)]

    def visit_Assign(self, node: ast.Assign) -> Any:
        node.value = self._reported(node.value, node.value)
        return [node, *self._afterwards(node.targets[0])]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return [node, *self._afterwards(node.target)]

    def visit_Return(self, node: ast.Return | ast.AnnAssign) -> ast.AST:
        node.value = node.value and self._reported(node.value, node.value)
        return node

    visit_AnnAssign = visit_Return

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.body[:0] = self._afterwards(node.target)
        return node


def _is_variable(target: ast.expr) -> bool:
    """Whether reading `target` a second time can have no effect."""
    if isinstance(target, ast.Subscript):
        return (
            isinstance(target.slice, ast.Constant)
            and isinstance(target.slice.value, str)
            and _is_variable(target.value)
        )
    return isinstance(target, ast.Name) or (isinstance(target, ast.Attribute) and _is_variable(target.value))
