"""The user's own modules that a file needs, found by reading its imports as Python would follow them."""

from __future__ import annotations

import ast
import functools
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")
_NEVER_THE_USERS = {*sys.stdlib_module_names, "numpy", "shapetape", "typing_extensions"}

# A module that has every name, each of unknown type.
ANYTHING = "def __getattr__(name): ..."
# The plugin follows values only in modules that import shapetape, or a module that does.
OPT_IN = "import shapetape as _shapetape_"

UNREADABLE = (SyntaxError, ValueError, OSError, RecursionError)


def parse(text: str) -> ast.Module:
    """The tree of some source, without Python's warnings about its escape sequences."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


class Files:
    """Reads each source file once. `unsaved` has text that stands in for what is on disk."""

    def __init__(self, unsaved: Mapping[Path, str] | None = None) -> None:
        self._texts = dict(unsaved or {})
        self._trees: dict[Path, ast.Module | None] = {}
        self.unreadable: dict[Path, Exception] = {}

    def text(self, path: Path) -> str:
        """A file's text, decoded as Python does it."""
        if path not in self._texts:
            self._texts[path] = importlib.util.decode_source(path.read_bytes())
        return self._texts[path]

    def tree(self, path: Path) -> ast.Module | None:
        """A file's tree, or None with the reason in `unreadable`."""
        if path not in self._trees:
            try:
                self._trees[path] = parse(self.text(path))
            except UNREADABLE as error:
                self._trees[path], self.unreadable[path] = None, error
        return self._trees[path]


@dataclass
class Project:
    """Modules that can be checked together, as each name means one thing in all of them."""

    sources: dict[str, str] = field(default_factory=dict)
    # The file or folder of each module. None stands for an import that is not the user's.
    paths: dict[str, Path | None] = field(default_factory=dict)

    @property
    def uses_shapetape(self) -> bool:
        """Whether there can be any tensor in it."""
        return "shapetape" in self.paths

    def path_of(self, name: str) -> Path | None:
        """The file of one of `sources`."""
        return self.paths.get(name.removesuffix(".__init__"))

    def absorb(self, other: Project) -> bool:
        """Take in another program, unless a name means different things in the two."""
        if any(self.paths.get(name, path) != path for name, path in other.paths.items()):
            return False
        self.sources |= other.sources
        self.paths |= other.paths
        return True

    def add_imports(self, tree: ast.Module, package: str, roots: Sequence[Path], files: Files) -> None:
        """Add what a module of `package` imports, and what that does."""
        waiting = list(_imports(tree, package))
        while waiting:
            name = waiting.pop()
            parent, _, last = name.rpartition(".")
            if name in self.paths:
                continue
            if parent and parent not in self.paths:
                waiting += [name, parent]
                continue
            path = self.paths[name] = _find(last, self._folders(parent)) if parent else _find_top(name, roots)
            if path is not None:
                waiting += self.add(name, path, files)[1]

    def add(self, name: str, path: Path, files: Files) -> tuple[str, list[str]]:
        """Add one module. Returns its key in `sources`, and the names that it imports."""
        is_package = path.name == "__init__.py" or path.is_dir()
        key, package = (f"{name}.__init__", name) if is_package else (name, name.rpartition(".")[0])
        self.paths[name] = path
        tree = None if path.is_dir() else files.tree(path)
        self.sources[key] = files.text(path) if tree else ANYTHING
        return key, list(_imports(tree, package)) if tree else []

    def _folders(self, package: str) -> list[Path]:
        path = self.paths[package]
        if path is None or f"{package}.__init__" not in self.sources:
            return []
        return [path if path.is_dir() else path.parent]


def program_of(path: Path, files: Files) -> tuple[Project, str]:
    """A readable file with all that it imports, and its own key in the sources."""
    tree = files.tree(path)
    assert tree is not None
    # Relative imports make packages even of folders that have no `__init__.py`.
    depth = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    base, parts = path.parent, [path.stem]
    while base != base.parent and ((base / "__init__.py").is_file() or len(parts) <= depth):
        base, parts = base.parent, [base.name, *parts]
    # A script may have any name, even that of a standard module.
    parts = [part if part.isidentifier() else f"_{part.encode(errors='replace').hex()}" for part in parts]
    parts[0] = f"_{parts[0]}_" if parts[0] in _NEVER_THE_USERS else parts[0]
    program = Project()
    for count, folder in enumerate(reversed(path.parents[: len(parts) - 1]), 1):
        initial = folder / "__init__.py"
        program.add(".".join(parts[:count]), initial if initial.is_file() else folder, files)
    key, _ = program.add(".".join(parts).removesuffix(".__init__"), path, files)
    roots = [*search_path(base), path.parent]
    for name in list(program.sources):
        if (own := program.path_of(name)) and own.suffix == ".py" and (tree := files.tree(own)):
            program.add_imports(tree, name.rpartition(".")[0], roots, files)
    if program.uses_shapetape and "shapetape" not in program.sources[key]:
        program.sources[key] += f"\n{OPT_IN}"
    return program, key


def project_of(folder: Path) -> Path:
    """The top folder of the project that holds a folder."""
    for candidate in (folder, *folder.parents):
        if any((candidate / mark).exists() for mark in _PROJECT_MARKS):
            return candidate
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


def search_path(folder: Path) -> list[Path]:
    """Where a script may import from: its folder and those above it in its project."""
    project = project_of(folder)
    above = [parent for parent in (folder, *folder.parents) if parent.is_relative_to(project)]
    return [root for parent in above for root in (parent, parent / "src")]


def _find_top(name: str, roots: Sequence[Path]) -> Path | None:
    """Outside the project, only what builds on shapetape counts: a checkout of PyTorch would take minutes."""
    if name in _NEVER_THE_USERS:
        return None
    if found := _find(name, roots):
        return found
    library, entries = Path(ast.__file__).resolve().parent, [Path(entry).resolve() for entry in sys.path]
    found = _find(
        name, [p for p in entries if not (p.name.endswith("-packages") or p.is_relative_to(library))]
    )
    if found is None or (found.stem == name and found.is_file()):
        return found
    return found if _mentions_shapetape(found if found.is_dir() else found.parent) else None


@functools.cache
def _mentions_shapetape(package: Path) -> bool:
    return any(b"shapetape" in path.read_bytes() for path in package.rglob("*.py") if path.is_file())


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    """As in Python, a plain folder counts only if no module has the name."""
    files = (path for folder in folders for path in (folder / name / "__init__.py", folder / f"{name}.py"))
    plain = (folder / name for folder in folders if (folder / name).is_dir())
    return next(filter(Path.is_file, files), None) or next(plain, None)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """Every name that may be an imported module."""
    parents = package.split(".") if package else []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(parents):
            start = parents[: len(parents) + 1 - node.level] if node.level else []
            module = ".".join(filter(None, [*start, node.module]))
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names if alias.name != "*")
