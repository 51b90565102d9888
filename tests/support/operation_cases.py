"""One call of an operation, with inputs to draw and the NumPy function that it must equal."""

import operator
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

import shapetape as st
from shapetape._devices.dtypes import is_real, parse_dtype


@dataclass(frozen=True)
class Input:
    """A tensor to draw: real numbers or integers in [low, high), or a mask. `shift` goes on the diagonal."""

    shape: tuple[int, ...]
    kind: str = "real"
    low: float = -2
    high: float = 2
    shift: float = 0

    def __repr__(self):
        return f"{self.kind}{list(self.shape)}".replace(" ", "")

    def draw(self, rng, dtype):
        if self.kind == "mask":
            return np.asarray(rng.random(self.shape) < 0.5)
        if self.kind == "integer":
            return np.asarray(rng.integers(self.low, self.high, self.shape))
        if self.kind == "rising":
            return rng.integers(0, 3, self.shape).cumsum(-1)
        array = rng.uniform(self.low, self.high, self.shape)
        if self.kind == "symmetric":
            array = (array + array.swapaxes(-1, -2)) / 2
        return np.asarray(array + self.shift * np.eye(*self.shape[-2:]) if self.shift else array, dtype)


def real(*shape, low=-2, high=2, shift=0):
    return Input(shape, "real", low, high, shift)


def symmetric(*shape, shift=0):
    return Input(shape, "symmetric", shift=shift)


def positive(*shape):
    return real(*shape, low=0.3, high=3)


def integer(*shape, low=-5, high=6):
    return Input(shape, "integer", low, high)


def rising(*shape):
    return Input(shape, "rising")


def mask(*shape):
    return Input(shape, "mask")


def _substituted(argument, change):
    """`argument` with `change` applied to each `Input` in it."""
    if isinstance(argument, Input):
        return change(argument)
    if isinstance(argument, (tuple, list)):
        return type(argument)(_substituted(item, change) for item in argument)
    return argument


@dataclass(frozen=True)
class Case:
    """`name` is a method, or a function such as "st.where". `reference` takes arrays for the tensors."""

    name: str
    reference: Callable
    arguments: tuple
    options: dict = field(default_factory=dict)
    # Whether an axis of the result that has an input's size is that axis, and so has its name.
    keeps_names: bool = True
    # Whether the result's shape depends on the elements, which rules out `vmap` and `compile`.
    dynamic: bool = False
    # Whether it compiles to native code alone.
    native: bool = True

    def __str__(self):
        shown = [*map(repr, self.arguments), *(f"{key}={value!r}" for key, value in self.options.items())]
        return f"{self.name}({','.join(shown)})".replace(" ", "")

    @property
    def edits(self):
        return self.name == "__setitem__" or (self.name.endswith("_") and not self.name.endswith("__"))

    @property
    def inputs(self):
        found = []
        _substituted(self.arguments, found.append)
        return found

    def with_size(self, old, new):
        """The same call with another size for every axis of size `old`."""

        def resized(spec):
            return replace(spec, shape=tuple(new if size == old else size for size in spec.shape))

        return replace(self, arguments=_substituted(self.arguments, resized))

    def arrays(self, dtype="float64", seed=0):
        rng = np.random.default_rng([seed, zlib.crc32(str(self).encode())])
        return [spec.draw(rng, parse_dtype(dtype)) for spec in self.inputs]

    def expected(self, arrays):
        """The results by NumPy, in double precision, as a list."""
        wide = iter([x.astype("float64") if is_real(x.dtype) else x.copy() for x in arrays])
        with np.errstate(all="ignore"):
            result = self.reference(*_substituted(self.arguments, lambda _: next(wide)), **self.options)
        return [np.asarray(x) for x in (result if isinstance(result, (tuple, list)) else [result])]

    def run(self, *tensors, device="cpu"):
        """The results by shapetape, as a list. `device` serves a call that has no tensors."""
        given = iter(tensors)
        arguments = _substituted(self.arguments, lambda _: next(given))
        if self.name.startswith("st."):
            options = self.options if tensors else {**self.options, "device": device}
            result = operator.attrgetter(self.name[3:])(st)(*arguments, **options)
        elif self.name.startswith("nn."):
            result = getattr(st.nn, self.name[3:])(*arguments, **self.options)
        else:
            receiver = arguments[0].clone() if self.edits else arguments[0]
            result = getattr(receiver, self.name)(*arguments[1:], **self.options)
            result = receiver if self.edits else result
        return [result] if isinstance(result, st.Tensor) else list(result)


def tensor(array, device="cpu", strided=False):
    """`array` as a tensor. A `strided` one lies backwards in memory, transposed, with gaps."""
    if not (strided and array.ndim):
        return st.tensor(array, dtype=array.dtype, device=device)
    stored = st.tensor(np.repeat(array.T[..., ::-1], 2, -1), dtype=array.dtype, device=device)
    return stored[..., ::-2].permute(*reversed(range(array.ndim)))
