"""Hooks into IPython: check a cell, stop it if need be, and remember what it defined."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from IPython.core.error import InputRejected, UsageError

from shapetape._analysis.documents import IGNORED
from shapetape._analysis.imports import parse
from shapetape._analysis.resident import ResidentMypy
from shapetape._notebook.definitions import Definitions
from shapetape._notebook.verdict import CellError, errors_of

_MODES = ("block", "warn", "off")
_WAY_OUT = "To run it anyway, end the line with `# type: ignore`, or run `%shapetape warn`."


class CellRejected(InputRejected):
    """A cell has a shape or tape error, and none of it has run."""

    def _render_traceback_(self) -> list[str]:
        return ["This cell did not run: it has a shape or tape error.", *str(self).splitlines()]


class Extension(ast.NodeTransformer):
    """Sees the syntax tree of each cell, and of the code inside magics such as `%%time`."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.mode = "block"
        self.mypy = ResidentMypy()
        self.definitions = Definitions(shell.user_ns)
        self.cell = ""
        self.knows_history = False
        # To be told whether the running cell finished.
        self.pending: list[Callable[[bool], None]] = []

    def set_mode(self, line: str) -> None:
        """`%shapetape block` stops a cell with a shape error, `warn` reports it, `off` checks nothing."""
        if line.strip() not in ("", *_MODES):
            raise UsageError(f"%shapetape takes one of {', '.join(_MODES)}, not {line.strip()!r}")
        if not line.strip():
            print(self.mode)
        self.mode = line.strip() or self.mode

    def before_cell(self, info: Any) -> None:
        self.cell, self.pending = info.raw_cell, []

    def after_cell(self, result: Any) -> None:
        with contextlib.suppress(RecursionError):
            while self.pending:
                self.pending.pop()(result is not None and result.success)

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.Module):
            return node
        try:
            self.check(node)
        except KeyboardInterrupt:
            raise InputRejected("interrupted while the cell was being checked") from None
        except RecursionError:
            pass  # Nested too deeply to rewrite; the checks at run time still hold.
        except CellRejected:
            raise
        except Exception as error:  # IPython would remove the extension for the rest of the session.
            print(f"shapetape: this cell runs unchecked: {error!r}", file=sys.stderr)
        return node

    def check(self, cell: ast.Module) -> None:
        """Print the errors of a cell, or raise them if they stop it."""
        if not self.knows_history:
            self.knows_history = True
            self.definitions.learn_history(self.history())
        cell, lines = self.with_lines(cell)
        if self.mode != "off":
            found = errors_of(cell, self.shell.user_ns, self.definitions, self.mypy)
            errors = [error for error in found if not IGNORED.search(lines[error.line - 1])]
            if self.mode == "block" and (definite := [error for error in errors if error.is_definite]):
                raise CellRejected(f"{_listed(definite, lines)}\n{_WAY_OUT}")
            if errors:
                print(f"shapetape: this cell runs, but may fail.\n{_listed(errors, lines)}", file=sys.stderr)
        self.pending.append(partial(self.definitions.learn, cell, self.definitions.snapshot(cell)))

    def with_lines(self, cell: ast.Module) -> tuple[ast.Module, list[str]]:
        """The tree with the lines that it numbers: the user's own, unless a line magic made it."""
        text = re.sub(r"\A(\s*%%.*\n)?(\s*\n)?", "", self.cell)
        with contextlib.suppress(SyntaxError):
            if ast.dump(own := parse(transformed := self.shell.transform_cell(text))) == ast.dump(cell):
                return own, transformed.split("\n")
        text = ast.unparse(cell)
        return parse(text), text.split("\n")

    def history(self) -> Iterator[ast.Module]:
        """The cells so far, without the one that is about to run."""
        history = self.shell.history_manager
        is_stored = history.input_hist_raw[-1].strip() == self.cell.strip()
        for text in history.input_hist_parsed[: -1 if is_stored else None]:
            with contextlib.suppress(SyntaxError, ValueError):
                yield parse(text)


def _listed(errors: list[CellError], lines: list[str]) -> str:
    messages = (f"line {line}: {lines[line - 1].strip()}\n    {message}" for line, message, _ in errors)
    return "\n".join(dict.fromkeys(messages))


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
        extension.mypy.close()
