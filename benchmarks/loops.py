"""Loops beside `jax.lax.scan`, and what checkpoints save: `python -m benchmarks.loops`.

Each measurement has a fresh process, and an empty cache of compiled code. The time to compile is that of the
first call less that of a later one, and so includes loading the compiler. The two libraries get the same data
and the same formulas, and their results are compared. JAX has the allocator's settings that suit it.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.speed import markdown
from benchmarks.speed.contenders import KEEP_HEAP

STATES, OBSERVED = 4, 2
BATCH, DIMENSIONS, HIDDEN = 32, 8, 64
BLOCKS, TOKENS, WIDTH = 16, 8192, 128
_TIMED_SECONDS = 0.5


def _library(name: str) -> Any:
    """The few functions whose spelling differs."""
    if name == "shapetape":
        import shapetape as st

        return SimpleNamespace(
            array=st.tensor,
            scan=st.scan,
            solve=st.solve,
            slogdet=st.linalg.slogdet,
            tanh=lambda x: x.tanh(),
            compiled=lambda loss: st.compile(st.value_and_grad(loss)),
            wait=lambda result: result,
        )
    import jax

    jax.numpy.zeros(1).block_until_ready()  # Starting the back end is no part of compiling.
    return SimpleNamespace(
        array=jax.numpy.asarray,
        scan=jax.lax.scan,
        solve=jax.numpy.linalg.solve,
        slogdet=jax.numpy.linalg.slogdet,
        tanh=jax.numpy.tanh,
        compiled=lambda loss: jax.jit(jax.value_and_grad(loss)),
        wait=jax.block_until_ready,
    )


Problem = tuple[Callable[..., Any], list[np.ndarray], list[np.ndarray]]


def kalman(lib: Any, steps: int) -> Problem:
    """The negative log-likelihood of a series under a linear model, by its dynamics and both its noises."""

    def loss(weights: Any, series: Any, reading: Any, mean: Any, covariance: Any) -> Any:
        dynamics, process_noise, reading_noise = weights

        def step(state: Any, observed: Any) -> Any:
            mean = dynamics @ state[0]
            covariance = dynamics @ state[1] @ dynamics.transpose() + process_noise
            surprise = observed - reading @ mean
            spread = reading @ covariance @ reading.transpose() + reading_noise
            gain = lib.solve(spread, reading @ covariance).transpose()
            misfit = (surprise * lib.solve(spread, surprise)).sum() + lib.slogdet(spread)[1]
            return (mean + gain @ surprise, covariance - gain @ spread @ gain.transpose()), misfit / 2

        return lib.scan(step, (mean, covariance), series)[1].mean()

    rng = np.random.default_rng(0)
    dynamics = 0.8 * np.eye(STATES) + 0.05 * rng.standard_normal((STATES, STATES))
    data = [
        rng.standard_normal((steps, OBSERVED)),
        np.eye(OBSERVED, STATES),
        np.zeros(STATES),
        np.eye(STATES),
    ]
    return loss, [dynamics, 0.1 * np.eye(STATES), np.eye(OBSERVED)], data


def neural_ode(lib: Any, steps: int) -> Problem:
    """The error at the end of a fourth-order Runge-Kutta solution, by the weights of its field."""

    def loss(weights: Any, start: Any, goal: Any) -> Any:
        inner, inner_bias, outer, outer_bias = weights

        def field(y: Any) -> Any:
            return lib.tanh(y @ inner + inner_bias) @ outer + outer_bias

        def step(y: Any, _: None) -> Any:
            k1 = field(y)
            k2 = field(y + k1 * (0.5 / steps))
            k3 = field(y + k2 * (0.5 / steps))
            k4 = field(y + k3 * (1 / steps))
            return y + (k1 + 2 * (k2 + k3) + k4) * (1 / (6 * steps)), None

        return ((lib.scan(step, start, None, steps)[0] - goal) ** 2).mean()

    rng = np.random.default_rng(0)
    shapes = [(DIMENSIONS, HIDDEN), (HIDDEN,), (HIDDEN, DIMENSIONS), (DIMENSIONS,)]
    weights = [rng.standard_normal(shape) / shape[0] ** 0.5 for shape in shapes]
    return loss, weights, list(rng.standard_normal((2, BATCH, DIMENSIONS)))


PROBLEMS = {"Kalman filter": (kalman, 2000), "Neural ODE": (neural_ode, 1000)}


class Timing(NamedTuple):
    """Seconds, and the loss followed by all the gradients."""

    compiling: float
    running: float
    results: np.ndarray


def time_gradient(library: str, problem: str, steps: int) -> Timing:
    """The first call, and the median of later ones."""
    lib = _library(library)
    loss, *arrays = PROBLEMS[problem][0](lib, steps)
    weights, data = ([lib.array(x.astype(np.float32)) for x in own] for own in arrays)
    compiled = lib.compiled(loss)
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < _TIMED_SECONDS:
        start = time.perf_counter()
        value, gradients = lib.wait(compiled(weights, *data))
        times.append(time.perf_counter() - start)
    running = float(np.median(times[1:]))
    return Timing(times[0] - running, running, np.concatenate([np.ravel(x) for x in (value, *gradients)]))


def train_blocks(checkpointed: bool) -> tuple[int, int, float]:
    """The process's peak bytes before the first step and after the last, and the seconds of that step."""
    import shapetape as st
    from shapetape import nn, optim

    class Block(nn.Module):
        def __init__(self) -> None:
            self.layers: Any = nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            )

        def forward(self, x: Any) -> Any:
            return x + self.layers(x)

    blocks = [Block() for _ in range(BLOCKS)]
    model: Any = nn.Sequential(*map(st.checkpoint, blocks) if checkpointed else blocks)
    optimizer = optim.Adam(model)

    @st.compile
    def step(x: Any) -> None:
        optimizer.step(model(x.trace()).square().mean().backward(wrt=model))

    x, before = st.randn(np.random.default_rng(0), TOKENS, WIDTH), _peak_bytes()
    for _ in range(3):
        start = time.perf_counter()
        step(x)
    return before, _peak_bytes(), time.perf_counter() - start


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _in_a_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as empty:
        tuning = KEEP_HEAP if "jax" in arguments else {}
        with (
            mock.patch.dict(os.environ, tuning, SHAPETAPE_CACHE_DIR=empty),
            multiprocessing.get_context("spawn").Pool(1) as fresh,
        ):
            return fresh.apply(function, arguments)


def report_loops(rounds: int) -> str:
    """The best times of each library, at each problem's own length and at a tenth of it."""
    rows = []
    for problem, (_, length) in PROBLEMS.items():
        for steps in (length // 10, length):
            pairs = [
                [
                    _in_a_fresh_process(time_gradient, library, problem, steps)
                    for library in ("shapetape", "jax")
                ]
                for _ in range(rounds)
            ]
            np.testing.assert_allclose(pairs[0][0].results, pairs[0][1].results, rtol=1e-2, atol=1e-4)
            compiling, running = ([min(x[field] for x in own) for own in zip(*pairs)] for field in (0, 1))
            cells = [f"{x:.2f}" for x in (*compiling, compiling[0] / compiling[1])]
            cells += [f"{x:.2f}" for x in (running[0] * 1e3, running[1] * 1e3, running[0] / running[1])]
            rows.append((f"{problem}, {steps:,} steps", *cells))
    header = ("Gradient", "Compile, s", "JAX", "Ratio", "Run, ms", "JAX", "Ratio")
    return markdown.table(header, rows)


def report_checkpoints() -> str:
    """The peak memory of a compiled training step, with and without a checkpoint on each block."""
    runs = [_in_a_fresh_process(train_blocks, checkpointed) for checkpointed in (False, True)]
    rows = [
        (
            label,
            f"{peak / 1e6:.0f}",
            f"{peak / runs[0][1]:.2f}",
            f"{(peak - before) / 1e6:.0f}",
            f"{seconds:.2f}",
        )
        for label, (before, peak, seconds) in zip(("Plain", "Checkpointed"), runs)
    ]
    return markdown.table((f"{BLOCKS} blocks", "Peak MB", "Ratio", "Of which the steps", "Step, s"), rows)


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    print(report_loops(parser.parse_args().rounds), report_checkpoints(), sep="\n\n")


if __name__ == "__main__":
    main()
