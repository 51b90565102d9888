"""What a tensor says about itself: its sizes and layout, and the notes that users put on it."""

from __future__ import annotations

import math
from typing import Literal, Self, overload

from shapetape._core.resolve import consult
from shapetape._core.value import Notes, Value
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis


class DescriptionMethods(Value):
    """Sizes, layout and notes."""

    __slots__ = ()

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._axes.rank

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self._axes.sizes)

    @overload
    def size(self) -> tuple[int, ...]: ...
    @overload
    def size(self, axis: Axis) -> int: ...
    def size(self, axis: Axis = None) -> int | tuple[int, ...]:
        """The size of one axis, with its name, or of each."""
        sizes = self._axes.sizes
        return sizes if axis is None else sizes[consult(rules.axis_index, "size", self, axis)]

    @property
    def layout(self) -> Literal["strided"]:
        """How the elements are stored: always densely, at strides."""
        return "strided"

    @overload
    def stride(self) -> tuple[int, ...]: ...
    @overload
    def stride(self, axis: Axis) -> int: ...
    def stride(self, axis: Axis = None) -> int | tuple[int, ...]:
        """For one axis or for each, how many elements apart in `.data` its neighbours lie.

        Inside `compile` and the transforms, where there is no array, these are the row-major strides.

        >>> st.zeros(2, 3).transpose().stride()
        (1, 3)
        """
        if axis is not None:
            return self.stride()[consult(rules.axis_index, "stride", self, axis)]
        if hasattr(self._data, "strides"):
            return tuple(stride // self.dtype.itemsize for stride in self._data.strides)
        return tuple(math.prod(self._axes.plain[i + 1 :]) for i in range(self._axes.rank))

    @property
    def tags(self) -> tuple[str, ...]:
        """The words given to `tag`."""
        return self._notes.tags if self._notes else ()

    @property
    def description(self) -> str | None:
        """The text given to `describe`."""
        return self._notes.description if self._notes else None

    def tag(self, *tags: str) -> Self:
        """Add tags to this tensor, and return it. They show in its shape errors, its repr and its files.

        They stay through `trace`, `detach`, `clone`, `to` and the like, but a computed result has none.

        >>> st.zeros(3).tag("#labels") + st.zeros(2)
        Traceback (most recent call last):
        shapetape.ShapeError: add: sizes differ at axis -1 (3 vs 2): (3,) and (2,) [#labels]
        """
        for tag in tags:
            _check_text("tag", tag)
        self._notes = (self._notes or Notes()).rewritten(
            tuple(dict.fromkeys((*self.tags, *tags))), self.description
        )
        return self

    def describe(self, description: str) -> Self:
        """Set this tensor's description, which goes where its tags go, and return it."""
        _check_text("describe", description)
        self._notes = (self._notes or Notes()).rewritten(self.tags, description)
        return self

    def info(self) -> str:
        """Everything about the tensor but its elements, one fact a line."""
        facts = {
            "shape": self.shape,
            "strides": self.stride(),
            "elements": self.numel(),
            "bytes": self.numel() * self.dtype.itemsize,
            "dtype": self.dtype,
            "device": self.device,
            "tape": "NoneTape" if self._tape is None else "OwnedTape",
            "id": self._id,
            "tags": " ".join(self.tags),
            "description": self.description or "",
        }
        return "\n".join(f"{name + ':':13}{fact}" for name, fact in facts.items() if fact != "")


def _check_text(operation: str, text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{operation}: expected a string, not {type(text).__name__}")
