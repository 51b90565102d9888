"""The loader: which samples go in which batch, from epoch to epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeAlias, TypedDict, Unpack, overload

import numpy as np
from typing_extensions import TypeVar

from shapetape._core.randomness import default_generator
from shapetape._devices.hollow import dry
from shapetape._shapes import Dim, rules
from shapetape._tensor import Tensor, tensor
from shapetape.data._batches import columns_of, length_of, named, taken, typed

_Batch = TypeVar("_Batch", covariant=True, default=Any)
_A = TypeVar("_A", bound=Tensor)
_B = TypeVar("_B", bound=Tensor)
_C = TypeVar("_C", bound=Tensor)
_D = TypeVar("_D", bound=Tensor)

# A dry run reads two batches, for which the order of a larger dataset is not worth its time and memory.
_MOST_SHUFFLED_WHEN_DRY = 1 << 16


class Batch(Dim, varying=True):
    """The name of a batch's first axis, unless the loader is given another."""

    __module__ = "shapetape.data"


class Dataset(Protocol):
    """Anything with a length whose samples are found by number: an array, a list, a class of your own."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


_Source: TypeAlias = Dataset | Mapping[str, Dataset]


class _Options(TypedDict, total=False):
    drop_last: bool
    collate_fn: Callable[[list[Any]], Any] | None
    rng: np.random.Generator | None
    device: str | None


class DataLoader(Generic[_Batch]):
    """Batches of a dataset, or of several side by side in a tuple or dict. Each `for` loop is one epoch.

    `types` declares the type of a batch, or of each part of it. Every batch is converted to it and checked,
    and every type checker knows it. Without it, a batch has the structure of a sample, with a new first
    axis named `axis`. The last batch is shorter, unless `drop_last` leaves it out. `collate_fn` makes a batch
    from a list of samples, in place of stacking them. The order comes from `rng`, or else from `seed`.

    >>> from shapetape.data import Batch, DataLoader
    >>> types = (st.Tensor2D[Batch, L[2]], st.Index1D[Batch])
    >>> loader = DataLoader((np.ones((5, 2)), np.arange(5)), batch_size=3, types=types)
    >>> [(x.shape, y.tolist()) for x, y in loader]
    [((Batch(3), 2), [0, 1, 2]), ((Batch(2), 2), [3, 4])]
    """

    __module__ = "shapetape.data"

    @overload
    def __init__(
        self: DataLoader[_A],
        dataset: _Source,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        types: type[_A],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader[tuple[_A, _B]],
        dataset: _Source,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        types: tuple[type[_A], type[_B]],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader[tuple[_A, _B, _C]],
        dataset: _Source,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        types: tuple[type[_A], type[_B], type[_C]],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader[tuple[_A, _B, _C, _D]],
        dataset: _Source,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        types: tuple[type[_A], type[_B], type[_C], type[_D]],
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def __init__(
        self: DataLoader[Any],
        dataset: _Source,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        types: tuple[type[Tensor], ...] | None = None,
        axis: type[Dim] = Batch,
        **options: Unpack[_Options],
    ) -> None: ...
    def __init__(
        self,
        dataset: _Source,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        types: Any = None,
        axis: type[Dim] = Batch,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        rng: np.random.Generator | None = None,
        device: str | None = None,
    ) -> None:
        for kind in () if types is None else types if isinstance(types, tuple) else (types,):
            if not (isinstance(kind, type) and issubclass(kind, Tensor)):
                raise TypeError(f"DataLoader: types holds types such as Index1D[Batch], not {kind!r}")
        if not (isinstance(axis, type) and issubclass(axis, Dim)):
            raise TypeError(f"DataLoader: axis is a subclass of Dim, not {axis!r}")
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.batch_size = int(rules.checked_size("DataLoader", batch_size, "batch_size", 1))
        self._columns, self._structure = columns_of(dataset)
        length_of(self._columns)
        self._types, self._axis, self._collate, self._device = types, axis, collate_fn, device
        # An epoch's order follows from this seed and its number, so that three integers resume a run.
        self._seed = int((rng or default_generator()).integers(1 << 63)) if shuffle else 0
        self._epoch, self._position = 0, 0
        self._resuming = False

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        whole, rest = divmod(length_of(self._columns), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[_Batch]:
        if (run := dry.get()) is not None:
            run.keep(self, "_epoch", "_position", "_resuming")
        if self._position and not self._resuming:  # The last loop was left early.
            self._epoch, self._position = self._epoch + 1, 0
        self._resuming = False
        samples, epoch, size = length_of(self._columns), self._epoch, self.batch_size
        is_shuffled = self.shuffle and (run is None or samples <= _MOST_SHUFFLED_WHEN_DRY)
        order = np.random.default_rng([self._seed, epoch]).permutation(samples) if is_shuffled else None
        end = min(samples, len(self) * size)
        starts = range(self._position, end, size)

        def make(start: int) -> Any:
            stop = min(start + size, samples)
            return self._batch(np.arange(start, stop) if order is None else order[start:stop])

        for start, batch in (
            zip(starts, map(make, starts)) if run is None else run.batches.epoch(starts, make)
        ):
            self._epoch, self._position = (epoch, start + size) if start + size < end else (epoch + 1, 0)
            yield batch

    def state_dict(self) -> dict[str, Tensor]:
        """Where the loader is. After `load_state_dict`, the next loop gives the rest of that epoch."""
        values = {"seed": self._seed, "epoch": self._epoch, "position": self._position}
        return {name: tensor(value) for name, value in values.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict()`, or change nothing if it does not fit."""
        from shapetape._io import load_into

        staged = self.state_dict()
        load_into("DataLoader.load_state_dict", staged, state_dict, True, None)
        seed, epoch, position = map(int, staged.values())
        if min(seed, epoch, position) < 0 or (position and position >= length_of(self._columns)):
            raise ValueError(
                f"DataLoader.load_state_dict: sample {position} of epoch {epoch} is not in this dataset"
            )
        self._seed, self._epoch, self._position, self._resuming = seed, epoch, position, True

    def _batch(self, indices: np.ndarray) -> Any:
        if self._collate is not None:
            rows = ([column[number] for column in self._columns] for number in indices.tolist())
            batch = self._collate(list(map(self._structure.unflatten, rows)))
        else:
            batch = self._structure.unflatten(taken(column, indices) for column in self._columns)
        if self._types is None:
            return named(batch, self._axis, self._device)
        return typed(batch, self._types, self._device)
