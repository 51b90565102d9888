"""A finished module, named after its text, so that equal code is compiled and loaded only once."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Iterable
from typing import NamedTuple

from shapetape._kernels.cpu.target import Target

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

    def __init__(
        self, name: str, machine: Machine, declarations: Iterable[str], text: str, exports: list[str]
    ):
        self.name, self.machine = name, machine
        self.declarations = tuple(declarations)
        self.text = text.replace(f"@{SELF}", f"@{name}")
        self.exports = [name + export.removeprefix(SELF) for export in exports]
        # Once it is loaded: where each export starts, and what keeps that memory.
        self.addresses: list[int] = []
        self.library: object = None


_routines: weakref.WeakValueDictionary[str, Routine] = weakref.WeakValueDictionary()
_interning = threading.RLock()


def routine_of(
    target: Target, optimised: bool, declarations: Iterable[str], text: str, exports: list[str]
) -> Routine:
    """The one routine with this text for this processor."""
    machine = Machine(target.architecture, target.cpu, target.features, target.vector_bytes, optimised)
    name = "k" + hashlib.sha256(f"{machine}{text}".encode()).hexdigest()[:32]
    with _interning:
        return _routines.get(name) or _routines.setdefault(
            name, Routine(name, machine, declarations, text, exports)
        )


def module_text(routines: Iterable[Routine]) -> str:
    """One module with all of `routines`, which are for one machine."""
    first, *_ = routines = list(routines)
    # Without the two widths LLVM splits 512-bit vectors in half on some processors.
    bits = first.machine.vector_bytes * 8
    widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    declarations = dict.fromkeys(line for routine in routines for line in routine.declarations)
    attributes = f"attributes #0 = {{ noinline nounwind {widths} }}"
    return "\n".join([*declarations, *(routine.text for routine in routines), attributes])
