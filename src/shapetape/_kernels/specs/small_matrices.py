"""Solving and factorising a batch of small matrices, described apart from any back end."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from shapetape._kernels.specs.access import Access

# For larger matrices, LAPACK's blocked code wins back the cost of returning to Python.
LARGEST = 32


class Defect(IntEnum):
    """The code of a fault. Its detail is the matrix's place in the flattened batch."""

    SINGULAR = 1
    NOT_FINITE = 2
    NOT_SYMMETRIC = 3
    NOT_POSITIVE = 4


@dataclass(frozen=True, slots=True)
class SmallMatrices:
    """One routine on each `size` by `size` matrix of `batch`, worked in float64.

    | `routine` | `accesses` |
    |---|---|
    | "solve", "lower", "upper" | the matrix, or that triangle of it; the right side; the solution |
    | "cholesky" | the matrix, symmetric to within `asymmetry` times its largest element; its lower factor |
    | "slogdet" | the matrix; the pair of the determinant's sign and the logarithm of its size |

    Strides follow the batch first. A right side has `columns` columns. `what` is for the error message.
    """

    routine: Literal["solve", "lower", "upper", "cholesky", "slogdet"]
    batch: tuple[int, ...]
    size: int
    columns: int
    accesses: tuple[Access, ...]
    asymmetry: float = 0.0
    what: str = field(default="", compare=False)
