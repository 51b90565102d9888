"""The seam between a graph and what runs it.

A back end is a `Runner` that asks `plan_for` for the graph's steps and memory, and has a kernel for each
kind of kernel spec. Add it to `runner_for`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from shapetape._compiler.passes.unrolling import warn_if_unrolled
from shapetape._compiler.runtime.plans import Plans
from shapetape._devices import CPU, Array
from shapetape._graph.graph import Graph
from shapetape._graph.interpreter import Interpreter


class Runner(Protocol):
    """Replays one graph. Several threads may use it at once."""

    # Whether it writes the updates into the input arrays. If not, they follow the outputs.
    in_place: bool

    def run(self, arrays: tuple[Array, ...], prepared: bool = False) -> Sequence[Array] | None:
        """The outputs for these inputs, or None, with nothing done, if it cannot vouch for the arrays.

        With `prepared` the caller vouches for them: they fit the graph, and have been through `writable`
        if they are updated, or else `readable`.
        """

    def readable(self, array: Array) -> Array:
        """`array`, or a copy in the layout that the runner needs."""

    def writable(self, array: Array, owned: bool) -> Array:
        """Likewise for one that is updated. Unless it is `owned`, others can see it: it must not change."""

    def explain(self, arrays: tuple[Array, ...]) -> str:
        """Describe the work, timed on prepared arrays that it may change."""


def runner_for(graph: Graph, plans: Plans[Any]) -> Runner:
    """The fastest way there is to replay `graph`. `plans` are those of the function's other captures."""
    nodes = graph.nodes()
    warn_if_unrolled(nodes)
    devices = {node.device for node in (*graph.inputs, *nodes)}
    if devices <= {CPU}:
        from shapetape._compiler.runtime.cpu_runner import cpu_runner  # Loads LLVM.

        return cpu_runner(graph, plans)
    if len(devices) == 1:
        from shapetape._compiler.runtime.cuda_runner import CudaRunner

        return CudaRunner(graph, devices.pop())
    return Interpreter(graph)
