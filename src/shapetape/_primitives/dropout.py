"""Random masks as a hash of each element's position, so that every back end draws the same ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapetape._core.primitive import Operand, Primitive, Spec
from shapetape._devices import Array, device_of
from shapetape._devices.dtypes import BOOL
from shapetape._kernels.specs.dropout import LAST_MULTIPLIER, ROUNDS, threshold
from shapetape._primitives.arithmetic import add, ge, mul
from shapetape._primitives.bits import bit_xor, shift_right
from shapetape._primitives.layout import Shape, iota, narrow, reshape_to

KEY_DTYPE = np.dtype(np.int32)


def _keep_kernel(xp: Any, keys: Array, shape: Shape, p: float) -> Array:
    bits = xp.arange(math.prod(shape), dtype=KEY_DTYPE)
    unsigned = bits.view(np.uint32)
    for round_number, (multiplier, shift) in enumerate(ROUNDS):
        bits += keys[round_number]
        bits *= multiplier
        unsigned ^= unsigned >> shift
    bits *= LAST_MULTIPLIER
    return (bits >= threshold(p)).reshape(shape)


def _expand_keep(keys: Operand, shape: Shape, p: float) -> Operand:
    bits = reshape_to(iota(size=math.prod(shape), dtype=KEY_DTYPE, device=device_of(keys)), shape)
    for round_number, (multiplier, shift) in enumerate(ROUNDS):
        bits = mul(add(bits, reshape_to(narrow(keys, 0, round_number, 1), ())), multiplier)
        bits = bit_xor(bits, shift_right(bits, shift))
    return ge(mul(bits, LAST_MULTIPLIER), threshold(p))


# False with probability `p`, from two random keys.
keep_mask: Primitive = Primitive(
    "keep_mask",
    kernel=_keep_kernel,
    infer=lambda keys, shape, p: Spec(shape, BOOL),
    expand=_expand_keep,
    work=lambda keys, shape, p: 8 * math.prod(shape),
)
