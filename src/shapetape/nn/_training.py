"""When dropout and batch statistics act."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapetape._core.dispatch import alias
from shapetape._core.origins import NEEDS_TAPE, History, Owed, users_line
from shapetape._tensor import Tensor

if TYPE_CHECKING:
    from shapetape.nn._module import Module


def training_on(module: Module, x: Tensor) -> tuple[bool, Tensor]:
    """Whether `module` should train on `x`, which takes train mode and a tape, and the `x` to go on with.

    What is made of parameters alone could join a tape later, and would then have skipped training unnoticed.
    So it loses that right here.
    """
    if x._tape is not None:
        return module.training, x
    if isinstance(x._origin, (Owed, History)) and module.training:
        return False, alias(x, None, x._origin.lost_at(users_line(), NEEDS_TAPE))
    return False, x
