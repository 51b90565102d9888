"""What the functions of libraries do to the values that the interpreter follows.

To add one, write a function of the machine and the call's arguments under `@model("its.full.name")`, in the
module of its family. A function without a model gives an unknown value, and may change its arguments.
"""

import importlib
import inspect
import math
import string
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.values import (
    MISSING,
    Applied,
    Arguments,
    Class,
    External,
    Object,
    Value,
)

_Model = TypeVar("_Model", bound=Callable[..., Value])

_MODELS: dict[str, tuple[Callable[..., Value], bool]] = {}
_FAMILIES = {
    "shapetape": ("tensors", "layers", "distributions", "wrappers"),
    "numpy": ("arrays",),
    **dict.fromkeys(("argparse", "copy", "dataclasses", "json", "types"), ("configuration",)),
}
_SYNONYMS = {
    **{f"typing.{name}": f"builtins.{name.lower()}" for name in ("List", "Tuple", "Dict")},
    **dict.fromkeys(("typing.Sequence", "collections.abc.Sequence"), "builtins.list"),
    "collections.OrderedDict": "builtins.dict",
}
_CONSTANTS: dict[str, Value] = {"typing.TYPE_CHECKING": False}
_CONSTANTS |= {"math.pi": math.pi, "math.e": math.e, "math.inf": math.inf}
_CONSTANTS |= {"numpy.pi": math.pi, "numpy.inf": math.inf, "numpy.newaxis": None}
_CONSTANTS |= {f"string.{name}": text for name, text in vars(string).items() if isinstance(text, str)}

# These read their arguments at most.
_HARMLESS = (
    *(f"builtins.{name}" for name in ("print", "repr", "id", "hash", "open", "format", "sorted")),
    *("numpy.", "math.", "statistics.", "os.", "pathlib.", "sys.", "time.", "typing.", "collections.Counter"),
    *(
        "json.",
        "yaml.",
        "pickle.dump",
        "pprint.",
        "logging.",
        "warnings.",
        "matplotlib.",
        "wandb.",
        "sklearn.",
    ),
)


def model(*names: str, whole: bool = False) -> Callable[[_Model], _Model]:
    """Register a model. It takes the arguments as the library's function does, or `whole`, as `Arguments`."""

    def register(function: _Model) -> _Model:
        _MODELS.update(dict.fromkeys(names, (function, whole)))
        return function

    return register


def call(m: Machine, callee: External | Applied, arguments: Arguments) -> Value:
    """The result of calling something of a library."""
    from shapetape.mypy_plugin._interpreter import calls
    from shapetape.mypy_plugin._interpreter.models import tensors, wrappers

    name = callee.name if isinstance(callee, External) else callee.origin
    _load(name.partition(".")[0])
    if name in _MODELS and (result := run(m, *_MODELS[name], arguments)) is not MISSING:
        return result
    if name.startswith("shapetape."):
        result = tensors.function(m, callee, arguments)
        return wrappers.unmodelled(m, name, arguments) if result is MISSING else result
    return m.unknown() if name.startswith(_HARMLESS) else calls.unknown_call(m, arguments)


def run(m: Machine, function: Callable[..., Value], whole: bool, arguments: Arguments) -> Value:
    """A model's result, or `MISSING` if it has none for these arguments."""
    if whole:
        return function(m, arguments)
    if arguments.rest is not None or arguments.open:
        return MISSING
    try:
        _signature(function).bind(m, *arguments.positional, **arguments.keywords)
    except TypeError:
        return MISSING
    return function(m, *arguments.positional, **arguments.keywords)


def member(m: Machine, owner: External, name: str) -> Value:
    """An attribute of a library's module or class."""
    from shapetape.mypy_plugin._interpreter.classes import named_axis

    full = f"{owner.name}.{name}".replace("typing_extensions.", "typing.")
    if full == "shapetape.data.Batch":
        return named_axis("Batch", "shapetape.data")
    return _CONSTANTS[full] if full in _CONSTANTS else External(_SYNONYMS.get(full, full))


def inherited(m: Machine, base: External, receiver: Object | Class, name: str) -> Value:
    """What an instance has from a library's class. `MISSING` if that is known to have no such attribute."""
    from shapetape.mypy_plugin._interpreter.models import configuration, layers

    if isinstance(receiver, Object) and base.name.startswith("shapetape.") and m.library.is_layer(base.name):
        return layers.member(m, base.name, receiver, name)
    return configuration.member(m, base.name, receiver, name)


@cache
def _load(package: str) -> None:
    for family in _FAMILIES.get(package, ("functions", "iteration", "numbers", "reflection")):
        importlib.import_module(f"{__name__}.{family}")


_signature = cache(inspect.signature)
