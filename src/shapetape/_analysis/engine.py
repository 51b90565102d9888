"""One run of mypy on modules that are given as text.

mypy never reads the user's folders or configuration. Only the libraries are cached, so a run costs a fraction
of a second and its result depends on nothing but its input.
"""

import ast
import atexit
import gc
import hashlib
import json
import keyword
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from mypy import build
from mypy.errors import CompileError
from mypy.fscache import FileSystemCache
from mypy.modulefinder import BuildSource
from mypy.options import Options
from mypy.server.subexpr import get_subexpressions
from mypy.types import TupleType, get_proper_type

from shapetape._analysis.imports import ANYTHING, parse
from shapetape._analysis.names import FUNCTIONS
from shapetape._analysis.preloaded import extended
from shapetape._analysis.report import Problem, Report, Shaped, Span, more_precise, span_in
from shapetape._analysis.severity import severity_of
from shapetape.mypy_plugin._following import SKIPPED
from shapetape.mypy_plugin._text import shape_text, shapes_seen

_PACKAGE = Path(__file__).parents[1]
_NOWHERE = os.path.abspath("/shapetape-in-memory")
_LIBRARIES = ("shapetape", "numpy")
_STANDARD = (*sys.stdlib_module_names, "_typeshed", "typing_extensions", "mypy_extensions")
_IMPORT = re.compile(r"^[ \t]*(?:from|import) +(\w+(?:\.[A-Za-z_]\w*)*)", re.MULTILINE | re.ASCII)
_WARM_UP = "from shapetape import data, nn, ones, optim\nnn.Linear(1, 1)(ones(1))"
_DETAILS = {"OwnedTape": "on a tape", "Integer": "integers", "Boolean": "booleans"}

# At exit Python would spend as long on collecting mypy's trees as mypy did on making them.
atexit.register(gc.freeze)


def libraries_in(sources: Mapping[str, str]) -> set[str]:
    """The modules that mypy would read for these sources, as far as the start of each import names them."""
    names = {name for text in sources.values() for name in _IMPORT.findall(text)}
    ours = {name for name in names if name.partition(".")[0] in (*_LIBRARIES, *_STANDARD)}
    return {name for name in ours if not any(map(keyword.iskeyword, name.split(".")))}


def loaded(libraries: Collection[str]) -> build.BuildResult:
    """A finished run on a program that imports these modules, and uses the plugin."""
    text = "".join(f"import {name}\n" for name in sorted(libraries)) + _WARM_UP
    result = _build({os.path.join(_NOWHERE, "_warm_up_.py"): "_warm_up_"}, {"_warm_up_": text}, {}, None)
    result.errors.clear()
    return result


def analyse(
    sources: Mapping[str, str],
    shapes_in: Collection[str] = (),
    skipped: Collection[int] = (),
    start: build.BuildResult | None = None,
) -> Report:
    """Check modules by name; a package's ends in `.__init__`. Any other import is of unknown type.

    For a quick draft, functions that start on `skipped` lines of `shapes_in` are followed only from calls.
    A `start` from `loaded` saves time, and is used up.
    """
    sources, unread = dict(sources), []
    left_out = dict.fromkeys(shapes_in if skipped else (), frozenset(skipped))
    while True:
        names = {os.path.join(_NOWHERE, *name.split(".")) + ".py": name for name in sources}
        try:
            result = _build(names, sources, left_out, start)
            break
        except CompileError as error:
            # One module that mypy refuses, say for `break` outside a loop, must not stop the others.
            refusals = [p for p in _problems(error.messages, names, sources) if p.severity == "error"]
            if not refusals:
                raise
            unread.append(refusals[-1]._replace(severity="unread"))
            sources[refusals[-1].module], start = ANYTHING, None
    found = list(_problems(result.errors, names, sources))
    # Where the plugin has spoken, mypy's own words would only say it again.
    spoken = {(problem.module, problem.span.line) for problem in found if problem.code == "shape"}
    found = [p for p in found if p.code != "misc" or (p.module, p.span.line) not in spoken]
    wanted = {*shapes_in, *(problem.module for problem in found)}
    shaped = {name: _shaped(result, name, sources[name]) for name in wanted}
    trees = {name: parse(sources[name]) for name in {problem.module for problem in found}}
    problems = [
        problem._replace(severity=severity)
        for problem in found
        if (severity := severity_of(problem, trees[problem.module], shaped[problem.module]))
    ]
    return Report([*unread, *problems], [item for name in shapes_in for item in shaped[name]])


def _build(
    names: Mapping[str, str],
    sources: Mapping[str, str],
    skipped: Mapping[str, Collection[int]],
    start: build.BuildResult | None,
) -> build.BuildResult:
    """The files in `names` do not exist, so mypy does not cache them, and whoever reads one gets its text."""
    # As mypy's own command does: deep expressions need the stack, and collecting often only costs time.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2**14))
    gc.set_threshold(200_000, 30, 30)
    contents = {path: sources[name].encode() for path, name in names.items()}
    SKIPPED.set({_plain(name): lines for name, lines in skipped.items()})
    typed = {**sources, **{name: _without_bodies(sources[name], lines) for name, lines in skipped.items()}}
    given = [BuildSource(path, _plain(name), typed[name]) for path, name in names.items()]
    if start is not None and (result := extended(start, given, contents)):
        return result
    files = FileSystemCache()
    files.read_cache.update(contents)
    # `alt_lib_path` keeps the working directory out of the search for imports.
    return build.build(given, _options(), alt_lib_path=_NOWHERE, fscache=files)


def _without_bodies(text: str, skipped: Collection[int]) -> str:
    """The text with the skipped functions emptied, and every other line in its place."""
    lines = text.split("\n")
    for node in ast.walk(parse(text)):
        if isinstance(node, FUNCTIONS) and node.lineno in skipped:
            first, last = node.body[0], node.end_lineno or 0
            indent = lines[first.lineno - 1][: first.col_offset]
            if indent.isspace() and not hasattr(first, "decorator_list"):
                lines[first.lineno - 1 : last] = [f"{indent}raise", *[""] * (last - first.lineno)]
    return "\n".join(lines)


def _plain(name: str) -> str:
    return name.removesuffix(".__init__")


def _options() -> Options:
    options = Options()
    options.plugins = ["shapetape.mypy_plugin"]
    options.config_file = os.devnull  # mypy loads plugins only if there is one.
    options.allow_redefinition = options.check_untyped_defs = options.ignore_missing_imports = True
    options.export_types = options.preserve_asts = options.show_absolute_path = True
    options.output = "json"
    options.cache_dir = str(_cache_folder())
    options.sqlite_cache = False  # Several processes share the cache, and files need no lock.
    if not _PACKAGE.parent.name.endswith("-packages"):  # A checkout, however it got onto the path.
        options.mypy_path = [str(_PACKAGE.parent)]
    # Reading PyTorch or pandas would take minutes, and tell nothing about our shapes.
    options.follow_imports, options.follow_imports_for_stubs = "skip", True
    for name in (*_LIBRARIES, *_STANDARD):
        options.per_module_options[f"{name}.*"] = {
            "follow_imports": "silent",
            "ignore_errors": True,
            "preserve_asts": False,
            "native_parser": options.native_parser,
        }
    options.native_parser = False  # It is faster, but its columns are wrong after a character outside ASCII.
    return options


def _cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shapetape")
    environment = hashlib.sha256(os.fsencode(f"{sys.prefix}:{_PACKAGE}")).hexdigest()[:16]
    return Path(os.environ.get("SHAPETAPE_CACHE_DIR") or usual, "mypy", environment)


def _problems(messages: list[str], names: Mapping[str, str], sources: Mapping[str, str]) -> Iterator[Problem]:
    for said in (json.loads(message) for message in messages if message.startswith("{")):
        if name := names.get(said["file"]):
            place = said["line"], said["column"], said.get("end_line"), said.get("end_column")
            span = span_in(sources[name].split("\n"), *place)
            yield Problem(name, span, said["severity"], said["message"], said["code"] or "")


def _shaped(result: build.BuildResult, name: str, source: str) -> list[Shaped]:
    """What the types say, unless the plugin's interpreter knows more sizes."""
    lines, tree = source.split("\n"), result.files[_plain(name)]
    found: dict[Span, Shaped] = {}
    for expression in get_subexpressions(tree):
        typ = get_proper_type(result.types.get(expression))
        if typ is None or expression.end_line is None:
            continue
        shapes = list(map(shape_text, typ.items if isinstance(typ, TupleType) else [typ]))
        if any(shapes):
            span = span_in(
                lines, expression.line, expression.column, expression.end_line, expression.end_column
            )
            is_tuple = isinstance(typ, TupleType)
            words = () if is_tuple else re.findall(r"\w+", str(typ))
            details = ", ".join(text for word, text in _DETAILS.items() if word in words)
            found[span] = Shaped(name, span, shapes, is_tuple, details)
    for place, shape in shapes_seen(tree).items():
        span = span_in(lines, *place)
        typed = found.get(span) or Shaped(name, span, [None], False, "")
        if not typed.is_tuple:
            found[span] = typed._replace(shapes=[more_precise(typed.shapes[0], shape)])
    return list(found.values())
