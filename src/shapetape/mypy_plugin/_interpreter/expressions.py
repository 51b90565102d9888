"""Expressions."""

import ast
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shapetape._shapes.stars import star_position
from shapetape.mypy_plugin._interpreter import (
    calls,
    conditions,
    generators,
    loops,
    objects,
    operators,
    sequences,
    statements,
)
from shapetape.mypy_plugin._interpreter.findings import span_of
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.sizes import resolved_shape
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    REST,
    Arguments,
    Dict,
    Either,
    External,
    List,
    Scope,
    Tensor,
    Unknown,
    Value,
    is_constant,
    is_tuple,
)


def evaluate(m: Machine, node: ast.expr) -> Value:
    """The value of an expression."""
    m.step()
    handler = _EXPRESSIONS.get(type(node))
    value = handler(m, node) if handler else m.unknown()
    if isinstance(value, List | Either) and isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        generators.note_use(m, value)
    if m.deferred and isinstance(node, ast.Name | ast.Attribute):
        value = generators.read_later(m, node, value)
    if m.findings.for_editor and isinstance(node, ast.Name | ast.Attribute):
        note_shape(m, node, value)
    return value


def variable(m: Machine, name: str) -> Value:
    """The value of a name."""
    scope: Scope | None = m.frame.scope.outer.get(name, m.frame.scope)
    while scope:
        if name in scope.slots:
            return present(scope.slots[name])
        scope = scope.parent
    return External(f"builtins.{name}")


def present(value: Value) -> Value:
    """A value that may be unset, given that it is used."""
    if not isinstance(value, Either):
        return value
    options = tuple(option for option in value.options if option is not MISSING)
    return options[0] if len(options) == 1 else Either(options)


def note_shape(m: Machine, node: ast.expr, value: Value) -> None:
    """Keep the shape that an expression had, for `reveal_shape` and for editors."""
    if m.frame.scope.source is m.findings.source and isinstance(value, Tensor | Unknown):
        m.findings.shapes[span_of(node)].append(
            resolved_shape(m, value.shape) if isinstance(value, Tensor) else None
        )


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    owner = evaluate(m, node.value)
    m.frame.node = node
    return objects.attribute(m, owner, node.attr)


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    container, index = evaluate(m, node.value), evaluate(m, node.slice)
    m.frame.node = node
    return _noted(m, node, sequences.item(m, container, index))


def _call(m: Machine, node: ast.Call) -> Value:
    target = node.func
    callee = evaluate(m, target.value if isinstance(target, ast.Attribute) else target)
    lazy = node.args[0] if len(node.args) == 1 and getattr(target, "attr", "") == "extend" else None
    if isinstance(callee, List) and isinstance(lazy, ast.GeneratorExp):  # Each item may use the last.
        add = partial(calls.call_method, m, callee, "append")
        loops.comprehension(m, lazy.generators, lambda: add(Arguments((evaluate(m, lazy.elt),))))
        return None
    arguments = _arguments(m, node)
    m.frame.node = node
    if isinstance(target, ast.Attribute):
        result = calls.call_method(m, callee, target.attr, arguments)
        if target.attr == "resize" and isinstance(callee, Tensor) and callee.library == "numpy":  # In place.
            statements.assign(m, target.value, m.unknown())
    else:
        result = calls.call(m, callee, arguments)
    # A library's function is not expected to give a tensor, as a layer or a function of the program is.
    return _noted(m, node, result, () if isinstance(callee, External | Tensor) else arguments.positional)


def _noted(m: Machine, node: ast.expr, value: Value, operands: Sequence[Value] = ()) -> Value:
    note_shape(m, node, value)
    is_lost = _is_shapeless(value) and any(isinstance(x, Tensor) and not _is_shapeless(x) for x in operands)
    if is_lost and m.frame.scope.source is m.findings.source:
        m.findings.lost[span_of(node)] = node
    return value


def _is_shapeless(value: Value) -> bool:
    if isinstance(value, Tensor):
        return star_position(value.shape) is not None
    return isinstance(value, Unknown) and not value.plain


def _arguments(m: Machine, node: ast.Call) -> Arguments:
    positional: list[Value] = []
    rest = None
    for argument in node.args:
        is_starred = isinstance(argument, ast.Starred)
        value = evaluate(m, argument.value if isinstance(argument, ast.Starred) else argument)
        items = sequences.listed(m, value) if is_starred else (value,)
        if rest is None and items is not None:
            positional += items
        else:
            rest = sequences.concatenated(m, () if rest is None else rest, value if items is None else items)
    keywords, is_open = {}, False
    for keyword in node.keywords:
        value = evaluate(m, keyword.value)
        if keyword.arg:
            keywords[keyword.arg] = value
        elif isinstance(value, Dict):
            entries = value.slots[ITEMS].items()
            keywords |= {key: item if present(item) is item else m.unknown() for key, item in entries}
            is_open |= REST in value.slots
        else:
            is_open = True
    return Arguments(tuple(positional), keywords, rest, is_open)


def _binary(m: Machine, node: ast.BinOp) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.right)
    m.frame.node = node
    return _noted(m, node, operators.binary(m, type(node.op), left, right), (left, right))


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    operand = evaluate(m, node.operand)
    m.frame.node = node
    return operators.unary(m, type(node.op), operand)


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    is_and = isinstance(node.op, ast.And)
    tests: list[Value] = []

    def from_(position: int) -> Value:
        value = evaluate(m, node.values[position])
        tests.append(value)
        if position == len(node.values) - 1:
            return value
        is_test = isinstance(value, Unknown) and value.kind == "boolean"
        ways = partial(from_, position + 1), lambda: not is_and if is_test else value
        return conditions.branch(m, value, *(ways if is_and else ways[::-1]))

    result = from_(0)
    unsettled = [test for test in tests if isinstance(test, Unknown)]
    if isinstance(result, Unknown) and result.kind == "boolean" and not any(result is test for test in tests):
        result.free = all(test.free for test in unsettled)
        implied = (test.implies[1] for test in unsettled if test.implies and test.implies[0] == is_and)
        result.implies = is_and, [pair for pairs in implied for pair in pairs]
    return result


def _compare(m: Machine, node: ast.Compare) -> Value:
    operands = [evaluate(m, operand) for operand in (node.left, *node.comparators)]
    m.frame.node = node
    results = [operators.compare(m, type(op), a, b) for op, a, b in zip(node.ops, operands, operands[1:])]
    if len(results) == 1:
        return results[0]
    answers = [conditions.truth(m, result) for result in results]
    return False if False in answers else True if all(answers) else m.unknown("boolean")


def _choice(m: Machine, node: ast.IfExp) -> Value:
    ways = (partial(evaluate, m, way) for way in (node.body, node.orelse))
    return conditions.branch(m, evaluate(m, node.test), *ways)


def _display(m: Machine, items: Sequence[ast.expr]) -> Value:
    """The items of a tuple or list: a tuple if they can be listed."""
    if not any(isinstance(item, ast.Starred) for item in items):
        return tuple([evaluate(m, item) for item in items])
    result: Value = ()
    for item in items:
        part = (
            sequences.starred(m, evaluate(m, item.value))
            if isinstance(item, ast.Starred)
            else (evaluate(m, item),)
        )
        result = sequences.concatenated(m, result, part)
    return result


def _list(m: Machine, node: ast.List) -> Value:
    return m.new_list(sequences.items_of(m, _display(m, node.elts)))


def _set(m: Machine, node: ast.Set) -> Value:
    items = _display(m, node.elts)
    return frozenset(items) if is_tuple(items) and is_constant(items) else m.unknown(plain=True)


def _dict(m: Machine, node: ast.Dict) -> Value:
    result = m.new_dict({})
    for key, value in zip(node.keys, node.values):
        if key is None:
            sequences.update(m, result, evaluate(m, value))
        else:
            sequences.set_item(m, result, evaluate(m, key), evaluate(m, value))
    return result


def _dict_comprehension(m: Machine, node: ast.DictComp) -> Value:
    result = m.new_dict({})
    pairs = loops.comprehension(m, node.generators, lambda: (evaluate(m, node.key), evaluate(m, node.value)))
    sequences.update(m, result, pairs)
    return result


def _list_comprehension(m: Machine, node: ast.ListComp | ast.GeneratorExp) -> Value:
    return loops.comprehension(m, node.generators, partial(evaluate, m, node.elt))


def _generator(m: Machine, node: ast.GeneratorExp) -> Value:
    if node not in m.frame.scope.source.waiting_generators:
        return generators.as_iterator(_list_comprehension(m, node))
    mark = m.mark()
    with generators.deferred(m):
        result = _list_comprehension(m, node)
    generators.forget_changes(m, mark)
    return generators.as_iterator(result)


def _text(m: Machine, node: ast.JoinedStr) -> Value:
    pieces = []
    for part in node.values:
        value = evaluate(m, part.value if isinstance(part, ast.FormattedValue) else part)
        is_bare = not isinstance(part, ast.FormattedValue) or (part.conversion == -1 and not part.format_spec)
        pieces.append(str(value) if is_bare and isinstance(value, int | str) else None)
    return m.unknown(plain=True) if None in pieces else "".join(filter(None, pieces))


def _slice(m: Machine, node: ast.Slice) -> Value:
    start, stop, step = (evaluate(m, part) if part else None for part in (node.lower, node.upper, node.step))
    if isinstance(start, Tensor) and node.lower and node.upper:
        # A tensor's value is not followed, but `[i : i + n]` has its length all the same.
        first, last = (Counter(map(ast.dump, _terms(bound))) for bound in (node.lower, node.upper))
        if first < last:
            terms = {ast.dump(term): term for term in _terms(node.upper)}
            start = stop = m.unknown("integer")
            for term in (last - first).elements():
                stop = operators.binary(m, ast.Add, stop, evaluate(m, terms[term]))
    return slice(start, stop, step)


def _terms(node: ast.expr) -> list[ast.expr]:
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
    return [*_terms(node.left), *_terms(node.right)] if isinstance(node, ast.BinOp) and is_sum else [node]


def _walrus(m: Machine, node: ast.NamedExpr) -> Value:
    value = evaluate(m, node.value)
    inner = m.frame.scope
    while m.frame.scope.is_comprehension and m.frame.scope.parent:  # The name is not the comprehension's.
        m.frame.scope = m.frame.scope.parent
    statements.assign(m, node.target, value)
    m.frame.scope = inner
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(m, node.value) if node.value else None
    if m.frame.yielded:
        m.frame.first_yield = m.frame.first_yield or m.mark()
        sequences.extend(m, m.frame.yielded, (value,) if isinstance(node, ast.Yield) else value)
    return m.unknown()


_EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Constant: lambda m, node: m.unknown(plain=True) if isinstance(node.value, complex) else node.value,
    ast.Name: lambda m, node: variable(m, node.id),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Call: _call,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _choice,
    ast.Tuple: lambda m, node: _display(m, node.elts),
    ast.List: _list,
    ast.Set: _set,
    ast.Dict: _dict,
    ast.ListComp: _list_comprehension,
    ast.GeneratorExp: _generator,
    ast.DictComp: _dict_comprehension,
    ast.JoinedStr: _text,
    ast.Slice: _slice,
    ast.NamedExpr: _walrus,
    ast.Lambda: lambda m, node: calls.define(m, node),
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
