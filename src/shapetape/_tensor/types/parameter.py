"""Tensors that a model learns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shapetape._core.contents import hold
from shapetape._core.context import assigns, depends_on, trace_context
from shapetape._core.dispatch import detached
from shapetape._core.origins import CONSTANT, PARAMETERS, Owed
from shapetape._core.value import CLASS_OF_RANK, Notes, Value
from shapetape._devices.hollow import dry
from shapetape._shapes.rules import format_shape
from shapetape._tensor.census import census
from shapetape._tensor.conversion import from_data
from shapetape._tensor.operands import real
from shapetape._tensor.types.base import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Parameter(Tensor):
    """A tensor that is owed a gradient. It is also an instance of its rank's class.

    What is computed from parameters and numbers alone joins any tape that it meets. What also involves
    untraced data raises `TapeError` there.

    >>> w = nn.Parameter(st.ones(3))
    >>> (st.ones(3).trace() * w.abs()).sum().backward()[w].tolist()
    [1.0, 1.0, 1.0]
    """

    _owed: Owed

    def __new__(cls, data: Value | ArrayLike, requires_grad: bool = True) -> Any:
        source = real(
            "Parameter", data if isinstance(data, Value) else from_data("Parameter", data, None, None)
        )
        value = detached(source)
        parameter = object.__new__(_CLASS_FOR[type(value)])
        for slot in ("_id", "_axes", "_tape", "_base"):
            setattr(parameter, slot, getattr(value, slot))
        hold(parameter, value._data)
        # Only the user's own notes. Where the first values came from says nothing about training.
        parameter._notes = Notes(*value._notes) if value._notes and any(value._notes) else None
        parameter._owed = Owed(f"a parameter of shape {format_shape(value.shape)}", parameter)
        parameter.requires_grad = requires_grad
        census.add(parameter)
        if (run := dry.get()) is not None:
            run.meter.made(parameter)
        return parameter

    def __class_getitem__(cls, arguments: object) -> Any:
        return cls

    @property
    def requires_grad(self) -> bool:
        """False for a frozen parameter, which optimisers and `backward(wrt=model)` leave out."""
        if trace_context.get() is not None:  # Checked here, as every eager step asks this of every parameter.
            depends_on(self, "_origin")
        return self._origin is not CONSTANT

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        assigns(self, "_origin")
        self._origin = self._owed if wanted else CONSTANT

    def _call_it(self, name: str) -> None:
        """Give the name by which errors speak of this parameter."""
        self._owed.description = f"parameter {name!r}"


_CLASS_FOR: dict[type, type[Parameter]] = {
    rank_class: type("Parameter", (Parameter, rank_class), {"__module__": "shapetape.nn"})
    for rank_class in set(CLASS_OF_RANK)
}


def parameter_with_id(id: int) -> Parameter | None:
    """The parameter that has this id, for code that holds only gradients or records."""
    return PARAMETERS.get(id)
