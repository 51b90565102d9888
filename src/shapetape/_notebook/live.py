"""The kernel's values as a module, from which mypy learns their real shapes. The module never runs.

A tensor becomes `zeros` of its shape, a layer a call of its constructor, and a model a subclass that holds
its present parts. Looking at a value calls none of the user's code.
"""

from __future__ import annotations

import ast
import copy
import inspect
import keyword
import sys
import textwrap
from collections.abc import Collection, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from shapetape import nn
from shapetape._analysis.cells import UNKNOWN, hide_from_functions
from shapetape._analysis.names import names_read_at_once, read_names
from shapetape._devices.dtypes import kind_letter
from shapetape._notebook.definitions import Definitions
from shapetape._shapes.dim import Dim, same_name
from shapetape._tensor import Tensor

MODULE = "_live"

_OPENING = {
    "_Final": "from typing import Final as _Final",
    "_st.": "import shapetape as _st",
    "_nn.": "from shapetape import nn as _nn",
}
_PUBLIC = ("shapetape", "shapetape.nn", "shapetape.optim", "shapetape.data", "typing")
_MOST_ITEMS, _MOST_PARTS, _LONGEST_TEXT = 64, 5000, 200
# Constructors' arguments that a layer keeps in its attention layer, under these names.
_IN_ATTENTION = {"d_model": "embed_dim", "nhead": "num_heads", "batch_first": "batch_first"}


class LiveModule:
    """Describes some globals, and those that their definitions read. The coming cell changes `rebound`."""

    def __init__(
        self, namespace: Mapping[str, Any], definitions: Definitions, rebound: Collection[str]
    ) -> None:
        self._namespace, self._definitions, self._rebound = namespace, definitions, rebound
        self._lines: list[str] = []
        self._written: dict[str, str] = {}
        self._started: set[str] = set()
        self._enclosing: list[int] = []
        self._parts: set[int] = set()
        self.names: set[str] = set()
        self.axes: set[str] = set()
        # The globals that are data, each with the ids of the objects in it that can be edited.
        self.data: dict[str, set[int]] = {}

    @property
    def text(self) -> str:
        """The source of the module. It imports shapetape only if it must, as a cell without it is skipped."""
        body = "\n".join(self._lines)
        return "\n".join([*(line for name, line in _OPENING.items() if name in body), body])

    def declare(self, name: str) -> bool:
        """Describe a global, and say whether anything is known of it."""
        if name in self._namespace and name not in self._started:
            self._started.add(name)
            outer, self._parts = self._parts, set()
            self._declare(name, self._namespace[name])
            self._parts = outer
        return name in self.names

    def array_as_tensor(self, name: str) -> str | None:
        """A global of the module with the shape and kind of a NumPy array, whose own type has no sizes."""
        array = self._namespace.get(name)
        if type(array) is not np.ndarray or kind_letter(array.dtype) not in "fiub" or array.ndim > 8:
            return None
        self._lines.append(f"_array_{name} = {self._zeros(array)}")
        self.names.add(f"_array_{name}")
        self.data[f"_array_{name}"] = set()
        return f"_array_{name}"

    def _declare(self, name: str, value: Any) -> None:
        if _is_own_axis(value) and value.__name__ == name:
            self._lines.append(f"class {name}(_st.Dim{', varying=True' * value._varying}): ...")
            self.axes.add(name)
        elif imported := _import_of(value):
            self._lines.append(f"{imported} as {name}")
        elif (expression := self._expression(value)) != UNKNOWN:
            self._lines.append(f"{name}: _Final = {expression}")
            self.data[name] = self._parts
        elif (statement := self._definitions.get(name)) and not _is_data(value):
            self._repeat(name, statement)
        else:
            return
        self.names.add(name)

    def _repeat(self, name: str, statement: ast.stmt) -> None:
        statement = copy.deepcopy(statement)
        hide_from_functions(statement, self._rebound)
        for needed in sorted(names_read_at_once(statement)):
            self.declare(needed)
        self._lines.append(ast.unparse(statement))
        self.names.add(name)
        for needed in sorted(read_names(statement)):
            self.declare(needed)

    def _expression(self, value: Any) -> str:
        kind = type(value)
        if kind is int:
            return repr(value) if value.bit_length() <= 64 else UNKNOWN
        if value is None or kind is bool or (kind is str and len(value) <= _LONGEST_TEXT):
            return repr(value)
        if issubclass(kind, float | np.floating):
            return repr(float(value)) if np.isfinite(value) else "float('nan')"
        if issubclass(kind, np.integer):
            return repr(int(value))
        if issubclass(kind, Dim):
            axis = self._reference(kind)
            return UNKNOWN if axis == UNKNOWN else f"{axis}({int(value)})"
        if issubclass(kind, Tensor):
            tensor = self._zeros(value) + ".trace()" * (value._tape is not None)
            return f"_nn.Parameter({tensor})" if issubclass(kind, nn.Parameter) else tensor
        if id(value) in self._enclosing or len(self._parts) > _MOST_PARTS:
            return UNKNOWN
        self._parts.add(id(value))
        self._enclosing.append(id(value))
        try:
            return self._container(value) if kind in (tuple, list, dict) else self._object(value)
        finally:
            self._enclosing.pop()

    def _part(self, value: Any) -> str:
        expression = self._expression(value)
        return self._reference(value) if expression == UNKNOWN else expression

    def _zeros(self, array: Any) -> str:
        arguments = [*map(self._expression, array.shape), f"dtype={_dtype_of_kind(array.dtype)!r}"]
        return f"_st.zeros({', '.join(arguments)})"

    def _container(self, value: Any) -> str:
        if not 0 < len(value) <= _MOST_ITEMS:
            return UNKNOWN
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self._part(key)}: {self._part(item)}' for key, item in value.items())}}}"
        items = "".join(f"{self._part(item)}, " for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"

    def _object(self, value: Any) -> str:
        kind = type(value)
        is_ours = kind.__module__.startswith("shapetape.")
        if issubclass(kind, nn.Module) and object.__getattribute__(value, "__dict__").get("_hooks"):
            return UNKNOWN  # A hook may give any shape.
        if is_ours and kind in (nn.Sequential, nn.Residual):
            return f"_nn.{kind.__name__}({', '.join(map(self._part, value))})"
        if is_ours and kind is not nn.Module and getattr(nn, kind.__name__, None) is kind:
            return self._layer(value) if issubclass(kind, nn.Module) else UNKNOWN
        if (
            issubclass(kind, tuple)
            and hasattr(kind, "_fields")
            and (name := self._reference(kind)) != UNKNOWN
        ):
            return f"{name}({', '.join(map(self._part, value))})"
        if not _has_parts(value) or "forward" in (attributes := object.__getattribute__(value, "__dict__")):
            return UNKNOWN
        is_bag = kind is SimpleNamespace or kind.__module__ == "argparse"
        base = "" if is_bag else self._reference(kind)
        if base == UNKNOWN:
            return UNKNOWN
        # `Final` makes mypy infer each type anew, where it would keep what the class first assigned.
        names = (name for name in attributes if _is_name(name) and name not in ("_version", "_unsaved"))
        body = [f"self.{name}: _Final = {self._part(attributes[name])}" for name in names] or ["pass"]
        text = f"({base}):\n    def __init__(self) -> None:\n" + textwrap.indent("\n".join(body), " " * 8)
        if text not in self._written:
            self._written[text] = f"{kind.__name__}__{len(self._written)}"
            self._lines.append(f"class {self._written[text]}{text}")
        return f"{self._written[text]}()"

    def _layer(self, layer: Any) -> str:
        settings = dict(vars(layer))
        if attention := settings.get("self_attn"):
            settings |= {name: vars(attention).get(own) for name, own in _IN_ATTENTION.items()}
        if "bias" in settings:
            settings["bias"] = settings["bias"] is not None
        if type(layer) is nn.Linear:  # Its weight may have been replaced by one of another shape.
            settings["out_features"], settings["in_features"] = layer.weight.shape
        elif type(layer) is nn.Embedding:
            settings["num_embeddings"], settings["embedding_dim"] = layer.weight.shape
        parameters = inspect.signature(type(layer)).parameters.values()
        if "forward" in settings or any(item.kind == item.VAR_POSITIONAL for item in parameters):
            return UNKNOWN
        arguments = [
            f"{item.name}={self._part(settings[item.name]) if item.name in settings else UNKNOWN}"
            for item in parameters
            if item.kind != item.VAR_KEYWORD
        ]
        return f"_nn.{type(layer).__name__}({', '.join(arguments)})"

    def _reference(self, value: Any) -> str:
        """A name in the module for a class or function."""
        if imported := _import_of(value):
            if imported not in self._written:
                self._written[imported] = f"_imported_{'axis_' * _is_axis(value)}{len(self._written)}"
                self._lines.append(f"{imported} as {self._written[imported]}")
            return self._written[imported]
        if not (inspect.isfunction(value) or isinstance(value, type)):
            return UNKNOWN
        name: str = value.__name__
        present = self._namespace.get(name)
        holds = present is value or _is_same_axis(present, value)
        return name if holds and self.declare(name) else UNKNOWN


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)


def _is_axis(value: Any) -> bool:
    return issubclass(type(value), type) and issubclass(value, Dim)


def _is_own_axis(value: Any) -> bool:
    return _is_axis(value) and not _import_of(value)


def _is_same_axis(a: Any, b: Any) -> bool:
    return _is_own_axis(a) and _is_own_axis(b) and same_name(a, b)


def _has_parts(value: Any) -> bool:
    """Whether this is a model or a configuration, whose attributes tell of sizes."""
    kind = type(value)
    is_wanted = issubclass(kind, nn.Module | SimpleNamespace) or kind.__module__ in ("__main__", "argparse")
    return (is_wanted or hasattr(kind, "__dataclass_fields__")) and kind.__dictoffset__ != 0


def _is_data(value: Any) -> bool:
    """Whether the value may have been edited since the statement that made it."""
    return issubclass(type(value), list | dict | set | np.ndarray) or _has_parts(value)


def _dtype_of_kind(dtype: np.dtype) -> str:
    return {"b": "bool", "i": "int64", "u": "int64"}.get(dtype.kind, "float32")


def _import_of(value: Any) -> str | None:
    """The start of a statement that imports this very value."""
    if issubclass(type(value), ModuleType):
        name = vars(value).get("__name__", "")
        return f"import {name}" if name != "__main__" and all(map(_is_name, name.split("."))) else None
    if type(value) in (int, float, bool, str, tuple, type(None)):
        return None
    homes = list(_PUBLIC)
    if issubclass(type(value), type) or type(value).__name__ in ("function", "builtin_function_or_method"):
        homes += [value.__module__] * (value.__module__ != "__main__")
    for home in filter(sys.modules.__contains__, homes):
        for name, candidate in vars(sys.modules[home]).items():
            if candidate is value:
                return f"from {home} import {name}"
    return None
