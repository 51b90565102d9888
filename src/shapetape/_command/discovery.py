"""The scripts and notebooks under some paths, without what tools have built or installed there."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from mypy.modulefinder import find_gitignores

from shapetape._command.errors import CommandError
from shapetape._command.findings import shown

_SUFFIXES = (".py", ".ipynb")
_GENERATED = ("build", "dist", "node_modules", "site-packages", "__pycache__", "__pypackages__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def discover(paths: Sequence[Path], excluded: Sequence[str]) -> list[Path]:
    """Each file once, by its real path. What is named outright is taken, whatever it is called."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise CommandError(f"{path}: no such file or folder")
        found += _walk(path.resolve(), excluded) if path.is_dir() else [path]
    return list(dict.fromkeys(path.resolve() for path in found))


def is_excluded(path: Path, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the name or relative path of a file, or of a folder that it is in."""
    relative = Path(shown(path))
    names = [text for part in (relative, *relative.parents[:-1]) for text in (str(part), part.name)]
    return any(fnmatch(name, os.path.normpath(pattern)) for name in names for pattern in patterns)


def _walk(top: Path, excluded: Sequence[str]) -> Iterator[Path]:
    # Whoever names an ignored folder means what is in it.
    obeys_git = not _is_ignored(top)

    def is_wanted(path: Path) -> bool:
        return not (
            path.name.startswith(".") or is_excluded(path, excluded) or (obeys_git and _is_ignored(path))
        )

    for parent, folders, names in os.walk(top):
        here = Path(parent)
        folders[:] = sorted(
            name for name in folders if is_wanted(here / name) and not _is_generated(here / name)
        )
        yield from filter(is_wanted, (here / name for name in sorted(names) if name.endswith(_SUFFIXES)))


def _is_generated(folder: Path) -> bool:
    is_named_so = folder.name in _GENERATED and not os.path.exists(folder / "__init__.py")
    return is_named_so or any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _is_ignored(path: Path) -> bool:
    ending = "/" * os.path.isdir(path)
    rules = find_gitignores(str(path.parent))
    return any(spec.match_file(os.path.relpath(path, folder) + ending) for folder, spec in rules)
