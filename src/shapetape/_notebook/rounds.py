"""Whether a loop of a cell has a first round, as far as that shows without running any of the user's code.

A value here is a number, a `range` that has the length of some collection, or None if it is unknown.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shapetape._analysis.names import FUNCTIONS, bindings, edited_names
from shapetape._core.value import Value
from shapetape.data import DataLoader

_MANY = range(1 << 40)
_COLLECTIONS = (list, tuple, set, dict, str, range, collections.deque)
_OPERATORS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.NotEq: operator.ne,
}
# These give as many items as their first argument has, and those as the dict that they are called on.
_WRAPPERS = frozenset(("enumerate", "reversed", "sorted", "list", "tuple", "tqdm", "tensor"))
_VIEWS = frozenset(("items", "keys", "values"))
# These give some items, unless an argument is 0 or empty.
_SOURCES = frozenset(
    ("DataLoader", "count", "parameters", "named_parameters", "zeros", "ones", "rand", "randn")
)

Loop = ast.For | ast.While | ast.comprehension


def has_rounds(loop: Loop, cell: ast.Module, namespace: Mapping[str, Any]) -> bool | None:
    """None if that depends on what the cell computes."""
    head = loop.test if isinstance(loop, ast.While) else loop.iter
    value = _Values(cell, namespace, head).of(head)
    return None if value is None else bool(value)


class _Values:
    """The values of expressions when the cell first comes to `place`."""

    def __init__(self, cell: ast.Module, namespace: Mapping[str, Any], place: ast.expr) -> None:
        self._cell, self._namespace = cell, namespace
        self._earlier = [
            node
            for node in ast.walk(cell)
            if isinstance(node, ast.stmt) and node.lineno < place.lineno and not hasattr(node, "body")
        ]
        around = [x for x in ast.walk(cell) if isinstance(x, (ast.Module, ast.stmt)) and place in ast.walk(x)]
        self._on_the_way = [statement for x in around for statement in getattr(x, "body", ())]
        # Parameters and the variables of outer loops hide the live values of their names.
        self._local = {
            x.arg for f in around if isinstance(f, FUNCTIONS) for x in ast.walk(f) if type(x) is ast.arg
        }
        self._local |= {n for x in around if isinstance(x, ast.For) for n, _ in bindings(x.target)}

    def of(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return _known(value)
            case ast.List(items) | ast.Tuple(items) if ast.Starred not in map(type, items):
                return range(len(items))
            case ast.UnaryOp(ast.USub() | ast.Not() as sign, operand) if (
                value := self.of(operand)
            ) is not None:
                return not value if isinstance(sign, ast.Not) else _applied(operator.neg, value)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                return _applied(_OPERATORS[type(sign)], self.of(left), self.of(right))
            case ast.Subscript(ast.Attribute(owner, "shape"), ast.Constant(0)):
                return _applied(len, self.of(owner))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
                return self._call(name, node)
            case ast.Name(name) if assignments := self._assignments(name):
                last = max(assignments, key=lambda statement: statement.lineno)
                is_plain = isinstance(last, ast.Assign) and [*map(ast.unparse, last.targets)] == [name]
                if isinstance(last, ast.Assign) and is_plain and last in self._on_the_way:
                    return _Values(self._cell, self._namespace, last.value).of(last.value)
                return None
        return _known(self._live(node))

    def _call(self, name: str, call: ast.Call) -> Any:
        arguments = list(map(self.of, call.args))
        if name in _VIEWS and isinstance(call.func, ast.Attribute):
            return self.of(call.func.value)
        if name in _WRAPPERS and arguments:
            return arguments[0]
        if name in _SOURCES and "drop_last" not in (keyword.arg for keyword in call.keywords):
            return _MANY if all(x is None or x for x in arguments[:1]) else range(0)
        functions: dict[str, Callable[..., Any]] = {
            "range": range,
            "trange": range,
            "len": len,
            "zip": _shortest,
        }
        return _applied(functions[name], *arguments) if name in functions else None

    def _assignments(self, name: str) -> list[ast.stmt]:
        """The statements before the place that bind a name, or edit what it holds."""
        return [s for s in self._earlier if name in (*dict(bindings(s)), *edited_names(s))]

    def _live(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Name) and node.id not in self._local and not self._assignments(node.id):
            return self._namespace.get(node.id)
        if isinstance(node, ast.Attribute):
            with contextlib.suppress(AttributeError):
                return object.__getattribute__(self._live(node.value), "__dict__").get(node.attr)
        return None


def _known(value: Any) -> Any:
    kind = type(value)
    if kind in (int, bool, float):
        return value
    if kind in _COLLECTIONS:
        return range(len(value))
    if issubclass(kind, (Value, np.ndarray)) and value.shape:
        return range(value.shape[0])
    if kind is DataLoader:  # The length of a dataset of the user's own is not to be asked.
        samples = _known(value._columns[0])
        return _MANY if samples is None else samples[value.batch_size - 1 if value.drop_last else 0 :]
    return None


def _shortest(*collections: range) -> range:
    return min(collections, key=len)


def _applied(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return None if None in arguments else function(*arguments)
    except (TypeError, ValueError, ArithmeticError):
        return None
