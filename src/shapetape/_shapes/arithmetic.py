"""Arithmetic on sizes, as it is written in annotations."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Generic, TypeAlias, TypeVar

from shapetape._shapes.algebra import maximum, minimum

_Left = TypeVar("_Left", bound=int)
_Right = TypeVar("_Right", bound=int)

# `Size[N]` is `N`. It marks a parameter whose argument gives a size, for checkers that infer no literals.
Size: TypeAlias = Annotated[_Left, "size"]


class Arithmetic(int):
    """The base of the operations. They are never instantiated: a size's value is a plain `int`."""

    _evaluate: ClassVar[Callable[[Any, Any], Any]]


class Add(Arithmetic, Generic[_Left, _Right]):
    """The sum of two sizes: `Tensor1D[Add[M, N]]`."""

    _evaluate = operator.add


class Sub(Arithmetic, Generic[_Left, _Right]):
    """The difference of two sizes: `Tensor1D[Sub[N, Literal[1]]]`."""

    _evaluate = operator.sub


class Mul(Arithmetic, Generic[_Left, _Right]):
    """The product of two sizes: `Tensor1D[Mul[Heads, Width]]`."""

    _evaluate = operator.mul


class Div(Arithmetic, Generic[_Left, _Right]):
    """The quotient of two sizes, rounded down: `Tensor1D[Div[N, Literal[2]]]`."""

    _evaluate = operator.floordiv


class Min(Arithmetic, Generic[_Left, _Right]):
    """The smaller of two sizes: the diagonal of a `Tensor2D[M, N]` is a `Tensor1D[Min[M, N]]`."""

    _evaluate = minimum


class Max(Arithmetic, Generic[_Left, _Right]):
    """The larger of two sizes: `Tensor1D[Max[M, N]]`."""

    _evaluate = maximum
