"""How many threads native kernels may use."""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_THREADS = 256

_count: int | None = None


def get_num_threads() -> int:
    """The number of threads that native kernels use, the calling thread included.

    It starts as `SHAPETAPE_NUM_THREADS` if that is set, and otherwise as the number of processors that
    the process may use, going by its CPU affinity and its container's CPU quota.

    >>> st.get_num_threads() >= 1
    True
    """
    global _count
    if _count is None:
        _count = _from_environment() or min(usable_processors(), MAX_THREADS)
    return _count


def set_num_threads(count: int) -> None:
    """Set the number of threads that native kernels use, from 1 to 256.

    Work is divided into tasks when it is compiled, so call this before the first compiled step.

    >>> st.set_num_threads(st.get_num_threads())
    """
    global _count
    count = operator.index(count)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"set_num_threads: the count must be from 1 to {MAX_THREADS}, not {count}")
    _count = count


def usable_processors() -> int:
    """The processors that the affinity mask and the control groups leave to this process."""
    if sys.platform == "linux":
        membership = read_system_file(Path("/proc/self/cgroup"))
        return min([len(os.sched_getaffinity(0)), *quotas(Path("/sys/fs/cgroup"), membership)])
    return os.cpu_count() or 1


def quotas(root: Path, membership: str) -> Iterator[int]:
    """The CPU quota, in whole processors, of each control group from the process's own up to `root`."""
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = root / controllers / ancestor
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            fields = " ".join(read_system_file(folder / file) for file in files).split()
            # "max" and -1 mean no limit.
            if len(fields) == 2 and fields[0].isdecimal():
                yield max(1, math.ceil(int(fields[0]) / int(fields[1])))


def read_system_file(path: Path) -> str:
    """The text of one of Linux's files, which other systems and some containers lack."""
    try:
        return path.read_text()
    except OSError:
        return ""


def _from_environment() -> int | None:
    text = os.environ.get("SHAPETAPE_NUM_THREADS", "").strip()
    if not text:
        return None
    if not text.isdecimal() or not 1 <= int(text) <= MAX_THREADS:
        raise ValueError(f"SHAPETAPE_NUM_THREADS must be a number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)
