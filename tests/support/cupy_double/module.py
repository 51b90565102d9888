"""A strict stand-in for CuPy, with two pretended GPUs. It has what our stubs declare, and nothing else."""

import types

import numpy as np

from tests.support.cupy_double import arrays, cuda, kernels
from tests.support.cupy_double.stubs import members, stub

_OWN = {
    "ndarray": arrays.ndarray,
    "ufunc": arrays.Ufunc,
    "RawKernel": kernels.RawKernel,
    "RawModule": kernels.RawModule,
    "is_available": lambda: True,
    "array": arrays.array,
    "from_dlpack": arrays.from_dlpack,
}


def _imitation(name, original):
    module = types.ModuleType(name)
    for member, declared in members(stub(name)).items():
        if member in _OWN:
            found = _OWN[member]
        elif declared == "ufunc":
            found = arrays.Ufunc(member)
        else:
            found = arrays.restricted(
                member, declared, arrays.REPLACED.get(member) or getattr(original, member)
            )
        setattr(module, member, found)
    return module


cupy = _imitation("cupy", np)
cupy.fft, cupy.linalg = _imitation("cupy.fft", np.fft), _imitation("cupy.linalg", np.linalg)
cupy.cuda = types.SimpleNamespace(
    **{x: getattr(cuda, x) for x in ("runtime", "driver", *members(stub("cupy.cuda")))}
)
