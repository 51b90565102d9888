"""Applying a row's rule to arguments that are only partly known."""

import inspect
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from shapetape._shapes.algebra import UNKNOWN, Symbolic
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sizes import Many
from shapetape._shapes.table.rows import Rule

_MAX_COMBINATIONS = 256


def parameter_names(rule: Rule) -> tuple[str, ...]:
    """The arguments that a rule takes from its operation."""
    return tuple(name for name in _names_in(rule) if name != "op")


def defaults_of(rule: Rule) -> dict[str, Any]:
    """The arguments that a rule can do without."""
    parameters = inspect.signature(rule).parameters.values()
    return {item.name: item.default for item in parameters if item.default is not item.empty}


def call(rule: Rule, op: str, arguments: Mapping[str, Any]) -> Any:
    """The rule's result for one value of each argument."""
    try:
        return rule(**arguments, **({"op": op} if "op" in _names_in(rule) else {}))
    except ShapeError:
        raise
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError) as error:
        # An argument is missing or of the wrong type, which the checker reports in its own words.
        raise Undecided from error


def outcome(rules: Sequence[Rule], op: str, candidates: Mapping[str, Sequence[Any]]) -> Any:
    """What the results have in common, over all the rules that may apply and all values of the arguments.

    Those that the rule refuses do not count, unless it refuses them all.
    """
    if not 0 < math.prod(map(len, candidates.values())) <= _MAX_COMBINATIONS:
        raise Undecided
    results, errors = [], []
    for rule, *values in itertools.product(rules, *candidates.values()):
        try:
            results.append(call(rule, op, dict(zip(candidates, values))))
        except ShapeError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    return reduce(common, results)


def common(a: Any, b: Any) -> Any:
    """Two results as one, with unknown sizes where they differ. Their ranks must agree."""
    if isinstance(a, Many) or isinstance(b, Many) or (is_several(a) and is_several(b) and len(a) != len(b)):
        return Many(reduce(common, (*_shapes_in(a), *_shapes_in(b))))
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(map(common, a, b))
    if a is None and b is None:
        return None
    if not (isinstance(a, int | Symbolic) and isinstance(b, int | Symbolic)):
        raise Undecided
    return a if a is not UNKNOWN and b is not UNKNOWN and a == b else UNKNOWN


def is_several(result: Any) -> bool:
    """Whether a result is a tuple of results, and no shape."""
    return isinstance(result, tuple) and any(isinstance(item, tuple) for item in result)


def _names_in(rule: Rule) -> tuple[str, ...]:
    code = rule.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _shapes_in(result: Any) -> tuple[Any, ...]:
    return (result.shape,) if isinstance(result, Many) else result
