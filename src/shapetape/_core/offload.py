"""Where eager mode hands a large operation to a native kernel."""

from __future__ import annotations

import functools
from types import ModuleType

# The least work, in the units of `Primitive.work`, that is worth a kernel. It is about 30 µs in NumPy,
# and no more than the product for which OpenBLAS would wake its threads, which then compete with ours.
LARGE: float = 1 << 17


@functools.cache
def native() -> ModuleType:
    """The module that runs large operations. A program that has none never loads it."""
    from shapetape._compiler.runtime import eager

    return eager
