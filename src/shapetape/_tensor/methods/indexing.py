"""Brackets, and a tensor as a sequence of its slices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from shapetape._core.contents import owns_array
from shapetape._core.context import trace_context
from shapetape._core.origins import CONSTANT
from shapetape._core.resolve import consult
from shapetape._core.turns import in_turn
from shapetape._core.value import Value
from shapetape._devices.hollow import dry_run_for
from shapetape._primitives.layout import window
from shapetape._shapes import rules
from shapetape._shapes.axes import Axis
from shapetape._shapes.dim import StandIn
from shapetape._tensor.methods.editing import assign, check_editable, held_by, note_edit
from shapetape._tensor.methods.joining import slices_along
from shapetape._tensor.selection import Selection, items_of, selected, selection_for_edit

if TYPE_CHECKING:
    from shapetape._tensor.types.base import Tensor


def _write_in_place(selection: Selection, value: Value) -> bool:
    """Edit the array itself if nobody could tell, so that filling a tensor row by row takes linear time."""
    target = selection.x
    on_host = type(value._data) is type(target._data) is np.ndarray
    plain = on_host and value._tape is None
    if not (plain and trace_context.get() is None and owns_array(target)):
        return False
    if (
        target._origin not in (None, CONSTANT)
        and not hasattr(target, "requires_grad")
        and not target._origin.is_lost
    ):
        return False  # An edit changes its origin.
    if any(type(chooser._data) is not np.ndarray for chooser in selection.choosers):
        return False
    plan, positions = selection.locate(value)
    part = plan.part
    view = target._data[window(part.starts, part.sizes, part.steps)].reshape(part.view).transpose(part.order)
    if positions is None:
        view[...] = value._data
    elif positions._data.size:
        picks = np.unravel_index(positions._data, part.picked_sizes)
        view[*(slice(None),) * part.place, *picks] = value._data
    return True


class IndexingMethods(Value):
    """An index holds integers, slices, None, `...`, integer tensors or lists, and masks, as in PyTorch."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Tensor:
        return selected(self, items_of(index, self))

    def __setitem__(self, index: Any, value: Tensor | float) -> None:
        check_editable("setitem", self)
        selection = selection_for_edit("setitem", self, items_of(index, self), value)
        source = held_by("setitem", self, selection.value)
        if in_turn((self._id,), _write_in_place, selection, source):
            note_edit(self, source)
        else:
            assign("setitem", self, selection.replaced(source))

    def __delitem__(self, index: Any) -> NoReturn:
        raise TypeError("a tensor's elements cannot be deleted; select the others instead")

    def with_change(self, index: Any, value: Tensor | float, axis: Axis = None) -> Tensor:
        """A copy with `value` in the part that `index` selects, from `axis` on. Both get their gradient.

        Write a slice as `slice(1, 3)` or `np.s_[1:3]`. Of equal indices, the last wins.

        >>> st.zeros(2, 3).with_change(1, 5.0, axis=1).tolist()
        [[0.0, 5.0, 0.0], [0.0, 5.0, 0.0]]
        """
        skipped = 0 if axis is None else consult(rules.axis_index, "with_change", self, axis)
        items = (*(slice(None),) * skipped, *items_of(index, self))
        selection = selection_for_edit("with_change", self, items, value)
        result: Tensor = selection.replaced(held_by("with_change", self, selection.value))
        return result

    def __len__(self) -> int:
        if not self._axes.rank:
            raise TypeError("a tensor of no axes has no length; read it with item()")
        if isinstance(self._axes.sizes[0], StandIn):
            dry_run_for("len").sizes.escaped(self.shape[:1])
        return self._axes.plain[0]

    def __iter__(self) -> Iterator[Tensor]:
        return slices_along(self, 0) if len(self) else iter(())

    def __index__(self) -> int:
        if self._axes.rank or self.dtype.kind not in "iu":
            raise TypeError(
                f"only one integer can be an index, not {self.dtype} {rules.format_shape(self.shape)}"
            )
        return int(self._only_element("index", ""))  # type: ignore[attr-defined]
