"""The dry run itself: what the library asks of it, wherever it would compute, read or store elements."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from shapetape._core import trees
from shapetape._core.axes import axes_of
from shapetape._core.contents import adopt
from shapetape._core.context import EAGER, current_observers, trace_context, within
from shapetape._core.errors import UNREADABLE, CaptureError
from shapetape._core.identity import next_id
from shapetape._core.primitive import DIRECT, NUMBERS, Operand, Primitive
from shapetape._core.randomness import default_generator
from shapetape._core.resolve import forget_results
from shapetape._core.value import Box, Value
from shapetape._devices import CPU, Array, device_of, transfer
from shapetape._devices.dtypes import FLOAT64, INT64, is_real
from shapetape._devices.hollow import Hollow, dry
from shapetape._dry_run.batches import Batches
from shapetape._dry_run.branches import Branches, is_users, reader
from shapetape._dry_run.costs import Cost, Meter
from shapetape._dry_run.placeholders import CLASSES, array_for, list_for, number_for
from shapetape._dry_run.sizes import UnknownSizes
from shapetape._dry_run.storage import Storage
from shapetape._graph.graph import Graph
from shapetape._graph.interpreter import Evaluator
from shapetape._primitives.dropout import keep_mask
from shapetape._primitives.indexing import Requirement
from shapetape._primitives.several import Bundle

# Integers become sizes and indices, so a batch's worth of them is followed. Of reals, only as many as
# optimisers and schedules keep their settings in.
_MOST_INTEGERS, _MOST_DOUBLES = 1 << 16, 64
# Integers that the script has in memory anyway, such as all its labels, are kept up to this many.
_MOST_GIVEN = 1 << 22


class DryRun:
    """The state of one dry run."""

    def __init__(self) -> None:
        self.meter, self.sizes, self.branches = Meter(), UnknownSizes(), Branches()
        self.batches, self.storage = Batches(self.sizes), Storage()
        # Tensors with a lower id were there before.
        self.first_id = next_id()
        self.calls = 0
        # Each primitive with each set of shapes that it has met.
        self.seen: set[tuple[Any, ...]] = set()
        self.gave_placeholders = False
        self._compiled_call: ContextVar[object] = ContextVar("compiled_call", default=None)
        self._changed: dict[tuple[int, str], tuple[object, Any]] = {}

    def follows(self, shape: Sequence[int], dtype: np.dtype) -> bool:
        """Whether an array like this keeps its elements, where they are known."""
        most = _MOST_DOUBLES if dtype == FLOAT64 else -1 if is_real(dtype) else _MOST_INTEGERS
        return math.prod(shape) <= most

    def blank(self, shape: Sequence[int], dtype: np.dtype, device: str = CPU) -> Hollow:
        """A new array of which nothing is known."""
        return self.meter.allocated(Hollow(tuple(shape), dtype, device))

    def hollow(self, array: Array, dtype: np.dtype | None = None, device: str | None = None) -> Hollow:
        """What stands for a copy of `array`, perhaps in another dtype or on another device."""
        copy = self.blank(array.shape, array.dtype if dtype is None else dtype, device or device_of(array))
        are_labels = not is_real(copy.dtype) and math.prod(copy.shape) <= _MOST_GIVEN
        if (are_labels or self.follows(copy.shape, copy.dtype)) and (
            elements := _elements(array)
        ) is not None:
            copy.elements = elements.astype(copy.dtype)
        copy.constant_in = getattr(array, "constant_in", self._compiled_call.get())
        return copy

    def apply(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any], device: str
    ) -> Any:
        """The result of a primitive, from its `infer` rule."""
        arrays = [x for x in operands if type(x) not in NUMBERS]
        self.calls += 1
        self.meter.meets(arrays)
        spec: Any = self.sizes.inferred(primitive, operands, params)
        if (key := (primitive, spec.shape, *(x.shape for x in arrays))) not in self.seen:
            self.seen.add(key)
            self.sizes.meets(spec.shape)
        device = params.get("device") or device
        call = self._compiled_call.get()
        if call is not None and any(getattr(x, "constant_in", call) is not call for x in arrays):
            call = None
        if type(spec) is Bundle:
            results = self._several(spec, params.get("bodies", ()), params.get("length", 1), device)
            for result in results:
                result.constant_in = call
            return results
        result = Hollow(tuple(map(int, spec.shape)), spec.dtype, device)
        result.constant_in = call
        self.meter.computed(primitive, arrays, result)
        if primitive is not keep_mask and self.follows(*spec):
            try:
                result.elements = _computed(primitive, operands, params, result)
            except (ValueError, IndexError):
                # An index out of range is a finding. Any other failure may come of a placeholder.
                is_check = primitive.has_effect and not isinstance(params.get("what"), Requirement)
                if is_check and not self.sizes.may_be_guess(params.get("size", -1)):
                    raise
        return result

    def readable(self, array: Hollow) -> np.ndarray:
        """A host array for the library to read: the elements, or else placeholders."""
        if array.elements is not None:
            return array.elements
        self.gave_placeholders = True
        return array_for(array)

    def numpy(self, array: Hollow, shape: Sequence[int]) -> np.ndarray:
        """An array for the user to keep, from a tensor of `shape`. NumPy knows no unknown sizes."""
        self._check_readable(array)
        self.sizes.escaped(shape)
        if array.elements is not None:
            return array.elements.copy()
        return self._placeholders(array, writable=True)

    def tolist(self, array: Hollow, shape: Sequence[int]) -> Any:
        """Likewise, as nested lists."""
        self._check_readable(array)
        self.sizes.escaped(shape)
        return array.elements.tolist() if array.elements is not None else list_for(self._placeholders(array))

    def item(self, array: Hollow, operation: str) -> Any:
        """The only element as a Python number. That of a mask decides a branch."""
        self._check_readable(array)
        if array.elements is not None and array.elements.size == 1:
            return array.elements.item()
        self.gave_placeholders = True
        if array.dtype.kind == "b" or operation == "bool":
            return self.branches.truth()
        number = number_for(array.dtype)
        if operation in ("int", "index"):  # Python lets these give only a plain integer.
            self.sizes.escaped((number,))
        return number

    def true_positions(self, mask: Array) -> Value:
        """Where a mask is true. Unless its elements are known, the guess is everywhere."""
        if (call := self._compiled_call.get()) is not None and getattr(mask, "constant_in", call) is not call:
            raise CaptureError(UNREADABLE)
        size, elements = math.prod(mask.shape), getattr(mask, "elements", None)
        guess = size if elements is None else int(np.count_nonzero(elements)) or size
        positions: Value = adopt(
            self.blank((guess,), INT64, device_of(mask)), axes_of((self.sizes.unknown(guess),))
        )
        return positions

    def call_compiled(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a compiled function as it is written, but refuse what its capture would refuse to read."""
        tensors = [x for x in trees.flatten((args, kwargs))[0] if isinstance(x, Value)]
        is_eager = any(x._tape is not None or isinstance(x._data, Box) for x in tensors)
        if is_eager or current_observers() != (self.meter,) or self._compiled_call.get() is not None:
            return function(*args, **kwargs)
        token = self._compiled_call.set(object())
        try:
            return function(*args, **kwargs)
        finally:
            self._compiled_call.reset(token)

    def keep(self, owner: object, *names: str) -> None:
        """Put these attributes back when the run ends, as they are now."""
        for name in names:
            self._changed.setdefault((id(owner), name), (owner, getattr(owner, name)))

    def before_edit(self, value: Value) -> None:
        """A tensor from before the run gets its elements back afterwards."""
        if value._id < self.first_id:
            self.keep(value, "_data", "_origin")

    def restore(self) -> None:
        """Undo what the run did to things that outlive it."""
        for (_, name), (owner, before) in self._changed.items():
            setattr(owner, name, before)
        self._changed.clear()

    def _placeholders(self, array: Hollow, writable: bool = False) -> np.ndarray:
        self.gave_placeholders = True
        self.sizes.doubt(0, axis=0)  # The script may find nothing among them,
        if array.dtype.kind in "iu":
            self.sizes.doubt(CLASSES, axis=None)  # or count the classes.
        return array_for(array, writable)

    def _check_readable(self, array: Hollow) -> None:
        """The library's own reads do not count: under a real capture it takes other paths."""
        call = self._compiled_call.get()
        if call is not None and array.constant_in is not call and is_users(reader().f_code):
            raise CaptureError(UNREADABLE)

    def _several(self, specs: Bundle, bodies: Sequence[Graph], rounds: int, device: str) -> Bundle:
        """Several results. The bodies of a loop or a branch run once, for their cost: the dearest counts."""
        meter, start, costs = self.meter, self.meter.operations, []
        for body in bodies:
            meter.operations = start
            Evaluator(body)(Hollow(x.shape, x.dtype, x.device) for x in (*body.inputs, *body.draws))
            costs.append(meter.operations - start)
        meter.operations = start
        results = Bundle(self.blank(shape, dtype, device) for shape, dtype in specs)
        meter.operations += rounds * max(costs, default=0)
        return results


def _elements(array: Array) -> Any:
    """The elements on the host, or None if they are unknown."""
    if type(array) is Hollow:
        return array.elements
    return array if isinstance(array, np.ndarray) else DIRECT.copy().run(transfer, array, CPU)


def _computed(
    primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any], result: Hollow
) -> np.ndarray | None:
    """The elements of a small result, if those of its operands are known and not too many."""
    arrays = []
    for x in operands:
        if type(x) not in NUMBERS:
            most = _MOST_INTEGERS if is_real(x.dtype) else _MOST_GIVEN
            if math.prod(x.shape) > most or (x := _elements(x)) is None:
                return None
        arrays.append(x)
    if "device" in params:
        params = {**params, "device": CPU}
    elements = np.asarray(DIRECT.copy().run(primitive.kernel, np, *arrays, **params))
    return elements if elements.shape == result.shape else None


@contextlib.contextmanager
def dry_run() -> Iterator[Cost]:
    """Inside the block, tensors have shapes, kinds, devices and tapes, but no elements.

    The same rules raise the same errors, with nothing allocated, computed or saved, and no GPU needed.
    `item()` and its kin give placeholders, and a size that depends on data is unknown. Tensors from before
    the block are as they were after it. It holds in this thread or task only.

    The block gets the cost of its dearest step, with `parameters`, `operations` and `peak_memory` in bytes.

    >>> with st.dry_run() as cost:
    ...     nn.Linear(100_000, 100_000)(st.ones(8, 100_000)).shape
    (8, 100000)
    >>> cost.parameters
    10000100000
    """
    if (outer := dry.get()) is not None:
        yield outer.meter.cost
        return
    with running(DryRun()) as run:
        yield run.meter.cost


@contextlib.contextmanager
def running(run: DryRun) -> Iterator[DryRun]:
    """Make `run` the dry run of the block."""
    context = trace_context.get() or EAGER
    if context.capture is not None:
        raise CaptureError("dry_run: it cannot start inside a compiled function; put it around the call")
    run.keep(default_generator().bit_generator, "state")
    forget_results()
    token = dry.set(run)
    try:
        with within(context._replace(observers=(*current_observers(), run.meter))):
            yield run
    finally:
        dry.reset(token)
        run.restore()
        run.meter.finish()
