"""A batched matrix product with an epilogue, described apart from any back end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shapetape._kernels.specs.access import Access, Epilogue


@dataclass(frozen=True, slots=True)
class MatrixProduct:
    """`epilogue(left @ right)` for each position of `batch`. No size is zero.

    The strides of `left` follow the axes `(*batch, rows, depth)`, those of `right` follow
    `(*batch, depth, columns)`, and the epilogue's follow `(*batch, rows, columns)`. The operands may
    have any strides. They are both float64, or each is float32 or, on the CPU, half precision. No store
    overlaps them.
    """

    batch: tuple[int, ...]
    rows: int
    columns: int
    depth: int
    left: Access
    right: Access
    epilogue: Epilogue

    @property
    def dtype(self) -> np.dtype:
        """That of the sums."""
        return np.promote_types(self.left.dtype, np.float32)
