"""What the mypy plugin costs, on a convolutional network and a transformer block.

Run `python -m benchmarks.type_checking`. It takes about a minute.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAMS = [
    Path(__file__).parents[1] / "typecheck" / "accepted" / name
    for name in ("convolutional.py", "attention.py")
]
ROUNDS = 5

_PLAIN = "[mypy]\nstrict = True\nallow_redefinition = True\n"
_SETTINGS = {"without": _PLAIN, "with": _PLAIN + "plugins = shapetape.mypy_plugin\n"}
_QUIET_LIBRARY = "[mypy-shapetape.*]\nfollow_imports = silent\nfollow_imports_for_stubs = True\n"

# An installed package has its bytecode, and is not compiled again for each run.
_AS_INSTALLED = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def run(folder: Path, *command: str) -> tuple[float, float]:
    """The elapsed and the processor seconds of a command that must find no error."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=_AS_INSTALLED, check=True, stdout=subprocess.DEVNULL
    )
    elapsed, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def edit(folder: Path, number: int) -> None:
    """Change the body of every function, and the length of each file, so that all is checked again."""
    for program in PROGRAMS:
        text = program.read_text(encoding="utf-8").replace(
            "        return ", f"        {10**number}\n        return "
        )
        (folder / program.name).write_text(text, encoding="utf-8")


def daemon_seconds(folder: Path) -> float:
    """The median time from an edit to the daemon's answer."""
    run(folder, "mypy.dmypy", "run", "--timeout", "60", "--", ".")
    try:
        times = []
        for number in range(ROUNDS):
            edit(folder, number)
            times.append(run(folder, "mypy.dmypy", "check", ".")[0])
    finally:
        run(folder, "mypy.dmypy", "stop")
    return statistics.median(times)


def main() -> None:
    """Print the table."""
    with tempfile.TemporaryDirectory() as temporary:
        folders = {name: Path(temporary) / name for name in _SETTINGS}
        for name, folder in folders.items():
            folder.mkdir()
            (folder / "mypy.ini").write_text(_SETTINGS[name] + _QUIET_LIBRARY, encoding="utf-8")
            for program in PROGRAMS:
                shutil.copy(program, folder)
        cold = {name: run(folder, "mypy", ".")[1] for name, folder in folders.items()}
        warm: dict[str, list[float]] = {name: [] for name in folders}
        for number in range(ROUNDS):
            for name, folder in folders.items():
                edit(folder, number)
                warm[name].append(run(folder, "mypy", ".")[1])
        rows = {
            "mypy, empty cache (processor time)": cold,
            "mypy, after an edit (processor time)": {name: statistics.median(t) for name, t in warm.items()},
            "dmypy, after an edit (elapsed)": {
                name: daemon_seconds(folder) for name, folder in folders.items()
            },
        }
    print("| Check | Without the plugin (s) | With it (s) | Ratio |\n|---|---|---|---|")
    for title, seconds in rows.items():
        without, with_it = seconds["without"], seconds["with"]
        print(f"| {title} | {without:.2f} | {with_it:.2f} | {with_it / without:.2f} |")


if __name__ == "__main__":
    main()
