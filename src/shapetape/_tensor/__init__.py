"""The rank classes, and the functions that make and combine tensors."""

import importlib.util

from shapetape._tensor.functional.contractions import einsum, outer, tensordot
from shapetape._tensor.functional.creation import full, ones, rand, randn, tensor, zeros
from shapetape._tensor.functional.sampling import bernoulli, multinomial, rand_like, randn_like
from shapetape._tensor.functional.searching import allclose, isclose, meshgrid, searchsorted
from shapetape._tensor.functional.sequences import arange, eye, linspace, logspace
from shapetape._tensor.methods.arithmetic import atan2, maximum, minimum
from shapetape._tensor.methods.exchange import from_dlpack
from shapetape._tensor.methods.filling import full_like, ones_like, randint, randperm, zeros_like
from shapetape._tensor.methods.joining import concat, stack
from shapetape._tensor.methods.masks import where
from shapetape._tensor.methods.matrices import solve
from shapetape._tensor.types.base import Tensor
from shapetape._tensor.types.kinds import Boolean, Integer, Kind, Real
from shapetape._tensor.types.phantom import PhantomTensor
from shapetape._tensor.types.ranks import (
    Index0D,
    Index1D,
    Index2D,
    Index3D,
    Index4D,
    Mask0D,
    Mask1D,
    Mask2D,
    Mask3D,
    Mask4D,
    Tensor0D,
    Tensor1D,
    Tensor2D,
    Tensor3D,
    Tensor4D,
    TensorND,
)

__all__ = [
    "Boolean",
    "Index0D",
    "Index1D",
    "Index2D",
    "Index3D",
    "Index4D",
    "Integer",
    "Kind",
    "Mask0D",
    "Mask1D",
    "Mask2D",
    "Mask3D",
    "Mask4D",
    "PhantomTensor",
    "Real",
    "Tensor",
    "Tensor0D",
    "Tensor1D",
    "Tensor2D",
    "Tensor3D",
    "Tensor4D",
    "TensorND",
    "allclose",
    "arange",
    "atan2",
    "bernoulli",
    "concat",
    "einsum",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "isclose",
    "linspace",
    "logspace",
    "maximum",
    "meshgrid",
    "minimum",
    "multinomial",
    "ones",
    "ones_like",
    "outer",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "searchsorted",
    "solve",
    "stack",
    "tensor",
    "tensordot",
    "where",
    "zeros",
    "zeros_like",
]

PUBLIC = tuple(__all__)

if importlib.util.find_spec("einops"):
    importlib.import_module(f"{__name__}.einops_backend")
