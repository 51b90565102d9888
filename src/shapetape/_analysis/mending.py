"""Text that is nearly Python, made to parse with every line in its place."""

import functools
import re
from collections.abc import Callable

from shapetape._analysis.cells import UNKNOWN
from shapetape._analysis.imports import parse

_ASSIGNMENT = r"(?P<indent>\s*)(?P<target>[\w.,\s]+=\s*(?!=))?"
_MAGIC = re.compile(rf"{_ASSIGNMENT}(?:%time\s+(?P<timed>.+)|[%!?].*|[\w.*]+\?\??\s*)")
_ANY_LINE = re.compile(rf"{_ASSIGNMENT}.*")
_HEADER = re.compile(r"\s*(def|class|if|elif|else|for|while|with)\b")
_EMPTY_BLOCK = re.compile(r"expected an indented block .* on line (\d+)")
_CELL_MAGIC = re.compile(r"\A(\s*)%%(\w+).*")
_RUNS_AS_PYTHON = ("time", "timeit", "capture", "prun")
_MOST_UNFINISHED_LINES = 5


def without_magics(cell: str) -> str:
    """A notebook cell as Python. What a magic assigns is unknown."""
    if magic := _CELL_MAGIC.match(cell):
        if magic[2] not in _RUNS_AS_PYTHON:
            return ""
        cell = magic[1] + cell[magic.end() :]
    return _mended(cell, _MAGIC.fullmatch, cell.count("\n") + 1)


@functools.lru_cache(maxsize=64)  # Every open file is asked for at every edit.
def without_unfinished_lines(text: str) -> str:
    """A file that is being typed in, as Python. What an unfinished line assigns is unknown."""
    return _mended(text, _ANY_LINE.fullmatch, _MOST_UNFINISHED_LINES)


def _mended(text: str, match: Callable[[str], re.Match[str] | None], most: int) -> str:
    """Only lines that the parser refuses are replaced, since `% 2` may also continue an expression."""
    lines = text.split("\n")
    for _ in range(most + 1):
        try:
            parse("\n".join(lines))
            return "\n".join(lines)
        except SyntaxError as error:
            empty_block = _EMPTY_BLOCK.match(error.msg)
            number = min(int(empty_block[1]) if empty_block else error.lineno or 1, len(lines)) - 1
        if not (found := match(lines[number])):
            break
        last = number
        while lines[last].endswith("\\") and last + 1 < len(lines):
            last += 1
        value = (last == number and found.groupdict().get("timed")) or UNKNOWN
        statement = f"{found['target'] or ''}{value}"
        following = next(filter(str.strip, lines[last + 1 :]), "")
        if _HEADER.match(lines[number]) and following.startswith(f"{found['indent']} "):
            statement = f"def {UNKNOWN}():" if lines[number].lstrip().startswith("def") else f"if {UNKNOWN}:"
        lines[number : last + 1] = [found["indent"] + statement, *[""] * (last - number)]
    return text
