"""Decorators, `functools.partial`, and what `typing` does at run time."""

from functools import partial

from shapetape.mypy_plugin._interpreter import calls
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    Arguments,
    Descriptor,
    Function,
    Native,
    TypeVariable,
    Value,
)

model("typing.cast")(lambda m, form, value: value)
model("typing.TypeVar", "typing.TypeVarTuple")(
    lambda m, name, *_, bound=None, **__: TypeVariable(str(name), bound)
)


@model("typing.assert_type", "typing.reveal_type", "builtins.reveal_type", "tqdm.tqdm", "tqdm.auto.tqdm")
def _first(m: Machine, value: Value, *rest: Value, **options: Value) -> Value:
    return value


@model("abc.abstractmethod", "typing.final", "typing.override")
def _decorator(m: Machine, function: Value) -> Value:
    return function


@model("functools.cache", "functools.lru_cache")
def _cache(m: Machine, function: Value = None, **options: Value) -> Value:
    if isinstance(function, int | None):
        return Native(lambda arguments: _cache(m, *arguments.positional[:1]))
    if not isinstance(function, Function):
        return MISSING
    function.is_cached = True
    return function


@model("functools.wraps")
def _wraps(m: Machine, wrapped: Value) -> Value:
    return Native(lambda arguments: arguments.positional[0])


for _name in ("property", "staticmethod", "classmethod"):
    model(f"builtins.{_name}")(partial(lambda kind, m, function: Descriptor(kind, function), _name))
model("functools.cached_property")(lambda m, function: Descriptor("cached_property", function))


@model("functools.partial", whole=True)
def _partial(m: Machine, first: Arguments) -> Value:
    if not first.positional or first.rest is not None:
        return MISSING

    def run(then: Arguments) -> Value:
        both = then._replace(keywords=first.keywords | then.keywords, open=first.open or then.open)
        return calls.call(m, first.positional[0], both.after(*first.positional[1:]))

    return Native(run, first.positional)
