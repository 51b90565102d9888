"""The GPU kernel for each kind of kernel spec, and a module of several."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from shapetape._kernels.cuda.code import THREADS, Scratch, Stage
from shapetape._kernels.cuda.index_check import index_check_stages
from shapetape._kernels.cuda.nest import nest_stages
from shapetape._kernels.cuda.pooling import max_pool_stages, unpick_stages
from shapetape._kernels.cuda.prelude import PRELUDE
from shapetape._kernels.cuda.products import convolution_stages, correlation_stages, product_stages
from shapetape._kernels.specs.convolution import Convolution, Correlation
from shapetape._kernels.specs.index_check import IndexCheck
from shapetape._kernels.specs.nest import LoopNest
from shapetape._kernels.specs.pooling import MaxPool, Unpick
from shapetape._kernels.specs.product import MatrixProduct

# Attention is missing on purpose: it runs as its expansion, in products and nests.
KERNELS: dict[type, Callable[[Any, Scratch], list[Stage]]] = {
    LoopNest: nest_stages,
    IndexCheck: index_check_stages,
    MatrixProduct: product_stages,
    Convolution: convolution_stages,
    Correlation: correlation_stages,
    MaxPool: max_pool_stages,
    Unpick: unpick_stages,
}


def module_source(stages: Iterable[Stage]) -> tuple[str, dict[str, str]]:
    """The source of a module, and the name in it of each stage's function."""
    functions = dict.fromkeys(stage.function for stage in stages)
    names = {function: f"kernel{number}" for number, function in enumerate(functions)}
    head = f'extern "C" __global__ void __launch_bounds__({THREADS})'
    return "\n".join([PRELUDE, *(f"{head} {name}{function}\n" for function, name in names.items())]), names
