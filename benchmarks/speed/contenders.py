"""Who competes, and the process that each runs in."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.models import MODELS

ROOT = Path(__file__).parents[2]

# By default glibc hands large freed blocks back to the system, and the next step pays to fault them in.
KEEP_HEAP = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_TOP_PAD_": str(1 << 28),
}


class Contender(NamedTuple):
    """A framework, run in one way."""

    label: str
    framework: str
    mode: str
    keeps_heap: bool = False
    one_core: bool = False

    @property
    def is_peer(self) -> bool:
        """Whether it is one of those that we measure ourselves against."""
        return not self.framework.startswith("shapetape")


CONTENDERS = {
    "compiled": Contender("shapetape compiled", "shapetape", "compiled"),
    "eager": Contender("shapetape eager", "shapetape", "eager"),
    "torch": Contender("PyTorch default", "torch", "default"),
    "torch-tuned": Contender("PyTorch tuned", "torch", "tuned", keeps_heap=True),
    "torch-compile": Contender("torch.compile", "torch", "compiled", keeps_heap=True),
    "torch-whole": Contender("torch.compile", "torch", "whole", keeps_heap=True),
    "jax": Contender("jax.jit", "jax", "jit", keeps_heap=True),
}


class Process:
    """A contender's worker. See `worker.Worker` for the requests."""

    def __init__(self, contender: Contender, pipes: subprocess.Popen[str]) -> None:
        self.contender = contender
        self._pipes = pipes

    def ask(self, *request: Any) -> Any:
        """Send a request, and wait for its answer."""
        assert self._pipes.stdin and self._pipes.stdout
        print(json.dumps(request), file=self._pipes.stdin, flush=True)
        answer = self._pipes.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.contender.label} failed at {request}; its error is above")
        return json.loads(answer)

    def prepare(self, workload: str, batch: int | None, device: str) -> None:
        """Get ready for the first step of `workload`, at its usual batch size unless another is given."""
        self.ask("load", self.contender.framework + ("_models" if workload in MODELS else ""))
        self.ask("prepare", workload, batch, self.contender.mode, device)


@contextlib.contextmanager
def started(contender: Contender, cache: str | None = None) -> Iterator[Process]:
    """A fresh process for `contender`, which has imported nothing of it yet.

    shapetape keeps its compiled code in the folder `cache`, or else starts with an empty one.
    """
    environment = os.environ | (KEEP_HEAP if contender.keeps_heap else {})
    cores = sorted(os.sched_getaffinity(0))[: 1 if contender.one_core else None]
    with (
        tempfile.TemporaryDirectory() as empty,
        subprocess.Popen(
            [sys.executable, "-m", "benchmarks.speed.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=environment | {"SHAPETAPE_CACHE_DIR": cache or empty},
            preexec_fn=functools.partial(os.sched_setaffinity, 0, cores),
        ) as pipes,
    ):
        try:
            yield Process(contender, pipes)
        finally:
            pipes.kill()
