"""The kinds of element, as they are written in types. Precision is the run-time `dtype`."""

from typing import final

import numpy as np

from shapetape._core.precision import default_real
from shapetape._devices.dtypes import BOOL, INT64, kind_order


class Kind:
    """The bound of `Real`, `Integer` and `Boolean`."""


@final
class Real(Kind):
    """bfloat16, float16, float32 or float64. Only this kind has gradients."""


@final
class Integer(Kind):
    """uint8, int32 or int64: indices, labels and token ids."""


@final
class Boolean(Kind):
    """bool: masks."""


KINDS = (Boolean, Integer, Real)


def usual_dtype(kind: type[Kind]) -> np.dtype:
    """The dtype of a new tensor of this kind, unless another is asked for."""
    return default_real() if kind is Real else INT64 if kind is Integer else BOOL


def kind_of(dtype: np.dtype) -> type[Kind]:
    """The kind that `dtype` belongs to."""
    return KINDS[kind_order(dtype)]
