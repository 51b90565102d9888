"""The CPU kernel for each kind of kernel spec."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shapetape._kernels.cpu.kernel import Kernel
from shapetape._kernels.cpu.ops.attention import attention_kernel, gradients_kernel
from shapetape._kernels.cpu.ops.convolution import convolution_kernel
from shapetape._kernels.cpu.ops.correlation import correlation_kernel
from shapetape._kernels.cpu.ops.index_check import index_check_kernel
from shapetape._kernels.cpu.ops.nest import nest_kernel
from shapetape._kernels.cpu.ops.pooling import max_pool_kernel, unpick_kernel
from shapetape._kernels.cpu.ops.product import product_kernel
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.specs.attention import Attention, AttentionGradients
from shapetape._kernels.specs.convolution import Convolution, Correlation
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.nest import LoopNest
from shapetape._kernels.specs.pooling import MaxPool, Unpick
from shapetape._kernels.specs.product import MatrixProduct

KERNELS: dict[type, Callable[[Any, Target], Kernel]] = {
    LoopNest: nest_kernel,
    IndexCheck: index_check_kernel,
    MatrixProduct: product_kernel,
    Attention: attention_kernel,
    AttentionGradients: gradients_kernel,
    Convolution: convolution_kernel,
    Correlation: correlation_kernel,
    MaxPool: max_pool_kernel,
    Unpick: unpick_kernel,
}
