"""Methods that change a tensor's elements and keep its id."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shapetape._core.contents import adopt, as_constant, concrete, device_array, draw, replace
from shapetape._core.dispatch import apply
from shapetape._core.errors import TapeError
from shapetape._core.origins import EDITED, SOURCE
from shapetape._core.resolve import resolve
from shapetape._core.user_code import users_lines
from shapetape._core.value import Box, Value
from shapetape._devices import CPU, copy_of, transfer
from shapetape._devices.dtypes import is_real, kind_order
from shapetape._devices.hollow import Hollow, dry_run_for
from shapetape._primitives import layout
from shapetape._shapes import rules
from shapetape._tensor.conversion import converted, fitted, from_data, moved
from shapetape._tensor.functional.creation import check_generator
from shapetape._tensor.lost_edits import watch_edit
from shapetape._tensor.methods.identity import OFF_TAPE
from shapetape._tensor.types.kinds import kind_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


def check_editable(operation: str, target: Value) -> None:
    """Raise if `target` has a tape."""
    if target._tape is not None:
        raise TapeError(
            f"{operation}: a taped tensor cannot be edited; compute a new one, or edit its detach()"
        )


def held_by(operation: str, target: Value, source: Any) -> Any:
    """A tensor, an array or a number as a tensor of the dtype of `target`, which must be able to hold it."""
    if not isinstance(source, Value):
        precision = target.dtype if is_real(target.dtype) else None
        own = from_data(operation, source, precision, target.device, kind_of(target.dtype))
        own = own if own.dtype == target.dtype else from_data(operation, source, target.dtype, target.device)
        return own if own.shape else as_constant(own)
    if kind_order(source.dtype) > kind_order(target.dtype):
        raise TypeError(f"{operation}: a tensor of {target.dtype} cannot hold {source.dtype}")
    return fitted(operation, source, target.dtype) if target._axes.rank else converted(source, target.dtype)


def assign(operation: str, target: Value, source: Value) -> None:
    """Make `source`, which has the shape of `target`, its new contents. Every edit ends here."""
    check_editable(operation, target)
    if source._tape is not None:
        raise TapeError(
            f"{operation}: writing a taped value into a tensor would lose its gradient; "
            "build the result with where, concat or with_change, or detach() the value"
        )
    if source._data.dtype != target._data.dtype:
        source = held_by(operation, target, source)
    if hasattr(target, "requires_grad") and isinstance(source._data, Box):
        raise TapeError(f"{operation}: a parameter cannot be edited inside {source._data.level.name}")
    replace(target, source)
    note_edit(target, source)


def note_edit(target: Value, source: Value) -> None:
    """Give `target` the origin that it has now that it holds elements of `source`."""
    origin = target._origin
    if origin is OFF_TAPE:
        target._origin = OFF_TAPE.lost  # Its id would send the gradient to what it no longer equals.
    elif origin is not None and origin.priority == SOURCE:
        origin.forget()
    elif not hasattr(target, "requires_grad"):
        lost = (x.lost_at(users_lines(), EDITED) for x in (source._origin, origin) if x is not None)
        # A constant stays one, as a buffer of positions must when its model is loaded from a file.
        target._origin = next(filter(None, lost), origin)
    watch_edit(target)


class EditingMethods(Value):
    """Edits, which only a tensor without a tape allows. They never reach what was computed earlier."""

    __slots__ = ()

    @contextlib.contextmanager
    def mut_data(self) -> Iterator[NDArray[Any]]:
        """A writable array, which becomes the tensor's contents if the block ends without an error.

        >>> t = st.zeros(3)
        >>> with t.mut_data() as array:
        ...     array[1] = 2.0
        >>> t.tolist()
        [0.0, 2.0, 0.0]
        """
        check_editable("mut_data", self)
        if type(own := device_array(self, "mut_data")) is Hollow and own.elements is None:
            yield dry_run_for("mut_data").numpy(own, self.shape)
            return
        array = copy_of(concrete(self, "mut_data"))
        yield array
        rules.same("mut_data", self.shape, array.shape)
        # Copied again because the user still holds the array, and perhaps views of it.
        contents = adopt(transfer(copy_of(array), self.device))
        if self.device == CPU:
            array.flags.writeable = False
        assign("mut_data", self, contents)

    def copy_(self, source: Value | ArrayLike) -> Self:
        """Take the elements of `source`, which must broadcast to this shape."""
        check_editable("copy_", self)
        held = held_by("copy_", self, source)
        if held._axes is not self._axes:
            resolve(rules.broadcast_into, "copy_", self, held)
            if held._axes.plain != self._axes.plain:
                held = apply(layout.broadcast, self._axes, held, shape=self._axes.plain)
        assign("copy_", self, moved(held, self.device))
        return self

    def randomize(self, rng: np.random.Generator, distribution: Callable[..., ArrayLike] | Any) -> Self:
        """Draw from `distribution(rng, shape)`, a SciPy distribution or a method like `rng.normal`.

        >>> t = st.zeros(100).randomize(np.random.default_rng(0), lambda rng, shape: rng.uniform(2, 3, shape))
        >>> bool(t.data.min() >= 2)
        True
        """
        check_editable("randomize", self)
        check_generator("randomize", rng)
        if not (callable(distribution) or hasattr(distribution, "rvs")):
            raise TypeError(
                f"randomize: the distribution is a function of (rng, shape), not {distribution!r}"
            )
        shape, dtype = self._axes.plain, self.dtype

        def sample() -> NDArray[Any]:
            if hasattr(distribution, "rvs"):
                array = np.asarray(distribution.rvs(size=shape, random_state=rng))
            elif getattr(distribution, "__qualname__", "").startswith("Generator."):
                array = np.asarray(getattr(rng, distribution.__name__)(size=shape))
            else:
                array = np.asarray(distribution(rng, shape))
            rules.same("randomize", shape, array.shape)
            return array.astype(dtype, casting="same_kind")

        assign("randomize", self, draw(sample, self._axes, dtype, self.device))
        return self
