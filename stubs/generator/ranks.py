"""The stub of the rank classes."""

import inspect
import itertools

from shapetape._shapes import table
from shapetape._shapes.algebra import UNKNOWN
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.table.outcomes import call, parameter_names
from shapetape._tensor.types import ranks as implementation
from shapetape._tensor.types.base import Tensor
from shapetape._tensor.types.ranked import Ranked

from .operations import Operation
from .overloads import Deriver
from .spelling import HIGHEST_RANK, OWN_SIZES, PRELUDE, definitions, symbol, tensor_text

_OPENING = """
from numpy import generic as _Number, ndarray as _Array
from shapetape._autodiff.gradients import Gradients as _Gradients
from shapetape._tensor.types.phantom import PhantomTensor as _Phantom
from shapetape._tensor.types.ranked import Ranked as _Ranked

_T = TypeVar("_T", bound=_Tape, default=_NoneTape)
_K = TypeVar("_K", bound=_Kind, default=_Real)
_V = TypeVar("_V", bound=_Tape)
_Sizes = TypeVar("_Sizes", bound=tuple[Any, ...], default=Any)
_X = TypeVar("_X")
_Size: TypeAlias = _X | int

@type_check_only
class _OnlyUnknown(int):
    \"\"\"A size that nothing but `Any` matches.\"\"\"

@type_check_only
class _Loose(Protocol):
    \"\"\"A tensor of no rank that overloads are written for.\"\"\"
    @property
    def _has_overloads(self) -> Literal[False]: ...
"""

_UNRANKED = """
@type_check_only
class TensorOfUnknownRank(_Typed, Any, Generic[_U, _J]):
    \"\"\"What the plugin gives when it cannot tell. It is accepted anywhere, and checked at run time.\"\"\"
{members}
    def __iter__(self) -> Iterator[Self]: ...
    def __abs__(self) -> Self: ...
{item}
"""

_DECLARED = ("tape", "put_tape", "split_tape", "phantom", "backward", "__iter__", "__abs__")


def ranks_stub() -> list[str]:
    """The lines of `_tensor/types/ranks.pyi`."""
    lines = [
        *PRELUDE,
        *(f'{name} = TypeVar("{name}", bound=int, default=Any)' for name in OWN_SIZES),
        _OPENING,
    ]
    lines += _typed_base()
    for rank in range(HIGHEST_RANK + 1):
        lines += _rank_class(OWN_SIZES[:rank])
    every = ", ".join(tensor_text((UNKNOWN,) * rank) for rank in range(HIGHEST_RANK + 2))
    lines += [
        "",
        "class TensorND(_Typed, Generic[_Sizes, _U, _J]):",
        f'    """{implementation.TensorND.__doc__}"""',
        *_members("_Sizes", "_U", "TensorND[_Sizes, {}, _J]"),
        *_iteration("UnrankedTensor"),
        *_untyped_operations(),
        "",
        "_HighRank = TensorND  # Without the plugin, the public name stands for a tensor of any rank.",
        "",
        "@type_check_only",
        f"class UnrankedTensor({every}):",
        '    """What overloads give when they cannot tell. With `Any`, `2 * x` would be a number."""',
        "    _has_overloads: Literal[False]",
        *_members("tuple[Any, ...]", "Any", "UnrankedTensor"),
        *_iteration("UnrankedTensor"),
        *(f"    def {name}(self) -> Any: ..." for name in ("item", "tolist")),
        *_untyped_operations(),
        _UNRANKED.format(
            members="\n".join(_members("tuple[Any, ...]", "_U", "TensorOfUnknownRank[{}, _J]")),
            item="\n".join(_numbers("item", "TensorOfUnknownRank[Any, {}]", "{}")),
        ),
    ]
    for (alias, kind), rank in itertools.product({"Index": "_Integer", "Mask": "_Boolean"}.items(), range(5)):
        shape = tuple(map(symbol, OWN_SIZES[:rank]))
        lines.append(f"{alias}{rank}D: TypeAlias = {tensor_text(shape, '_T', kind)}")
    return lines


def tensor_operations() -> list[Operation]:
    """The public methods and properties of tensors."""
    found = []
    for name in dir(Tensor):
        member = inspect.getattr_static(Tensor, name)
        function = member.fget if isinstance(member, property) else member
        if name in ("__iadd__", "__isub__", "__imul__", "__itruediv__"):
            continue  # Checkers fall back on the plain operators, which they equal.
        if inspect.isfunction(function) and (name.startswith("__") or not name.startswith("_")):
            found.append(Operation(name, function, table.load().get(f"Tensor.{name}")))
    return found


def _typed_base() -> list[str]:
    """The class between `Ranked` and the rank classes, whose constructors give the subscripted type."""
    lines = ["@type_check_only", "class _Typed(_Ranked):"]
    for name, member in vars(Ranked).items():
        if name == "__new__" or (isinstance(member, classmethod) and not name.startswith("_")):
            operation = Operation(name, member.__func__, None)
            parameters = operation.spell(None, {}, set()).replace("cls: Any", "cls")
            lines += definitions(
                name, [f"({parameters}) -> Self"], "    ", "classmethod" * (name != "__new__")
            )
    return lines


def _rank_class(own: tuple[str, ...]) -> list[str]:
    rank, shape = len(own), tuple(map(symbol, own))
    fitting = [
        tuple(size if keep else 1 for size, keep in zip(shape, kept))
        for kept in itertools.product((1, 0), repeat=rank)
    ]
    fitting = list(dict.fromkeys(full[start:] for full in fitting for start in range(rank + 1)))
    lines = [
        "",
        f"_Fits{rank}: TypeAlias = {' | '.join(tensor_text(item, '_U') for item in fitting)}",
        "",
        f"class Tensor{rank}D(_Typed, Generic[{', '.join([*own, '_T', '_K'])}]):",
        f'    """{getattr(implementation, f"Tensor{rank}D").__doc__}"""',
        "    _has_overloads: Literal[True]",
        *_members(f"tuple[{', '.join(own) or '()'}]", "_T", tensor_text(shape, "{}", "_K")),
        *_iteration(tensor_text(shape[1:], "_T", "_K")),
        *_numbers("item", tensor_text((UNKNOWN,) * rank, "Any", "{}"), "{}"),
        *_numbers("tolist", tensor_text((UNKNOWN,) * rank, "Any", "{}"), "list[" * rank + "{}" + "]" * rank),
        "    if not SHAPETAPE_PLUGIN:",
    ]
    backward = next(operation for operation in tensor_operations() if operation.name == "backward")
    receiver = f"self: {tensor_text((UNKNOWN,) * rank, '_OwnedTape', '_Real')}"
    needed = {"gradient": tensor_text((UNKNOWN,) * rank)} if rank else {}
    lines.append(f"        def backward({backward.spell(receiver, needed, set(needed))}) -> _Gradients: ...")
    for operation in tensor_operations():
        if operation.is_loose and operation.name not in _DECLARED:
            signatures = _broadcasting(operation, own) or Deriver(operation, own).signatures()
            lines += _member(operation, signatures)
    return lines


def _members(shape: str, tape: str, template: str) -> list[str]:
    """The members that every checker gets, with the plugin or without. `template` takes a tape."""
    untaped = template.format("_NoneTape")
    return [
        *definitions("shape", [f"(self) -> {shape}"], "    ", "property"),
        *definitions("tape", [f"(self) -> {tape}"], "    ", "property"),
        f"    def put_tape(self, tape: _V) -> {template.format('_V')}: ...",
        f"    def split_tape(self) -> tuple[{untaped}, {tape}]: ...",
        f"    def phantom(self) -> _Phantom[{untaped}]: ...",
        f"    def _as_gradient(self) -> {untaped}: ...",
    ]


def _iteration(item: str) -> list[str]:
    """What `zip` and `abs` find through protocols, where the plugin is not asked."""
    return [f"    def __iter__(self) -> Iterator[{item}]: ...", "    def __abs__(self) -> Self: ..."]


def _numbers(name: str, receiver: str, result: str) -> list[str]:
    """A method that gives Python numbers, whose class follows from the kind."""
    classes = {"_Real": "float", "_Integer": "int", "_Boolean": "bool", "Any": "Any"}
    signatures = [
        f"(self: {receiver.format(kind)}) -> {result.format(number)}" for kind, number in classes.items()
    ]
    return definitions(name, signatures, "    ")


def _untyped_operations() -> list[str]:
    """The operations of a class whose rank is not known."""
    lines = ["    if not SHAPETAPE_PLUGIN:"]
    for operation in tensor_operations():
        if operation.is_loose and operation.name not in _DECLARED:
            lines += _member(
                operation, Deriver(Operation(operation.name, operation.function, None), ()).signatures()
            )
    return lines


def _member(operation: Operation, signatures: list[str]) -> list[str]:
    if isinstance(inspect.getattr_static(Tensor, operation.name), property):
        return definitions(operation.name, signatures[:1], " " * 8, "property")
    return definitions(operation.name, signatures, " " * 8)


def _broadcasting(operation: Operation, own: tuple[str, ...]) -> list[str]:
    """The overloads of an element-wise operator. For a larger right operand, the reflected one answers."""
    row = operation.row
    if not row or not _broadcasts(operation):
        return []
    shape = tuple(map(symbol, own))
    kind = {"real": "_Real", "boolean": "_Boolean"}.get(str(row.kind))

    def signature(receiver: str, other: str, tape: str, otherwise: str) -> str:
        parameters = operation.spell(receiver, {operation.parameters[0].name: other}, set())
        return f"({parameters}) -> {tensor_text(shape, tape, kind or otherwise)}"

    def fits(tape: str) -> str:
        return f"_Fits{len(own)}[{', '.join([*own, tape])}]"

    def real(tape: str) -> str:
        return f"self: {tensor_text(shape, tape, 'Any' if kind else '_Real')}"

    unranked = "(self, other: {}, /) -> UnrankedTensor"
    found = [
        unranked.format("_Loose"),
        # Before the unions, from which mypy would infer the wrong sizes for a generic call in this place.
        signature(real("_T"), tensor_text(shape, "_T"), "_T", "_Real"),
        signature(real("_T"), f"{fits('_NoneTape')} | float", "_T", "_Real"),
        signature(real("_NoneTape"), fits("_V"), "_V", "_Real"),
        signature(real("_T"), fits("_T"), "_T", "_Real"),
        signature("self", f"{fits('Any')} | float | _Number", "Any", "Any"),
        unranked.format("_Array"),
    ]
    return [*found, unranked.format("object")] if operation.name in ("__eq__", "__ne__") else found


def _broadcasts(operation: Operation) -> bool:
    row = operation.row
    if not (row and row.rule and operation.name.startswith("__") and len(operation.parameters) == 1):
        return False
    a, b = symbol("a"), symbol("b")
    try:
        return bool(call(row.rule, row.op, dict(zip(parameter_names(row.rule), [(b,), (a, b)]))) == (a, b))
    except (ShapeError, Undecided):
        return False
