"""The lowering rules, by family. Importing a module registers its rules."""

from shapetape._compiler.lower.registry import LOWERINGS
from shapetape._compiler.lower.rules import control, indexing, kernels, layout, products, small_matrices
from shapetape._compiler.lower.rules.arithmetic import elementwise

__all__ = [
    "LOWERINGS",
    "control",
    "elementwise",
    "indexing",
    "kernels",
    "layout",
    "products",
    "small_matrices",
]
