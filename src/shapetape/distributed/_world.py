"""What one rank does together with the others."""

from __future__ import annotations

import functools
import math
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar, TypeVarTuple, overload

import numpy as np

from shapetape._autodiff import Gradients
from shapetape._core import trees
from shapetape._core.axes import axes_of
from shapetape._core.contents import concrete
from shapetape._core.context import current_capture
from shapetape._core.dispatch import apply, payload
from shapetape._core.errors import CaptureError, TapeError
from shapetape._core.value import Box, Value, new_value
from shapetape._devices import CPU, Array, device_of, transfer
from shapetape._devices.dtypes import is_real
from shapetape._formats.stored import Contents, Stored
from shapetape._io.checkpoints import restore, snapshot
from shapetape._primitives import layout
from shapetape._shapes import Dim, ShapeError
from shapetape._shapes.sizes import differ
from shapetape._shapes.wording import format_shape
from shapetape._tensor import Tensor
from shapetape._tensor.operands import real, tensor_argument
from shapetape._tensor.types.parameter import parameter_with_id
from shapetape.distributed._averaging import averaged
from shapetape.distributed._channel import Channel, Collective, call_of
from shapetape.distributed._job import join

_Same = TypeVar("_Same")
_Second = TypeVar("_Second")
_Rest = TypeVarTuple("_Rest")
_Arguments = ParamSpec("_Arguments")


_world: World | None = None


def init(timeout: float = 300.0) -> World:
    """Join the other processes. Without `mpiexec` this is a world of one, which needs no MPI.

    From here on the ranks of a machine divide its cores, and an uncaught exception on one ends them all.
    So does a rank that has not come here within `timeout` seconds. Later calls return the same world.

    >>> from shapetape import distributed
    >>> distributed.init()
    <World: rank 0 of 1>
    """
    global _world
    if _world is None:
        _world = World(*join(timeout))
    return _world


class World:
    """This process's place among the ranks, as `init()` returns it.

    Every rank must make the same calls in the same order, except for `shard`, which sends nothing.
    """

    __module__ = "shapetape.distributed"

    def __init__(self, channel: Channel | None, local_rank: int) -> None:
        self._channel = channel
        self._local_rank = local_rank
        # Plain tensors that have been broadcast, and so are weights although they are not parameters.
        self._weights: weakref.WeakValueDictionary[int, Value] = weakref.WeakValueDictionary()
        self._cut_unevenly = False

    def __repr__(self) -> str:
        return f"<World: rank {self.rank} of {self.size}>"

    @property
    def rank(self) -> int:
        """The number of this process, from 0. It owns every tensor that it holds."""
        return self._channel.rank if self._channel else 0

    @property
    def size(self) -> int:
        """How many processes there are."""
        return self._channel.size if self._channel else 1

    @property
    def local_rank(self) -> int:
        """The number of this process on its machine, which picks its GPU."""
        return self._local_rank

    def broadcast(self, *parts: Any, root: int = 0) -> None:
        """Give every rank the state that `root` has in these parts, in place.

        A part is a model, an optimiser, a schedule, a loader, a generator, or tensors. The generator of
        `st.seed` always goes too, so that all ranks shuffle alike.
        """
        _refuse_capture("broadcast")
        if root not in range(self.size):
            raise ValueError(f"broadcast: the root is a rank from 0 to {self.size - 1}, not {root!r}")
        parts = tuple(list(part) if isinstance(part, Iterator) else part for part in parts)
        named = {f"argument {position}": part for position, part in enumerate(parts)}
        tensors, record = snapshot("broadcast", named)
        for name, part in named.items():
            if name not in record["parts"] or isinstance(part, np.ndarray):
                raise TypeError(f"broadcast: {name}, a {type(part).__name__}, cannot be changed in place")
        self._weights.update((x._id, x) for x in trees.flatten(parts)[0] if isinstance(x, Value))
        channel = self._channel
        if channel is None:
            return
        items = (f"{name} of {format_shape(x._axes.plain)} {x.dtype}" for name, x in tensors.items())
        channel.agree(call_of("broadcast", f"root {root}", *items))
        record = channel.gather(record)[root]
        received = {name: _received(channel, tensor, root) for name, tensor in tensors.items()}
        if self.rank != root:
            restore("broadcast", named, Contents(received, checkpoint=record))

    @overload
    def shard(self, batch: _Same, /) -> _Same: ...
    @overload
    def shard(self, batch: _Same, second: _Second, /, *rest: *_Rest) -> tuple[_Same, _Second, *_Rest]: ...
    def shard(self, *batch: Any) -> Any:  # type: ignore[misc]  # mypy cannot fit *_Rest into *batch.
        """This rank's rows of each tensor of a batch that every rank holds.

        The first ranks get one row more if the batch does not divide, and a rank may get none. Pass the
        number of rows to `average` as the weight.
        """
        leaves, structure = trees.flatten(batch[0] if len(batch) == 1 else batch)
        shapes = [tensor_argument("shard", leaf).shape for leaf in leaves]
        if not shapes or not all(shapes) or any(differ(shape[0], shapes[0][0]) for shape in shapes):
            listed = ", ".join(map(format_shape, shapes)) or "nothing"
            raise ShapeError(f"shard: the tensors of a batch have one first axis; got {listed}")
        each, extra = divmod(int(shapes[0][0]), self.size)
        self._cut_unevenly = extra > 0
        start, count = self.rank * each + min(self.rank, extra), each + (self.rank < extra)
        return structure.unflatten(x if self.size == 1 else _rows(x, start, count) for x in leaves)

    def average(self, values: _Same, weight: float | Tensor | None = None) -> _Same:
        """The mean over the ranks of `Gradients`, or of tensors such as a detached loss, in one all-reduce.

        `weight` is how many samples this rank's mean loss covered. Of `Gradients`, the result keeps those of
        parameters and of tensors that were broadcast; if there are none of either, it keeps all.
        """
        factor = _checked_weight(weight)
        if isinstance(values, Gradients):
            names = self._names_of_weights(values)
            means = self._mean([values._array(id) for id in names], list(names.values()), factor)
            return Gradients._of(dict(zip(names, means)))  # type: ignore[return-value]
        leaves, structure = trees.flatten(values)
        arrays = [_untaped(real("average", leaf)) for leaf in leaves]
        means = self._mean(arrays, ["a tensor"] * len(arrays), factor)
        return structure.unflatten(  # type: ignore[no-any-return]
            new_value(mean, x._axes, origin=x._origin and x._origin.lost) for mean, x in zip(means, leaves)
        )

    def once(
        self, function: Callable[_Arguments, object], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> None:
        """Call `function` on rank 0 while the others wait, as in `world.once(model.save, path)`.

        When this returns on any rank, the call has finished. If it fails, every rank raises.
        """
        _refuse_capture("once")
        failure = None
        try:
            if self.rank == 0:
                function(*args, **kwargs)
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
            raise
        finally:
            if self._channel is not None:
                self._channel.agree(call_of("once"))
                failure = self._channel.gather(failure)[0]
        if failure is not None:
            raise RuntimeError(f"once: the call failed on rank 0 with {failure}")

    def barrier(self) -> None:
        """Wait until every rank has come here."""
        _refuse_capture("barrier")
        if self._channel is not None:
            self._channel.agree(call_of("barrier"))

    def _names_of_weights(self, gradients: Gradients) -> dict[int, str]:
        """The ids worth sending, in the order of their making. An input's gradient is its rank's own."""
        names, known = {}, False
        for id in sorted(gradients._arrays):
            if (parameter := parameter_with_id(id)) is not None:
                known = True
                if parameter.requires_grad:
                    names[id] = f"the gradient of {parameter._owed.description}"
            elif id in self._weights:
                names[id] = "the gradient of a broadcast tensor"
        return names if names or known else dict.fromkeys(sorted(gradients._arrays), "a gradient")

    def _mean(self, arrays: list[Any], names: list[str], weight: Any) -> list[Any]:
        if self._channel is None:
            return arrays
        if not arrays:
            raise ValueError("average: there is nothing to average; is every parameter frozen?")
        weighted = weight is not None
        specs = tuple((name, x.shape, x.dtype) for name, x in zip(names, arrays))
        call = _average_call(specs, device_of(arrays[0]) == CPU, weighted)
        return averaged(arrays, weight if weighted else 1.0, functools.partial(self._total, call, weighted))

    def _total(self, call: Collective, weighted: bool, flat: Array) -> Array:
        """The part of `average` that runs at every replay of a compiled step."""
        assert self._channel is not None
        if self._cut_unevenly and not weighted:
            warnings.warn(
                "average: the last shard left the ranks with unequal numbers of rows, which a plain mean "
                "counts alike; pass weight=x.shape[0]",
                stacklevel=1,
            )
        self._channel.agree(call)
        return self._channel.sum(flat)


@functools.lru_cache(maxsize=64)
def _average_call(specs: tuple[Any, ...], on_host: bool, weighted: bool) -> Collective:
    items = (f"{name}, {format_shape(map(int, shape))} {dtype}" for name, shape, dtype in specs)
    where = "its tensors on the CPU" if on_host else "its tensors on a GPU"
    return call_of("average", where, "a weight" if weighted else "no weight", *items)


def _checked_weight(weight: Any) -> Any:
    if weight is None:
        return None
    if isinstance(weight, Value):
        if weight.shape:
            raise ShapeError(f"average: the weight is one number, not {format_shape(weight.shape)}")
        # A count of taped token ids is taped too, but has no gradient to lose.
        return _untaped(weight) if is_real(weight.dtype) else payload(weight)
    if not 0 <= weight < math.inf:
        raise ValueError(f"average: the weight is a count of samples, not {weight!r}")
    return float(weight)


def _untaped(value: Value) -> Any:
    if value._tape is not None or isinstance(value._data, Box):
        raise TapeError("average: no gradient flows between ranks; average the gradients, or detach() this")
    return payload(value)


def _rows(x: Value, start: int, count: int) -> Any:
    first, *rest = x.shape
    axes = axes_of((type(first)(count) if isinstance(first, Dim) else count, *rest))
    starts, steps = (start, *(0,) * len(rest)), (1,) * axes.rank
    return apply(layout.slice_, axes, x, starts=starts, sizes=axes.plain, steps=steps)


def _received(channel: Channel, tensor: Value, root: int) -> Stored:
    if channel.rank == root:
        array = np.asarray(transfer(concrete(tensor, "broadcast"), CPU), order="C")
    else:
        array = np.empty(tensor._axes.plain, tensor.dtype)
    channel.fill(array, root)
    return Stored(array.shape, lambda: array)


def _refuse_capture(operation: str) -> None:
    if current_capture() is not None:
        raise CaptureError(f"{operation}: a replay would not repeat this; call it outside the compiled step")
