"""The rank classes, and their aliases for indices and masks."""

from typing import Any

from typing_extensions import TypeVar

from shapetape._autodiff import NoneTape, Tape
from shapetape._core.naming import adopt_methods
from shapetape._core.value import CLASS_OF_RANK
from shapetape._tensor.types.declaration import HIGHEST_NAMED_RANK, Declaration
from shapetape._tensor.types.kinds import Boolean, Integer
from shapetape._tensor.types.ranked import Ranked


class Tensor0D(Ranked):
    """A scalar: `Tensor0D[Tape, Kind]`."""

    __slots__ = ()
    _declaration = Declaration("Tensor0D", (), Any, Any)


class Tensor1D(Ranked):
    """A vector: `Tensor1D[M, Tape, Kind]`."""

    __slots__ = ()
    _declaration = Declaration("Tensor1D", (Any,), Any, Any)


class Tensor2D(Ranked):
    """A matrix: `Tensor2D[M, N, Tape, Kind]`."""

    __slots__ = ()
    _declaration = Declaration("Tensor2D", (Any,) * 2, Any, Any)


class Tensor3D(Ranked):
    """A tensor of three axes: `Tensor3D[M, N, O, Tape, Kind]`."""

    __slots__ = ()
    _declaration = Declaration("Tensor3D", (Any,) * 3, Any, Any)


class Tensor4D(Ranked):
    """A tensor of four axes: `Tensor4D[M, N, O, P, Tape, Kind]`."""

    __slots__ = ()
    _declaration = Declaration("Tensor4D", (Any,) * 4, Any, Any)


class TensorND(Ranked):
    """A tensor of five to eight axes: `TensorND[tuple[A, B, C, D, E], Tape, Kind]`.

    With a `TypeVarTuple` among its sizes, the type takes any rank: `TensorND[tuple[*Lead, D]]`.
    """

    __slots__ = ()
    _declaration = Declaration("TensorND", None, Any, Any)


CLASS_OF_RANK[:] = [TensorND] * len(CLASS_OF_RANK)
CLASS_OF_RANK[: HIGHEST_NAMED_RANK + 1] = Tensor0D, Tensor1D, Tensor2D, Tensor3D, Tensor4D

for _rank_class in set(CLASS_OF_RANK):
    adopt_methods(_rank_class, lambda base: base is Ranked)

_SIZES = tuple(TypeVar(name, bound=int) for name in "MNOP")
_Tape = TypeVar("_Tape", bound=Tape, default=NoneTape)


def _aliases(kind: type) -> list[Any]:
    classes: list[Any] = CLASS_OF_RANK[: HIGHEST_NAMED_RANK + 1]
    # The classes, so that a bare `Index1D` inside a generic alias adds no parameters to it.
    return [rank_class[*_SIZES[:rank], _Tape, kind].__origin__ for rank, rank_class in enumerate(classes)]


Index0D, Index1D, Index2D, Index3D, Index4D = _aliases(Integer)
Mask0D, Mask1D, Mask2D, Mask3D, Mask4D = _aliases(Boolean)
