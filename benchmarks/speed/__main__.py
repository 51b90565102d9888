"""Print the speed benchmark as Markdown: every section, or those named."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed import inference, lengths, load, memory, startup, training
from benchmarks.speed.chart import chart
from benchmarks.speed.contenders import ROOT
from benchmarks.speed.models import MODELS
from benchmarks.speed.race import Settings
from benchmarks.speed.workloads import ODD, ROUND

CHART = ROOT / "docs" / "speed.svg"


def _round_sizes(settings: Settings) -> str:
    results = [training.measure(name, settings) for name in ROUND]
    if settings.device == "cpu":
        CHART.write_text(chart(results))
    return training.report(results, settings.device)


def _odd_sizes(settings: Settings) -> str:
    return training.report([training.measure(name, settings) for name in ODD], settings.device)


def _models(settings: Settings) -> str:
    return training.report_models([training.measure(name, settings) for name in MODELS])


SECTIONS: dict[str, tuple[str, Callable[[Settings], str]]] = {
    "training": ("Training steps", _round_sizes),
    "odd": ("Odd sizes", _odd_sizes),
    "models": ("Other kinds of model", _models),
    "lengths": ("Changing lengths", lengths.report),
    "startup": ("Starting up", startup.report),
    "memory": ("Peak memory", memory.report_peaks),
    "endurance": ("Memory over a long run", memory.report_growth),
    "batch": ("Ten times the batch", load.report_batches),
    "busy": ("A busy machine", load.report_busy_core),
    "inference": ("Inference", inference.report),
}


def _machine(device: str) -> str:
    if device != "cpu":
        import torch

        return f"{torch.cuda.get_device_name(device)}; torch {torch.__version__}."
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [
        f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "llvmlite", "torch", "jax")
    ]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}; "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def main() -> None:
    """Run the sections that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=Settings().rounds, help="turns of each contender")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section named {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}")
    print(_machine(options.device))
    for name in options.sections or SECTIONS:
        title, report = SECTIONS[name]
        print(f"\n### {title}\n\n{report(Settings(options.device, options.rounds))}", flush=True)


if __name__ == "__main__":
    main()
