"""The GPU kernel that checks indices."""

from __future__ import annotations

import numpy as np

from shapetape._kernels.cuda.code import THREADS, Code, Scratch, Stage
from shapetape._kernels.cuda.rows import EXCHANGE, block_reduce
from shapetape._kernels.specs.index_check import IndexCheck

_INT64 = np.dtype(np.int64)


def index_check_stages(check: IndexCheck, _: Scratch) -> list[Stage]:
    """One block, as indices are few beside the data that they select."""
    code = Code()
    first = code.load(check.indices, code.unravel("0", (1,)))
    code.add(EXCHANGE, "const int lane = thread;", f"i64 lowest = {first}, highest = lowest;")
    with code.block(f"for (Index at = thread; at < {check.count}; at += {THREADS})"):
        index = code.define("i64", code.load(check.indices, code.unravel("at", (check.count,))))
        code.add(f"lowest = smaller(lowest, {index});", f"highest = larger(highest, {index});")
    block_reduce(code, "min", _INT64, "lowest", THREADS, 1)
    block_reduce(code, "max", _INT64, "highest", THREADS, 1)
    with code.block(f"if (thread == 0 && (highest >= {check.size} || lowest < {check.lowest}))"):
        code.add("table[0] = step + 1;", f"table[1] = highest >= {check.size} ? highest : lowest;")
    return [code.stage(1)]
