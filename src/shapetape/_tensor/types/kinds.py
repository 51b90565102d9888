"""The kinds of element, as they are written in types. Precision is the run-time `dtype`."""

from typing import final

import numpy as np

from shapetape._devices.dtypes import BOOL, FLOAT32, INT64, kind_order


class Kind:
    """The bound of `Real`, `Integer` and `Boolean`."""


@final
class Real(Kind):
    """float16, float32 or float64. Only this kind has gradients."""


@final
class Integer(Kind):
    """uint8, int32 or int64: indices, labels and token ids."""


@final
class Boolean(Kind):
    """bool: masks."""


DEFAULT_DTYPE: dict[type[Kind], np.dtype] = {Boolean: BOOL, Integer: INT64, Real: FLOAT32}


def kind_of(dtype: np.dtype) -> type[Kind]:
    """The kind that `dtype` belongs to."""
    return (Boolean, Integer, Real)[kind_order(dtype)]
