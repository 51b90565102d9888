"""Arrays without elements, and the switch that makes every device hand them out."""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from shapetape._dry_run.run import DryRun

# The dry run of this thread or task. Inside one the trace context is never None, so no fast path asks this.
dry: ContextVar[DryRun | None] = ContextVar("shapetape.dry_run", default=None)


def dry_run_for(operation: str) -> DryRun:
    """The dry run that an operation on a `Hollow` needs."""
    if (run := dry.get()) is None:
        raise RuntimeError(
            f"{operation}: this tensor was made in a dry run and has no elements; "
            "make it, or the model that holds it, again outside the dry run"
        )
    return run


class Hollow:
    """What a dry run has in place of an array of any device.

    `elements` is a host array for the few that are known, such as positions and a learning rate. `memory`
    counts the bytes that the real array would take, for as long as it or a view of it lives.
    """

    __slots__ = ("__weakref__", "constant_in", "device", "dtype", "elements", "memory", "shape", "started")

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, device: str, elements: np.ndarray | None = None
    ) -> None:
        self.shape, self.dtype, self.device, self.elements = shape, dtype, device, elements
        self.memory: object = None
        # The call of a compiled function that made it of constants alone, and so may read it.
        self.constant_in: object = None
        # How much arithmetic the run had done before it made this.
        self.started = math.inf

    def __int__(self) -> int:
        return int(dry_run_for("int").readable(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # NumPy would otherwise wrap it as an object, whose bytes a kernel would take for elements.
        return np.asarray(dry_run_for("compute").readable(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.shape, self.dtype, self.device, self.elements)

    def astype(self, dtype: np.dtype, **_: Any) -> Hollow:
        """As NumPy's."""
        return dry_run_for("astype").hollow(self, dtype=dtype)


def _unpickled(shape: tuple[int, ...], dtype: np.dtype, device: str, elements: np.ndarray | None) -> Hollow:
    return dry_run_for("pickle").hollow(Hollow(shape, dtype, device, elements))
