"""The native code that runs every program, and the loop of the thread pool's workers.

Each worker has a queue that holds a run of task numbers. The calling thread is worker 0: it deals a stage's
tasks out and starts on its own. Whoever runs out steals tasks from the back of the other queues. So nobody
ever waits for a thread that is asleep or has lost its processor, unless that thread is in the middle of a
task. All the structures are arrays of 64-bit words, indexed by the enumerations here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.ir import Module
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.routine import SELF, Routine
from shapetape._kernels.cpu.llvm.values import Index, Register
from shapetape._kernels.cpu.runtime import os_threads
from shapetape._kernels.cpu.runtime.system import (
    atomic_load,
    atomic_update,
    default_float_mode,
    pause,
    publish,
    replace_if_equal,
)
from shapetape._kernels.cpu.target import Target


class Worker(IntEnum):
    """One worker's state. Words that different threads write lie 128 bytes apart."""

    QUEUE = 0  # The next task in the low half, and the end of the run in the high half.
    JOB = 1
    ASLEEP = 16
    UNFINISHED = 32  # Worker 0 only: tasks of the current stage that are not done.
    TAKEN = 48  # Worker 0 only: whether some caller is using the pool.
    MUTEX = 64
    CONDITION = 80
    SIZE = 96


class Job(IntEnum):
    """The start of a call's workspace: its first fault, and the stage that is running."""

    FAULT_LOCK = 0
    FAULT_TASK = 1
    FAULT_CODE = 2
    FAULT_DETAIL = 3
    FUNCTION = 8
    WORKERS = 9
    SCRATCH = 10
    SCRATCH_BYTES = 11
    ARGUMENTS = 12


class Header(IntEnum):
    """The header of a program. Offsets into the workspace count bytes."""

    STEPS = 0
    ARRAYS = 1
    BASES = 2  # Where the workspace has room for its own address and then each array's. Base -1 is zero.
    SCRATCH = 3
    SCRATCH_BYTES = 4
    SIZE = 5


class Command(IntEnum):
    """One stage of a program. Each argument follows, as the number of a base and an offset from it."""

    FUNCTION = 0
    TASKS = 1
    ARGUMENTS = 2
    SIZE = 3


class Jump(IntEnum):
    """A command without a function. It sets `BASE` to `SOURCE` plus `OFFSET`, and tests the new value.

    If the test holds, the program goes on at the command that has this `NUMBER` and starts at this `WORD`.
    """

    BASE = 1
    SOURCE = 2
    OFFSET = 3
    TEST = 4
    NUMBER = 5
    WORD = 6
    SIZE = 7


class Test(IntEnum):
    """Of a value, or of the byte that it points to. The low bit says whether that is to be zero."""

    NOT_ZERO = 0
    ZERO = 1
    BYTE_NOT_ZERO = 2
    BYTE_ZERO = 3
    NEVER = -1


# A loop that may never end lets Python handle signals such as Ctrl-C this often.
_SIGNALS_NS, _TESTS_PER_CLOCK_READING = 100_000_000, 32

# A waiting thread spins, and then sleeps. The caller waits only for tasks in progress: if their thread has
# lost its processor, the caller's sleep lets the system move it there. A worker stays awake for longer,
# across the Python code between two steps, but offers its processor to others meanwhile.
_SPIN_NS = 200_000
_WORKER_AWAKE_NS = 2_000_000
_SPINS_PER_CLOCK_READING = 32

_HALF = 32


# The functions that Python sees, in the order of the routine's addresses.
_EXPORTS = {"enter": SELF, "work": f"{SELF}_work"}


def executor(target: Target) -> Routine:
    """The entry point for calls, and that of a worker. The symbol `pool_states` is the workers' states."""
    module = Module(target, optimised=False)
    for emit in (_claim, _perform, _drain, _wake, _share, _run, _enter, _work):
        b = Builder(module)
        emit(b, _words(b.address_of("pool_states")))
    return module.routine()


@contextmanager
def _function(b: Builder, name: str, count: int) -> Iterator[list[Register]]:
    """A function from `count` words to one. It returns zero unless it leaves early."""
    parameters = [b.fresh("int64") for _ in range(count)]
    yield parameters
    b.emit("ret i64 0")
    b.define("i64", parameters, _EXPORTS.get(name, f"pool_{name}"))


def _call(b: Builder, name: str, *arguments: Index) -> Register:
    return b.instruction(f"call i64 @pool_{name}({', '.join(str(b.index(x)) for x in arguments)})", "int64")


def _words(address: Register) -> Pointer:
    return Pointer(address.builder.pure(f"inttoptr {address} to ptr", "pointer"), "int64")


def _forever(b: Builder) -> Iterator[None]:
    return b.do_while(lambda: b.constant(True, "bool"))


def _has_tasks(queue: Register) -> Register:
    return (queue & (1 << _HALF) - 1) < queue >> _HALF


def _claim(b: Builder, states: Pointer) -> None:
    """Take a task from a worker's queue, or return -1. The job cannot end before that task is reported."""
    with _function(b, "claim", 2) as (worker, owner):
        word, own = states + (owner * Worker.SIZE + Worker.QUEUE), worker.equals(owner)
        for _ in _forever(b):
            queue = atomic_load(word)
            with b.when(~_has_tasks(queue)):
                b.leave(b.index(-1))
            with b.when(replace_if_equal(word, queue, b.select(own, queue + 1, queue - (1 << _HALF)))):
                b.leave(b.select(own, queue & (1 << _HALF) - 1, (queue >> _HALF) - 1))


def _perform(b: Builder, _: Pointer) -> None:
    """Run one task. Of several faults the lowest task's is kept, so that the error is always the same."""
    with _function(b, "perform", 3) as (address, worker, task):
        job, detail = _words(address), b.stack("int64", 1)
        scratch = _words((job + Job.SCRATCH).load() + worker * (job + Job.SCRATCH_BYTES).load())
        function = _words((job + Job.FUNCTION).load()).address
        arguments = (task, (job + Job.ARGUMENTS).address, scratch.address, detail.address)
        code = b.instruction(f"call i64 {function.name}({', '.join(map(str, arguments))})", "int64")
        with b.when(code.differs(0)):
            for __ in b.do_while(lambda: atomic_update("xchg", job + Job.FAULT_LOCK, 1).differs(0)):
                pause(b)
            with b.when((job + Job.FAULT_CODE).load().equals(0) | (task < (job + Job.FAULT_TASK).load())):
                (job + Job.FAULT_TASK).store(task)
                (job + Job.FAULT_CODE).store(code)
                (job + Job.FAULT_DETAIL).store(detail.load())
            publish(job + Job.FAULT_LOCK, 0)


def _drain(b: Builder, states: Pointer) -> None:
    """Run tasks until no queue has any, and report them with `done` earlier ones. Returns how many remain."""
    with _function(b, "drain", 3) as (job, worker, done):
        workers = (_words(job) + Job.WORKERS).load()
        count, emptied = b.variable(done), b.variable(b.index(0))
        for _ in b.do_while(lambda: emptied.value < workers):
            owner = worker + emptied.value
            task = _call(b, "claim", worker, b.select(owner < workers, owner, owner - workers))
            for claimed in b.branches(task >= 0):
                if claimed:
                    _call(b, "perform", job, worker, task)
                    count.value += 1
                else:
                    emptied.value += 1
        b.leave(atomic_update("sub", states + Worker.UNFINISHED, count.value) - count.value)


def _wait(b: Builder, state: Pointer, awake_ns: int, ready: Callable[[], Register]) -> None:
    """Wait until `ready()`, or until `wake` is called for this worker."""
    clock = b.stack("int64", 2)
    start, waited, spins = (b.variable(b.index(0)) for _ in range(3))
    for _ in b.do_while(lambda: ~ready() & (waited.value < awake_ns)):
        spins.value = b.index(0)
        for __ in b.do_while(lambda: ~ready() & (spins.value < _SPINS_PER_CLOCK_READING)):
            pause(b)
            spins.value += 1
        with b.when(~ready()):
            with b.when(waited.value >= _SPIN_NS):
                os_threads.offer_processor(b)
            now = os_threads.nanoseconds(b, clock)
            start.value = b.select(start.value.equals(0), now, start.value)
            waited.value = now - start.value
    with b.when(~ready()):
        mutex = state + Worker.MUTEX
        os_threads.lock(mutex)
        # Either the waker sees this flag, or the check after it sees what the waker wrote.
        atomic_update("xchg", state + Worker.ASLEEP, 1)
        with b.when(~ready()):
            os_threads.wait(state + Worker.CONDITION, mutex)
        publish(state + Worker.ASLEEP, 0)
        os_threads.unlock(mutex)


def _wake(b: Builder, states: Pointer) -> None:
    with _function(b, "wake", 1) as (worker,):
        state = states + worker * Worker.SIZE
        with b.when(atomic_load(state + Worker.ASLEEP).differs(0)):
            os_threads.lock(state + Worker.MUTEX)
            publish(state + Worker.ASLEEP, 0)
            os_threads.unlock(state + Worker.MUTEX)
            os_threads.signal(state + Worker.CONDITION)


def _share(b: Builder, states: Pointer) -> None:
    """Run a stage with the pool, which the caller has taken."""
    with _function(b, "share", 3) as (job, tasks, workers):
        (_words(job) + Job.WORKERS).store(workers)
        publish(states + Worker.UNFINISHED, tasks)
        for worker in b.loop(0, workers):
            state = states + worker * Worker.SIZE
            (state + Worker.JOB).store(job)
            publish(
                state + Worker.QUEUE, worker * tasks // workers | (worker + 1) * tasks // workers << _HALF
            )
        b.emit("fence seq_cst")
        for worker in b.loop(1, workers):
            _call(b, "wake", worker)
        with b.when(_call(b, "drain", job, 0, 0).differs(0)):

            def finished() -> Register:
                return atomic_load(states + Worker.UNFINISHED).equals(0)

            for _ in b.do_while(lambda: ~finished()):
                _wait(b, states, _SPIN_NS, finished)


def _work(b: Builder, states: Pointer) -> None:
    """A worker's life. It joins a job only through its own queue, so only if the job has scratch for it."""
    with _function(b, "work", 1) as (worker,), default_float_mode(b):
        state = states + worker * Worker.SIZE
        for _ in _forever(b):
            _wait(b, state, _WORKER_AWAKE_NS, lambda: _has_tasks(atomic_load(state + Worker.QUEUE)))
            task = _call(b, "claim", worker, worker)
            with b.when(task >= 0):
                job = (state + Worker.JOB).load()
                _call(b, "perform", job, worker, task)
                with b.when(_call(b, "drain", job, worker, 1).equals(0)):
                    _call(b, "wake", 0)


def _run(b: Builder, states: Pointer) -> None:
    """Run a program on a Python tuple of arrays. If `times` is not null, it gets the clock around each step.

    Returns zero; or one more than the number of the step that failed; or, if item `i` is no array, `-1 - i`.
    It is also negative if a signal handler has raised.
    """
    with _function(b, "run", 5) as (header_address, arrays, workspace, threads, times):
        header, job, clock = _words(header_address), _words(workspace), b.stack("int64", 2)
        bases = _words(workspace + (header + Header.BASES).load())
        result, number = b.variable(b.index(0)), b.variable(b.index(0))
        steps, step = (header + Header.STEPS).load(), b.variable(header_address + Header.SIZE * 8)
        signals = b.stack("int64", 2)
        for word in range(2):
            (signals + word).store(b.index(0))

        def note_time() -> None:
            with b.when(times.differs(0)):
                (_words(times) + number.value).store(os_threads.nanoseconds(b, clock))

        with default_float_mode(b):
            (bases + -1).store(b.index(0))
            bases.store(workspace)
            for index in b.loop(0, (header + Header.ARRAYS).load()):
                # An object's header ends with its type, and NumPy's ABI puts the data pointer right after.
                fields = _words((_words(arrays + tuple.__basicsize__) + index).load() + object.__basicsize__)
                for is_array in b.branches((fields + -1).load().equals(b.address_of("ndarray_type"))):
                    if is_array:
                        (bases + (index + 1)).store(fields.load())
                    else:
                        result.value = -1 - index
            (job + Job.FAULT_LOCK).store(b.index(0))
            (job + Job.FAULT_CODE).store(b.index(0))
            (job + Job.SCRATCH).store(workspace + (header + Header.SCRATCH).load())
            (job + Job.SCRATCH_BYTES).store((header + Header.SCRATCH_BYTES).load())

            def unfinished() -> Register:
                note_time()
                return result.value.equals(0) & (number.value < steps)

            with b.when(unfinished()):
                for _ in b.do_while(unfinished):
                    command = _words(step.value)
                    for is_stage in b.branches((command + Command.FUNCTION).load().differs(0)):
                        number.value += 1
                        if is_stage:
                            step.value += _run_step(b, states, command, bases, workspace, threads) * 8
                            result.value = b.select((job + Job.FAULT_CODE).load().equals(0), 0, number.value)
                            continue
                        step.value += Jump.SIZE * 8
                        with b.when(_jumps(b, command, bases)):
                            number.value = (command + Jump.NUMBER).load()
                            step.value = header_address + ((command + Jump.WORD).load() + Header.SIZE) * 8
                            with b.when((command + Jump.TEST).load().equals(int(Test.BYTE_NOT_ZERO))):
                                result.value = _interrupted(b, signals, clock)
        b.leave(result.value)


def _jumps(b: Builder, command: Pointer, bases: Pointer) -> Register:
    """Carry out a `Jump`, and say whether its test holds."""
    test = (command + Jump.TEST).load()
    value = b.variable((bases + (command + Jump.SOURCE).load()).load() + (command + Jump.OFFSET).load())
    (bases + (command + Jump.BASE).load()).store(value.value)
    with b.when(test >= int(Test.BYTE_NOT_ZERO)):
        value.value = b.index(_words(value.value).viewed_as("uint8").load())
    return (test >= 0) & b.index(value.value.equals(0)).equals(test & 1)


def _interrupted(b: Builder, signals: Pointer, clock: Pointer) -> Register:
    """Not zero if a signal handler has raised. `signals` counts these calls, and notes when handlers ran."""
    outcome, calls = b.variable(b.index(0)), signals.load() + 1
    signals.store(calls)
    with b.when((calls % _TESTS_PER_CLOCK_READING).equals(0)):
        now, last = os_threads.nanoseconds(b, clock), (signals + 1).load()
        with b.when(last.equals(0) | (now - last > _SIGNALS_NS)):
            (signals + 1).store(now)
            with b.when(last.differs(0)):
                state = b.call("PyGILState_Ensure", "int32")
                outcome.value = b.index(b.call("PyErr_CheckSignals", "int32"))
                b.call_void("PyGILState_Release", state)
    return outcome.value


def _run_step(
    b: Builder, states: Pointer, step: Pointer, bases: Pointer, job: Register, threads: Register
) -> Register:
    """Returns the number of words in the step."""
    tasks, count = (step + Command.TASKS).load(), (step + Command.ARGUMENTS).load()
    (_words(job) + Job.FUNCTION).store((step + Command.FUNCTION).load())
    for index in b.loop(0, count):
        place = step + (index * 2 + Command.SIZE)
        (_words(job) + (index + Job.ARGUMENTS)).store((bases + place.load()).load() + (place + 1).load())
    workers, has_pool = b.minimum(tasks, threads), b.variable(b.constant(False, "bool"))
    with b.when(workers > 1):
        has_pool.value = replace_if_equal(states + Worker.TAKEN, 0, 1)
    # If another Python thread has the pool, this one does all its tasks itself, with the same result.
    for shared in b.branches(has_pool.value):
        if shared:
            _call(b, "share", job, tasks, workers)
            publish(states + Worker.TAKEN, 0)
        else:
            for task in b.loop(0, tasks):
                _call(b, "perform", job, 0, task)
    return count * 2 + Command.SIZE


def _enter(b: Builder, _: Pointer) -> None:
    """`run` as a built-in function of Python's, taking five integers. ctypes would add a microsecond."""
    with _function(b, "enter", 3) as (_self, objects, _count):
        numbers = [b.call("PyLong_AsLongLong", "int64", (_words(objects) + n).load()) for n in range(5)]
        thread_state = b.call("PyEval_SaveThread", "int64")
        outcome = _call(b, "run", *numbers)
        b.call_void("PyEval_RestoreThread", thread_state)
        with b.when(outcome < 0), b.when(b.call("PyErr_Occurred", "int64").differs(0)):
            b.leave(b.index(0))
        b.leave(b.call("PyLong_FromLongLong", "int64", outcome))
