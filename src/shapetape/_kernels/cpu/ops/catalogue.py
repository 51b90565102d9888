"""The CPU kernel for each kind of kernel spec, and its code."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from shapetape._kernels.cpu.code import KernelCode, emitted
from shapetape._kernels.cpu.kernel import Kernel
from shapetape._kernels.cpu.ops.attention import attention_kernel, gradients_kernel
from shapetape._kernels.cpu.ops.convolution import convolution_kernel
from shapetape._kernels.cpu.ops.correlation import correlation_kernel, correlations_kernel
from shapetape._kernels.cpu.ops.index_check import index_check_kernel
from shapetape._kernels.cpu.ops.nest import nest_kernel
from shapetape._kernels.cpu.ops.outer_sizes import OUTER_SIZES, Outer
from shapetape._kernels.cpu.ops.pooling import max_pool_kernel, unpick_kernel
from shapetape._kernels.cpu.ops.product import product_kernel
from shapetape._kernels.cpu.ops.segment_sum import index_sort_kernel, segment_sum_kernel
from shapetape._kernels.cpu.ops.sequences import running_sum_kernel, selection_kernel
from shapetape._kernels.cpu.ops.small_matrices import small_matrices_kernel
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import Size, lift
from shapetape._kernels.specs.attention import Attention, AttentionGradients
from shapetape._kernels.specs.convolution import Convolution, Correlation, Correlations
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.nest import LoopNest
from shapetape._kernels.specs.pooling import MaxPool, Unpick
from shapetape._kernels.specs.product import MatrixProduct
from shapetape._kernels.specs.segment_sum import IndexSort, SegmentSum
from shapetape._kernels.specs.sequences import RunningSum, TopK
from shapetape._kernels.specs.small_matrices import SmallMatrices
from shapetape._kernels.templates import Templates, mapped

KERNELS: dict[type, Callable[[Any, Target], Kernel]] = {
    LoopNest: nest_kernel,
    IndexCheck: index_check_kernel,
    IndexSort: index_sort_kernel,
    SegmentSum: segment_sum_kernel,
    RunningSum: running_sum_kernel,
    TopK: selection_kernel,
    MatrixProduct: product_kernel,
    Attention: attention_kernel,
    AttentionGradients: gradients_kernel,
    Convolution: convolution_kernel,
    Correlation: correlation_kernel,
    Correlations: correlations_kernel,
    MaxPool: max_pool_kernel,
    Unpick: unpick_kernel,
    SmallMatrices: small_matrices_kernel,
}

# Stands for an argument in the spec that a family shares.
_ARGUMENT = object()


class _Family:
    """The kernels of specs that differ only in their arguments. Each variant of the code is written once."""

    def __init__(self, pattern: Any, target: Target) -> None:
        self._pattern, self._target = pattern, target
        self._variants: Templates[KernelCode] = Templates(learning=False)

    def code(self, *arguments: int) -> KernelCode:
        return self._variants.get(arguments, self._write)._replace(family=self)

    def _write(self, arguments: list[int]) -> KernelCode:
        given = iter(arguments)
        spec = mapped(lambda leaf: next(given) if leaf is _ARGUMENT else leaf, self._pattern)
        return emitted(KERNELS[type(spec)](spec, self._target))


_families: weakref.WeakValueDictionary[Hashable, _Family] = weakref.WeakValueDictionary()


def code_for(spec: Hashable, target: Target) -> KernelCode:
    """The code of a spec. If the spec holds sizes, this is a size too, and is looked up at each replay."""
    arguments = []

    def take_argument(leaf: Any) -> Any:
        if type(leaf) not in (Outer, Size):
            return leaf
        arguments.append(leaf.size if type(leaf) is Outer else leaf)
        return _ARGUMENT

    marked = OUTER_SIZES[type(spec)](spec) if type(spec) in OUTER_SIZES else spec
    pattern = mapped(take_argument, marked)
    family = _families.setdefault((pattern, target), _Family(pattern, target))
    return lift(family.code, *arguments)
