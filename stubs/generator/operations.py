"""What the source says of an operation: its parameters, and what each of them is for."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shapetape._shapes.table.outcomes import parameter_names
from shapetape._shapes.table.rows import OPERAND_NAMES, Row

Parameter = inspect.Parameter

# An annotation made of these alone can be copied into a stub, which imports little else.
_PORTABLE = frozenset(("Any", "Literal", "None", "Sequence", "bool", "float", "int", "str", "tuple", "list"))
_TENSOR = re.compile(r"\b(Tensor|Value)\b")
_SINGULAR = {"sizes": "size", "shape": "size", "axes": "axis"}


@dataclass(frozen=True)
class Operation:
    """A public function or method, with its row if it has one."""

    name: str
    function: Callable[..., Any]
    row: Row | None

    @property
    def parameters(self) -> list[Parameter]:
        """The parameters, without `self`."""
        return [item for item in inspect.signature(self.function).parameters.values() if item.name != "self"]

    @property
    def returns(self) -> str:
        """The annotation of the result."""
        return _text(inspect.signature(self.function).return_annotation, self.function)

    @property
    def is_loose(self) -> bool:
        """Whether the source says too little of the result, so that a stub must say more."""
        return bool(_TENSOR.search(self.returns)) or (
            self.row is not None and self.returns in ("Any", "Self")
        )

    def annotation(self, parameter: Parameter) -> str:
        """The annotation of a parameter."""
        return _text(parameter.annotation, self.function)

    def takes_tensor(self, parameter: Parameter) -> bool:
        """Whether a parameter is an operand."""
        text = self.annotation(parameter)
        return bool(_TENSOR.search(text)) or (text == "Any" and parameter.name in OPERAND_NAMES)

    def spell(
        self, receiver: str | None, types: Mapping[str, str | tuple[str, ...]], required: set[str]
    ) -> str:
        """The parameter list, with some types given. A tuple of types spells out `*args`."""
        items = [receiver] if receiver else []
        parameters = self.parameters
        spread = next((item for item in parameters if isinstance(types.get(item.name), tuple)), None)
        by_keyword = optional = False
        for position, item in enumerate(parameters):
            typ = types.get(item.name) or portable(self.annotation(item))
            if isinstance(typ, tuple):
                items += [f"{_SINGULAR.get(item.name, item.name)}{i}: {one}" for i, one in enumerate(typ)]
                items += ["/"] * bool(items)
            elif item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD):
                by_keyword = True
                items.append(f"{'*' if item.kind == item.VAR_POSITIONAL else '**'}{item.name}: {typ}")
            elif typ != "omitted":
                has_default = item.default is not item.empty and item.name not in required
                follows_gap = any(types.get(other.name) == "omitted" for other in parameters[:position])
                needs_keyword = (
                    item.kind == item.KEYWORD_ONLY or follows_gap or (optional and not has_default)
                )
                if needs_keyword and not by_keyword:
                    by_keyword = True
                    items.append("*")
                optional |= has_default
                items.append(f"{item.name}: {typ}{_default(item) * has_default}")
        is_operator = self.name.startswith("__") and self.name not in ("__init__", "__new__")
        if is_operator and parameters and not spread and not by_keyword:
            items.append("/")
        return ", ".join(items)

    def shape_parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the row's rule takes."""
        return parameter_names(self.row.rule) if self.row and self.row.rule else ()


def portable(annotation: str) -> str:
    """The annotation if a stub can use it as it is, else `Any`."""
    names = re.findall(r"[A-Za-z_][\w.]*", re.sub(r"'[^']*'|\"[^\"]*\"", "", annotation))
    return annotation if _PORTABLE.issuperset(names) else "Any"


def _default(parameter: Parameter) -> str:
    """The default as an editor should show it: its value, if that is a plain literal."""
    text = repr(parameter.default)
    is_literal = type(parameter.default) in (bool, int, float, str, type(None)) and text.strip("-") != "inf"
    return f" = {text if is_literal else '...'}"


def _text(annotation: object, function: Callable[..., Any]) -> str:
    """An annotation as text, with the module's own aliases spelled out."""
    if annotation is Parameter.empty:
        return "Any"
    if isinstance(annotation, str):
        alias = getattr(inspect.unwrap(function), "__globals__", {}).get(annotation)
        if alias is None or (isinstance(alias, type) and alias is not Any):
            return annotation
        annotation = alias
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r"\b(?:typing|collections\.abc|shapetape[\w.]*)\.(?=\w+\b(?!\.))", "", text)
