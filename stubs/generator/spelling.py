"""Shapes and results, as they are written in a stub."""

import inspect
import re
import textwrap
from collections.abc import Sequence
from typing import Any

from shapetape._shapes.algebra import Extent, Symbol, as_atom, from_atom
from shapetape._shapes.sizes import Many, Shape
from shapetape._shapes.table.outcomes import is_several

HIGHEST_RANK = 4
OWN_SIZES = ("_M", "_N", "_O", "_P")  # The type parameters of the rank classes.
FREE_SIZES = tuple(f"_Size{i}" for i in range(12))

PRELUDE = [
    """\
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Literal, Protocol, Self, TypeAlias
from typing import overload, type_check_only
from typing_extensions import TypeVar
from shapetape._autodiff.tape import NoneTape as _NoneTape, OwnedTape as _OwnedTape, Tape as _Tape
from shapetape._shapes.dim import Dim as _Dim
from shapetape._tensor.types.kinds import Boolean as _Boolean, Integer as _Integer
from shapetape._tensor.types.kinds import Kind as _Kind, Real as _Real
from shapetape._typing import Size as _Given
from shapetape._typing.flag import SHAPETAPE_PLUGIN

_Name = TypeVar("_Name", bound=_Dim)
_U = TypeVar("_U", bound=_Tape, default=Any)
_J = TypeVar("_J", bound=_Kind, default=Any)""",
    *(f'{name} = TypeVar("{name}", bound=Literal[0] | int, default=Any)' for name in FREE_SIZES),
]


def symbol(name: str) -> Extent:
    """The size that a type variable stands for. It is no `generic` symbol, so that rules find it by name."""
    return from_atom(Symbol(name, name))


def size_text(size: Extent) -> str:
    """A type variable, a literal, or `Any` for arithmetic."""
    if isinstance(size, int):
        return f"Literal[{size}]"
    atom = as_atom(size)
    return atom.label if isinstance(atom, Symbol) else "Any"


def tensor_text(shape: Shape | None, tape: str = "Any", kind: str = "Any") -> str:
    """The type of a tensor."""
    if shape is None:
        return "UnrankedTensor"
    if len(shape) > HIGHEST_RANK:
        return f"_HighRank[Any, {tape}, {kind}]"
    return f"Tensor{len(shape)}D[{', '.join([*map(size_text, shape), tape, kind])}]"


def result_text(result: Any, declared: str, tape: str, kinds: Sequence[str]) -> str:
    """The type of a rule's result. `None` is a result that the rule could not work out."""
    if named := re.match(r"(\w+Result)(\[.*)", declared):  # A named tuple of `linalg`.
        return (
            f"_results.{named[1]}{result_text(result, f'tuple{named[2]}', tape, kinds).removeprefix('tuple')}"
        )
    if result is None:
        unranked = tensor_text(None)
        container = declared.startswith(("tuple[", "list[", "Iterator[")) and declared.endswith("]")
        return re.sub(r"\b(Tensor|Value)\b", unranked, declared) if container else unranked
    if isinstance(result, Many):
        item = tensor_text(result.shape, tape, kinds[0])
        container = re.match(r"(list|Iterator)\[", declared)
        return f"{container[1]}[{item}]" if container else f"tuple[{item}, ...]"
    if not isinstance(result, tuple):
        return "int"
    if not is_several(result):
        return tensor_text(result, tape, kinds[0])
    if declared != "Any" and not declared.startswith("tuple["):
        return "Any"
    items = [result_text(item, "Any", tape, kinds[i : i + 1] or kinds[-1:]) for i, item in enumerate(result)]
    return f"tuple[{', '.join(items)}]"


def definitions(
    name: str, signatures: Sequence[str], indent: str, decorator: str = "", documented: object = None
) -> list[str]:
    """One `def` for each distinct signature, as overloads if there are several.

    The last carries the docstring of `documented`, which editors show for them all.
    """
    distinct = list(dict.fromkeys(signatures))
    decorators = [f"{indent}@{word}" for word in ("overload" * (len(distinct) > 1), decorator) if word]
    lines = [line for signature in distinct for line in (*decorators, f"{indent}def {name}{signature}: ...")]
    if lines and documented and (body := docstring(documented, indent + "    ")):
        lines[-1:] = [lines[-1].removesuffix(" ..."), *body]
    return lines


def docstring(documented: object, indent: str) -> list[str]:
    """The lines of an object's docstring, as source."""
    text = (inspect.getdoc(documented) or "").replace("\\", "\\\\").replace('"""', r"\"\"\"")
    ending = "\n" if "\n" in text or text.endswith('"') else ""
    return textwrap.indent(f'"""{text}{ending}"""', indent).splitlines() if text else []
