"""What a fresh process waits for: imports, and the first step."""

from __future__ import annotations

import compileall
import statistics
import subprocess
import sys
import tempfile

from benchmarks.speed import markdown
from benchmarks.speed.contenders import CONTENDERS, ROOT, Contender, started
from benchmarks.speed.race import Settings
from benchmarks.speed.workloads import ROUND

_PROCESSES = 3
_IMPORTS = (
    "import shapetape",
    # The package loads its parts on first use, so this is what a training script pays.
    "from shapetape import compile, nn, optim, tensor",
    "import jax.numpy",
    "import torch",
)


def report(settings: Settings) -> str:
    """Both tables. Each figure is the median of a few processes, run one at a time."""
    # As pip does on installing, and has done for the peers.
    compileall.compile_dir(ROOT / "src", quiet=1)
    first_steps = [(name, *map(markdown.figure, _first_steps(name, settings.device))) for name in ROUND]
    headings = ("Compiled", "Compiled, second process", "Eager", "Eager, second process", "jax.jit")
    imports = [(f"`{statement}`", markdown.figure(_import_seconds(statement))) for statement in _IMPORTS]
    return "\n\n".join(
        [
            markdown.table(("First step, seconds", *headings), first_steps),
            markdown.table(("Import", "Seconds"), imports),
        ]
    )


def _first_steps(workload: str, device: str) -> list[float]:
    """Each mode with an empty cache on disk, and then with what that process left there; and JAX."""
    rounds = []
    for _ in range(_PROCESSES):
        times = []
        for name in ("compiled", "eager"):
            with tempfile.TemporaryDirectory() as cache:
                times += [_first_step(CONTENDERS[name], workload, device, cache) for _ in range(2)]
        rounds.append([*times, _first_step(CONTENDERS["jax"], workload, device)])
    return list(map(statistics.median, zip(*rounds)))


def _first_step(contender: Contender, workload: str, device: str, cache: str | None = None) -> float:
    with started(contender, cache) as process:
        process.prepare(workload, None, device)
        return float(process.ask("run", 1)[0])


def _import_seconds(statement: str) -> float:
    program = f"from time import perf_counter as clock; start = clock(); {statement}; print(clock() - start)"
    command = [sys.executable, "-c", program]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(_PROCESSES))
