"""Choosing between NumPy and native kernels in eager mode, whatever the size of the operands."""

import contextlib
import math
from unittest import mock

from shapetape._core import offload


def numpy_only():
    """A block in which nothing is compiled, so that eager results are an independent reference."""
    return mock.patch.object(offload, "LARGE", math.inf)


@contextlib.contextmanager
def fresh_kernels(least_work=offload.LARGE):
    """A block with an empty cache of kernels, which it gives, and with this threshold."""
    from shapetape._compiler.runtime import eager  # Loads LLVM, which the tests of a GPU do without.

    with (
        mock.patch.object(offload, "LARGE", least_work),
        mock.patch.object(eager, "cache", eager.KernelCache()),
    ):
        yield eager.cache
