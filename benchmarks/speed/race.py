"""Timing contenders in turn, so that a change in the machine's speed reaches all of them alike."""

from __future__ import annotations

import contextlib
import math
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.speed.contenders import Contender, Process, started

# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.03


class Settings(NamedTuple):
    """Where to run, and how long to measure."""

    device: str = "cpu"
    rounds: int = 5
    # For each contender in each round.
    seconds: float = 0.2


class Entry(NamedTuple):
    """A contender at a workload, with another batch size if one is given."""

    contender: Contender
    workload: str
    batch: int | None = None


class Losses(NamedTuple):
    """The losses of the first and the last step before the timing."""

    first: float
    last: float


def side_by_side() -> ThreadPoolExecutor:
    """Threads to drive a process on each core, for work that is not timed."""
    return ThreadPoolExecutor(len(os.sched_getaffinity(0)))


@contextlib.contextmanager
def lined_up(entries: Sequence[Entry], device: str, steps: int = 10) -> Iterator[dict[Process, Losses]]:
    """A process for each entry, that many steps into its workload."""

    def warm(process: Process, entry: Entry) -> Losses:
        process.prepare(entry.workload, entry.batch, device)
        return Losses(process.ask("run", 1)[1], process.ask("run", steps - 1)[1])

    with side_by_side() as pool, contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started(entry.contender)) for entry in entries]
        yield dict(zip(processes, pool.map(warm, processes, entries)))


def timed(processes: Sequence[Process], settings: Settings) -> list[float]:
    """The median seconds per step of each process, after a first round that does not count."""
    samples: list[list[float]] = [[] for _ in processes]
    for turn in range(1 + settings.rounds):
        for process, own in zip(processes, samples):
            time.sleep(PAUSE_SECONDS)
            window = process.ask("sample", settings.seconds)
            own += window if turn else []
    return [statistics.median(own) for own in samples]


def agree(a: Losses, b: Losses) -> bool:
    """Whether two contenders trained alike.

    Ten small steps move the loss little, so the fall is compared too: a wrong update would pass otherwise.
    """
    same_fall = math.isclose(a.first - a.last, b.first - b.last, rel_tol=0.01)
    return same_fall and math.isclose(a.last, b.last, rel_tol=1e-4)


def check_losses(workload: str, losses: dict[Process, Losses]) -> float:
    """The loss that all reached. If they differ there is nothing to compare, and the benchmark stops."""
    reference, *others = losses.values()
    if not all(agree(reference, other) for other in others):
        lines = [f"  {p.contender.label} ({p.contender.mode}): {own}" for p, own in losses.items()]
        raise SystemExit("\n".join([f"{workload}: the contenders do not reach the same loss", *lines]))
    return reference.last
