"""What the command reports, in the formats that it writes."""

import os
import re
from pathlib import Path
from typing import NamedTuple


class Finding(NamedTuple):
    """A message about a place in a file. Cells and lines count from 1, and 0 means none."""

    path: Path
    cell: int
    line: int
    severity: str
    message: str


def as_text(finding: Finding) -> str:
    """As compilers write it, which editors and terminals can follow."""
    place = [shown(finding.path), finding.cell and f"cell {finding.cell}", finding.line]
    return f"{':'.join(map(str, filter(None, place)))}: {finding.severity}: {finding.message}"


def as_github(finding: Finding) -> str:
    """A workflow command, which GitHub Actions shows beside the line in a pull request."""
    # GitHub takes paths from the top of the repository, wherever the step runs.
    path = shown(finding.path, Path(os.environ.get("GITHUB_WORKSPACE", "")))
    properties, message = {"file": path, "line": finding.line}, finding.message
    if finding.cell:  # Its lines are not those of the file.
        properties, message = {"file": path}, f"cell {finding.cell}, line {finding.line}: {message}"
    listed = "".join(f"{key}={_escaped(str(value), ':,')}," for key, value in properties.items() if value)
    level = "notice" if finding.severity == "note" else finding.severity
    return f"::{level} {listed}title=shapetape::{_escaped(message)}"


FORMATS = {"text": as_text, "github": as_github}


def shown(path: Path, top: Path | None = None) -> str:
    """A path from the working directory or `top`, if it lies under that."""
    top = (top or Path()).resolve()
    return (path.relative_to(top) if path.is_relative_to(top) else path).as_posix()


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\r\n{also}]", lambda found: f"%{ord(found[0]):02X}", text)
