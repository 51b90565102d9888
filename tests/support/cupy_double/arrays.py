"""CuPy's arrays and functions over NumPy's: only our stubs' names and arguments, and no host operands."""

import operator
from types import SimpleNamespace

import numpy as np

from tests.support.cupy_double import cuda, memory, state
from tests.support.cupy_double.stubs import members, stub

_DLPACK_CUDA = 2
# These only rearrange strides, or move data between devices, so any device may be current.
_ANYWHERE = {"T", "real", "imag", "view", "transpose", "swapaxes", "broadcast_to", "moveaxis", "copy"}
# Their results must reach the host before they can return.
_WAITING = {"flatnonzero"}


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_array", "_device", "base")
    __hash__ = None

    def __init__(self, shape, dtype, memptr, strides):
        interface = {"version": 3, "data": (memptr.ptr, False), "typestr": np.dtype(dtype).str}
        holder = SimpleNamespace(__array_interface__={**interface, "shape": shape, "strides": strides})
        holder.memory = memptr
        self._array, self._device, self.base = np.asarray(holder), memptr.device_id, None

    device = property(lambda self: cuda.Device(self._device))
    data = property(lambda self: cuda.MemoryPointer(self._array, self._array.ctypes.data, self._device))
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._array.flags.c_contiguous))

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs):
        return Ufunc(ufunc.__name__)(*inputs) if method == "__call__" else NotImplemented

    def get(self):
        state.require_no_capture("a copy to the host")
        state.reads.append(self.nbytes)
        with self.device:
            return self._array.copy()

    def set(self, arr):
        state.require_no_capture("a copy from the host")
        assert (type(arr), arr.dtype, arr.shape) == (np.ndarray, self.dtype, self.shape)
        self._array[...] = arr

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __len__(self):
        return len(self._array)

    def __getitem__(self, key):
        index, is_view = _index(key)
        return _call("view" if is_view else "take", lambda array: array[index], self)

    def __setitem__(self, key, value):
        _call("setitem", lambda array, new: array.__setitem__(_index(key)[0], new), self, _operand(value))

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy:
            raise BufferError("copy=True only supported for copy to CPU.")
        state.exports.append(state.current.device)
        return self._array.__dlpack__(max_version=max_version)

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._device


def _wrapped(array, device, base=None):
    result = object.__new__(ndarray)
    result._array, result._device, result.base = array, device, base
    if memory.shared and base is None:
        memory.shared.account_for(array)
    return result


def _operand(x):
    if not isinstance(x, (ndarray, bool, int, float, np.generic)):
        raise TypeError(f"Unsupported type {type(x)}")
    return x


def _index(key):
    """The key for NumPy, and whether it gives a view. An index may be on the host, as it may in CuPy."""
    items = key if isinstance(key, tuple) else (key,)
    for mask in (x for x in items if isinstance(x, ndarray) and x.dtype == bool):
        state.reads.append(mask.itemsize)
    is_view = not any(isinstance(x, (ndarray, np.ndarray, list)) for x in items)
    index = tuple(x._array if isinstance(x, ndarray) else x for x in items)
    return (*index, ...) if is_view and not any(x is ... for x in index) else index, is_view


def _call(name, function, *args, **kwargs):
    """`function` on the host arrays behind the arguments."""
    arrays = []

    def unwrapped(x):
        if isinstance(x, np.ndarray):
            raise TypeError(f"{name}: Unsupported type {type(x)}")
        if isinstance(x, (tuple, list)):
            return type(x)(map(unwrapped, x))
        if isinstance(x, ndarray):
            arrays.append(x)
            return x._array
        return x

    state.require_no_capture(name)
    with np.errstate(all="ignore"):
        result = function(*map(unwrapped, args), **{key: unwrapped(x) for key, x in kwargs.items()})
    if name not in _ANYWHERE and any(x._device != state.current.device for x in arrays):
        raise ValueError(f"{name}: the device where the array resides is different from the current device")
    if name in ("dot", "__matmul__"):
        state.products.append(arrays[0].dtype)
    if name in _WAITING:
        state.reads.append(8)
    if result is None:
        return None
    if isinstance(result, tuple):
        return tuple(_wrapped(np.asarray(part), state.current.device) for part in result)
    for x in arrays:
        if result is x._array and name not in _ANYWHERE:
            return x
        if isinstance(result, np.ndarray) and np.may_share_memory(result, x._array):
            return _wrapped(result, x._device, x if x.base is None else x.base)
    device = arrays[0]._device if name in _ANYWHERE - {"copy"} else state.current.device
    return _wrapped(np.asarray(result), device)


def _floor_divide(a, b):
    return np.floor(np.true_divide(a, b)) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def _remainder(a, b):
    return a - _floor_divide(a, b) * b if np.result_type(a, b).kind == "f" else np.remainder(a, b)


def _fmod(a, b):
    dtype = np.result_type(a, b)
    if dtype.kind == "f":
        return np.fmod(a, b)
    return np.where(b == 0, 0, np.fmod(np.float64(a), np.float64(b))).astype(dtype)


# Where CuPy's formula differs from NumPy's.
_FORMULAS = {"floor_divide": _floor_divide, "remainder": _remainder, "fmod": _fmod}


class Ufunc:
    def __init__(self, name):
        self._name = name

    def __call__(self, *args, **out):
        stub("cupy").ufunc.__call__(self, *args, **out)
        function = _FORMULAS.get(self._name) or getattr(np, self._name)
        return _call(self._name, function, *map(_operand, args), **out)

    def at(self, a, indices, b):
        if self._name not in ("add", "maximum") or a.dtype.kind == "b" or a.dtype.name == "uint8":
            raise TypeError(f"cupy.{self._name}.at does not support {a.dtype}")
        _call("at", getattr(np, self._name).at, a, indices, b)


def restricted(name, declared, function):
    """NumPy's `function`, with the arguments of the stub `declared`."""

    def call(*args, **kwargs):
        declared(*args, **kwargs)
        return _call(name, function, *args, **kwargs)

    return call


def array(obj, *, order="K"):
    state.require_no_capture("array")
    return _wrapped(
        np.array(obj._array if isinstance(obj, ndarray) else obj, order=order), state.current.device
    )


def from_dlpack(source):
    # Like CuPy's, the result does not tell whose memory it has.
    with cuda.Device(source.__dlpack_device__()[1]) as device:
        capsule = source.__dlpack__(stream=1, max_version=(1, 0), dl_device=None, copy=None)
    return _wrapped(np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule)), device.id)


def _unwritten(shape, dtype):
    """Every bit is set, so that a number which nothing wrote is NaN or -1."""
    result = np.empty(shape, dtype)
    result.reshape(-1).view(np.uint8).fill(255)
    return result


def _solve(a, b):
    assert a.shape[:-1] == b.shape[:-1], "CuPy does not broadcast the two"
    return np.linalg.solve(a, b)


# Functions that are not simply NumPy's of the same name.
REPLACED = {
    "empty": _unwritten,
    "solve": _solve,
    "take": lambda x, indices, axis: x.take(indices, axis, mode="wrap"),
}


def _complete():
    for name, declared in members(stub("cupy").ndarray).items():
        if name in vars(ndarray):
            continue
        if name in ("T", "real", "imag"):
            member = property(lambda self, name=name: _call(name, operator.attrgetter(name), self))
        elif isinstance(declared, str):
            member = property(operator.attrgetter(f"_array.{name}"))
        else:
            member = restricted(name, declared, REPLACED.get(name) or getattr(np.ndarray, name))
        setattr(ndarray, name, member)


_complete()
