"""How long checking holds up a notebook cell, over a long session: `python -m benchmarks.notebook_cells`."""

import contextlib
import io
import statistics
import time
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

CELLS = 40
SETUP = """
from typing import Literal as L, TypeVar
import shapetape as st
from shapetape import Tensor2D, nn
B = TypeVar("B", bound=int)
x = st.zeros(4, 8)
"""
CELL = """
class Net{n}(nn.Module):
    def __init__(self) -> None:
        self.up, self.down = nn.Linear(8, {n} + 1), nn.Linear({n} + 1, 8)

    def forward(self, x: Tensor2D[B, L[8]]) -> Tensor2D[B, L[8]]:
        return self.down(self.up(x).relu())

x = Net{n}()(x).reshape(2, 16).softmax(axis=1).reshape(4, 8)
"""


def main() -> None:
    """Times whole cells, checking and running; each defines a model and uses the last one's result."""
    shell: Any = InteractiveShell()  # type: ignore[no-untyped-call]

    def timed(cell: str) -> float:
        start = time.perf_counter()
        shell.run_cell(cell).raise_error()
        return time.perf_counter() - start

    first = timed("%load_ext shapetape") + timed(SETUP)
    times = [timed(CELL.format(n=n)) for n in range(CELLS)]
    with contextlib.redirect_stdout(io.StringIO()):
        rejection = shell.run_cell("x + st.zeros(4, 9)").error_before_exec
    if rejection is None:
        raise SystemExit("the last cell's shape error was not caught, so nothing was being checked")
    print("| Cells | Median, s | Slowest, s |\n|---|---|---|")
    print(f"| Loading, and the first | {first:.1f} | |")
    for label, part in (("2 to 21", times[:20]), (f"{CELLS - 18} to {CELLS + 1}", times[-20:])):
        print(f"| {label} | {statistics.median(part):.3f} | {max(part):.3f} |")


if __name__ == "__main__":
    main()
