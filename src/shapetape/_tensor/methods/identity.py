"""Methods that give a tensor a tape, take it away, or run it backwards."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from shapetape._autodiff import Gradients, GradientTape, NoneTape, OwnedTape, Tape
from shapetape._core.context import trace_context
from shapetape._core.dispatch import alias, detached, join, payload
from shapetape._core.errors import TapeError
from shapetape._core.identity import UniqueId
from shapetape._core.origins import SOURCE, Origin
from shapetape._core.resolve import resolve
from shapetape._core.value import Box, Value, as_view_of
from shapetape._devices.dtypes import is_real
from shapetape._primitives.layout import full_like
from shapetape._shapes import rules
from shapetape._tensor.census import census
from shapetape._tensor.conversion import converted, copied
from shapetape._tensor.operands import real
from shapetape._tensor.training_modes import warn_if_inferred
from shapetape._tensor.types.phantom import PhantomTensor

# Marks a taped tensor that is an ordinary input, which has nothing behind it to lose a gradient.
_INPUT = Origin("")
# Marks a recorded result that has been taken off its tape, and that gradients still reach by id.
OFF_TAPE = Origin("a taped result (after duplicate or split_tape)")


class IdentityMethods(Value):
    """Ids and tapes."""

    __slots__ = ()

    @property
    def id(self) -> UniqueId:
        """The key by which gradients find this tensor."""
        return UniqueId(self._id)

    @property
    def tape(self) -> Any:
        """An `OwnedTape` if operations on this tensor are recorded, else a `NoneTape`."""
        return OwnedTape(self._tape) if isinstance(self._tape, GradientTape) else NoneTape()

    def trace(self) -> Any:
        """Start recording; the trace of a matrix is `diagonal_sum`.

        This gives a snapshot with the same id, on a new tape. Later edits of this tensor do not reach it.

        >>> x = st.tensor([1.0, 2.0])
        >>> (x.trace() * 3).sum().backward()[x].data.tolist()
        [3.0, 3.0]
        """
        if self._tape is not None:
            raise TapeError("trace: the tensor already has a tape; use it as it is, or detach() it first")
        _refuse_in_transform("trace", self)
        traced = alias(self, GradientTape())
        if self._origin is None or self._origin.priority != SOURCE:
            traced._origin = _INPUT
        return traced

    def traced(self) -> Any:
        """Like `trace`, for a source that is not used again. Neither copies, and the source stays valid."""
        return self.trace()

    def duplicate(self) -> Any:
        """The same id without the tape. Gradients still reach it where it is a direct operand."""
        if self._tape is None or isinstance(self._data, Box):
            return alias(self, None, None if self._tape is None else OFF_TAPE)
        duplicate = alias(self, None, self._origin or OFF_TAPE)
        if self._origin is _INPUT:
            duplicate._origin = None
        return duplicate

    def clone(self) -> Self:
        """An independent copy with a new id. Only for a tensor without a tape."""
        return copied("clone", self)  # type: ignore[no-any-return]

    def detach(self) -> Any:
        """The same elements with a new id and no tape: the gradient stops here on purpose."""
        return as_view_of(self, detached(self))

    def put_tape(self, tape: Tape) -> Any:
        """The same id on `tape`, so that operations on this tensor alone are recorded too.

        >>> w, x = st.ones(2, 3), st.ones(3).trace()
        >>> (x @ w.put_tape(x.tape).transpose()).sum().backward()[w].shape
        (2, 3)
        """
        if isinstance(tape, NoneTape):
            return alias(self, self._tape)
        if not isinstance(tape, OwnedTape):
            raise TypeError(f"put_tape: expected a tape, such as x.tape, not {type(tape).__name__}")
        recorder = tape.gradient_tape
        recorder._live("put_tape")
        if self._tape is not None:
            recorder._merge(self._tape, "put_tape")
            return alias(self, recorder)
        join((self,), recorder, "put_tape")
        return alias(self, recorder, self._origin or _INPUT)

    def split_tape(self) -> tuple[Any, Any]:
        """The tensor without its tape, under the same id, and the tape."""
        return self.duplicate(), self.tape

    def phantom(self) -> PhantomTensor:
        """The id and shape without the data."""
        return PhantomTensor(self)

    def backward(self, wrt: Any = None, *, keep: bool = False, gradient: Value | None = None) -> Gradients:
        """The gradients of this taped scalar. The tape is then spent, unless `keep` is set.

        `wrt` is a module, a tensor or an iterable of them; work that only others need is skipped. A tensor
        with axes needs a `gradient` of its own shape, and gives the gradients of `(self * gradient).sum()`.

        >>> x = st.ones(2)
        >>> (3 * x.trace()).backward(gradient=st.tensor([1.0, 2.0]))[x].tolist()
        [3.0, 6.0]
        """
        if self._axes.rank or gradient is not None:
            resolve(rules.backward, self, gradient if gradient is None else real("backward", gradient))
        _refuse_in_transform("backward", self)
        if not isinstance(self._tape, GradientTape):
            raise TapeError("backward: the tensor has no tape; call trace() on the input before computing")
        if not is_real(self.dtype):
            raise TapeError(f"backward: a tensor of {self.dtype} has no gradient")
        wanted = None if wrt is None else _ids(wrt)
        data = self._data
        if gradient is not None:
            seed = payload(converted(detached(gradient), data.dtype))
        elif type(data) is np.ndarray and not trace_context.get():
            seed = np.array(1, data.dtype)
        else:
            seed = full_like(data, 1)
        census.note_backward(self._tape._live("backward"), wanted)
        grads = self._tape._backward(self._id, seed, wanted, keep)
        warn_if_inferred(self, grads._held)
        return grads


def _ids(wrt: Any) -> set[int]:
    if isinstance(wrt, (Value, PhantomTensor)):
        return {wrt._id}
    if hasattr(wrt, "parameters"):
        return {parameter._id for parameter in wrt.parameters() if parameter.requires_grad}
    if isinstance(wrt, Iterable) and not isinstance(wrt, str):
        return set().union(*map(_ids, wrt.values() if isinstance(wrt, dict) else wrt))
    raise TypeError(f"backward: wrt is a module, a tensor or an iterable of them, not {type(wrt).__name__}")


def _refuse_in_transform(operation: str, value: Value) -> None:
    if isinstance(value._data, Box):
        raise TapeError(
            f"{operation}: not possible inside {value._data.level.name}; nest st.grad there, "
            "or trace the argument before the call"
        )
