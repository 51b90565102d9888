"""From the text of routines to machine code in this process."""

from __future__ import annotations

import collections
import functools
import hashlib
import itertools
import os
import pkgutil
import threading
import weakref
from collections.abc import Iterable, Sequence
from ctypes import string_at
from typing import Any

import llvmlite  # type: ignore[import-untyped]
import llvmlite.binding as llvm  # type: ignore[import-untyped]
import numpy as np

from shapetape._kernels.cpu.llvm.routine import Machine, Routine, module_text
from shapetape._kernels.cpu.runtime.disk_cache import DiskCache
from shapetape._kernels.cpu.runtime.threads import get_num_threads
from shapetape._kernels.cpu.target import host_target

# Held for a whole compilation, and across a fork, so that no child inherits LLVM halfway through one.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
    )

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# The addresses of this process's data that routines refer to by name, which keeps them out of the code.
symbols = {"ndarray_type": id(np.ndarray)}

# Each module costs LLVM a few milliseconds, so less text than this is not worth a thread.
_CHARACTERS_PER_THREAD = 6000
# Code that is not optimised compiles this many times as fast.
_UNOPTIMISED_SPEED = 4
# A linker takes a millisecond to make, but remembers something of each library for as long as it lives.
_LIBRARIES_PER_LINKER = 32
# JITLink keeps code and constants together, as the small code model needs. llvmlite lacks it on Windows,
# where its default for a JIT, ELF objects with 64-bit addresses, suits the older linker.
_HAS_JITLINK = os.name != "nt"
_ADDRESSING = {"reloc": "pic", "codemodel": "small"} if _HAS_JITLINK else {"codemodel": "jitdefault"}
# The rest of our source reaches machine code only through the text of a routine.
_OWN_SOURCES = ("llvm/routine.py", "runtime/engine.py")


def load(routines: Iterable[Routine]) -> None:
    """Give each routine its addresses. What the cache on disk lacks is compiled, on all threads."""
    routines = [routine for routine in routines if not routine.addresses]
    if not routines:
        return
    with compiling:
        cache = DiskCache(_version())
        missing = _load_from_disk(cache, [x for x in dict.fromkeys(routines) if not x.addresses])
        batches = _batches(missing)
        for batch, code in zip(batches, _compiled_at_once(batches)):
            ObjectFile(code, batch)
            # Each routine's entry names its object file, so it is found whatever it was compiled with.
            file = hashlib.sha256(code).digest()
            cache.put({file: code} | {routine.name.encode(): file for routine in batch})


@functools.cache
def _version() -> bytes:
    """All that shapes machine code besides a routine's name, which covers its text and the processor."""
    own = b"".join(pkgutil.get_data("shapetape._kernels.cpu", path) or b"" for path in _OWN_SOURCES)
    versions = (llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple())
    return repr(versions).encode() + own


def _load_from_disk(cache: DiskCache, routines: Sequence[Routine]) -> list[Routine]:
    """Load those that the cache has, and return the others."""
    by_file = collections.defaultdict(list)
    for routine in routines:
        by_file[cache.get(routine.name.encode())].append(routine)
    for file, wanted in by_file.items():
        if file and (code := cache.get(file)):
            ObjectFile(code, wanted)
    return [routine for routine in routines if not routine.addresses]


def _effort(routines: Iterable[Routine]) -> int:
    return sum(x.length // (1 if x.machine.optimised else _UNOPTIMISED_SPEED) for x in routines)


def _batches(routines: Sequence[Routine]) -> list[list[Routine]]:
    """Modules of about equal effort: for each machine, one for each thread at most."""
    batches = []
    for machine in dict.fromkeys(routine.machine for routine in routines):
        own = [routine for routine in routines if routine.machine == machine]
        count = max(1, min(get_num_threads(), len(own), _effort(own) // _CHARACTERS_PER_THREAD))
        shares: list[list[Routine]] = [[] for _ in range(count)]
        for routine in sorted(own, key=lambda routine: -routine.length):
            min(shares, key=_effort).append(routine)
        batches += shares
    return batches


def _compiled_at_once(batches: Sequence[Sequence[Routine]]) -> list[bytes]:
    outcomes: list[Any] = [None] * len(batches)
    target_machines = [_take_target_machine(batch[0].machine) for batch in batches]

    def work(number: int) -> None:
        try:
            outcomes[number] = _emit(batches[number], target_machines[number])
        except Exception as error:
            outcomes[number] = error
        _idle_target_machines[batches[number][0].machine].append(target_machines[number])

    helpers = [threading.Thread(target=work, args=(number,)) for number in range(1, len(batches))]
    for helper in helpers:
        helper.start()
    try:
        if batches:
            work(0)
    finally:
        for helper in helpers:
            helper.join()
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def object_code(routines: Sequence[Routine]) -> bytes:
    """Compile routines to one object file, for any one machine."""
    with compiling:
        return _compiled_at_once([routines])[0]


# Only one thread at a time may use a target machine.
_idle_target_machines: dict[Machine, list[Any]] = collections.defaultdict(list)


def _take_target_machine(machine: Machine) -> Any:
    if _idle_target_machines[machine]:
        return _idle_target_machines[machine].pop()
    if machine.architecture == host_target().architecture:
        triple = llvm.get_process_triple()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        triple = f"{machine.architecture}-unknown-linux-gnu"
    return llvm.Target.from_triple(triple).create_target_machine(
        machine.cpu, machine.features, opt=2 * machine.optimised, **_ADDRESSING
    )


def _emit(routines: Sequence[Routine], target_machine: Any) -> bytes:
    """The builder's output needs no optimisation pass, so it goes straight to the code generator."""
    # A context of its own, as a shared one would keep every constant for good.
    with llvm.create_context() as context, llvm.parse_assembly(module_text(routines), context) as parsed:
        parsed.triple, parsed.data_layout = target_machine.triple, str(target_machine.target_data)
        # LLVM ends the process on invalid code; this raises instead.
        parsed.verify()
        # This is `emit_object` without the lock that llvmlite holds around every call. LLVM needs none
        # for threads that have their own context and target machine.
        library = llvm.ffi.lib
        with llvm.ffi.OutputString() as error:
            buffer = library.LLVMPY_TargetMachineEmitToMemory._cfn(target_machine, parsed, 1, error)
            if not buffer:
                raise RuntimeError(str(error))
        code = string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        library.LLVMPY_DisposeMemoryBuffer(buffer)
        return code


class _Linker:
    """Closed once the last of its libraries is."""

    def __init__(self) -> None:
        self.jit = llvm.create_lljit_compiler(use_jit_link=_HAS_JITLINK)
        self.libraries = 0
        weakref.finalize(self, self.jit.close).atexit = False


class ObjectFile:
    """An object file, loaded. The routines hold it, and its memory is freed with the last of them."""

    _linker: _Linker | None = None

    def __init__(self, code: bytes, routines: Sequence[Routine]):
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in symbols.items():
            builder.import_symbol(name, address)
        for name in itertools.chain.from_iterable(routine.exports for routine in routines):
            builder.export_symbol(name)
        linker = ObjectFile._linker
        if linker is None or linker.libraries == _LIBRARIES_PER_LINKER:
            linker = ObjectFile._linker = _Linker()
        linker.libraries += 1
        tracker = builder.link(linker.jit, f"kernels{linker.libraries}")
        weakref.finalize(self, _unload, tracker, linker).atexit = False
        for routine in routines:
            routine.library = self
            routine.addresses = [tracker[name] for name in routine.exports]


def _unload(tracker: Any, linker: _Linker) -> None:
    """It takes the linker to keep it open until now, which the garbage collector would not."""
    tracker.close()
