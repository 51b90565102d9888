"""Where an array lives, and how it moves. A device is the string "cpu" or "cuda:N"."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shapetape._devices.dtypes import is_bfloat16
from shapetape._devices.hollow import Hollow, dry, dry_run_for

# A NumPy or CuPy array. CuPy ships no types, and kernels treat the two alike.
Array: TypeAlias = Any

CPU = "cpu"


class DeviceError(RuntimeError):
    """Tensors on different devices met, or a device is not available."""


def namespace(device: str) -> Any:
    """The array module of `device`: NumPy or CuPy."""
    if device == CPU:
        return np
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"{device} needs CuPy: install shapetape's 'cuda12' or 'cuda13' extra, or stay on 'cpu'"
        ) from error


def devices() -> list[str]:
    """The devices that tensors can live on here: "cpu", and "cuda:N" for each GPU that CuPy finds."""
    try:
        count = _gpu_count("cuda")
    except DeviceError:
        count = 0
    return [CPU, *(f"cuda:{number}" for number in range(count))]


def _gpu_count(device: str) -> int:
    cupy = namespace(device)
    return int(cupy.cuda.runtime.getDeviceCount()) if cupy.is_available() else 0


def parse_device(device: str | None) -> str:
    """The full name of a device that a user asked for, checked to be present."""
    if device is None or device == CPU:
        return CPU
    match = re.fullmatch(r"cuda(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        raise DeviceError(f"unknown device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    number = int(match[1] or 0)
    if dry.get() is None and number >= (count := _gpu_count(device)):
        raise DeviceError(
            f"{device} is not available: CuPy finds {count} GPUs; check the driver, or use 'cpu'"
        )
    return f"cuda:{number}"


def device_of(array: Array) -> str:
    """The device of an array, or of anything that stands for one and has a `device`."""
    device = array.device
    return device if isinstance(device, str) else f"cuda:{device.id}"


def check_dtype(device: str, dtype: np.dtype | None) -> None:
    """Raise unless `device` can hold elements of `dtype`."""
    if device != CPU and isinstance(dtype, np.dtype) and is_bfloat16(dtype):
        raise DeviceError(f"bfloat16 works only on the CPU; for {device}, convert to 'float16' or 'float32'")


def run_on(device: str, kernel: Callable[..., Array], /, *arrays: Array, **params: Any) -> Array:
    """Call `kernel(array_module, *arrays, **params)` with `device` current."""
    if device == CPU:
        with np.errstate(all="ignore"):
            return np.asarray(kernel(np, *arrays, **params))
    check_dtype(device, params.get("dtype"))
    cupy, number = namespace(device), int(device.partition(":")[2])
    runtime = cupy.cuda.runtime
    previous = runtime.getDevice()
    if previous == number:
        return kernel(cupy, *arrays, **params)
    # Selecting a GPU opens a context on it, which takes hundreds of megabytes. A thread without one
    # reports GPU 0, and going back to that would open a context there in every rank of a job.
    had_context = cupy.cuda.driver.ctxGetCurrent()
    runtime.setDevice(number)
    try:
        return kernel(cupy, *arrays, **params)
    finally:
        if had_context:
            runtime.setDevice(previous)


def transfer(array: Array, device: str) -> Array:
    """`array` on `device`: itself if it is there already."""
    if device_of(array) == device:
        return array
    check_dtype(device, array.dtype)
    if type(array) is Hollow or (device != CPU and dry.get() is not None):
        return dry_run_for("to").hollow(array, device=device)
    if device == CPU:
        return run_on(device_of(array), lambda _: array.get())
    return run_on(device, lambda cupy: cupy.array(array, order="C"))


def copy_of(array: Array) -> Array:
    """A row-major copy on the same device. Left to itself, CuPy would put it on the current one."""
    return run_on(device_of(array), lambda _: array.copy())


def read_only(array: Array) -> Array:
    """An array through which a user cannot change `array`."""
    if type(array) is Hollow:
        array = dry_run_for("data").readable(array)
    if not isinstance(array, np.ndarray):
        return copy_of(array)  # CuPy has no read-only flag.
    view = array.view()
    view.flags.writeable = False
    return view
