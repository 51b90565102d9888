"""Simplifying nested graphs: uniform operands move in, and a scan's fixed work moves out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shapetape._compiler.passes.patterns import uniform_value
from shapetape._core.primitive import Operand
from shapetape._devices import CPU
from shapetape._devices.dtypes import FLOAT32, FLOAT64
from shapetape._graph.control import primitives
from shapetape._graph.control.dependencies import chosen, downstream, recounted
from shapetape._graph.graph import Graph, Node, applied, needed_by, reapplied, subgraph
from shapetape._graph.interpreter import Evaluator
from shapetape._kernels.cpu.llvm.builder import ceil_div
from shapetape._kernels.cpu.ops.tile import widest_tile
from shapetape._kernels.cpu.target import current_target
from shapetape._kernels.sizes import decide
from shapetape._primitives import layout, products

# Views that cost nothing in the body, and that the loop would otherwise have to lay out in memory.
_FREE = (layout.reshape, layout.broadcast, layout.slice_)
# A product of so few rows reads a transposed operand in place, as it does best.
_FEW_ROWS = 4
# With more rows, or a smaller weight, copying the weight in every round costs little beside the product.
_MANY_ROWS, _LEAST_SIDE = 64, 192


def inlined(node: Node, is_native: bool) -> list[Operand] | None:
    """The node's results from its bodies' own primitives, if it should not stay one operation."""
    if node.primitive is primitives.checkpoint and not (is_native and node.params["opaque"]):
        return Evaluator(node.params["bodies"][0])(node.operands)
    if node.primitive is primitives.scan and not is_native:
        return primitives.unrolled(*node.operands, **node.params)
    return None


def tidied(node: Node, simplify: Callable[[Graph], Graph]) -> Node:
    """An equivalent of `node` with simplified bodies. The work that moves out goes to the current capture."""
    assert node.primitive is not None
    # A carry changes, and the first operand of a branch must stay where the back end looks for it.
    pinned = node.params.get("carries", int(node.primitive is primitives.cond))
    stays = [at < pinned or uniform_value(x) is None for at, x in enumerate(node.operands)]

    def with_literals(body: Graph) -> Graph:
        moved = zip(body.inputs, node.operands, stays)
        uniform = {x: _filled(x, uniform_value(given)) for x, given, stay in moved if not stay}
        return subgraph(chosen(body.inputs, stays), body.outputs, body.effects, uniform)

    bodies = [simplify(with_literals(body)) for body in node.params["bodies"]]
    operands, params = chosen(node.operands, stays), recounted(node.params, stays)
    if node.primitive is primitives.scan and params["length"] > 1:
        bodies[0], operands = _hoisted(bodies[0], operands, params["carries"] + params["scanned"])
    return applied(node.primitive, operands, {**params, "bodies": tuple(bodies)})


def _filled(like: Node, value: Any) -> Node:
    return applied(
        layout.full, (), {"shape": like.shape, "dtype": like.dtype, "value": value, "device": like.device}
    )


def _hoisted(body: Graph, operands: Sequence[Node], fixed: int) -> tuple[Graph, list[Node]]:
    """The body without the work that depends only on the inputs from `fixed` on, and its new operands."""
    body = _with_plain_weights(body, fixed)
    nodes = body.nodes()
    bundles = [node for node in nodes if node.specs]
    varying = downstream(nodes, [*body.inputs[:fixed], *body.effects, *bundles])
    movable = {x for x in downstream(nodes, body.inputs[fixed:]) - varying if x.primitive not in _FREE}
    moved = [x for x in needed_by([*body.outputs, *body.effects], movable) if x in movable]
    values = Evaluator(Graph(body.inputs[fixed:], outputs=moved))(operands[fixed:])
    return subgraph([*body.inputs[:fixed], *moved], body.outputs, body.effects), [*operands[:fixed], *values]


def _with_plain_weights(body: Graph, fixed: int) -> Graph:
    """Make laying out a product's fixed right operand work of its own, which can then be done just once."""
    nodes = body.nodes()
    varying = downstream(nodes, body.inputs[:fixed])
    new: dict[Node, Node] = {}
    for node in nodes:
        new[node] = reapplied(node, new)
        if node.primitive is products.matmul and node in varying and node.operands[1] not in varying:
            a, b = new[node].operands
            if len(b.shape) == 2 and a.shape[-2] > _FEW_ROWS:
                plain = applied(layout.permute, [b], {"axes": (1, 0)}) if node.params["transpose_b"] else b
                product = applied(products.matmul, [a, plain], {**node.params, "transpose_b": False})
                new[node] = _by_panels(product) or product
    return Graph(body.inputs, effects=[new[x] for x in body.effects], outputs=[new[x] for x in body.outputs])


def _by_panels(product: Node) -> Node | None:
    """A batch of products with narrow panels of the right operand, which the CPU's kernel need not copy."""
    a, b = product.operands
    if product.device != CPU or product.dtype not in (FLOAT32, FLOAT64) or product.params["transpose_a"]:
        return None
    (depth, columns), rows = b.shape, a.shape[0]
    if len(a.shape) > 2 or not a.dtype == b.dtype == product.dtype or not decide(_pays, rows, depth, columns):
        return None
    width = widest_tile(current_target(), product.dtype.name)
    count = ceil_div(columns, width)
    if columns % width:
        b = applied(layout.unslice, [b], {"shape": (depth, count * width), "starts": (0, 0), "steps": (1, 1)})
    panels = applied(layout.permute, [_reshaped(b, depth, count, width)], {"axes": (1, 0, 2)})
    parts = applied(products.matmul, [_reshaped(a, 1, rows, depth), panels], product.params)
    whole = _reshaped(applied(layout.permute, [parts], {"axes": (1, 0, 2)}), rows, count * width)
    return applied(layout.slice_, [whole], {"starts": (0, 0), "sizes": (rows, columns), "steps": (1, 1)})


def _pays(rows: int, depth: int, columns: int) -> bool:
    return rows <= _MANY_ROWS and min(depth, columns) >= _LEAST_SIDE


def _reshaped(x: Node, *shape: int) -> Node:
    return applied(layout.reshape, [x], {"shape": shape})
