"""Functions of numbers: the built-in ones, and those of `math`, `operator` and `random`."""

import ast
import builtins
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from shapetape._shapes.algebra import maximum, minimum
from shapetape.mypy_plugin._interpreter import (
    conditions,
    operators,
    sequences,
)
from shapetape.mypy_plugin._interpreter.joins import join
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model
from shapetape.mypy_plugin._interpreter.models.configuration import computed
from shapetape.mypy_plugin._interpreter.sizes import size_of, value_of
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    Tensor,
    Unknown,
    Value,
    number_kind,
)

_REAL = ["sqrt", "log", "log2", "log10", "exp", "sin", "cos", "tan", "tanh", "pow"]
_WHOLE = ["ceil", "floor", "isqrt", "gcd", "lcm"]


def _of_numbers(function: Callable[..., Any], kind: str | None) -> Callable[..., Value]:
    def result(m: Machine, *values: Value) -> Value:
        if (known := computed(m, function, *values)) is not MISSING:
            return known
        return m.unknown(kind, plain=True, free=any(map(conditions.is_free, values)))

    return result


for _name in (*_REAL, *_WHOLE):
    model(f"math.{_name}")(_of_numbers(getattr(math, _name), "real" if _name in _REAL else "integer"))
for _name, _kind in {"float": "real", "str": None, "ord": "integer"}.items():
    model(f"builtins.{_name}")(_of_numbers(getattr(builtins, _name), _kind))
model("random.random", "random.uniform")(lambda m, *bounds: m.unknown("real", free=True))
model("random.randint", "random.randrange")(lambda m, *bounds: m.unknown("integer", free=True))
model("builtins.pow")(lambda m, a, b: operators.binary(m, ast.Pow, a, b))
model("builtins.divmod")(
    lambda m, a, b: tuple(operators.binary(m, op, a, b) for op in (ast.FloorDiv, ast.Mod))
)
model("operator.add")(lambda m, a, b: operators.binary(m, ast.Add, a, b))
model("operator.mul")(lambda m, a, b: operators.binary(m, ast.Mult, a, b))
model("operator.rshift")(lambda m, a, b: operators.binary(m, ast.RShift, a, b))


@model("builtins.int", "builtins.round")
def _integer(m: Machine, value: Value = 0) -> Value:
    rounds = getattr(getattr(m.frame.node, "func", None), "id", "") == "round"
    if (known := computed(m, round if rounds else int, value)) is not MISSING:
        return known
    if isinstance(value, Unknown) and value.kind in (None, "integer") and not value.free:
        return value_of(m, size_of(m, value))
    if isinstance(value, Tensor) and rounds:
        return value
    return m.unknown("integer", free=conditions.is_free(value))


@model("builtins.bool")
def _boolean(m: Machine, value: Value = False) -> Value:
    return conditions.negated(m, conditions.negated(m, value))


@model("builtins.abs")
def _absolute(m: Machine, value: Value) -> Value:
    if isinstance(value, int | float):
        return abs(value)
    return value if isinstance(value, Tensor) else m.unknown(number_kind(value))


def _extreme(function: Callable[..., Any], m: Machine, *values: Value, **options: Value) -> Value:
    items = values if len(values) != 1 else sequences.listed(m, values[0])
    if options and values:
        one = sequences.fresh(m, sequences.any_item(m, values[0] if items is None else items))
        return join(m, [one, options.get("default", one)])
    if not items:
        return sequences.fresh(m, sequences.any_item(m, values[0])) if values else MISSING
    if (known := computed(m, function, items)) is not MISSING:
        return known
    if all(number_kind(item) == "integer" for item in items):
        return value_of(
            m, reduce(minimum if function is min else maximum, (size_of(m, item) for item in items))
        )
    return join(m, items)


model("builtins.min")(partial(_extreme, min))
model("builtins.max")(partial(_extreme, max))
