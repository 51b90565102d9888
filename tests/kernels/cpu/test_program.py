"""Programs, and the thread pool that runs them."""

import ctypes
import ctypes.util
import gc
import platform
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from shapetape._kernels.cpu.code import emitted
from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.runtime.commands import ArrayOffset, Launch
from shapetape._kernels.cpu.runtime.engine import object_code
from shapetape._kernels.cpu.runtime.executor import executor
from shapetape._kernels.cpu.runtime.program import KernelFault, Program, program_of
from shapetape._kernels.cpu.runtime.threads import get_num_threads, set_num_threads
from shapetape._kernels.cpu.target import NEON, host_target

TARGET = replace(host_target(), threads=8)
SIZE = 1003


@pytest.fixture(params=[1, 2, 7])
def threads(request):
    before = get_num_threads()
    set_num_threads(request.param)
    yield request.param
    set_num_threads(before)


def reverse_and_count(tasks=13):
    """Adds one to each element on its way through scratch and a temporary, and reverses them all."""

    def first(b, task, pointers):
        start, stop = b.share(task, tasks, SIZE)
        copy = b.scratch("int64", SIZE)
        for i in b.loop(start, stop):
            (copy + (i - start)).store((pointers[0] + i).load() + 1)
        for i in b.loop(start, stop):
            (pointers[1] + i).store((copy + (i - start)).load())

    def second(b, task, pointers):
        for i in b.loop(*b.share(task, tasks, SIZE)):
            (pointers[0] + i).store((pointers[1] + (SIZE - 1 - i)).load())

    stages = Stage(tasks, first), Stage(tasks, second)
    return emitted(Kernel(TARGET, ("int64",), stages, (("int64", SIZE),)))


def counting_program(repeats):
    return Program([Launch(reverse_and_count(), (ArrayOffset(0),))] * repeats)


def check_counts(program, repeats, calls=1):
    x = np.arange(SIZE)
    for _ in range(calls):
        program((x,))
    np.testing.assert_array_equal(x, np.arange(SIZE) + repeats * calls)


def per_task(dtype, tasks, emit):
    """A kernel that does `emit(builder, pointer)` for one element in each task."""
    return emitted(Kernel(TARGET, (dtype,), (Stage(tasks, lambda b, task, p: emit(b, p[0] + task)),)))


def thread_ids(tasks):
    """Each task sleeps a millisecond, so that every worker gets its turn, and notes who ran it."""

    def emit(b, pointer):
        b.call("usleep", "int32", b.constant(1000, "int32"))
        pointer.store(b.call("pthread_self", "int64"))

    ids = np.zeros(tasks, np.int64)
    program_of(per_task("int64", tasks, emit))((ids,))
    return set(ids.tolist())


def run_script(body):
    imports = "import os, signal, threading, time\nfrom tests.kernels.cpu.test_program import *\n"
    script = imports + textwrap.dedent(body)
    root = Path(__file__).parents[3]
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=60, cwd=root
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_every_task_runs_once_and_stages_run_in_order(threads):
    check_counts(counting_program(20), 20, calls=50)


def test_the_pool_is_as_large_as_the_setting(threads):
    assert min(threads, 2) <= len(thread_ids(100)) <= threads


def test_several_python_threads_share_one_program(threads):
    program = counting_program(10)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check_counts(program, 10, calls=30), range(8)))


def test_places_have_offsets_and_timing_has_a_figure_for_each_launch():
    kernel, x, y = reverse_and_count(), np.zeros(SIZE + 2, np.int64), np.zeros(SIZE, np.int64)
    seconds = Program([Launch(kernel, (ArrayOffset(1),)), Launch(kernel, (ArrayOffset(0, 8),))]).timed((x, y))
    assert x.tolist() == [0, *[1] * SIZE, 0] and (y == 1).all()
    assert len(seconds) == 2 and all(0 < t < 60 for t in seconds)
    assert Program([]).timed(()) == []


def test_the_lowest_tasks_fault_is_raised_and_nothing_later_runs(threads):
    check = per_task("int64", 40, lambda b, p: b.fail_if(p.load() < 0, p.load(), code=3))
    count = Launch(reverse_and_count(), (ArrayOffset(1),))
    program = Program([count, Launch(check, (ArrayOffset(0),)), count])
    indices, counts = 11 - np.arange(40), np.zeros(SIZE, np.int64)
    for attempt in range(1, 20):
        with pytest.raises(KernelFault) as fault:
            program((indices, counts))
        assert (fault.value.launch, fault.value.code, fault.value.detail) == (1, 3, -1)
        assert (counts == attempt).all()
    program((np.abs(indices), counts))
    assert (counts == 21).all()


def test_anything_but_a_tuple_of_arrays_is_refused():
    program = counting_program(1)
    for arrays in [np.arange(SIZE)], ():
        with pytest.raises(TypeError, match="takes a tuple of 1 arrays"):
            program(arrays)
    with pytest.raises(TypeError, match="item 0 of the program's arrays is a float32"):
        program((np.float32(1),))
    with pytest.raises(ValueError, match="1 buffers was given 0 places"):
        Program([Launch(reverse_and_count(), ())])


def test_code_is_shared_and_freed_with_its_last_program():
    first, second = program_of(reverse_and_count(5)), program_of(reverse_and_count(5))
    library = weakref.ref(reverse_and_count(5).routines[0].library)
    del first
    second((np.arange(SIZE),))
    assert library() is not None
    del second
    gc.collect()
    assert library() is None


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the constants are those of x86")
def test_kernels_ignore_the_callers_rounding_mode_and_restore_it_with_the_flags(threads):
    libm, upward, every_flag = ctypes.CDLL(ctypes.util.find_library("m")), 0x800, 0x3D
    program = program_of(per_task("float64", 64, lambda b, p: p.store(1 / p.load())))
    x = np.arange(64.0)
    libm.fesetround(upward)
    try:
        libm.feclearexcept(every_flag)
        program((x,))
        flags, third = libm.fetestexcept(every_flag), 1 / len("abc")
    finally:
        libm.fesetround(0)
    assert flags == 0 and third > 1 / 3
    np.testing.assert_array_equal(x, [np.inf, *(1 / np.arange(1.0, 64))])


def test_the_runtime_compiles_for_arm():
    assert object_code([executor(NEON)])


def test_a_child_forked_in_the_middle_of_a_stage_gets_a_pool_of_its_own():
    statuses = run_script("""
        set_num_threads(3)
        program, running = counting_program(200), True
        check_counts(program, 200)  # Or the fork could catch the other thread importing numpy.testing.
        def keep_busy():
            while running:
                check_counts(program, 200)
        other = threading.Thread(target=keep_busy)
        other.start()
        for _ in range(5):
            time.sleep(0.01)
            if not (child := os.fork()):
                check_counts(program, 200)
                os._exit(len(thread_ids(100)) < 2)
            print(os.waitpid(child, 0)[1], end="")
        running = False
    """)
    assert statuses == "00000"


def test_ctrl_c_leaves_the_pool_usable_and_idle_workers_sleep():
    output = run_script("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        set_num_threads(3)
        program = counting_program(200)
        for _ in range(10):
            try:
                threading.Timer(0.005, os.kill, (os.getpid(), signal.SIGINT)).start()
                while True:
                    program((np.arange(SIZE),))
            except KeyboardInterrupt:
                check_counts(program, 200)
        time.sleep(0.2)
        before = time.process_time()
        time.sleep(0.2)
        print(time.process_time() - before < 0.02, len(thread_ids(100)) > 1)
    """)
    assert output == "True True"
