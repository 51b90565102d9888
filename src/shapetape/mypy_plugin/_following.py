"""Runs the interpreter on each module, once mypy has checked it.

mypy has no hook for the end of a module. So each module of the project is given a hidden function that calls
itself, and the hook of that call puts it off until mypy's last pass. Its parameter is named after
a digest of the source, so that to mypy's cache and its daemon a changed body is a change that importers see.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from pathlib import PurePath

from mypy.checker import TypeChecker
from mypy.errors import Errors
from mypy.nodes import (
    ARG_POS,
    Argument,
    Block,
    CallExpr,
    Context,
    ExpressionStmt,
    FuncDef,
    ImportAll,
    ImportFrom,
    IndexExpr,
    MypyFile,
    NameExpr,
    OpExpr,
    Var,
)
from mypy.semanal import SemanticAnalyzer
from mypy.types import CallableType, NoneType, Type
from mypy.util import correct_relative_import

from shapetape.mypy_plugin._edits import report_lost_edits
from shapetape.mypy_plugin._site import SHAPE
from shapetape.mypy_plugin._tensors import TENSOR, UNRANKED, class_name, is_any
from shapetape.mypy_plugin._walking import parts

HIDDEN = "__shapetape__"
# For an editor in a hurry: by module, the lines of functions that are followed only where they are called.
SKIPPED: ContextVar[Mapping[str, Collection[int]]] = ContextVar("skipped")
_OURS = "shapetape"  # Begins the parameter's name in a module that imports us.
_SHAPELESS = (TENSOR, UNRANKED)

# The errors of mypy's own after which a line's values are not to be trusted.
_OF_TYPES = {
    "shape",
    "arg-type",
    "return-value",
    "assignment",
    "operator",
    "call-arg",
    "call-overload",
    "index",
}


def add_hidden_function(analyzer: SemanticAnalyzer) -> None:
    """Give the module that is being analysed its hidden function, if it is one of the project's."""
    tree = analyzer.cur_mod_node
    is_installed = any(part.endswith("-packages") for part in PurePath(tree.path).parts)
    if tree.is_stub or is_installed or tree.fullname.partition(".")[0] == "shapetape":
        return
    if HIDDEN in tree.names or any(
        isinstance(node, FuncDef) and node.name == HIDDEN for node in tree.defs[:2]
    ):
        return
    text = _text(analyzer.errors, tree)
    if text is None:
        return
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    name = f"{_OURS if _imports_shapetape(tree) else ''}_{digest}"
    call = CallExpr(NameExpr(HIDDEN), [NameExpr(name)], [ARG_POS], [None])
    typ = CallableType([NoneType()], [ARG_POS], [name], NoneType(), analyzer.named_type("builtins.function"))
    statement = ExpressionStmt(call)
    function = FuncDef(HIDDEN, [Argument(Var(name), NoneType(), None, ARG_POS)], Block([statement]), typ)
    for node in (function, function.body, statement, call, call.callee, *call.args):
        node.set_line(1)
    tree.defs.insert(0, function)


def follow(checker: TypeChecker, module: Callable[[str], MypyFile | None]) -> None:
    """Answer the hidden function's call."""
    tree, function = checker.tree, checker.scope.top_level_function()
    if checker.can_skip_diagnostics or not isinstance(function, FuncDef) or not _has_tensors(tree, module):
        return
    if checker.pass_num < checker.last_pass:
        checker.defer_node(function, None)
        return
    report_lost_edits(checker, _flagged(checker))
    from shapetape.mypy_plugin._interpreter import roots
    from shapetape.mypy_plugin._interpreter.findings import Findings
    from shapetape.mypy_plugin._interpreter.library import Library
    from shapetape.mypy_plugin._interpreter.source import Source
    from shapetape.mypy_plugin._text import amend_reports

    sources: dict[str, Source | None] = {}

    def read(name: str) -> Source | None:
        if name not in sources:
            found = module(name)
            text = _text(checker.errors, found) if found and HIDDEN in found.names else None
            try:
                sources[name] = Source(name, found.path, text) if found and text is not None else None
            except (SyntaxError, ValueError):  # mypy reads newer syntax than the Python that it runs on.
                sources[name] = None
            if text is not None and name != tree.fullname:
                checker.module_refs.add(name)
                tree.plugin_deps.setdefault(f"<{name}.{HIDDEN}>", set()).add(f"{tree.fullname}.{HIDDEN}")
        return sources[name]

    source = read(tree.fullname)
    if source is None:
        return
    ignored = [line for line, codes in tree.ignored_lines.items() if not codes or SHAPE.code in codes]
    findings = Findings(source, _flagged(checker), ignored, checker.options.export_types)
    outcome = roots.check(
        findings,
        Library(module),
        read,
        _vague(checker),
        SKIPPED.get({}).get(tree.fullname, ()),
    )
    _withdraw(checker, {line for line, is_cleared in findings.cleared.items() if is_cleared})
    amend_reports(checker, outcome)
    for error in outcome.errors:
        place = Context(*error.span[:2])
        place.end_line, place.end_column = error.span[2:]
        checker.fail(error.message, place, code=SHAPE)
    if findings.fault:
        raise findings.fault


def _withdraw(checker: TypeChecker, lines: Collection[int]) -> None:
    """Take back the errors of shape that rest on types which a hook, say, has made untrue."""
    reports = checker.errors.error_info_map.get(checker.errors.file, [])
    for report in [report for report in reports if report.line in lines and report.code == SHAPE]:
        if not re.search("tape|^assignment|the result must", report.message):  # These were not tried again.
            reports.remove(report)


def _text(errors: Errors, tree: MypyFile) -> str | None:
    lines = (
        errors.read_source(errors.find_shadow_file_mapping(tree.path) or tree.path)
        if errors.read_source
        else None
    )
    return None if lines is None else "\n".join(lines)


def _imported(tree: MypyFile) -> Iterator[str]:
    """The names that may be those of modules that this one imports."""
    for node in tree.imports:
        if isinstance(node, ImportFrom | ImportAll):
            name, _ = correct_relative_import(
                tree.fullname, node.relative, node.id, tree.is_package_init_file()
            )
            yield from (name, *(f"{name}.{member}" for member, _ in getattr(node, "names", ())))
        else:
            yield from (name for name, _ in getattr(node, "ids", ()))


def _imports_shapetape(tree: MypyFile) -> bool:
    return any(name.partition(".")[0] == "shapetape" for name in _imported(tree))


def _has_tensors(tree: MypyFile, module: Callable[[str], MypyFile | None]) -> bool:
    """Whether a module imports us, or imports one of the project's that does."""
    hidden = (found.names.get(HIDDEN) for name in _imported(tree) if (found := module(name)))
    names = (symbol.node.arg_names[0] for symbol in hidden if symbol and isinstance(symbol.node, FuncDef))
    return _imports_shapetape(tree) or any(name and name.startswith(_OURS) for name in names)


def _flagged(checker: TypeChecker) -> set[int]:
    """The lines on which mypy has found a wrong type or shape, whether or not it was told to ignore that."""
    errors, path = checker.errors, checker.errors.file
    silenced: Mapping[int, list[str]] = errors.used_ignored_lines.get(path, {})
    found = {line for line, codes in silenced.items() if _OF_TYPES.intersection(codes)}
    reported = errors.error_info_map.get(path, ())
    found |= {error.line for error in reported if "values to unpack" in error.message}
    return found | {e.line for e in reported if e.severity == "error" and e.code and e.code.code in _OF_TYPES}


def _vague(checker: TypeChecker) -> dict[int, bool]:
    """For each line with an operation that was just checked, whether a type there leaves a size unknown."""
    verdicts: dict[Type, bool] = {}
    lines: dict[int, bool] = {}
    for node, typ in checker._type_maps[0].items():
        if isinstance(node, CallExpr | OpExpr | IndexExpr) and not lines.get(node.line):
            if typ not in verdicts:
                verdicts[typ] = any(is_any(part) or class_name(part) in _SHAPELESS for part in parts(typ))
            lines[node.line] = verdicts[typ]
    return lines
