"""The rank-free value, primitives, and the dispatch between them."""

from shapetape._core.errors import CaptureError, TapeError
from shapetape._core.identity import UniqueId
from shapetape._core.precision import default_dtype
from shapetape._core.randomness import seed

PUBLIC = ("CaptureError", "TapeError", "UniqueId", "default_dtype", "seed")

__all__ = ["CaptureError", "TapeError", "UniqueId", "default_dtype", "seed"]
