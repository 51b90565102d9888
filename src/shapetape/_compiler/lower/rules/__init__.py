"""The lowering rules, by family. Importing a module registers its rules."""

from shapetape._compiler.lower.registry import LOWERINGS
from shapetape._compiler.lower.rules import indexing, kernels, layout, products
from shapetape._compiler.lower.rules.arithmetic import elementwise

__all__ = ["LOWERINGS", "elementwise", "indexing", "kernels", "layout", "products"]
