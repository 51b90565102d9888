"""The time of a training step, for every contender."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.speed import markdown
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.floor import rates
from benchmarks.speed.models import MODELS
from benchmarks.speed.race import Entry, Settings, check_losses, lined_up, timed
from benchmarks.speed.workloads import WORKLOADS

LABELS = list(dict.fromkeys(contender.label for contender in CONTENDERS.values()))

# With fewer operations than this, a second thread may cost a peer more than it gives.
_SMALL = 1e7


class Result(NamedTuple):
    """Seconds per step by label, each the best of that label's variants, and the loss that all reached."""

    workload: str
    seconds: dict[str, float]
    loss: float

    @property
    def compiled_lead(self) -> float:
        """How many times as fast as the fastest peer the compiled step is."""
        fastest = min(self.seconds.get(x.label, math.inf) for x in CONTENDERS.values() if x.is_peer)
        return fastest / self.seconds[CONTENDERS["compiled"].label]

    @property
    def eager_lead(self) -> float:
        """How many times as fast as default PyTorch the eager step is."""
        return self.seconds[CONTENDERS["torch"].label] / self.seconds[CONTENDERS["eager"].label]


def measure(name: str, settings: Settings) -> Result:
    """Race every contender at one workload."""
    # On a GPU, JAX would need a build of its own, and takes most of the memory.
    contenders = [x for x in CONTENDERS.values() if settings.device == "cpu" or x.framework != "jax"]
    if name in MODELS:
        # Most of them cannot be one graph: they have fused layers, sparse gradients or running statistics.
        contenders.remove(CONTENDERS["torch-whole"])
    elif settings.device == "cpu" and 0 < WORKLOADS[name].operations() < _SMALL:
        contenders += [x._replace(one_core=True) for x in contenders if x.keeps_heap]
    with lined_up([Entry(contender, name) for contender in contenders], settings.device) as losses:
        loss = check_losses(name, losses)
        times = timed(list(losses), settings)
    best = dict.fromkeys((x.label for x in contenders), math.inf)
    for contender, seconds in zip(contenders, times):
        best[contender.label] = min(best[contender.label], seconds)
    return Result(name, best, loss)


def report(results: Sequence[Result], device: str) -> str:
    """The times, and then how they compare."""
    machine = rates(device)
    headings = ("Compiled, over the fastest peer", "Compiled, over PyTorch default")
    more = ("Eager, over PyTorch default", "Floor, ms", "Compiled time, over the floor")
    return "\n\n".join(
        [
            _times(results),
            markdown.table(("Speed", *headings, *more), _leads(results, device)),
            f"The floor is {machine.operations / 1e9:.0f} GFLOP/s for the products, "
            f"and {machine.traffic / 1e9:.0f} GB/s for the chain.",
        ]
    )


def report_models(results: Sequence[Result]) -> str:
    """The times, and then how they compare: for each model, on average and at worst."""
    leads = {x.workload: [x.compiled_lead, x.eager_lead] for x in results}
    columns = list(zip(*leads.values()))
    leads["Geometric mean"] = list(map(statistics.geometric_mean, columns))
    leads["Worst case"] = list(map(min, columns))
    headings = ("Speed", "Compiled, over the fastest peer", "Eager, over PyTorch default")
    rows = [(name, *map(markdown.ratio, own)) for name, own in leads.items()]
    return f"{_times(results)}\n\n{markdown.table(headings, rows)}"


def _times(results: Sequence[Result]) -> str:
    rows = [(x.workload, *map(markdown.milliseconds, x.seconds.values()), f"{x.loss:.4f}") for x in results]
    return markdown.table(("ms per step", *results[0].seconds, "Loss at step 10"), rows)


def _leads(results: Sequence[Result], device: str) -> Iterable[Sequence[str]]:
    for x in results:
        floor = rates(device).floor(WORKLOADS[x.workload])
        ours, default = (x.seconds[CONTENDERS[name].label] for name in ("compiled", "torch"))
        leads = map(markdown.ratio, (x.compiled_lead, default / ours, x.eager_lead))
        yield x.workload, *leads, markdown.milliseconds(floor), markdown.ratio(ours / floor)
