"""One workload and a few contenders, for a quick look while tuning."""

from __future__ import annotations

import argparse

from benchmarks.speed import markdown
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.models import MODELS
from benchmarks.speed.race import Entry, Settings, check_losses, lined_up, timed
from benchmarks.speed.workloads import WORKLOADS


def main() -> None:
    """Print each contender's time per step."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.one", description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS | MODELS)
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--batch", type=int, help="another batch size")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--explain", action="store_true", help="list the compiled step's kernels")
    options = parser.parse_args()
    entries = [Entry(CONTENDERS[name], options.workload, options.batch) for name in options.contenders]
    with lined_up(entries, options.device) as losses:
        times = timed(list(losses), Settings(options.device, options.rounds))
        rows = [
            (name, markdown.milliseconds(seconds), f"{own.first:.6f}", f"{own.last:.6f}")
            for name, seconds, own in zip(options.contenders, times, losses.values())
        ]
        print(markdown.table((options.workload, "ms per step", "First loss", "Tenth loss"), rows))
        for process in losses if options.explain else ():
            print(process.ask("explain"))
        check_losses(options.workload, losses)


if __name__ == "__main__":
    main()
