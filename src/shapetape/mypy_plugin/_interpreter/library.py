"""The signatures of shapetape's functions, methods and layers, as mypy has read them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from mypy.nodes import ArgKind, MypyFile, SymbolNode, TypeInfo, Var
from mypy.types import Instance, NoneType, TupleType, Type, TypeVarType, get_proper_type

from shapetape._shapes import table
from shapetape._shapes.table.outcomes import parameter_names
from shapetape._shapes.table.rows import OPERAND_NAMES, Row
from shapetape.mypy_plugin._calls import signature_of
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._tensors import RANKS, TENSOR, class_name, is_any, number_kind
from shapetape.mypy_plugin._walking import parts, rewrite

_VALUE = "shapetape._core.value.Value"


class Parameter(NamedTuple):
    """`takes` has "tensor", "sequence", "none", "any" and the kinds of numbers that are accepted."""

    name: str
    kind: ArgKind
    takes: frozenset[str]


class Signature(NamedTuple):
    """`returns` is "self", or else is as `takes`."""

    parameters: tuple[Parameter, ...]
    returns: frozenset[str]
    row: Row | None
    is_property: bool = False


class Library:
    """Looks things up by the names that programs use: `shapetape.nn.Linear`."""

    def __init__(self, module: Callable[[str], MypyFile | None]) -> None:
        self._module = module
        self._signatures: dict[tuple[str, str], Signature | None] = {}

    def exports(self, module: str) -> Iterable[str]:
        """The public names of one of our modules."""
        found = self._module(module)
        return [name for name in found.names if not name.startswith("_")] if found else ()

    def is_layer(self, name: str) -> bool:
        """Whether this is `nn.Module` or a class derived from it."""
        node = self._node(name)
        return isinstance(node, TypeInfo) and node.has_base("shapetape.nn._module.Module")

    def function(self, name: str) -> Signature | None:
        """The signature of a function, or of a class's constructor."""
        if (name, "") not in self._signatures:
            short = name.removeprefix("shapetape.")
            rows, node = table.load(), self._node(name)
            row = rows.get(short) or rows.get(f"st.{short}") or rows.get(f"nn.{short}")
            self._signatures[name, ""] = _signature(node, row, isinstance(node, TypeInfo))
        return self._signatures[name, ""]

    def method(self, owner: str, name: str) -> Signature | None:
        """The signature of a class's method or property, without `self`. The owner may be `TENSOR`."""
        if (owner, name) not in self._signatures:
            info = self._node(owner)
            symbol = info.get(name) if isinstance(info, TypeInfo) else None
            row = table.load().get(f"Tensor.{name}") if owner == TENSOR else None
            self._signatures[owner, name] = _signature(symbol.node, row, True) if symbol else None
        return self._signatures[owner, name]

    def tensor_attribute(self, owner: str, name: str) -> list[int | None] | None:
        """For a layer's weight, which of the layer's sizes each axis is, where its annotation says."""
        info = self._node(owner)
        symbol = info.get(name) if isinstance(info, TypeInfo) else None
        typ = get_proper_type(symbol.node.type) if symbol and isinstance(symbol.node, Var) else None
        if not isinstance(typ, Instance) or typ.type.module_name != RANKS or not typ.type.name[-2].isdigit():
            return None
        order = {"In": 0, "Out": 1}
        sizes = map(get_proper_type, typ.args[:-2])
        return [order.get(s.name.rpartition(".")[2]) if isinstance(s, TypeVarType) else None for s in sizes]

    def _node(self, name: str) -> SymbolNode | None:
        module, _, member = name.rpartition(".")
        found = self._module(module)
        symbol = found.names.get(member) if found else None
        return symbol.node if symbol else None


def _signature(node: SymbolNode | None, row: Row | None, has_self: bool) -> Signature | None:
    typ = signature_of(node)
    if typ is None:
        return None
    # mypy forgets the names of positional-only parameters, so these take the rule's names that are left.
    wanted = parameter_names(row.rule) if row and row.rule else ()
    spare = (name for name in wanted if name != "self" and name not in typ.arg_names)
    parameters = []
    for name, kind, formal in list(zip(typ.arg_names, typ.arg_kinds, typ.arg_types))[has_self:]:
        name = name or next(spare, "other")
        takes = _takes(formal)
        if "any" in takes and name in OPERAND_NAMES:
            takes = frozenset(("tensor", "real"))
        parameters.append(Parameter(name, kind, takes))
    result = get_proper_type(typ.ret_type)
    returns = frozenset(["self"]) if isinstance(result, TypeVarType) else _takes(result)
    return Signature(
        tuple(parameters), returns, row, bool(getattr(getattr(node, "var", node), "is_property", 0))
    )


def _without_array(part: Type) -> Type | None:
    """NumPy's types have tuples and numbers among their arguments, which no caller passes."""
    return anything() if (class_name(part) or "").startswith("numpy.") else None


def _takes(formal: Type) -> frozenset[str]:
    if is_any(formal):
        return frozenset(["any"])
    found = set()
    for part in map(get_proper_type, parts(rewrite(formal, _without_array))):
        if isinstance(part, NoneType):
            found.add("none")
        elif kind := number_kind(part):
            found.add(kind)
        elif isinstance(part, Instance) and part.type.has_base(_VALUE):
            found.add("tensor")
        elif isinstance(part, TupleType) or (
            isinstance(part, Instance)
            and part.type.has_base("typing.Sequence")
            and class_name(part) != "builtins.str"
        ):
            found.add("sequence")
    return frozenset(found)
