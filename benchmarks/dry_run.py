"""A dry run of a training step of a 7-billion-parameter Llama: `python -m benchmarks.dry_run`.

Each round is the whole command in a fresh process, from starting Python to the report.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

SCRIPT = Path(__file__).with_name("llama_7b.py")


def main() -> None:
    """Print the slowest round, the highest peak, and the command's own report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print("| Steps in the script | Seconds | Peak MB |", "|---|---|---|", sep="\n")
    for steps in (1, 100_000):
        command = [sys.executable, "-m", "shapetape", "dry-run", str(SCRIPT), "--steps", str(steps)]
        seconds = []
        for _ in range(options.rounds):
            start = time.perf_counter()
            report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            seconds.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        print(f"| {steps:,} | {max(seconds):.1f} | {peak / 1e6:.0f} |")
    print("", report, sep="\n")


if __name__ == "__main__":
    main()
