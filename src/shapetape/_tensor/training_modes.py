"""What dropout and batch norm note about the mode they ran in, so that training can warn of a wrong one."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable
from typing import Any

from shapetape._core.dispatch import alias
from shapetape._core.origins import PARAMETERS
from shapetape._core.user_code import warn_once
from shapetape._core.value import Inferred, Value

# By `id`, the layers whose latest taped input came in eval mode. A module need not be hashable.
_taped_in_eval: dict[int, weakref.ref[Any]] = {}


def note_taped(layer: object, training: bool) -> None:
    """Note that a layer with dropout or batch statistics has had taped input."""
    if training:
        _taped_in_eval.pop(id(layer), None)
    else:
        _taped_in_eval[id(layer)] = weakref.ref(layer)


def was_taped_in_eval(layer: object) -> bool:
    """Whether the last that `note_taped` heard of this layer was in eval mode."""
    noted = _taped_in_eval.get(id(layer))
    return noted is not None and noted() is layer


def pass_note(twin: object, layer: object) -> None:
    """Let what was noted of a layer's stand-in in a transform hold for the layer."""
    note_taped(layer, not was_taped_in_eval(twin))
    _taped_in_eval.pop(id(twin), None)


def as_inferred(layer: object, x: Value) -> Any:
    """`x`, marked as the untaped input of a layer in train mode. What is computed from it is marked too."""
    if type(x._notes) is Inferred:
        return x
    mark = _mark(type(layer).__name__)
    marked = alias(x, None)
    marked._notes = mark if x._notes is None else mark.rewritten(*x._notes)
    return marked


def warn_if_inferred(loss: Value, differentiated: Iterable[int]) -> None:
    """Warn if a marked loss is differentiated by a parameter's id. By the input alone, it is no training."""
    if type(loss._notes) is Inferred and any(id in PARAMETERS for id in differentiated):
        mark = loss._notes.passed_on
        warn_once(
            f"this loss depends on a result that {mark.layer} computed as in inference, although it is in "
            "train mode: dropout and batch statistics are off for input without a tape. To have them on, as "
            "in PyTorch, trace() that model's input and detach() its result; to have them off, call eval()"
        )


@functools.cache
def _mark(layer: str) -> Inferred:
    mark = Inferred()
    mark.layer, mark.passed_on = layer, mark
    return mark
