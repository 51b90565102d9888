# mypy: disable-error-code="misc, assignment, arg-type, no-redef, unused-ignore"
from typing import Any, TypeAlias, TypeVar

from typing_extensions import TypeAliasType

from shapetape._shapes.reveal import reveal_shape as reveal_shape
from shapetape._typing.flag import MYPY, SHAPETAPE_PLUGIN

__all__ = ["Add", "Div", "Max", "Min", "Mul", "Size", "Sub", "reveal_shape"]

PUBLIC: tuple[str, ...]

_A = TypeVar("_A", bound=int)
_B = TypeVar("_B", bound=int)
_S = TypeVar("_S")

if not SHAPETAPE_PLUGIN:
    # No checker has a valid way to say "two arguments, and unknown". Each recovers from this one as `Any`.
    Add: TypeAlias = TypeAliasType("Add", Any, type_params=(_A, _B))  # type: ignore
    Sub: TypeAlias = TypeAliasType("Sub", Any, type_params=(_A, _B))  # type: ignore
    Mul: TypeAlias = TypeAliasType("Mul", Any, type_params=(_A, _B))  # type: ignore
    Div: TypeAlias = TypeAliasType("Div", Any, type_params=(_A, _B))  # type: ignore
    Min: TypeAlias = TypeAliasType("Min", Any, type_params=(_A, _B))  # type: ignore
    Max: TypeAlias = TypeAliasType("Max", Any, type_params=(_A, _B))  # type: ignore
    if not MYPY:
        # From 784 these checkers would infer `int`, which matches no literal. So they leave the size unknown.
        Size: TypeAlias = _S | int
    else:
        Size = TypeAliasType("Size", _S, type_params=(_S,))
else:
    from shapetape._shapes.arithmetic import Add as Add
    from shapetape._shapes.arithmetic import Div as Div
    from shapetape._shapes.arithmetic import Max as Max
    from shapetape._shapes.arithmetic import Min as Min
    from shapetape._shapes.arithmetic import Mul as Mul
    from shapetape._shapes.arithmetic import Size as Size
    from shapetape._shapes.arithmetic import Sub as Sub
