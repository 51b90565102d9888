"""The machine that a kernel is scheduled for: vector width, registers, caches and threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from shapetape._kernels.cpu.runtime.threads import get_num_threads, read_system_file
from shapetape._kernels.sizes import lift

# These are computed in float32.
HALVES = ("float16", "bfloat16")
ITEM_SIZE = {"bool": 1, "uint8": 1, "int32": 4, "float32": 4, "int64": 8, "float64": 8}
ITEM_SIZE |= dict.fromkeys(HALVES, 2)

# Costs are counted in vector instructions. Handing a stage to the pool and collecting it again costs
# about as much as a thousand or two of them, so a task must be worth several times that.
_TASK_COST = 8_000
# More tasks than threads let a thread that runs ahead take over from one that is held up.
_TASKS_PER_THREAD = 4
# Larger caches are shared between threads or cores.
_LARGEST_L2_BYTES = 1 << 20


@dataclass(frozen=True)
class Target:
    """What a schedule may assume. The cache sizes are per core, and by default suit most processors."""

    architecture: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    converts_half: bool = True
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    threads: int = 1

    def lanes(self, dtype: str = "float32") -> int:
        """How many elements fill a vector register."""
        return self.vector_bytes // ITEM_SIZE["float32" if dtype in HALVES else dtype]

    def tasks(self, cost: float, limit: int) -> int:
        """How many tasks, `limit` at most, to make of work worth `cost` vector instructions."""
        return 1 if self.threads == 1 else lift(_tasks, self.threads, cost, limit)


def _tasks(threads: int, cost: float, limit: int) -> int:
    count = min(math.floor(cost / _TASK_COST), threads * _TASKS_PER_THREAD, limit)
    return max(1, count - count % threads if count > threads else count)


AVX512 = Target("x86_64", "x86-64-v4", "", vector_bytes=64, registers=32, l2_bytes=1 << 20)
AVX2 = Target("x86_64", "x86-64-v3", "", vector_bytes=32, registers=16)
SSE = Target("x86_64", "x86-64-v2", "", vector_bytes=16, registers=16, converts_half=False)
NEON = Target("aarch64", "generic", "+neon", vector_bytes=16, registers=32, l1_bytes=64 << 10)

_chosen: ContextVar[Target | None] = ContextVar("target", default=None)


@functools.cache
def host_target() -> Target:
    """This processor, with one thread."""
    import llvmlite.binding as llvm  # type: ignore[import-untyped]

    features = llvm.get_host_cpu_features()
    family = family_of(llvm.get_process_triple().partition("-")[0], features)
    l2_bytes = second_cache_bytes(Path("/sys/devices/system/cpu/cpu0/cache")) or family.l2_bytes
    return replace(family, cpu=llvm.get_host_cpu_name(), features=features.flatten(), l2_bytes=l2_bytes)


def family_of(architecture: str, features: Mapping[str, bool]) -> Target:
    """The vector registers and instructions of a processor with these of LLVM's features."""
    if architecture != "x86_64":
        return replace(NEON, architecture="aarch64" if architecture == "arm64" else architecture)
    family = AVX512 if features.get("avx512vl") else AVX2 if features.get("avx2") else SSE
    # Virtual machines may hide F16C and still show AVX2, and Ivy Bridge has it without.
    return replace(family, converts_half=features.get("f16c", False))


def second_cache_bytes(folder: Path) -> int | None:
    """The size of the second-level cache that Linux reports, up to what one thread can count on."""
    for cache in sorted(folder.glob("index*")):
        kibibytes = read_system_file(cache / "size").strip().removesuffix("K")
        if read_system_file(cache / "level").strip() == "2" and kibibytes.isdecimal():
            return min(int(kibibytes) << 10, _LARGEST_L2_BYTES)
    return None


def runs_here(target: Target) -> bool:
    """Whether this processor can execute code compiled for `target`."""
    host = host_target()
    if target.architecture != host.architecture:
        return False
    # LLVM splits vectors that are too wide for the processor that it was told of.
    return target.cpu == host.cpu or target.vector_bytes <= host.vector_bytes


def current_target() -> Target:
    """The target for new kernels: the host with the current thread count, unless `use_target` chose one."""
    return _chosen.get() or _host_with(get_num_threads())


@functools.cache
def _host_with(threads: int) -> Target:
    return replace(host_target(), threads=threads)


@contextmanager
def use_target(target: Target) -> Iterator[None]:
    """Schedule for `target` inside the block, as the tests do to cover every vector width."""
    token = _chosen.set(target)
    try:
        yield
    finally:
        _chosen.reset(token)
