"""Whether an exception that ends a script is the script's fault, and at which line."""

from __future__ import annotations

import ast
import collections
import itertools
import linecache
import os
import re
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from shapetape._core.errors import CaptureError, TapeError
from shapetape._core.user_code import Place
from shapetape._devices import DeviceError
from shapetape._dry_run.branches import is_users
from shapetape._dry_run.placeholders import Placeholder
from shapetape._dry_run.run import DryRun
from shapetape._shapes import ShapeError
from shapetape._shapes.tracebacks import PACKAGE

_OURS = (ShapeError, TapeError, CaptureError, DeviceError)
# What other values would not have raised.
_ABOUT_VALUES = (ArithmeticError, LookupError, ValueError, StopIteration)
_READERS = frozenset(("item", "numpy", "tolist", "data"))
_SAVING = re.compile(r"save|dump|write", re.IGNORECASE)
_HERE = os.path.dirname(__file__)


class Failure(NamedTuple):
    """Why a script ended early. `places` are the user's lines, the innermost first."""

    message: str
    places: list[Place]
    # False if a placeholder or a skipped round may be the cause.
    is_certain: bool


def failure_of(error: BaseException, script: str, run: DryRun, has_guessed: bool) -> Failure | None:
    """None for a `sys.exit` that tells of success."""
    if isinstance(error, SystemExit):
        if error.code in (0, None):
            return None
        if isinstance(error.__context__, _OURS):  # As after `except ValueError as error: sys.exit(error)`.
            error = error.__context__
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [x for x in reversed(frames) if is_users(x[0].f_code) or x[0].f_code.co_filename == script]
    places = [
        (frame.f_code.co_filename, line) for frame, line in own if os.path.isfile(frame.f_code.co_filename)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        return Failure(
            f"{type(error).__name__}: {error.msg}", [(error.filename, error.lineno or 0), *places], True
        )
    files = [
        frame.f_code.co_filename for frame, _ in frames if not frame.f_code.co_filename.startswith(_HERE)
    ]
    is_ours = isinstance(error, _OURS) or (bool(files) and files[-1].startswith(PACKAGE))
    incomplete = list(run.sizes.incomplete.values())
    is_doubtful = not is_ours and (
        run.storage.may_have_caused(error)
        or any(isinstance(x, Placeholder) for x in error.args)
        or _refuses_placeholder(error, frames[-1][0])
        or (has_guessed and bool(own) and _may_come_of_guesses(error, *own[0], incomplete))
    )
    if has_guessed and not isinstance(error, _OURS):
        is_doubtful |= any(_may_lack_a_branch(error, *place) for place in own[:1])
    return Failure(_message(error), places or [(script, 0)], not is_doubtful)


def _message(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        status = f"with status {error.code}" if isinstance(error.code, int) else f"with {str(error.code)!r}"
        return f"the script exited {status}"
    name = type(error).__name__
    return str(error) if isinstance(error, _OURS) else f"{name}: {error}" if str(error) else name


def _refuses_placeholder(error: BaseException, frame: FrameType) -> bool:
    """Whether another library has raised with one in its hands: YAML, for one, takes only exact types."""
    if is_users(frame.f_code) or frame.f_code.co_filename.startswith(_HERE):
        return False
    return not isinstance(error, OSError) and any(isinstance(x, Placeholder) for x in frame.f_locals.values())


def _tree_of(frame: FrameType) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return ast.Module([], [])


def _statements_at(tree: ast.Module, line: int) -> list[ast.stmt]:
    """From the outermost in."""
    return [x for x in ast.walk(tree) if isinstance(x, ast.stmt) and x.lineno <= line <= (x.end_lineno or 0)]


def _may_lack_a_branch(error: BaseException, frame: FrameType, line: int) -> bool:
    """Whether it misses a variable or a file that a branch in a loop makes, as `if score > best:` does."""
    tree = _tree_of(frame)
    loops = (x for x in ast.walk(tree) if isinstance(x, (ast.For, ast.While)))
    branches = {x for loop in loops for x in ast.walk(loop) if isinstance(x, (ast.If, ast.Match))}
    inside = [node for branch in branches for node in ast.walk(branch)]
    if isinstance(error, FileNotFoundError):
        saves = any(isinstance(x, ast.Call) and _SAVING.search(ast.unparse(x.func)) for x in inside)
        return saves and os.path.isdir(os.path.dirname(os.path.abspath(str(error.filename))))
    if not isinstance(error, (NameError, AttributeError, TypeError)):
        return False
    assigned = {ast.unparse(x) for x in inside if isinstance(getattr(x, "ctx", None), ast.Store)}
    variables = {**frame.f_globals, **frame.f_locals}
    used = (x for statement in _statements_at(tree, line)[-1:] for x in ast.walk(statement))
    return any(
        isinstance(x, (ast.Name, ast.Attribute))
        and isinstance(x.ctx, ast.Load)
        and ast.unparse(x) in assigned
        and _value_of(x, variables) is None
        for x in used
    )


def _may_come_of_guesses(error: BaseException, frame: FrameType, line: int, incomplete: list[Any]) -> bool:
    """Whether the error is about values, and its statement uses some that the dry run may have made up."""
    if not (around := _statements_at(_tree_of(frame), line)):
        return False
    statement = around[-1]
    parts: Sequence[ast.AST] = [
        getattr(statement, "test", None) or getattr(statement, "iter", None) or statement
    ]
    if isinstance(statement, ast.Raise) or isinstance(error, SystemExit):
        parts = [x.test for x in around if isinstance(x, ast.If)][-1:]
    elif isinstance(statement, ast.Assert) or not isinstance(error, (*_ABOUT_VALUES, AssertionError)):
        return False
    nodes = [node for part in parts for node in ast.walk(part)]
    variables = {**frame.f_globals, **frame.f_locals}
    values = [_value_of(x, variables) for x in nodes]
    if any(value is items for value in values for items in incomplete):
        return True
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    if isinstance(key, str) and not key.isdigit():
        return False
    if isinstance(error, ZeroDivisionError) or any(getattr(x, "attr", "") in _READERS for x in nodes):
        return True
    return any(map(_may_be_guessed, values))


def _value_of(node: ast.AST, variables: dict[str, Any]) -> Any:
    """What a variable or its attribute holds, as far as that shows without running any code."""
    if isinstance(node, ast.Attribute):
        return getattr(_value_of(node.value, variables), "__dict__", {}).get(node.attr)
    return variables.get(node.id) if isinstance(node, ast.Name) else None


def _may_be_guessed(value: Any, depth: int = 2) -> bool:
    """NumPy's values do not show where they come from."""
    if depth and isinstance(value, (list, tuple, set, dict, collections.deque)):
        items = value.values() if isinstance(value, dict) else value
        return not value or any(_may_be_guessed(x, depth - 1) for x in itertools.islice(items, 100))
    return isinstance(value, (Placeholder, np.ndarray, np.generic))
