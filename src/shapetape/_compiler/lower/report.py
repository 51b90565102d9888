"""The text of `explain()`."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Sequence

from shapetape._compiler.lower.operations import Nested, Plan, Step

_LABEL_WIDTH = 100


def report(plan: Plan, seconds: Sequence[float], workspace_bytes: int) -> str:
    """A summary, and a line for each kernel. A time of NaN is one that could not be taken."""
    total = sum(time for time in seconds if not math.isnan(time))
    constant_bytes = sum(array.nbytes for array in plan.constants)
    lines = [
        f"{len(plan.steps)} kernel{'s' * (len(plan.steps) != 1)}, {total * 1e6:,.1f} µs",
        f"  memory: {_size(plan.arena_bytes)} between kernels, {_size(workspace_bytes)} within them, "
        f"{_size(constant_bytes)} of constants",
    ]
    for step, time in zip(plan.steps, seconds):
        timing = "not timed" if math.isnan(time) else f"{time * 1e6:,.1f} µs {time / (total or 1):4.0%}"
        lines.append(f"  {timing:>18}  {textwrap.shorten(step.label, _LABEL_WIDTH, placeholder=' …')}")
        lines += _inside(step, 1)
    return "\n".join(lines)


def _inside(step: Step, depth: int) -> Iterator[str]:
    """A line for each kernel of a loop or a branch."""
    for inner in (x for body in step.spec.bodies for x in body) if isinstance(step.spec, Nested) else ():
        yield f"  {'':>18}  {'  ' * depth}{textwrap.shorten(inner.label, _LABEL_WIDTH, placeholder=' …')}"
        yield from _inside(inner, depth + 1)


def _size(count: int) -> str:
    return f"{count / 1024:,.1f} KiB" if count < 1 << 20 else f"{count / (1 << 20):,.1f} MiB"
