"""Modules of CUDA C, compiled by the host's C++ compiler and run on the host."""

import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from shapetape._kernels.cuda.prelude import HALF_CONVERSIONS
from tests.support.cupy_double import arrays, state

_HERE = Path(__file__).parent
_HEADS = re.compile(r"__launch_bounds__\((\d+)\) (\w+)\(i64\* table(.*)\) \{")


def _library(source, *flags):
    compiler = shutil.which("c++")
    assert compiler, "running CUDA C on the host needs a C++ compiler"
    with tempfile.TemporaryDirectory() as folder:
        # The loader would take a second library with the same path for the first.
        path = f"{folder}/{Path(folder).name}.so"
        command = [
            compiler,
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-pipe",
            "-w",
            *flags,
            "-xc++",
            "-",
            "-o",
            path,
        ]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        assert result.returncode == 0, result.stderr[:3000]
        return ctypes.CDLL(path, ctypes.RTLD_GLOBAL if "-O2" in flags else ctypes.RTLD_LOCAL)


@functools.cache
def _launcher():
    # It keeps the interpreter's lock, as it has only one set of stacks.
    library = _library((_HERE / "blocks.cpp").read_text(), "-O2", "-fcf-protection=none")
    kinds = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int
    return ctypes.PYFUNCTYPE(ctypes.c_bool, *kinds)(("launch", library))


@functools.lru_cache(64)
def _module(code):
    _launcher()
    heads = {name: (int(bound), 1 + rest.count(",")) for bound, name, rest in _HEADS.findall(code)}
    source = [(_HERE / "cuda.h").read_text(), code.replace(HALF_CONVERSIONS, "")]
    for name, (_, count) in heads.items():
        words = "".join(f", words[{n}]" for n in range(1, count))
        source.append(f'extern "C" void call_{name}(const i64* words) {{ {name}((i64*)words[0]{words}); }}')
    return _library("\n".join(source), "-O0", "-fno-strict-aliasing", "-fno-exceptions"), heads


class RawKernel:
    def __init__(self, function, most_threads, count):
        self._function, self._most_threads, self._count = function, most_threads, count
        self._device = state.current.device

    def __call__(self, grid, block, args):
        (blocks,), (threads,), (array, *numbers) = grid, block, args
        assert 0 < blocks < 2**31 and 0 < threads <= self._most_threads and len(args) == self._count
        assert type(array) is arrays.ndarray and all(type(x) is np.int64 for x in numbers)
        assert array.device.id == self._device == state.current.device
        # As in a real graph, only the address is kept.
        words = np.array([array.data.ptr, *numbers], np.int64)

        def launch():
            assert _launcher()(self._function, words.ctypes.data, blocks, threads), "threads missed a barrier"

        launch() if state.recording() is None else state.recording().append(launch)


class RawModule:
    def __init__(self, code, *, options=()):
        self._code = code
        state.modules.append((code, options))

    def get_function(self, name):
        library, heads = _module(self._code)
        return RawKernel(ctypes.cast(getattr(library, f"call_{name}"), ctypes.c_void_p), *heads[name])
