"""Rewriting a graph in the primitives that have an ONNX form."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from shapetape._core.context import Capture, tracing
from shapetape._core.primitive import NUMBERS, Operand, Primitive, Spec
from shapetape._core.user_code import Place
from shapetape._devices import CPU, transfer
from shapetape._devices.dtypes import FLOAT32, INT64
from shapetape._export.errors import refusal
from shapetape._export.loops import IN_LOOPS
from shapetape._export.onnx import networks
from shapetape._export.onnx.rules import has_rule
from shapetape._graph.graph import Graph, Node, applied, constant, needed_by
from shapetape._kernels.specs.windows import Slide
from shapetape._primitives import arithmetic, indexing, layout, pooling, reductions

# The operation that the user called to make each node, and the line of that call.
Origins: TypeAlias = dict[Node, tuple[str, Place | None]]


def _nearest(x: Operand, sizes: Sequence[int], steps: Sequence[float], exact: bool) -> Operand:
    """The positions are computed as `interpolate` does. ONNX's own rounds them differently."""
    for axis, (size, step) in enumerate(zip(sizes, steps), 2):
        centres = arithmetic.add(layout.iota(size=size, dtype=FLOAT32, device=CPU), 0.5 * exact)
        positions = arithmetic.cast(arithmetic.mul(centres, step), dtype=INT64)
        x = indexing.gather(x, arithmetic.minimum(positions, x.shape[axis] - 1), axis=axis)
    return x


nearest = Primitive(
    "nearest",
    kernel=lambda xp, x, **params: _nearest(x, **params),
    infer=lambda x, sizes, **_: Spec((*x.shape[:2], *sizes), x.dtype),
    expand=_nearest,
)

# For each name that `contents.composite` is given: what records it whole, and when.
COMPOSITES: dict[str, tuple[Primitive, Callable[..., bool]]] = {
    "nearest": (nearest, lambda x, **_: True),
    "resize": (networks.resize, lambda x, **_: x.dtype == FLOAT32),
    "rms_norm": (networks.rms_norm, lambda x, **_: x.dtype == FLOAT32),
}


def decomposed(graph: Graph, origins: Origins, known: Mapping[Node, Node]) -> tuple[Graph, Origins]:
    """An equal graph on the host, and its origins. `known` replaces some nodes."""
    builder = _Builder(origins)
    with tracing(cast(Capture, builder), ()):
        return builder.graph(graph, known), builder.origins


class _Builder:
    """A capture whose symbols are bare nodes. Expansions call primitives, and so come back to `apply`."""

    def __init__(self, origins: Origins) -> None:
        self._old_origins = origins
        self.origins: Origins = {}
        self._origin: tuple[str, Place | None] = ("a constant", None)

    def graph(self, old: Graph, known: Mapping[Node, Node]) -> Graph:
        inputs = [Node(node.shape, node.dtype, CPU) for node in old.inputs]
        new, around = {**known, **dict(zip(old.inputs, inputs))}, self._origin
        for node in needed_by(old.outputs, new):
            self._origin = self._old_origins.get(node, around)
            if node.primitive is not None:
                operands = [new[x] if type(x) is Node else x for x in node.operands]
                new[node] = self.apply(node.primitive, operands, node.params)
            elif node not in new:
                new[node] = self._constant(node.array)
        self._origin = around
        return Graph(inputs, outputs=[new[node] for node in old.outputs])

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Any:
        operands = [x if type(x) in (Node, *NUMBERS) else self._constant(x) for x in operands]
        params = {**params, "device": CPU} if "device" in params else dict(params)
        if "bodies" in params:
            params["bodies"] = tuple(self.graph(body, {}) for body in params["bodies"])
        if primitive is layout.move:
            return operands[0]
        if primitive is pooling.max_pool and all(map(_covers_all, params["windows"])):
            return reductions.reduce_max(*operands, axes=(2, 3), keepdims=True)
        node = applied(primitive, operands, params)
        if has_rule(node):
            self.origins[node] = self._origin
            return node
        expand = IN_LOOPS.get(primitive, primitive.expand)
        if expand is None:
            operation, place = self._origin
            part = "" if primitive.name == operation else f": it needs {primitive.name}"
            raise refusal(operation, place, f"has no form in ONNX{part}")
        return expand(*operands, **params)

    def _constant(self, array: Any) -> Node:
        node = constant(transfer(np.asarray(array) if isinstance(array, np.generic) else array, CPU))
        self.origins[node] = self._origin
        return node


def _covers_all(slide: Slide) -> bool:
    """Global pooling. Its window varies with the image, which that of ONNX's MaxPool cannot."""
    return (slide.taps, slide.windows, slide.dilation, slide.before) == (slide.extent, 1, 1, 0)
