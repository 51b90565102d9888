"""Where runs start.

The module is run as a script. Then each function, and each method of a new instance, is run on arguments that
stand for every value, and once more on its declared defaults.
"""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from shapetape._shapes.algebra import UNKNOWN, Extent
from shapetape._shapes.sizes import Shape
from shapetape.mypy_plugin._interpreter import annotations, calls, classes, imports, objects, statements
from shapetape.mypy_plugin._interpreter.findings import Finding, Findings, Span
from shapetape.mypy_plugin._interpreter.library import Library
from shapetape.mypy_plugin._interpreter.machine import Dead, Exhausted, Frame, Machine
from shapetape.mypy_plugin._interpreter.models import layers, modules
from shapetape.mypy_plugin._interpreter.sizes import new_size, new_star, new_tensor, value_of
from shapetape.mypy_plugin._interpreter.source import Source, changes_in
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    Applied,
    Arguments,
    Class,
    Descriptor,
    Either,
    External,
    Function,
    Many,
    Object,
    Scope,
    Tensor,
    TypeVariable,
    Value,
)

# The steps that a module may take as a script, and for each root. Beyond them it is simply not followed.
_SCRIPT_STEPS = 150_000
_ROOT_STEPS = 6_000
_NUMBERS = {"builtins.int": "integer", "builtins.float": "real", "builtins.bool": "boolean"}


class Outcome(NamedTuple):
    """The errors of a module, and the shapes that its expressions had as a script and in the roots."""

    errors: list[Finding]
    script_shapes: dict[Span, list[Shape | None]]
    root_shapes: dict[Span, list[Shape | None]]
    known_layers: set[Span]
    lost: dict[Span, ast.expr]


def check(
    findings: Findings,
    library: Library,
    read: Callable[[str], Source | None],
    vague: Mapping[int, bool],
    skipped: Collection[int] = (),
) -> Outcome:
    """Run a module from all its roots, but for the functions that start on `skipped` lines.

    `vague` says of each line that mypy has just checked whether its types leave something unknown.
    """
    m = Machine(library, read, findings)
    scope = imports.new_module(m, findings.source, "__main__")
    m.frames.append(Frame(scope, m.mark()))
    _as_script(m, scope)
    as_script, script_shapes = findings.take()
    functions = [function for function in m.defined if function.scope.source is findings.source]
    m.frame.node, m.frame.guards, m.provisional, m.limit = None, 0, 0, m.steps + _SCRIPT_STEPS
    roots = list(
        _roots(m, [function for function in functions if function.node.lineno not in skipped], vague)
    )
    if roots:
        _unsettle(m, scope)
    for root in roots:
        _attempt(m, partial(root, _Inputs(m, use_defaults=False)))
    for_every_value, root_shapes = findings.take()
    m.provisional = 1
    for root in roots:
        _attempt(m, partial(root, _Inputs(m, use_defaults=True)))
    at_defaults = [
        error._replace(message=f"{error.message}, at the defaults") for error in findings.take()[0]
    ]
    # One slip is found from several roots. The first account of it is the one nearest to its cause.
    errors: list[Finding] = []
    silenced: list[Finding] = []
    concrete = {(error.span, error.origin): error.message for error in reversed(as_script)}
    for error in (*for_every_value, *as_script, *at_defaults):
        if "?" in error.message:  # The script's sizes tell more than unknown ones.
            error = error._replace(message=concrete.get((error.span, error.origin), error.message))
        if error.span[0] in findings.ignored:  # It keeps its `type: ignore` in use, and hides no other.
            silenced.append(error)
        elif not any(other.span[0] in error.lines or other.origin == error.origin for other in errors):
            errors.append(error)
    known_layers = {span for span, is_known in findings.layers.items() if is_known}
    return Outcome(errors + silenced, script_shapes, root_shapes, known_layers, findings.lost)


def _as_script(m: Machine, scope: Scope) -> None:
    """Run the module's statements, and leave what importing it would."""
    m.limit = _SCRIPT_STEPS
    for node in scope.source.tree.body:
        mark = m.mark()
        is_main = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
        try:
            statements.execute(m, [node])
        except Exception as error:
            _note_fault(m, error)
            m.undo(mark)
            m.limit = m.steps + _ROOT_STEPS
            if not is_main:  # What it would have changed is not known.
                objects.escape(
                    m, tuple(v for v in scope.slots.values() if not isinstance(v, Function)), depth=2
                )
                statements.forget_targets(m, node)
        if is_main:
            m.undo(mark)


def _unsettle(m: Machine, scope: Scope) -> None:
    """Forget what may be otherwise when a function is called than it is at the end of the module."""
    source = scope.source
    for name in source.changed_globals & scope.slots.keys():
        if not isinstance(scope.slots[name], External):
            m.write(scope.slots, name, m.unknown(label=name))
    for value in list(scope.slots.values()):
        _unsettle_attributes(m, value, source.changed_attributes)


def _unsettle_attributes(m: Machine, value: Value, names: Mapping[str, bool], depth: int = 4) -> None:
    if isinstance(value, Object | Class) and depth:
        for name, held in list(value.slots.items()):
            if isinstance(held, Tensor) and not names.get(name):  # An edit leaves its shape as it is.
                continue
            if name in names and not isinstance(held, Function | Descriptor):
                if isinstance(value, Object):
                    layers.before_change(m, value, name, None)
                m.write(value.slots, name, m.unknown(label=name))
            else:
                _unsettle_attributes(m, held, names, depth - 1)


def _attempt(m: Machine, action: Callable[[], object]) -> None:
    """Follow a root, and take back all that it changed."""
    mark, limit = m.mark(), m.limit
    m.limit = m.steps + _ROOT_STEPS
    try:
        action()
    except Exception as error:
        _note_fault(m, error)
    finally:
        m.undo(mark)
        m.limit = limit + _ROOT_STEPS


def _note_fault(m: Machine, error: Exception) -> None:
    """A fault in the interpreter ends one run, as its limit does, and leaves the others their findings."""
    if not isinstance(error, Dead | Exhausted | RecursionError):
        m.findings.fault = m.findings.fault or error


class _Inputs:
    """Makes the arguments of one root."""

    def __init__(self, m: Machine, use_defaults: bool) -> None:
        self.m, self.use_defaults = m, use_defaults
        self.has_defaults = False
        self.names: dict[Value, Extent] = {}

    @property
    def is_repetition(self) -> bool:
        """Whether a run on defaults would be the same as the one before it."""
        return self.use_defaults and not self.has_defaults

    def arguments(self, function: Function, skip: int) -> Arguments:
        """Arguments for all parameters but the first `skip`."""
        forms, declared = annotations.forms_of(self.m, function), function.node.args
        values = {
            name: self.value(forms.get(name), name, function.defaults.get(name, MISSING))
            for name in [parameter.arg for parameter in calls.parameters_of(function.node)][skip:]
        }
        keywords = {parameter.arg: values.pop(parameter.arg) for parameter in declared.kwonlyargs}
        rest = self.m.unknown() if declared.vararg else None
        return Arguments(tuple(values.values()), keywords, rest, declared.kwarg is not None)

    def value(self, form: Value, label: str, default: Value = MISSING, depth: int = 3) -> Value:
        """Any value of a form, or its default. A default of 0 or -1 only holds the place of a size."""
        m, form = self.m, annotations.bare(form)
        is_placeholder = type(default) is int and default <= 0
        if self.use_defaults and default is not MISSING and default is not None and not is_placeholder:
            self.has_defaults = True
            if isinstance(form, TypeVariable) and type(default) is int:
                self.names[form] = default
            return default
        if declared := annotations.declared_tensor(form):
            star = (
                self.names.setdefault(declared.star, new_star(m))
                if isinstance(declared.star, TypeVariable)
                else None
            )
            return annotations.tensor_of(m, declared, self.size, star)
        if isinstance(form, TypeVariable) and annotations.declared_tensor(form.bound):
            return new_tensor(m)
        if isinstance(form, type) or (isinstance(form, TypeVariable) and _is_integer(form.bound)):
            return value_of(m, self.size(form))
        if isinstance(form, External):
            return m.unknown(
                _NUMBERS.get(form.name), label, plain=form.name in ("builtins.str", "argparse.Namespace")
            )
        if isinstance(form, Class) and depth:
            return self._configuration(form, label, depth)
        return self._generic(form, label, depth) if isinstance(form, Applied) else m.unknown(label=label)

    def size(self, name: Value) -> Extent:
        """The size of a type variable or a named axis."""
        if name not in self.names:
            self.names[name] = new_size(self.m, name.__name__ if isinstance(name, type) else name.name)
        return self.names[name]

    def instance(self, cls: Class, label: str = "", depth: int = 3) -> Value:
        """A new instance."""
        m, maker = self.m, classes.constructor(cls)
        if isinstance(maker, Function):
            arguments = self.arguments(maker, skip=1)
        elif isinstance(maker, Class):
            changed, keywords = m.findings.source.changed_attributes, {}
            for name, field in (maker.fields or {}).items():
                form = annotations.form_of(m, field.annotation, field.scope)
                default = MISSING if name in changed else field.default
                keywords[name] = self.value(form, f"{label}.{name}".lstrip("."), default, depth - 1)
            arguments = Arguments((), keywords)
        else:
            arguments = Arguments(rest=m.unknown(), open=True)
        return calls.call(m, cls, arguments)

    def _configuration(self, cls: Class, label: str, depth: int) -> Value:
        """An instance that a parameter gets. One that is more than its fields may be of any subclass."""
        maker = classes.constructor(cls)
        is_namespace = maker is MISSING and self.use_defaults
        if not (isinstance(maker, Class) or is_namespace) or modules.is_module(self.m, cls):
            return self.m.unknown(label=label)
        self.has_defaults |= is_namespace
        with self.m.silence():
            return self.instance(cls, label, depth)

    def _generic(self, form: Applied, label: str, depth: int) -> Value:
        m, parts = self.m, form.arguments
        if form.origin in ("typing.Union", "typing.Optional"):
            options = [part for part in parts if part is not None]
            if len(options) == 1 and annotations.declared_tensor(annotations.bare(options[0])):
                return Either((None, self.value(options[0], label)))
        elif form.origin == "builtins.tuple" and parts and parts[-1] is not ...:
            return tuple(self.value(part, f"{label}[{i}]", depth=depth) for i, part in enumerate(parts))
        elif (
            form.origin in ("builtins.list", "builtins.tuple")
            and parts
            and annotations.declared_tensor(parts[0])
        ):
            for name in getattr(parts[0], "arguments", ()):
                annotations.extent(name, self.size)
            mark = m.mark()
            item = self.value(parts[0], label)
            m.forget(mark)
            return m.new_list(Many(item))
        elif form.origin == "builtins.dict" and parts[-1] == External("builtins.int"):
            return m.unknown(label=label, plain=True)
        elif (size := annotations.extent(form, self.size)) is not UNKNOWN:
            return value_of(m, size)
        return m.unknown(label=label)


def _is_integer(bound: Value) -> bool:
    if isinstance(bound, Applied):
        return bound.origin == "typing.Union" and any(map(_is_integer, bound.arguments))
    return isinstance(bound, External) and bound.name == "builtins.int"


def _roots(
    m: Machine, functions: Sequence[Function], vague: Mapping[int, bool]
) -> Iterator[Callable[[_Inputs], None]]:
    def is_open(function: Function) -> bool:
        """Whether there is more to find than the types have, which hold for every size already."""
        node = function.node
        is_typed = getattr(node, "returns", None) and not function.defaults
        lines = [vague[line] for line in range(node.lineno, (node.end_lineno or 0) + 1) if line in vague]
        # The daemon checks only what has changed, and so has no types for the other functions.
        return not is_typed or not lines or any(lines)

    for function in functions:
        # One without parameters has shown all that it can, if the script has called it.
        if (
            function.owner is None
            and is_open(function)
            and (calls.parameters_of(function.node) or function.node not in m.entered)
        ):
            yield partial(_function, function)
    for cls in dict.fromkeys(
        function.owner for function in functions if function.owner and is_open(function)
    ):
        yield partial(_class, cls, [function for function in functions if function.owner is cls])


def _function(function: Function, inputs: _Inputs, *receiver: Value) -> None:
    arguments = inputs.arguments(function, skip=len(receiver)).after(*receiver)
    if not inputs.is_repetition:
        calls.call(inputs.m, function, arguments)


def _class(cls: Class, methods: Sequence[Function], inputs: _Inputs) -> None:
    m, source = inputs.m, cls.scope.source
    instance = inputs.instance(cls)
    if not isinstance(instance, Object):
        return
    _unsettle_attributes(m, instance, source.changed_attributes | _set_by_subclasses(m, cls))
    for name in _overridden(m, cls):  # The base's own may be a mere default, that no model is left with.
        m.write(instance.slots, name, m.unknown(label=name))
    modules.set_training(m, instance, m.unknown("boolean", "training"))
    # A plain name is one size throughout a model, and a generic size only if the class is generic in it.
    shared = {
        name: size for name, size in inputs.names.items() if isinstance(name, type) or name in cls.variables
    }
    for method in methods:
        member = cls.slots.get(method.name)
        if method.name in ("__init__", "__post_init__") or getattr(member, "kind", "") == "classmethod":
            continue
        own = _Inputs(m, inputs.use_defaults)
        own.names, own.has_defaults = dict(shared), inputs.has_defaults
        receiver = () if getattr(member, "kind", "") == "staticmethod" else (instance,)
        _attempt(m, partial(_function, method, own, *receiver))


def _set_by_subclasses(m: Machine, cls: Class) -> dict[str, bool]:
    """The attributes that a subclass sets. The base may hold mere placeholders for them."""
    targets = (target for owner in _subclasses(m, cls) for _, target in changes_in(owner.node))
    return {target.attr: True for target in targets if isinstance(target, ast.Attribute)}


def _overridden(m: Machine, cls: Class) -> list[str]:
    return [name for owner in _subclasses(m, cls) for name in owner.slots if name in cls.slots]


def _subclasses(m: Machine, cls: Class) -> set[Class]:
    return {function.owner for function in m.defined if function.owner and cls in function.owner.order[1:]}
