"""Hooks into IPython: check a cell, stop it if need be, and remember what it defined."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import re
import sys
from typing import Any, TypeVar

from IPython.core.error import InputRejected, UsageError

from shapetape._analysis.cells import Source, as_modules
from shapetape._notebook.checker import Checker, CheckerStopped
from shapetape._shapes import Dim

_MODES = ("block", "warn", "off")
_IGNORED = re.compile(r"#\s*type:\s*ignore")
_MISSING = object()


class CellRejected(InputRejected):
    """A cell has a shape or tape error, and none of it has run."""

    def _render_traceback_(self) -> list[str]:
        return ["This cell did not run: it has a shape or tape error.", *str(self).splitlines()]


class Extension(ast.NodeTransformer):
    """Sees the syntax tree of each cell, and of the code inside magics such as `%%time`."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.mode = "block"
        self.checker = Checker()
        self.cell = ""
        # Each global whose type mypy knows, with the value that it had then: a new value voids the type.
        self.known: dict[str, tuple[Source, object]] = {}
        # What the running cell is about to bind, with the values from before.
        self.pending: dict[str, tuple[Source, object]] = {}
        self.caught_up = False

    def set_mode(self, line: str) -> None:
        """`%shapetape block` stops a cell with a shape error, `warn` reports it, `off` checks nothing."""
        if line.strip() not in ("", *_MODES):
            raise UsageError(f"%shapetape takes one of {', '.join(_MODES)}, not {line.strip()!r}")
        if not line.strip():
            print(self.mode)
        self.mode = line.strip() or self.mode
        self.caught_up &= self.mode != "off"

    def before_cell(self, info: Any) -> None:
        self.cell, self.pending = info.raw_cell, {}

    def after_cell(self, result: Any) -> None:
        namespace = self.shell.user_ns
        if result is not None and result.success:
            for name, (source, before) in self.pending.items():
                # An unchanged value means that the binding did not happen, as under `%timeit`.
                if name in namespace and namespace[name] is not before:
                    self.known[name] = source, namespace[name]
        else:
            self.caught_up &= not self.pending  # It may have got as far as some of its definitions.
        self.pending = {}
        self.known = {n: entry for n, entry in self.known.items() if namespace.get(n, _MISSING) is entry[1]}

    def visit(self, node: ast.AST) -> ast.AST:
        if self.mode == "off" or not isinstance(node, ast.Module):
            return node
        try:
            if not self.caught_up:
                self.catch_up()
            report = self.check(node)
        except KeyboardInterrupt:
            raise InputRejected("interrupted while the cell was being checked") from None
        except RecursionError:
            return node  # Nested too deeply to rewrite; the checks at run time still hold.
        except CheckerStopped as error:
            print(f"shapetape: this cell runs unchecked, because mypy stopped: {error}", file=sys.stderr)
            self.checker.close()
            self.checker, self.known, self.pending, self.caught_up = Checker(), {}, {}, False
            return node
        if report and self.mode == "block":
            raise CellRejected(report)
        if report:
            print(report, file=sys.stderr)
        return node

    def check(self, cell: ast.Module) -> str:
        """The errors of a cell, each under its line. Without any, its names become pending."""
        cell, lines = self.with_lines(cell)
        modules, bound = as_modules(cell, self.sources())
        by_name = {module.name: module for module in modules}
        problems = self.checker.check({module.name: module.text for module in modules})
        messages = []
        for problem in problems or ():
            number = by_name[problem.module].line_in_cell(problem.line, problem.column)
            if number and not _IGNORED.search(lines[number - 1]):
                message = re.sub(r"_cell_\d+\.", "", problem.message)
                messages.append(f"line {number}: {lines[number - 1].strip()}\n    {message}")
        if problems is None or (messages and self.mode == "block"):
            self.checker.forget(list(by_name))
        else:
            for name, source in bound.items():
                self.pending[name] = source, self.shell.user_ns.get(name, _MISSING)
            self.keep_repeated_classes(cell, bound)
        return "\n".join(dict.fromkeys(messages))

    def keep_repeated_classes(self, cell: ast.Module, bound: dict[str, Source]) -> None:
        """A class that was left out, as the same as before, keeps its type though its value is new."""
        for statement in cell.body:
            if isinstance(statement, ast.ClassDef) and statement.name not in bound:
                self.pending[statement.name] = self.known[statement.name]

    def sources(self) -> dict[str, Source]:
        namespace = self.shell.user_ns
        return {n: source for n, (source, value) in self.known.items() if namespace.get(n, _MISSING) is value}

    def with_lines(self, cell: ast.Module) -> tuple[ast.Module, list[str]]:
        """The tree with the lines that it numbers: the user's own, unless a line magic made it."""
        text = re.sub(r"\A(\s*%%.*\n)?(\s*\n)?", "", self.cell)
        with contextlib.suppress(SyntaxError):
            if ast.dump(own := ast.parse(transformed := self.shell.transform_cell(text))) == ast.dump(cell):
                return own, transformed.split("\n")
        text = ast.unparse(cell)
        return ast.parse(text), text.split("\n")

    def catch_up(self) -> None:
        """Learn the imports and definitions of cells that were not checked, or did not finish."""
        self.caught_up = True
        namespace, known = self.shell.user_ns, self.sources()
        statements = []
        for text in self.shell.history_manager.input_hist_parsed:
            with contextlib.suppress(SyntaxError, ValueError):
                statements += [s for s in ast.parse(text).body if _still_holds(s, namespace, known)]
        modules, bound = as_modules(ast.Module(statements, []), known)
        if self.checker.check({module.name: module.text for module in modules}) is None:
            self.checker.forget([module.name for module in modules])
        else:
            self.known |= {n: (source, namespace[n]) for n, source in bound.items() if n in namespace}


def _still_holds(statement: ast.stmt, namespace: dict[str, Any], known: dict[str, Source]) -> bool:
    """Whether a statement of an earlier cell gave a name, unknown so far, the meaning that it has now."""
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        names = {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
        return "*" in names or (names <= namespace.keys() and not names <= known.keys())
    if isinstance(statement, ast.ClassDef):
        value = namespace.get(statement.name)
        return statement.name not in known and isinstance(value, type) and issubclass(value, Dim)
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
        return target.id not in known and isinstance(namespace.get(target.id), TypeVar)
    return False


def load(shell: Any) -> None:
    """Start checking the cells of `shell`."""
    if importlib.util.find_spec("mypy") is None:
        raise UsageError("checking cells needs mypy: install shapetape's 'notebook' extra")
    unload(shell)
    extension = Extension(shell)
    shell.ast_transformers.append(extension)
    shell.events.register("pre_run_cell", extension.before_cell)
    shell.events.register("post_run_cell", extension.after_cell)
    shell.register_magic_function(extension.set_mode, "line", "shapetape")


def unload(shell: Any) -> None:
    """Stop checking, and end mypy's process."""
    for extension in [t for t in shell.ast_transformers if isinstance(t, Extension)]:
        shell.ast_transformers.remove(extension)
        shell.events.unregister("pre_run_cell", extension.before_cell)
        shell.events.unregister("post_run_cell", extension.after_cell)
        del shell.magics_manager.magics["line"]["shapetape"]
        extension.checker.close()
