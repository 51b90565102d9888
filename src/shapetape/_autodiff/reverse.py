"""Reverse mode: walking records backwards, for a tape and for a transform's level alike."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from shapetape._autodiff.levels import unboxed
from shapetape._core import offload
from shapetape._core.axes import axes_of
from shapetape._core.contents import as_value
from shapetape._core.context import current_observers, trace_context
from shapetape._core.errors import TapeError
from shapetape._core.identity import next_id
from shapetape._core.primitive import DIRECT, Operand, Primitive, SparseCotangent
from shapetape._core.value import Box, Level, Record, Value
from shapetape._devices.dtypes import FLOAT32, is_half, is_real
from shapetape._primitives.arithmetic import add, cast
from shapetape._primitives.indexing import ScatteredRows
from shapetape._primitives.several import Bundle, pick

# The work of a pullback, over that of its primitive or, for a view, over the number of elements.
_COST = 4


def propagate(
    records: list[Record], cotangents: dict[int, Operand], wanted: Set[int] | None
) -> dict[int, Operand]:
    """Carry `cotangents` back to the `wanted` ids, or to all. Empties `records`, to free them as it goes."""
    is_needed = bool if wanted is None else _downstream(records, wanted).__contains__
    observers = current_observers()
    on_host = np.ndarray if trace_context.get() is None else None
    sums = _Sums(cotangents)
    widened = sums.widened
    try:
        while records:
            result_id, primitive, ids, operands, params, result, _ = record = records.pop()
            if result_id not in cotangents:
                continue
            if widened and result_id in widened:
                sums.finish(result_id)
            kept = wanted is None or result_id in wanted
            cotangent = cotangents[result_id] if kept else cotangents.pop(result_id)
            needed = [*map(is_needed, ids)]
            if True not in needed:
                continue
            if type(cotangent) is ScatteredRows:
                cotangent = cotangent.dense()
            for observer in observers:
                observer.differentiating(record)
            pullback, work = primitive.pullback, primitive.work
            if not (type(cotangent) is on_host is type(result) and work and pullback):
                pullback = pullback or _pullback_by_expansion(primitive)
                shares = pullback(needed, cotangent, result, *operands, **params)
            elif _COST * (work(*operands, **params) or cotangent.size) < offload.LARGE:
                shares = DIRECT.copy().run(pullback, needed, cotangent, result, *operands, **params)
            else:
                shares = offload.native().backward(primitive, needed, (cotangent, result, *operands), params)
            for id, need, share in zip(ids, needed, shares):
                if not need or id is None:
                    continue
                if type(share) is np.ndarray and id not in cotangents:
                    cotangents[id] = share
                elif share is not None:
                    sums.add(id, share)
    finally:
        for observer in observers:
            observer.differentiating(None)
    while widened:
        sums.finish(next(iter(widened)))
    if wanted is not None and not cotangents.keys() <= wanted:
        return {id: cotangent for id, cotangent in cotangents.items() if id in wanted}
    return cotangents


class _Sums:
    """Adds up the shares of each cotangent. Half precision is summed in single, and rounded once."""

    __slots__ = ("_owned", "_totals", "widened")

    def __init__(self, totals: dict[int, Operand]) -> None:
        self._totals = totals
        # The ids whose total is an array made here, which nothing else sees yet.
        self._owned: set[int] = set()
        # The true dtype of each total that is in single precision for now.
        self.widened: dict[int, np.dtype] = {}

    def add(self, id: int, share: Operand) -> None:
        total = self._totals.get(id)
        if type(total) is ScatteredRows and type(share) is not ScatteredRows:
            total = total.dense()
        if total is not None and is_half(share.dtype) and id not in self.widened:
            self.widened[id], total = share.dtype, cast(total, dtype=FLOAT32)
        if isinstance(share, SparseCotangent):
            self._totals[id] = share.added_to(total, id in self._owned)
            self._owned.add(id)
        elif total is None:
            self._totals[id] = share
        else:
            self._totals[id] = add(total, cast(share, dtype=FLOAT32) if id in self.widened else share)

    def finish(self, id: int) -> None:
        self._totals[id] = cast(self._totals[id], dtype=self.widened.pop(id))


def _downstream(records: list[Record], sources: Collection[int]) -> set[int | None]:
    reached: set[int | None] = set(sources)
    for record in records:
        if not reached.isdisjoint(record[2]):
            reached.add(record[0])
    return reached


def _pullback_by_expansion(primitive: Primitive) -> Callable[..., list[Operand | None]]:
    expand = primitive.expand
    if expand is None:
        raise TapeError(f"{primitive.name} has no derivative; detach() its operands")

    def pullback(
        needed: Sequence[bool], cotangent: Operand, _: Operand, *operands: Operand, **params: Any
    ) -> list[Operand | None]:
        with ReverseLevel(primitive.name) as level:
            inputs = [level.follow(as_value(x)) if need else x for need, x in zip(needed, operands)]
            output = expand(*inputs, **params)
        shares = level.pull([(output, cotangent)], inputs)
        if any(isinstance(x, Value) for x in (cotangent, *operands)):
            return list(shares)
        return [share._data if isinstance(share, Value) else share for share in shares]

    return pullback


class ReverseBox(Box):
    """A value whose uses its level records under the key `node`."""

    __slots__ = ("node",)

    def __init__(self, level: Level, inner: Value, node: int) -> None:
        super().__init__(level, inner)
        self.node = node

    def map(self, change: Callable[[Value], Value]) -> Box:
        return ReverseBox(self.level, change(self.inner), self.node)


class ReverseLevel(Level):
    """Records tensors instead of arrays, so that outer levels and tapes see its backward pass."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.records: list[Record] = []

    def follow(self, value: Value) -> Any:
        """`value` as an input to differentiate by."""
        return ReverseBox(self, unboxed(None, value), next_id()).wrap(value._axes, value._notes)

    def apply(self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]) -> Value:
        boxes = [self.box_of(operand) for operand in operands]
        inner = list(map(unboxed, boxes, operands))
        result: Value = primitive(*inner, **params)
        if not is_real(result.dtype):
            return result
        node = next_id()
        nodes = [box and box.node for box in boxes]
        self.records.append((node, primitive, nodes, inner, params, result, result._axes))
        return ReverseBox(self, result, node).wrap(result._axes)  # type: ignore[no-any-return]

    def apply_several(self, primitive: Any, operands: Sequence[Operand], params: Mapping[str, Any]) -> Bundle:
        boxes = [self.box_of(operand) for operand in operands]
        inner = list(map(unboxed, boxes, operands))
        bundle, bundle_node = Bundle(primitive(*inner, **params)), next_id()
        nodes = [box and box.node for box in boxes]
        self.records.append((bundle_node, primitive, nodes, inner, params, bundle, axes_of(())))
        results = list(bundle)
        for index, result in enumerate(bundle):
            if is_real(result.dtype):
                node = next_id()
                self.records.append(
                    (node, pick, [bundle_node], [bundle], {"index": index}, result, result._axes)
                )
                results[index] = ReverseBox(self, result, node).wrap(result._axes)
        return Bundle(results)

    def pull(
        self, seeds: Iterable[tuple[Operand, Operand]], inputs: Sequence[Operand]
    ) -> list[Operand | None]:
        """The cotangent of each input, or None, from pairs of an output and its cotangent."""
        cotangents: dict[int, Operand] = {}
        for output, seed in seeds:
            if box := self.box_of(output):
                seed = unboxed(None, seed)
                cotangents[box.node] = add(cotangents[box.node], seed) if box.node in cotangents else seed
        nodes = [box and box.node for box in map(self.box_of, inputs)]
        return list(map(propagate(list(self.records), cotangents, set(nodes) - {None}).get, nodes))
