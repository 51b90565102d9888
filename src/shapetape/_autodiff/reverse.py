"""Reverse mode: walking records backwards, for a tape and for a transform's level alike."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shapetape._autodiff.levels import unboxed
from shapetape._core import offload
from shapetape._core.contents import as_value
from shapetape._core.context import current_observers, trace_context
from shapetape._core.errors import TapeError
from shapetape._core.identity import next_id
from shapetape._core.primitive import DIRECT, Operand, Primitive
from shapetape._core.value import Box, Level, Record, Value
from shapetape._devices.dtypes import FLOAT32, is_half, is_real
from shapetape._primitives.arithmetic import add, cast
from shapetape._primitives.layout import slice_

# The work of a pullback, over that of its primitive or, for a view, over the number of elements.
_COST = 4


def propagate(
    records: list[Record], cotangents: dict[int, Operand], wanted: Collection[int] | None
) -> dict[int, Operand]:
    """Carry `cotangents` back to the `wanted` ids, or to all. Empties `records`, to free them as it goes."""
    relevant = None if wanted is None else _downstream(records, wanted)
    observers = current_observers()
    # The shortcuts for host arrays hide primitives from a capture or an observer.
    untraced = trace_context.get() is None
    # The ids whose cotangent is an array made here, which nothing else sees yet.
    private: set[int] = set()
    # The dtype of each half-precision cotangent that is kept in single until all its shares are in.
    halves: dict[int, np.dtype] = {}
    try:
        while records:
            record = records.pop()
            result_id, primitive, ids, operands, params, result, _ = record
            cotangent = cotangents.get(result_id)
            if cotangent is None:
                continue
            if result_id in halves:
                cotangent = cotangents[result_id] = cast(cotangent, dtype=halves.pop(result_id))
            if wanted is not None and result_id not in wanted:
                del cotangents[result_id]
            needed = [id is not None for id in ids] if relevant is None else [id in relevant for id in ids]
            if True not in needed:
                continue
            for observer in observers:
                observer.differentiating(record)
            on_host = untraced and type(cotangent) is type(result) is np.ndarray
            if on_host and primitive is slice_:
                _add_to_window(cotangents, private, halves, record, cotangent)
                continue
            pullback = primitive.pullback or _pullback_by_expansion(primitive)
            if not (on_host and primitive.work and primitive.pullback):
                shares = pullback(needed, cotangent, result, *operands, **params)
            elif (work := _COST * (primitive.work(*operands, **params) or cotangent.size)) >= offload.LARGE:
                arrays = (cotangent, result, *operands)
                shares = offload.native().backward(primitive, needed, arrays, params, work)
            else:
                pullback = primitive.small_pullback or pullback
                shares = DIRECT.copy().run(pullback, needed, cotangent, result, *operands, **params)
            for id, share in zip(ids, shares):
                if share is not None and id is not None:
                    earlier = cotangents.get(id)
                    if earlier is not None and is_half(share.dtype):
                        earlier = earlier if id in halves else cast(earlier, dtype=FLOAT32)
                        halves[id], share = share.dtype, cast(share, dtype=FLOAT32)
                    cotangents[id] = share if earlier is None else add(earlier, share)
    finally:
        for observer in observers:
            observer.differentiating(None)
    for id, dtype in halves.items():
        cotangents[id] = cast(cotangents[id], dtype=dtype)
    return cotangents if wanted is None else {id: g for id, g in cotangents.items() if id in wanted}


def _add_to_window(
    cotangents: dict[int, Operand],
    private: set[int],
    halves: dict[int, np.dtype],
    record: Record,
    share: Operand,
) -> None:
    """The pullback of a slice, in place. Otherwise each step of a loop over rows would cost a whole array."""
    _, _, (id,), (whole,), params, *_ = record
    assert id is not None
    earlier = cotangents.get(id)
    if id not in private:
        private.add(id)
        # In the layout of the operand, so that undoing the views that made it copies nothing.
        cotangents[id] = np.zeros_like(whole) if earlier is None else earlier.copy("K")
    if earlier is not None and is_half(earlier.dtype):
        halves[id], cotangents[id] = earlier.dtype, cotangents[id].astype(FLOAT32)
    window = slice_.kernel(np, cotangents[id], **params)
    DIRECT.copy().run(np.add, window, share, window)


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
