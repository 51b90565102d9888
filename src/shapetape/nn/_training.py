"""When dropout and batch statistics act."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapetape._core.dispatch import alias
from shapetape._core.origins import NEEDS_TAPE, History, Owed
from shapetape._core.user_code import users_lines
from shapetape._tensor import Tensor
from shapetape._tensor.training_modes import as_inferred, note_taped

if TYPE_CHECKING:
    from shapetape.nn._module import Module


def training_on(module: Module, x: Tensor) -> tuple[bool, Tensor]:
    """Whether `module` should train on `x`, which takes train mode and a tape, and the `x` to go on with.

    What is made of parameters alone could join a tape later, and would then have skipped training unnoticed.
    So it loses that right here. Any other input without a tape is marked, for a warning if it feeds training.
    """
    training = module.training
    if x._tape is not None or module._is_differentiated:
        note_taped(module, training)
        return training, x
    if not training:
        return False, x
    if isinstance(x._origin, (Owed, History)):
        x = alias(x, None, x._origin.lost_at(users_lines(), NEEDS_TAPE))
    return False, as_inferred(module, x)
