"""Machine code is kept on disk, and whatever happens to that cache only costs a compile."""

import gc
import os
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from shapetape._kernels.cpu.code import emitted
from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.runtime import disk_cache, engine
from shapetape._kernels.cpu.runtime.commands import ArrayOffset, Launch
from shapetape._kernels.cpu.runtime.program import Program
from shapetape._kernels.cpu.runtime.thread_pool import thread_pool
from shapetape._kernels.cpu.target import host_target


@pytest.fixture
def folder(tmp_path, monkeypatch):
    thread_pool()
    monkeypatch.setenv("SHAPETAPE_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def files(folder):
    return [path for path in folder.rglob("*") if path.name != "written"]


def compiles(*numbers, target=None):
    """Run a kernel that adds each number, and count the routines that LLVM had to compile for that."""

    def adding(number):
        stage = Stage(1, lambda b, _, pointers: pointers[0].store(pointers[0].load() + number))
        return Launch(emitted(Kernel(target or host_target(), ("int64",), (stage,))), (ArrayOffset(0),))

    gc.collect(1)
    with mock.patch.object(engine, "_emit", wraps=engine._emit) as emit:
        total = np.zeros(1, np.int64)
        Program(list(map(adding, numbers)))((total,))
    assert total[0] == sum(numbers)
    count = sum(len(call.args[0]) for call in emit.call_args_list)
    emit.reset_mock()
    gc.collect()
    return count


def test_each_routine_is_found_whatever_it_was_compiled_with(folder):
    assert [compiles(1, 2), compiles(2, 3), compiles(3, 1), compiles(2)] == [2, 1, 0, 0]


def test_another_processor_or_version_has_entries_of_its_own(folder):
    host = host_target()
    assert compiles(1) == compiles(1, target=replace(host, features=host.features + ",")) == 1
    with mock.patch.object(engine, "_version", lambda: b"another"):
        assert compiles(1) == 1
    assert compiles(1) == 0


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:-3],
    "one bit": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "noise": lambda data: np.random.default_rng(0).bytes(len(data)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_and_mended(folder, damage):
    compiles(1)
    for path in files(folder):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
        assert compiles(1) == 1
    assert compiles(1) == 0


def test_an_entry_that_points_at_other_code_is_a_miss(folder):
    compiles(1), compiles(2)
    one, other = (path for path in files(folder) if path.stat().st_size < 100)
    one.write_bytes(other.read_bytes())
    assert compiles(1, 2) == 1


def test_a_folder_that_cannot_be_written_only_costs_a_compile(folder):
    folder.write_text("A file in its place stops even root.")
    assert compiles(1) == compiles(1) == 1


def test_what_was_used_longest_ago_makes_room(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 32 * 4096)
    cache, other = disk_cache.DiskCache(b"a version"), folder.with_name("mypy")
    other.write_text("Not ours.")
    cache.put({b"favourite": b"its code"})
    for number in range(60):
        cache.put({bytes([number]): bytes(number)})
        assert len(files(folder)) <= 32
        for path in files(folder):  # The clock of files is too coarse for this pace.
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert cache.get(b"favourite") == b"its code"
    assert cache.get(bytes([0])) is None and other.exists()


def test_processes_share_the_cache_at_once_and_afterwards(folder):
    program = """
import sys, shapetape as st
from shapetape._kernels.cpu.runtime import engine
if sys.argv[1] == "warm":
    engine._emit = None
x = st.ones(300, 300)
assert st.compile(lambda x: (x @ x).sum())(x).item() == 27e6 == (x @ x).sum().item()
assert ("shapetape._compiler.lower.plan" in sys.modules) <= (sys.argv[1] == "cold")
"""
    cold = [subprocess.Popen([sys.executable, "-c", program, "cold"]) for _ in range(2)]
    assert [process.wait() for process in cold] == [0, 0]
    subprocess.run([sys.executable, "-c", program, "warm"], check=True)
