"""Fused attention, forward and backward. The scores of only one block of queries exist at a time.

They are held transposed, a row for each key and a lane for each query, so that softmax never works across
lanes. The backward pass computes them again, which is cheaper than fetching them from memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from shapetape._kernels.cpu.kernel import Kernel, Stage
from shapetape._kernels.cpu.llvm.builder import Builder, ceil_div, round_up
from shapetape._kernels.cpu.llvm.exponentials import softmax_exp
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Index, Operand, Register
from shapetape._kernels.cpu.ops.packing import pack
from shapetape._kernels.cpu.ops.tile import (
    MANY_ROWS,
    MOST_ROWS,
    Matrix,
    TileShape,
    choose_tile,
    multiply_tile,
)
from shapetape._kernels.cpu.target import ITEM_SIZE, Target
from shapetape._kernels.sizes import decide, fixed
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.attention import Attention, AttentionGradients, AttentionInputs
from shapetape._kernels.specs.dropout import LAST_MULTIPLIER, ROUNDS, gain, threshold
from shapetape._kernels.specs.view import dense_strides

# Queries in a block. Short sequences take the smaller, as causal attention then skips more of the scores.
_SHORT_BLOCK, _LONG_BLOCK, _SHORT_SEQUENCE = 16, 32, 128
_FEWEST_KEYS = 32
# Vector instructions for a vector of scores, besides the products.
_SOFTMAX_COST = 30


def attention_kernel(attention: Attention, target: Target) -> Kernel:
    """Schedule the forward pass. A unit of work is a block of queries."""
    inputs = _with_constant_widths(attention.inputs)
    size = _block_size(inputs, target)
    grid = [*inputs.batch, ceil_div(inputs.queries, size)]
    tasks = target.tasks(_cost(inputs, target), math.prod(grid))

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        block = _Block(b, inputs, pointers)
        mixed = block.query_scratch(inputs.value_width)
        for unit in b.loop(*b.share(task, tasks, math.prod(grid))):
            *batch, number = b.unravel(unit, grid)
            block.move_to(batch, number * size)
            block.compute_powers(thin=True)
            block.sum_over_keys(block.powers, inputs.v, inputs.value_width, mixed)
            _write(
                mixed, block.count, inputs.value_width, block.own_rows(attention.result), block.reciprocals
            )

    return Kernel(target, _dtypes(inputs, 1), (Stage(tasks, emit),))


def gradients_kernel(gradients: AttentionGradients, target: Target) -> Kernel:
    """Schedule the backward pass. A unit of work is a head of keys, with all the queries that read it."""
    inputs, size = _with_constant_widths(gradients.inputs), _block_size(gradients.inputs, target)
    own = [1 if axis in gradients.shared else length for axis, length in enumerate(inputs.batch)]
    sharing = [length if axis in gradients.shared else 1 for axis, length in enumerate(inputs.batch)]
    sharing.append(ceil_div(inputs.queries, size))
    tasks = target.tasks(2.5 * _cost(inputs, target), math.prod(own))

    def emit(b: Builder, task: Register, pointers: Sequence[Pointer]) -> None:
        block = _Block(b, inputs, pointers)
        changes, of_q = block.score_scratch(), block.query_scratch(inputs.width)
        of_k, of_v = (block.scratch(block.padded_keys, width) for width in (inputs.width, inputs.value_width))
        for unit in b.loop(*b.share(task, tasks, math.prod(own))):
            head = b.unravel(unit, own)
            block.clear(of_k, 0)
            block.clear(of_v, 0)
            for reader in b.loop(0, math.prod(sharing)):
                *member, number = b.unravel(reader, sharing)
                block.move_to([one + other for one, other in zip(head, member)], number * size)
                block.compute_powers(thin=False)
                block.dot_with_keys(inputs.v, gradients.cotangent, inputs.value_width, changes)
                block.differentiate_softmax(changes)
                block.sum_over_queries(block.powers, gradients.cotangent, inputs.value_width, of_v)
                block.sum_over_queries(changes, inputs.q, inputs.width, of_k)
                block.sum_over_keys(changes, inputs.k, inputs.width, of_q)
                _write(of_q, block.count, inputs.width, block.own_rows(gradients.q), inputs.scale)
            _write(of_k, inputs.keys, inputs.width, block.rows(gradients.k, head), inputs.scale)
            _write(of_v, inputs.keys, inputs.value_width, block.rows(gradients.v, head), 1.0)

    return Kernel(target, _dtypes(inputs, 4), (Stage(tasks, emit),))


def _with_constant_widths(inputs: AttentionInputs) -> AttentionInputs:
    """They decide the shapes of tiles."""
    return replace(inputs, width=int(inputs.width), value_width=int(inputs.value_width))


def _block_size(inputs: AttentionInputs, target: Target) -> int:
    return decide(_block_for, inputs.queries, target.lanes(inputs.q.dtype.name))


def _block_for(queries: int, lanes: int) -> int:
    if queries <= lanes:
        return lanes
    return max(2 * lanes, _SHORT_BLOCK if queries <= _SHORT_SEQUENCE else _LONG_BLOCK)


def _rows_of_tiles(rows: int, plenty: int) -> int:
    """The rows to choose a tile for, in a few classes, so that a growing sequence soon needs no new code."""
    return plenty if rows >= MOST_ROWS else 1 << rows.bit_length() - 1


def _cost(inputs: AttentionInputs, target: Target) -> float:
    vectors = (
        math.prod(inputs.batch) * inputs.keys * ceil_div(inputs.queries, target.lanes(inputs.q.dtype.name))
    )
    return vectors * (inputs.width + inputs.value_width + _SOFTMAX_COST)


def _dtypes(inputs: AttentionInputs, others: int) -> tuple[str, ...]:
    real = (inputs.q.dtype.name,)
    return real * 3 + tuple(x.dtype.name for x in (inputs.mask, inputs.random_keys) if x) + real * others


def _write(sums: Matrix, rows: Index, width: int, into: Matrix, factors: Pointer | float) -> None:
    """Copy rows out of scratch, each times its own factor or all times one."""
    b = sums.start.builder
    lanes = b.target.lanes(sums.start.dtype)
    for row in b.loop(0, rows):
        factor: Operand = (factors + row).load() if isinstance(factors, Pointer) else factors
        for column, mask in b.chunks(0, width, lanes):
            into.at(row, column).start.store(sums.at(row, column).start.load(lanes) * factor, mask)


class _Block:
    """Emits the steps on a block of queries: `count` of them from `first`, which see at most `seen` keys."""

    def __init__(self, b: Builder, inputs: AttentionInputs, pointers: Sequence[Pointer]):
        self.b, self.inputs, self.pointers = b, inputs, pointers
        self.dtype = inputs.q.dtype.name
        self.lanes, self.size = b.target.lanes(self.dtype), _block_size(inputs, b.target)
        # All tiles whose rows are keys have one height, so that they end together.
        keys = decide(_rows_of_tiles, inputs.keys, MANY_ROWS)
        self.key_tile = choose_tile(b.target, self.dtype, keys, max(self.size, inputs.width))
        self.padded_keys = round_up(inputs.keys, self.key_tile.rows)
        self.transposed = self.scratch(max(inputs.width, inputs.value_width), self.size)
        self.powers = self.score_scratch()
        # Two vectors at a time give the processor two chains of instructions to overlap.
        self.softmax_lanes = math.gcd(self.size, 2 * self.lanes)
        self.reciprocals = b.scratch(self.dtype, self.size)

    def scratch(self, rows: int, width: int) -> Matrix:
        stride = round_up(width, self.lanes)
        return Matrix(self.b.scratch(self.dtype, rows * stride), stride)

    def _query_tile(self, width: int) -> TileShape:
        return choose_tile(
            self.b.target, self.dtype, decide(_rows_of_tiles, self.inputs.queries, self.size), width
        )

    def query_scratch(self, width: int) -> Matrix:
        """A row for each query, and spare ones for the last tile."""
        return self.scratch(round_up(self.size, self._query_tile(width).rows), width)

    def score_scratch(self) -> Matrix:
        """A row for each key. The last tile of queries reads a little past the last row, to no effect."""
        scores = self.scratch(self.padded_keys + ceil_div(MOST_ROWS, self.size), self.size)
        self.clear(scores, self.inputs.keys)
        return scores

    def clear(self, matrix: Matrix, first_key: int) -> None:
        """Zero scratch that has a row for each key, from `first_key` on."""
        b, stride = self.b, self.b.index(matrix.stride)
        for position in b.loop(stride * first_key, stride * self.padded_keys, self.lanes):
            (matrix.start + position).store(b.constant(0, self.dtype, self.lanes))

    def move_to(self, batch: list[Register], first: Register) -> None:
        b, inputs, height = self.b, self.inputs, self.key_tile.rows
        self.batch, self.first = batch, first
        self.count = b.minimum(inputs.queries - first, self.size)
        self.seen = b.index(inputs.keys)
        if inputs.causal:
            visible = b.maximum(first + self.count + (inputs.keys - inputs.queries), 1)
            self.seen = b.minimum((visible + (height - 1)) // height * height, inputs.keys)

    def rows(self, access: Access, batch: Sequence[Register]) -> Matrix:
        start = self.pointers[access.slot] + access.offset + self.b.offset(batch, access.strides)
        return Matrix(start, access.strides[-2])

    def own_rows(self, access: Access) -> Matrix:
        """The rows that belong to this block's queries."""
        return self.rows(access, self.batch).at(self.first)

    def _across(self, tile: TileShape, width: int) -> Iterator[tuple[Index, TileShape]]:
        whole = width - width % tile.columns
        for column in self.b.loop(0, whole, tile.columns):
            yield column, tile
        if whole < width:
            yield whole, TileShape(tile.rows, width - whole)

    def dot_with_keys(self, by_key: Access, by_query: Access, width: int, scores: Matrix) -> None:
        """`scores[key, query] = by_key[key] · by_query[query]`."""
        b, keys, tile = self.b, self.rows(by_key, self.batch), self.key_tile
        pack(
            self.own_rows(by_query).start,
            (1, by_query.strides[-2]),
            width,
            self.count,
            self.transposed,
            width,
        )
        for position in b.loop(0, self.seen, tile.rows):
            key = b.minimum(position, self.inputs.keys - tile.rows)
            for column, shape in self._across(tile, self.size):
                multiply_tile(
                    shape, width, keys.at(key), self.transposed.at(0, column), scores.at(key, column)
                )

    def sum_over_keys(self, scores: Matrix, by_key: Access, width: int, sums: Matrix) -> None:
        """`sums[query] = Σ scores[key, query] * by_key[key]`."""
        b, keys = self.b, self.rows(by_key, self.batch)
        tile = self._query_tile(width)
        # So many keys at a time that their rows and their scores stay in the first cache.
        step = max(_FEWEST_KEYS, b.target.l1_bytes * 3 // 4 // ((width + self.size) * ITEM_SIZE[self.dtype]))
        for key in b.loop(0, self.seen, step):
            depth = b.minimum(self.seen - key, step)
            for query in b.loop(0, self.count, tile.rows):
                for column, shape in self._across(tile, width):
                    left, right = scores.at(key, query), keys.at(key, column)
                    multiply_tile(shape, depth, left, right, sums.at(query, column), key > 0, transposed=True)

    def sum_over_queries(self, scores: Matrix, by_query: Access, width: int, sums: Matrix) -> None:
        """`sums[key] += Σ scores[key, query] * by_query[query]`."""
        queries = self.own_rows(by_query)
        for key in self.b.loop(0, self.seen, self.key_tile.rows):
            for column, shape in self._across(self.key_tile, width):
                multiply_tile(
                    shape, self.count, scores.at(key), queries.at(0, column), sums.at(key, column), True
                )

    def _masked_score(self, key: Register, lane: Register) -> Register:
        b, inputs, lanes = self.b, self.inputs, self.softmax_lanes
        score = self.powers.at(key, lane).start.load(lanes) * inputs.scale
        if inputs.mask:
            inside = None if fixed(inputs.queries % lanes) == 0 else b.first_lanes(self.count - lane, lanes)
            along_queries, along_keys = inputs.mask.strides[-2:]
            start = self.own_rows(inputs.mask).at(lane).start + key * along_keys
            mask = start.load(lanes, inside, along_queries if inputs.queries > 1 else 0)
            score = score + mask if mask.is_float else b.select(mask, score, -math.inf)
        if inputs.causal:
            last_seen = b.iota(lanes) + (self.first + lane + (inputs.keys - inputs.queries)).to("int32")
            score = b.select(last_seen >= key.to("int32"), score, -math.inf)
        return score

    def _thinning(self, lane: Register) -> Callable[[Register, Register], Register]:
        """What applies dropout to these queries' values for a key. Call it outside the loop over keys."""
        b, inputs = self.b, self.inputs
        if inputs.random_keys is None:
            return lambda values, _: values
        p, random_keys = (
            float(inputs.dropout),
            self.pointers[inputs.random_keys.slot] + inputs.random_keys.offset,
        )
        query = b.offset(self.batch, dense_strides(inputs.batch)) * inputs.queries + self.first + lane
        first = (b.iota(self.softmax_lanes) + query.to("int32")) * inputs.keys
        seeds = [(random_keys + number).load() for number in range(len(ROUNDS))]

        def thinned(values: Register, key: Register) -> Register:
            bits = first + key.to("int32")
            for seed, (multiplier, shift) in zip(seeds, ROUNDS):
                bits = (bits + seed) * multiplier
                bits ^= bits.binary("lshr", shift)
            return b.select(bits * LAST_MULTIPLIER >= threshold(p), values * gain(p), 0)

        return thinned

    def compute_powers(self, thin: bool) -> None:
        """Softmax, short of its division: `powers`, and the `reciprocals` of each query's sum of them.

        With `thin`, any dropout is applied to the powers.
        """
        b, inputs, lanes = self.b, self.inputs, self.softmax_lanes
        self.dot_with_keys(inputs.k, inputs.q, inputs.width, self.powers)
        for lane in b.loop(0, self.count, lanes):
            highest = b.variable(b.constant(-math.inf, self.dtype, lanes))
            for key in b.loop(0, self.seen):
                score = self._masked_score(key, lane)
                self.powers.at(key, lane).start.store(score)
                highest.value = b.maximum(highest.value, score)
            shift = b.select(highest.value.equals(-math.inf), 0, highest.value)
            total, thinned = b.variable(shift.like(0)), self._thinning(lane)
            for key in b.loop(0, self.seen):
                place = self.powers.at(key, lane).start
                power = softmax_exp(place.load(lanes) - shift)
                place.store(thinned(power, key) if thin else power)
                total.value += power
            (self.reciprocals + lane).store(b.select(total.value.equals(0), 0, 1 / total.value))

    def differentiate_softmax(self, changes: Matrix) -> None:
        """Turn the gradient of the weights into that of the scores, and `powers` into the weights."""
        b, lanes = self.b, self.softmax_lanes
        for lane in b.loop(0, self.count, lanes):
            reciprocal = (self.reciprocals + lane).load(lanes)
            total, thinned = b.variable(reciprocal.like(0)), self._thinning(lane)
            for key in b.loop(0, self.seen):
                power, change = (x.at(key, lane).start.load(lanes) for x in (self.powers, changes))
                total.value += power * thinned(change, key)
            mean = total.value * reciprocal
            for key in b.loop(0, self.seen):
                power_at, change_at = (x.at(key, lane).start for x in (self.powers, changes))
                weight = power_at.load(lanes) * reciprocal
                power_at.store(thinned(weight, key))
                change_at.store(weight * (thinned(change_at.load(lanes), key) - mean))
