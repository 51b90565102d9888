"""A finished module, named after its text, so that equal code is compiled and loaded only once."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

# What a module calls its entry point. Other functions that it exports are `SELF` and a suffix.
SELF = "self"


class Machine(NamedTuple):
    """All that decides the machine code of a given text."""

    architecture: str
    cpu: str
    features: str
    vector_bytes: int
    optimised: bool


class Routine:
    """Code that refers to no other routine: it gets the address of any that it calls as an argument."""

    def __init__(self, machine: Machine, declarations: tuple[str, ...], text: str, exports: tuple[str, ...]):
        self._parts = machine, declarations, text, exports
        self.name = "k" + hashlib.sha256(f"{machine}{text}".encode()).hexdigest()[:32]
        self.machine, self.declarations, self.length = machine, declarations, len(text)
        self.exports = [self.name + export.removeprefix(SELF) for export in exports]
        # Once it is loaded: where each export starts, and what keeps that memory.
        self.addresses: list[int] = []
        self.library: object = None

    @property
    def text(self) -> str:
        """Its functions, under their final names."""
        return self._parts[2].replace(f"@{SELF}", f"@{self.name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return routine_of, self._parts


_routines: weakref.WeakValueDictionary[str, Routine] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def routine_of(
    machine: Machine, declarations: tuple[str, ...], text: str, exports: tuple[str, ...]
) -> Routine:
    """The one routine with this text for this machine."""
    routine = Routine(machine, declarations, text, exports)
    with _interning:
        return _routines.setdefault(routine.name, routine)


def module_text(routines: Iterable[Routine]) -> str:
    """One module with all of `routines`, which are for one machine."""
    first, *_ = routines = list(routines)
    # Without the two widths LLVM splits 512-bit vectors in half on some processors.
    bits = first.machine.vector_bytes * 8
    widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    declarations = dict.fromkeys(line for routine in routines for line in routine.declarations)
    attributes = f"attributes #0 = {{ noinline nounwind {widths} }}"
    return "\n".join([*declarations, *(routine.text for routine in routines), attributes])
