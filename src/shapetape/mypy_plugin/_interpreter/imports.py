"""Imports. A module of the project is followed, and any other is known by its name alone."""

import ast

from shapetape.mypy_plugin._interpreter import objects, statements
from shapetape.mypy_plugin._interpreter.machine import Dead, Frame, Machine
from shapetape.mypy_plugin._interpreter.source import Source
from shapetape.mypy_plugin._interpreter.values import External, Scope, Value


def new_module(m: Machine, source: Source, name: str) -> Scope:
    """The empty scope of a module whose `__name__` is `name`."""
    scope = Scope(m.next_serial(), source)
    scope.slots["__name__"] = name
    m.write(m.modules, source.name, scope)
    return scope


def module(m: Machine, name: str) -> Value:
    """A module by its full name."""
    if name in m.modules:
        return m.modules[name]
    source = m.read(name)
    if source is None:
        return External(name)
    scope = new_module(m, source, name)
    # Its errors are reported when it is checked itself.
    muted, m.muted = m.muted, m.muted + 1
    m.frames.append(Frame(scope, m.mark()))
    try:
        statements.execute(m, source.tree.body)
    except Dead:
        pass
    finally:
        m.frames.pop()
        m.muted = muted
    return scope


def import_modules(m: Machine, node: ast.Import) -> None:
    """`import a.b` or `import a.b as c`."""
    for alias in node.names:
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        statements.set_variable(m, alias.asname or name, module(m, name))


def import_names(m: Machine, node: ast.ImportFrom) -> None:
    """`from a import b`."""
    package = m.frame.scope.source.package.split(".")
    start = package[: len(package) - node.level + 1] if node.level else []
    origin = module(m, ".".join(filter(None, [*start, node.module])))
    for alias in node.names:
        if alias.name != "*":
            statements.set_variable(m, alias.asname or alias.name, objects.attribute(m, origin, alias.name))
            continue
        names = list(origin.slots) if isinstance(origin, Scope) else m.library.exports(origin.name)
        for name in (name for name in names if not name.startswith("_")):
            statements.set_variable(m, name, objects.attribute(m, origin, name))
