"""All the rules. Importing their modules registers them."""

from __future__ import annotations

from shapetape._export.onnx import arrays, control, networks  # noqa: F401
from shapetape._export.onnx.registry import RULES
from shapetape._graph.graph import Node


def has_rule(node: Node) -> bool:
    """Whether the node's primitive can be written as it is."""
    assert node.primitive is not None
    if node.primitive in RULES:
        return RULES[node.primitive].applies(*node.operands, **node.params)
    return node.primitive.fused is not None
