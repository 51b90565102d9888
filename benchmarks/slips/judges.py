"""The checkers that can be scored. A judge takes programs by name, and gives each one's errors by line."""

import contextlib
import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from shapetape._dry_run.script import run_script

Errors: TypeAlias = dict[str, dict[int, str]]
Judge: TypeAlias = Callable[[Mapping[str, str]], Errors]

_CACHE = Path(__file__).parents[2] / ".mypy_cache" / "slips"
_SETTINGS = f"""[mypy]
plugins = shapetape.mypy_plugin
allow_redefinition = True
check_untyped_defs = True
cache_dir = {_CACHE}
[mypy-shapetape.*]
ignore_errors = True
"""


def mypy(programs: Mapping[str, str]) -> Errors:
    """One run of mypy with the plugin, over all the programs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mypy.ini").write_text(_SETTINGS, encoding="utf-8")
        for name, source in programs.items():
            Path(folder, f"{name}.py").write_text(source, encoding="utf-8")
        command = [sys.executable, "-m", "mypy", "."]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode > 1 or done.stderr or "plugin failed" in done.stdout:
        faults = [line for line in done.stdout.splitlines() if "plugin failed" in line] or [done.stdout]
        raise SystemExit("\n".join(["mypy did not finish:", *faults[:20], done.stderr]))
    errors: Errors = {name: {} for name in programs}
    for name, line, message in re.findall(r"^(\w+)\.py:(\d+): error: (.*)", done.stdout, re.MULTILINE):
        errors[name].setdefault(int(line), message)
    return errors


def dry_run(programs: Mapping[str, str]) -> Errors:
    """What `shapetape dry-run` does, for each program in turn, in this process."""
    errors: Errors = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        for name, source in programs.items():
            (script := Path(folder, f"{name}.py")).write_text(source, encoding="utf-8")
            failure = run_script(script).failure
            errors[name] = {failure.places[0][1]: failure.message} if failure and failure.is_certain else {}
    return errors


JUDGES: dict[str, Judge] = {"mypy": mypy, "dry-run": dry_run}
