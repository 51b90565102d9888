"""Training on batches whose length changes at every step, with all compiling inside the time."""

from __future__ import annotations

import argparse
import compileall
import contextlib
import statistics
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.speed import markdown
from benchmarks.speed.contenders import CONTENDERS, ROOT, Process, started
from benchmarks.speed.race import PAUSE_SECONDS, Losses, Settings, check_losses
from benchmarks.speed.workloads import CHANGING

USUAL = ("compiled", "eager", "torch", "torch-tuned")
_LATER_PASSES = 2


class _Passes(NamedTuple):
    """The seconds of a first pass in a fresh process, of one in a second process, and of each later one."""

    cold: float
    warm: float
    later: float
    peak_bytes: float


def report(settings: Settings, names: Sequence[str] = USUAL, workload: str = "lengths") -> str:
    """The median of each figure over the rounds, and how shapetape compares."""
    # As pip does on installing, and has done for the peers.
    compileall.compile_dir(ROOT / "src", quiet=1)
    rounds = [_round(workload, names, settings.device) for _ in range(settings.rounds)]
    found = {x: _Passes(*map(statistics.median, zip(*(own[x] for own in rounds)))) for x in names}
    columns = ("First pass", "First pass, second process", "Later passes")
    times = [
        (CONTENDERS[name].label, *map(markdown.figure, own[:3]), f"{own.peak_bytes / 1e6:.0f}")
        for name, own in found.items()
    ]
    leads = [
        (title, *(markdown.ratio(a / b) for a, b in zip(found[peer][:3], found[ours][:3])))
        for title, ours, peer in (
            ("Compiled, over PyTorch tuned", "compiled", "torch-tuned"),
            ("Eager, over PyTorch default", "eager", "torch"),
        )
        if ours in found and peer in found
    ]
    tables = [
        markdown.table(("Seconds", *columns, "Peak MB"), times),
        markdown.table(("Speed", *columns), leads),
    ]
    return "\n\n".join(tables)


def _round(workload: str, names: Sequence[str], device: str) -> dict[str, _Passes]:
    """Fresh processes, which take turns pass by pass. A peer keeps nothing on disk, and so needs only one."""
    steps = CHANGING[workload].lengths
    cold, warm, losses = {}, {}, {}
    with contextlib.ExitStack() as stack:

        def first_pass(name: str, cache: str) -> tuple[Process, float]:
            process = stack.enter_context(started(CONTENDERS[name], cache))
            process.prepare(workload, None, device)
            (start, first), (rest, last) = process.ask("run", 1), process.ask("run", steps - 1)
            losses[process] = Losses(first, last)
            return process, start + rest

        processes = {}
        for name in names:
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            processes[name], cold[name] = first_pass(name, cache)
            warm[name] = cold[name] if CONTENDERS[name].is_peer else first_pass(name, cache)[1]
        check_losses(workload, losses)
        later = dict.fromkeys(names, 0.0)
        for _ in range(_LATER_PASSES):
            for name, process in processes.items():
                time.sleep(PAUSE_SECONDS)
                later[name] += process.ask("run", steps)[0] / _LATER_PASSES
        return {x: _Passes(cold[x], warm[x], later[x], processes[x].ask("memory")[1]) for x in names}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.lengths", description=__doc__)
    parser.add_argument("contenders", nargs="*", help=f"any of: {', '.join(CONTENDERS)}")
    parser.add_argument("--workload", choices=CHANGING, default="lengths")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(report(Settings(rounds=options.rounds), options.contenders or USUAL, options.workload))
