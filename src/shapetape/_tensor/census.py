"""Which parameters exist and are in use, so that an optimiser can warn of one that nobody trains."""

from __future__ import annotations

import collections
import itertools
import operator
import weakref
from collections.abc import Collection, Iterable, Set
from typing import Any

from shapetape._core.origins import PARAMETERS
from shapetape._core.value import Record, Value


class Census:
    """The process has one. What it holds is only ever a hint, so threads need no lock for it."""

    def __init__(self) -> None:
        # The modules whose parameters were listed last. An optimiser finds the model behind a list here.
        self.listed: collections.deque[weakref.ref[Any]] = collections.deque(maxlen=64)
        # The parameters on the latest tape that were too new for its `wrt`.
        self.left_out: Collection[int] = ()
        # For each capture, the ids of the tensors that only one branch of a `cond` uses.
        self.in_one_branch: weakref.WeakKeyDictionary[Any, set[int]] = weakref.WeakKeyDictionary()
        self._highest_id = 0

    def add(self, parameter: Value) -> None:
        """Note a new parameter."""
        PARAMETERS[parameter._id] = parameter
        self._highest_id = max(self._highest_id, parameter._id)

    def among(self, ids: Iterable[int], known: Set[int]) -> list[Any]:
        """The parameters that have one of these ids, apart from those `known`."""
        # Most ids of a backward pass are of results, which are newer than any parameter.
        possible = set(filter(self._highest_id.__ge__, ids)) - known
        return [x for x in map(PARAMETERS.get, possible) if x is not None]

    def note_backward(self, records: Iterable[Record], wanted: Collection[int] | None) -> None:
        """Set `left_out`. A `wrt` that was listed before the model grew gives new layers no gradient."""
        if not wanted or self._highest_id in wanted:
            self.left_out = ()
            return
        newer = range(max(wanted) + 1, self._highest_id + 1)
        operands = filter(None, itertools.chain.from_iterable(map(operator.itemgetter(2), records)))
        self.left_out = set(filter(newer.__contains__, operands)) if newer else ()


census = Census()
