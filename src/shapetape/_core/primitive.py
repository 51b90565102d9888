"""An operation that every layer understands: its kernel and all its rules."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from shapetape._core import dispatch, offload
from shapetape._core.context import EAGER, SymbolicArray, trace_context
from shapetape._core.errors import CaptureError
from shapetape._core.value import Value
from shapetape._devices import CPU, Array, DeviceError, device_of, run_on
from shapetape._devices.hollow import Hollow, dry, dry_run_for
from shapetape._kernels.sizes import Size

if TYPE_CHECKING:
    from shapetape._kernels.specs.expression import Expression

# An array, a `SymbolicArray`, a `Value` or (in element-wise primitives) a Python number. All but the last
# have `shape` and `dtype`, which is all that a rule may ask of them.
Operand: TypeAlias = Any

# A `Size` stands for a number only while the compiler plans.
NUMBERS = (bool, int, float, Size)
_ON_HOST = frozenset((np.ndarray, *NUMBERS))

# Infinities and NaN are results, not warnings. NumPy keeps its error state in a context variable,
# and entering a copy of this context is ten times cheaper than `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")

# In a copy of `DIRECT`, calling a primitive goes straight to its NumPy kernel, for half the overhead. It is
# for rules that call only primitives, on small host arrays, with no trace context.
_direct = contextvars.ContextVar("shapetape.direct", default=False)
DIRECT = _QUIET.copy()
DIRECT.run(_direct.set, True)


class Spec(NamedTuple):
    """The shape and dtype of a result."""

    shape: tuple[int, ...]
    dtype: np.dtype


class SparseCotangent:
    """What a pullback may give in place of an array that is zero nearly everywhere."""

    __slots__ = ()

    dtype: np.dtype

    def added_to(self, total: Operand | None, owned: bool) -> Operand:
        """The sum with the shares so far. It may overwrite a `total` that is `owned`, and owns its result."""
        raise NotImplementedError


@dataclass(eq=False, repr=False, slots=True)
class Primitive:
    """Call it as `primitive(*operands, **params)`, with hashable parameters.

    Primitives trust their caller: the tensor API has already applied the shape rule and the names.
    A rule takes the same operands and parameters after its own arguments, and calls only primitives,
    so it runs alike on arrays, under capture and inside transforms.
    """

    name: str
    _: KW_ONLY
    # (array module, *arrays) -> array. May return a view; must neither write to an operand nor keep it.
    kernel: Callable[..., Array]
    # (*operands) -> Spec, for capture.
    infer: Callable[..., Spec]
    # (which operands need one, cotangent, result, *operands) -> a cotangent or None for each operand.
    # Left out, it is derived from `expand`.
    pullback: Callable[..., Sequence[Operand | None]] | None = None
    # (a tangent or None for each operand, result, *operands) -> tangent.
    # Left out, it is derived from `expand`, or else from `pullback`.
    pushforward: Callable[..., Operand] | None = None
    # (which operands have a leading batch axis, *operands) -> result with a leading batch axis.
    # Left out, it is derived from `expand`, or else by a loop.
    batch: Callable[..., Operand] | None = None
    # (*expressions) -> expression for one element. Only element-wise primitives have it.
    fused: Callable[..., Expression] | None = None
    # (*operands) -> the same result from simpler primitives.
    expand: Callable[..., Operand] | None = None
    # (*operands) -> how long `kernel` takes, in quarters of a nanosecond, very roughly. If that is long,
    # eager mode compiles the primitive, and its whole pullback. Left out, it always runs through NumPy.
    work: Callable[..., int] | None = None
    # It may raise or communicate, so it runs even if nothing uses its result.
    has_effect: bool = False

    # Whether it is a `MultiPrimitive`.
    multiple: ClassVar[bool] = False
    # It only shows the elements of its one operand in another layout.
    is_view: bool = False
    # `kernel` with NumPy as its array module.
    on_numpy: Callable[..., Array] = field(init=False)

    def __post_init__(self) -> None:
        self.on_numpy = functools.partial(self.kernel, np)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *operands: Operand, **params: Any) -> Operand:
        if _direct.get():
            result = self.on_numpy(*operands, **params) if params else self.on_numpy(*operands)
            return result if type(result) is np.ndarray else np.asarray(result)
        for operand in operands:
            if type(operand) not in _ON_HOST:
                for x in operands:
                    if isinstance(x, Value):
                        return dispatch.apply(self, None, *operands, **params)
                return self.run(operands, params)
        if not operands or trace_context.get() is not None:
            return self.run(operands, params)
        return self.run_on_host(operands, params)

    def is_effect(self, params: Mapping[str, Any]) -> bool:
        """Whether a call with these parameters must run even if nothing uses its result."""
        return self.has_effect

    def run_on_host(self, arrays: Sequence[Operand], params: Mapping[str, Any]) -> Array:
        """The fast path: NumPy arrays, and no trace context."""
        if self.work is not None and self.work(*arrays, **params) >= offload.LARGE:
            result = offload.native().forward(self, arrays, params)
            if result is not None:
                return result
        # Some kernels are made of primitives. One without `work` may be a user's, and do anything.
        result = (_QUIET if self.work is None else DIRECT).copy().run(self.on_numpy, *arrays, **params)
        # NumPy gives scalars for rank 0. What has a `get` method has just moved to a GPU.
        return result if type(result) is np.ndarray or hasattr(result, "get") else np.asarray(result)

    def run(self, operands: Sequence[Operand], params: Mapping[str, Any]) -> Operand:
        """The general path, for arrays of any device and for symbols."""
        capture, observers, _ = trace_context.get() or EAGER
        if capture is not None:
            return capture.apply(self, operands, params)
        device = self.device_of_call(operands, params)
        if any(isinstance(operand, SymbolicArray) for operand in operands):
            raise CaptureError(f"{self.name}: {dispatch.LEAKED}")
        if dry.get() is not None or Hollow in map(type, operands):
            result = dry_run_for(self.name).apply(self, operands, params, device)
        elif device == CPU:
            result = self.run_on_host(operands, params)
        else:
            result = run_on(device, self.kernel, *operands, **params)
        for observer in observers:
            observer.operation(self, operands, params, result)
        return result

    def device_of_call(self, operands: Sequence[Operand], params: Mapping[str, Any]) -> str:
        """The one device of the operands. A primitive without operands has a `device` parameter."""
        devices = {device_of(operand) for operand in operands if type(operand) not in NUMBERS}
        if len(devices) > 1:
            first, second, *_ = sorted(devices)
            raise DeviceError(
                f"{self.name}: operands are on {first} and {second}; move one with .to({second!r})"
            )
        return devices.pop() if devices else str(params.get("device", CPU))
