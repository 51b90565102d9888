"""The CPU kernel that checks indices."""

from __future__ import annotations

from collections.abc import Sequence

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.specs.index_check import IndexCheck


def index_check_kernel(check: IndexCheck, target: Target) -> Kernel:
    """One task, as indices are few beside the data that they select."""

    def emit(b: Builder, _: Register, pointers: Sequence[Pointer]) -> None:
        lanes, stride = target.lanes("int64"), check.indices.strides[0]
        first = b.index(pointers[0].load()).splat(lanes)
        lowest, highest = b.variable(first), b.variable(first)
        for position, mask in b.chunks(0, b.index(check.count), lanes):
            indices = b.index((pointers[0] + position * stride).load(lanes, mask, stride))
            if mask is not None:
                indices = b.select(mask, indices, first)
            lowest.value, highest.value = b.minimum(lowest.value, indices), b.maximum(highest.value, indices)
        high, low = b.reduce(highest.value, b.maximum), b.reduce(lowest.value, b.minimum)
        b.fail_if(high >= check.size, high)
        b.fail_if(low < check.lowest, low)

    return Kernel(target, (check.indices.dtype.name,), (Stage(1, emit),))
