"""Which of mypy's messages are about shapes, tapes and kinds."""

import ast
import re
from typing import Literal

from shapetape._analysis.report import Problem, Shaped

_OUR_CODES = ("shape", "unknown-size")
_OUR_NOTES = ("Revealed shape", "shapetape's plugin")
_TENSOR = re.compile(r"\bTensor[0-4N]D\b")
# A container may hold tensors of unlike shapes, whatever mypy inferred from its first item.
_OF_CONTAINER = re.compile(r' of "(list|set|deque|\w*[dD]ict|Mutable\w+)"')
_CONTAINER = re.compile(r"(list|tuple)\[")
_NONE = re.compile(r"\bNone\b")
_WRONG_COUNT = re.compile(r"values? to unpack|Tuple index out of range")


def severity_of(
    problem: Problem, tree: ast.Module, shaped: list[Shaped]
) -> Literal["error", "note", "mismatch"] | None:
    """How much a message matters, or None if it has nothing to do with tensors."""
    message, code, line = problem.message, problem.code, problem.span.line
    if problem.severity == "note":
        return "note" if message.startswith(_OUR_NOTES) else None
    if code in _OUR_CODES:
        return "error"
    if _WRONG_COUNT.search(message):  # As in `batch, width = images.shape`.
        return "error" if any(line <= item.span.line <= problem.span.end_line for item in shaped) else None
    if code not in ("arg-type", "assignment", "return-value", "list-item", "dict-item"):
        return None
    is_promised = (
        code == "return-value"
        or (code == "arg-type" and not _OF_CONTAINER.search(message))
        or (code == "assignment" and _is_annotated(tree, line))
    )
    return "error" if is_promised and _tensors_differ(message) else "mismatch"


def _tensors_differ(message: str) -> bool:
    """Whether two tensors are what does not match, and not a possible `None` or the sort of container."""
    types = [text for text in re.findall(r'"([^"]*)"', message) if _TENSOR.search(text)]
    if len(types) < 2:
        return False
    given, expected = types[-2:]
    if len(_NONE.findall(given)) > len(_NONE.findall(expected)):
        return False
    containers = [_CONTAINER.match(text) for text in (given, expected)]
    return len({found[0] for found in containers if found}) < 2


def _is_annotated(tree: ast.Module, line: int) -> bool:
    """Whether the user declared the type on this line, where otherwise mypy has only guessed it."""
    return any(
        isinstance(node, ast.AnnAssign) and node.lineno <= line <= (node.end_lineno or 0)
        for node in ast.walk(tree)
    )
