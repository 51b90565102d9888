"""Defining functions and calling things."""

import ast
from collections.abc import Iterator
from functools import partial

from shapetape._shapes.dim import Dim
from shapetape.mypy_plugin._interpreter import (
    annotations,
    classes,
    expressions,
    generators,
    models,
    objects,
    sequences,
    statements,
)
from shapetape.mypy_plugin._interpreter.control import each, gather
from shapetape.mypy_plugin._interpreter.joins import summary
from shapetape.mypy_plugin._interpreter.machine import Frame, Machine, Mark
from shapetape.mypy_plugin._interpreter.models import containers, tensors
from shapetape.mypy_plugin._interpreter.sizes import size_of
from shapetape.mypy_plugin._interpreter.source import is_generator
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    Applied,
    Arguments,
    Bound,
    Class,
    Dict,
    Either,
    External,
    Function,
    List,
    Many,
    Native,
    Object,
    Scope,
    Tensor,
    TypeVariable,
    Unknown,
    Value,
    is_tuple,
    number_kind,
    options_of,
)

_DEEPEST = 48
_MOST_RECURSIONS = 8
# The methods of loggers and progress bars, which only read what they are given.
_REPORTING = frozenset({"debug", "info", "warning", "log", "write", "format", "set_postfix", "add_scalars"})


def define(m: Machine, node: ast.FunctionDef | ast.Lambda) -> Function:
    """The function that a `def` or a `lambda` makes."""
    defaults = {name: expressions.evaluate(m, default) for name, default in _defaults(node.args)}
    owner = m.frame.owner
    scope = owner.scope if owner and m.frame.function is None else m.frame.scope
    function = Function(node, with_type_parameters(m, node, scope), defaults, owner)
    if isinstance(node, ast.FunctionDef) and m.frame.function is None:
        m.defined.append(function)
    return function


def with_type_parameters(m: Machine, node: ast.AST, parent: Scope) -> Scope:
    """`parent`, or within it a scope for the `N` of `def f[N]`."""
    parameters = getattr(node, "type_params", ())
    if not parameters:
        return parent
    scope = Scope(m.next_serial(), parent.source, parent)
    scope.slots.update({parameter.name: TypeVariable(parameter.name) for parameter in parameters})
    return scope


def decorated(m: Machine, node: ast.FunctionDef | ast.ClassDef, value: Value) -> Value:
    """`value` under the decorators of its definition."""
    for decorator in reversed(node.decorator_list):
        value = call(m, expressions.evaluate(m, decorator), Arguments((value,)))
    return value


def apply(m: Machine, callee: Value, *positional: Value) -> Value:
    """`callee(*positional)`."""
    return call(m, callee, Arguments(positional))


def call(m: Machine, callee: Value, arguments: Arguments) -> Value:
    """The result of a call."""
    m.step()
    if isinstance(callee, Function):
        return _call_function(m, callee, arguments)
    if isinstance(callee, Bound):
        return call(m, callee.function, arguments.after(callee.receiver))
    if isinstance(callee, Native):
        return callee.run(arguments)
    if isinstance(callee, Object):
        return call_method(m, callee, "__call__", arguments)
    if isinstance(callee, Class):
        return classes.instantiate(m, callee, arguments)
    if isinstance(callee, Either):
        return each(m, callee, lambda option: call(m, option, arguments))
    if isinstance(callee, External | Applied):
        mark, result = m.mark(), models.call(m, callee, arguments)
        if isinstance(callee, External) and callee.name in generators.ITERATORS:
            generators.forget_changes(m, mark)
            return generators.as_iterator(result)
        return result
    if isinstance(callee, type) and issubclass(callee, Dim) and len(arguments.positional) == 1:
        (given,) = arguments.positional
        size = size_of(m, given)
        return callee(size) if type(size) is not bool and isinstance(size, int) and size >= 0 else given
    return unknown_call(m, arguments)


def call_method(m: Machine, receiver: Value, name: str, arguments: Arguments) -> Value:
    """The result of `receiver.name(...)`."""
    if isinstance(receiver, Tensor):
        return tensors.method(m, receiver, name, arguments)
    if isinstance(receiver, Either):
        return each(m, receiver, lambda option: call_method(m, option, name, arguments))
    if isinstance(receiver, List | Dict | str):
        return containers.method(m, receiver, name, arguments)
    if not isinstance(receiver, Unknown):
        return call(m, objects.attribute(m, receiver, name), arguments)
    if name == "get" and receiver.plain and arguments.positional:
        return sequences.item(m, receiver, arguments.positional[0])
    if (
        not receiver.plain
        and (result := tensors.method_of_unknown(m, receiver, name, arguments)) is not MISSING
    ):
        return result
    if name in _REPORTING:
        return m.unknown()
    # It may be one of the program's objects, under any method of that name.
    methods = () if receiver.plain else (f for f in m.defined if f.owner and f.name == name)
    objects.escape(m, (receiver, *methods))
    return unknown_call(m, arguments)


def unknown_call(m: Machine, arguments: Arguments) -> Value:
    """The result of a function that is not known, and may change whatever it is given."""
    objects.escape(m, (*arguments.positional, *arguments.keywords.values(), arguments.rest))
    return m.unknown()


def parameters_of(node: ast.FunctionDef | ast.Lambda) -> list[ast.arg]:
    """The parameters that take one argument each."""
    return [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]


def _defaults(parameters: ast.arguments) -> Iterator[tuple[str, ast.expr]]:
    positional = [*parameters.posonlyargs, *parameters.args]
    yield from ((a.arg, default) for a, default in zip(reversed(positional), reversed(parameters.defaults)))
    yield from (
        (a.arg, default) for a, default in zip(parameters.kwonlyargs, parameters.kw_defaults) if default
    )


def _call_function(m: Machine, function: Function, arguments: Arguments) -> Value:
    node = function.node
    values = None if _is_too_deep(m, function) else _bind(m, function, arguments)
    if values is None:
        return unknown_call(m, arguments)
    types = annotations.check_arguments(m, function, values)
    if types is None:
        return m.unknown()
    scope = Scope(m.next_serial(), function.scope.source, function.scope)
    scope.slots.update(values)
    frame = Frame(scope, m.mark(), function, function.owner)
    frame.arguments, frame.types, frame.node = tuple(values.values()), types, node
    if node not in m.entered:
        m.entered[node] = "yield" in scope.source.text and is_generator(node)
    if not (m.entered[node] or function.is_cached):
        return _run(m, frame, node)
    with generators.deferred(m, frame.arguments, since=scope.slots.born):
        result = _run(m, frame, node)
    return _shared(m, result) if function.is_cached else generators.as_iterator(result)


def _shared(m: Machine, result: Value) -> Value:
    """The result of a cached function, which any earlier caller may have edited."""
    if is_tuple(result):
        return tuple(_shared(m, part) for part in result)
    if not any(isinstance(option, List | Dict | Object) for option in options_of(result)):
        return result
    objects.escape(m, result)
    return m.unknown()


def _run(m: Machine, frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Value:
    m.frames.append(frame)
    try:
        if isinstance(node, ast.Lambda):
            return expressions.evaluate(m, node.body)
        # A generator is run to its end at once, and stands for the list of what it yields.
        frame.yielded = m.new_list(()) if m.entered[node] else None
        result = gather(m, frame.returns, partial(statements.execute, m, node.body))
        if frame.first_yield:
            _forget_later_changes(m, frame, frame.first_yield)
        return frame.yielded or result
    finally:
        m.frames.pop()


def _forget_later_changes(m: Machine, frame: Frame, first: Mark) -> None:
    """What a generator changes outside itself, its caller sees at one pass and not at another."""
    own = (frame.scope.slots, frame.yielded and frame.yielded.slots, m.facts, m.modules, m.clobbered)
    # After a join, the log no longer shows what came before that `yield`, so all since the call counts.
    for slots, key, _, _ in m.log[frame.returns.mark.changes :]:
        if slots.born > first.serial or any(slots is other for other in own) or key not in slots:
            continue
        if isinstance(key, str) and slots.born <= frame.returns.mark.serial:
            m.write(slots, key, m.unknown(number_kind(slots[key])))
        elif key == ITEMS and is_tuple(slots[key]):
            m.write(slots, key, Many(summary(m, slots[key])))


def _is_too_deep(m: Machine, function: Function) -> bool:
    """Whether a recursion should end here, as it must where no known value will end it."""
    running = [
        i for i, frame in enumerate(m.frames) if frame.function and frame.function.node is function.node
    ]
    if len(m.frames) > _DEEPEST or len(running) > _MOST_RECURSIONS:
        return True
    return bool(running) and any(frame.guards for frame in m.frames[running[-1] :])


def _bind(m: Machine, function: Function, arguments: Arguments) -> dict[str, Value] | None:
    """The value of each parameter, or `None` if the arguments do not suit."""
    declared = function.node.args
    names = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args)]
    values = dict(zip(names, arguments.positional))
    extra, keywords = arguments.positional[len(names) :], dict(arguments.keywords)
    for name in (parameter.arg for parameter in parameters_of(function.node)):
        if name in values:
            continue
        if name in keywords:
            values[name] = keywords.pop(name)
        elif arguments.open or (arguments.rest is not None and name in names):
            values[name] = m.unknown(label=name)
        elif name in function.defaults:
            values[name] = function.defaults[name]
        else:
            return None
    if declared.vararg:
        if arguments.rest is not None:
            is_whole = len(arguments.positional) >= len(names)
            extra = sequences.concatenated(m, extra, arguments.rest if is_whole else m.unknown())
        values[declared.vararg.arg] = extra
    if declared.kwarg:
        values[declared.kwarg.arg] = m.new_dict(
            keywords, sequences.any_item(m, ()) if arguments.open else MISSING
        )
    return None if (extra and not declared.vararg) or (keywords and not declared.kwarg) else values
