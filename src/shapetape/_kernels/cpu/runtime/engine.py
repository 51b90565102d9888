"""From the text of a module to machine code in this process."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm  # type: ignore[import-untyped]

from shapetape._kernels.cpu.llvm.ir import Module
from shapetape._kernels.cpu.target import host_target

# Held for a whole compilation, and across a fork, so that no child inherits LLVM halfway through one.
compiling = threading.RLock()
os.register_at_fork(
    before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
)


@functools.cache
def _machine(architecture: str, cpu: str, features: str, optimised: bool) -> Any:
    if architecture == host_target().architecture:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple = llvm.get_process_triple()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{architecture}-unknown-linux-gnu"
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=2 * optimised, reloc="pic", codemodel="small")


def object_code(module: Module) -> bytes:
    """Compile to an object file, for any target. The builder's output needs no optimisation pass."""
    target = module.target
    # A context of its own, as a shared one would keep every constant for good.
    with compiling, llvm.create_context() as context, llvm.parse_assembly(module.text(), context) as parsed:
        machine = _machine(target.architecture, target.cpu, target.features, module.optimised)
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        # LLVM ends the process on invalid code; this raises instead.
        parsed.verify()
        return bytes(machine.emit_object(parsed))


class Library:
    """A module's functions, loaded. Their memory is freed with this object."""

    def __init__(self, module: Module, names: Iterable[str]):
        library = llvm.JITLibraryBuilder().add_object_img(object_code(module)).add_current_process()
        for name in names:
            library.export_symbol(name)
        with compiling:
            # JITLink keeps code and constants together, as the small code model needs. A shared linker
            # would remember something of every library for good.
            linker = llvm.create_lljit_compiler(use_jit_link=True)
            self._tracker = library.link(linker, "kernels")
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def address(self, name: str) -> int:
        """Where the function of that name starts."""
        return int(self._tracker[name])


def _unload(tracker: Any, linker: Any) -> None:
    """In this order, which the garbage collector would not keep to."""
    tracker.close()
    linker.close()
