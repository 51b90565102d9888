"""One contender's process. It answers requests, a line of JSON each, until its input ends."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.speed.models import MODELS
from benchmarks.speed.networks import NETWORKS
from benchmarks.speed.workloads import CHANGING, WORKLOADS, Step

# A sample spans at least this long, so that reading the clock costs nothing.
_SAMPLE_SECONDS = 1e-3


class Worker:
    """Its methods are the requests."""

    step: Step

    def load(self, framework: str) -> None:
        """Import a framework and its form of the workloads."""
        self.framework = importlib.import_module(f"benchmarks.speed.with_{framework}")

    def prepare(self, name: str, batch: int | None, mode: str, device: str) -> None:
        """Make the model and the data, without running anything."""
        workload = (WORKLOADS | CHANGING | MODELS | NETWORKS)[name]
        workload = dataclasses.replace(workload, batch=batch or workload.batch)
        self.step = self.framework.prepare(workload, mode, device)

    def run(self, steps: int) -> tuple[float, float]:
        """The seconds that these steps took, and the loss of the last."""
        start = time.perf_counter()
        for _ in range(steps - 1):
            self.step.run()
        result = self.step.run()
        return time.perf_counter() - start, self.step.loss(result)

    def sample(self, seconds: float) -> list[float]:
        """Seconds per step, measured again and again for about this long."""
        run, clock = self.step.run, time.perf_counter
        # The first steps also bring the data back into the caches, and wake the threads.
        start, repeats = clock(), 0
        while clock() < start + _SAMPLE_SECONDS:
            run()
            repeats += 1
        samples: list[float] = []
        while not samples or clock() < start + seconds:
            before = clock()
            for _ in range(repeats):
                run()
            samples.append((clock() - before) / repeats)
        return samples

    def memory(self) -> tuple[int, int]:
        """The resident bytes of the process: now, and at their peak."""
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        now, peak = (1024 * int(status[field].split()[0]) for field in ("VmRSS", "VmHWM"))
        return now, peak

    def explain(self) -> str:
        """What the contender can tell of its kernels."""
        return self.step.explain()


def serve() -> None:
    """Answer on the original standard output, and send whatever a framework prints to standard error."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = Worker()
    for line in sys.stdin:
        request: list[Any] = json.loads(line)
        print(json.dumps(getattr(worker, request[0])(*request[1:])), file=answers, flush=True)


if __name__ == "__main__":
    serve()
