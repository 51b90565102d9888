"""Named axes."""

import operator
from typing import ClassVar, Self, SupportsIndex

from shapetape._shapes.errors import ShapeError


class Dim(int):
    """The base of named axes. An instance is a size that keeps its name in a tensor's shape.

    Two different names never match, even at equal size. Arithmetic gives a plain `int`.

    `class Seq(Dim, varying=True)` names an axis whose length differs from call to call. In a signature it
    binds afresh at each call, to any size without another name, so mypy accepts `model(tokens[:, :-1])`.

    >>> class Batch(st.Dim): ...
    >>> st.zeros(Batch(32), 10).shape
    (Batch(32), 10)
    """

    __module__ = "shapetape"
    __slots__ = ()

    _varying: ClassVar[bool] = False

    def __init_subclass__(cls, varying: bool | None = None, **options: object) -> None:
        super().__init_subclass__(**options)
        if not isinstance(varying, bool | None):
            raise TypeError(f"{cls.__name__}: varying must be True or False, not {varying!r}")
        if varying is not None:
            cls._varying = varying

    def __new__(cls, size: SupportsIndex, /) -> Self:
        if cls is Dim:
            raise TypeError("Dim has no name of its own: subclass it, as in `class Batch(Dim): ...`")
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise ShapeError(f"{cls.__name__}: a size must be an integer, not {size!r}")
        value = operator.index(size)
        if value < 0:
            raise ShapeError(f"{cls.__name__}: a size cannot be negative: {value}")
        return super().__new__(cls, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self)})"

    def __str__(self) -> str:
        return str(int(self))


class StandIn(int):
    """A size that a dry run cannot know. Its value is only a guess, so it differs from no other size."""

    __slots__ = ()


def same_name(a: type, b: type) -> bool:
    """Whether two classes name one axis, as they still do when a notebook cell defines the class again."""
    return a is b or (a.__qualname__ == b.__qualname__ and a.__module__ == b.__module__)
