"""What kernels are written with: vector operations, remainders, scratch memory and subroutines.

The sum of `size` floats, at any vector width:

    lanes = b.target.lanes("float32")
    total = b.variable(b.constant(0, "float32", lanes))
    for i, mask in b.chunks(0, size, lanes):
        total.value += (source + i).load(lanes, mask)
    result.store(b.reduce(total.value, operator.add))
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence

from shapetape._kernels.cpu.llvm.ir import Function, Module
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.routine import Routine
from shapetape._kernels.cpu.llvm.values import (
    FLOATS,
    LLVM_TYPES,
    Index,
    Operand,
    Register,
    literal,
    type_text,
)
from shapetape._kernels.cpu.target import ITEM_SIZE, Target
from shapetape._kernels.sizes import fixed, lift, may_remain

CACHE_LINE = 64

_subroutines: weakref.WeakValueDictionary[Hashable, Routine] = weakref.WeakValueDictionary()


def ceil_div(size: int, step: int) -> int:
    """How many steps cover `size`."""
    return (size + (step - 1)) // step


def round_up(size: int, step: int) -> int:
    """The least multiple of `step` that covers `size`."""
    return ceil_div(size, step) * step


class Builder(Function):
    """Emits one function."""

    def __init__(self, module: Module):
        super().__init__(module)
        # Parameters of a kernel's stage. A subroutine has neither.
        self.scratch_base = Pointer(self.fresh("pointer"), "uint8")
        self.fault = Pointer(self.fresh("pointer"), "int64")
        self.scratch_bytes = 0

    def scratch(self, dtype: str, count: int) -> Pointer:
        """Reserve uninitialised memory, aligned to a cache line, that is private to the running task."""
        pointer = (self.scratch_base + self.scratch_bytes).viewed_as(dtype)
        self.scratch_bytes += round_up(count * ITEM_SIZE[dtype], CACHE_LINE)
        return pointer

    def fail_if(self, condition: Register, detail: Index = 0, code: int = 1) -> None:
        """End the task and skip all later stages. The caller gets a `KernelFault` with both numbers."""
        with self.when(condition):
            self.fault.store(self.index(detail))
            self.leave(self.index(code))

    def subroutine(
        self, body: Callable[..., None], settings: Hashable, *arguments: Pointer | Register
    ) -> None:
        """Call `body(builder, settings, *arguments)` as a routine of its own, which all kernels share.

        Compile time goes with the amount of code, so this suits whatever several places need. `body` is a
        plain function that uses nothing but its parameters. The settings may be a size: the caller's code is
        then the same whichever routine they pick.
        """
        values = [x.address if isinstance(x, Pointer) else x for x in arguments]
        types = tuple((isinstance(x, Pointer), x.dtype, value.lanes) for x, value in zip(arguments, values))
        routine = lift(_subroutine, body, settings, self.target, types)
        function = self.pure(f"inttoptr {self.argument(routine)} to ptr", "pointer")
        self.emit(f"call void {function.name}({', '.join(map(str, values))})")

    def share(self, task: Register, tasks: int, size: int, step: int = 1) -> tuple[Register, Register]:
        """The start and stop of one task's even share of `range(size)`, cut at multiples of `step`."""
        steps = ceil_div(size, step)
        if fixed(tasks) == 1:
            return self.index(0), self.index(size)
        if fixed(steps % tasks) == 0:
            start = task * (steps // tasks * step)
            stop = start + steps // tasks * step
        else:
            start, stop = (task * steps) // tasks * step, ((task + 1) * steps) // tasks * step
        return start, stop if fixed(size % step) == 0 else self.minimum(stop, size)

    def unravel(self, position: Register, sizes: Sequence[int]) -> list[Register]:
        """The row-major coordinates of `position` in a grid of `sizes`."""
        outermost = next((axis for axis, size in enumerate(sizes) if fixed(size) != 1), len(sizes))
        coordinates = [self.index(0)] * len(sizes)
        for axis in reversed(range(outermost, len(sizes))):
            coordinates[axis] = position if axis == outermost else position % sizes[axis]
            position = position if axis == outermost else position // sizes[axis]
        return coordinates

    def grid(self, start: Register, stop: Register, sizes: Sequence[int]) -> Iterator[list[Register]]:
        """Loop over some row-major positions of a grid, and yield their coordinates.

        It divides once for each line, and not for each position: dividing by an argument is slow.
        """
        axes = [axis for axis, size in enumerate(sizes) if fixed(size) != 1]
        if len(axes) < 2:
            yield from (self.unravel(position, sizes) for position in self.loop(start, stop))
            return
        last, length = axes[-1], sizes[axes[-1]]
        for line in self.loop(start // length, (stop + (length - 1)) // length):
            outer, first = self.unravel(line, sizes[:last]), line * length
            for inner in self.loop(self.maximum(start - first, 0), self.minimum(stop - first, length)):
                yield [*outer, inner, *[self.index(0)] * (len(sizes) - last - 1)]

    def offset(self, coordinates: Sequence[Index], strides: Sequence[int]) -> Register:
        """The sum of each coordinate times its stride."""
        return sum((self.index(c) * stride for c, stride in zip(coordinates, strides)), self.index(0))

    def chunks(self, start: Index, stop: Index, lanes: int) -> Iterator[tuple[Register, Register | None]]:
        """Loop over a range by vectors, yielding each one's position and mask.

        The body is emitted twice at most: for whole vectors, with the mask None, and for the remainder.
        """
        first, end = self.index(start), self.index(stop)
        is_even = not isinstance(start, Register) and not isinstance(stop, Register)
        is_even = is_even and not may_remain(stop - start, lanes)  # type: ignore[arg-type]
        remainder = self.index(0) if is_even else self.maximum(end - first, 0) % lanes
        whole = end - remainder
        for position in self.loop(first, whole, lanes):
            yield position, None
        if remainder.known != 0:
            with self.when(remainder > 0):
                yield whole, self.first_lanes(remainder, lanes)

    def vector(self, numbers: Sequence[float], dtype: str) -> Register:
        """A constant with one number for each lane."""
        if len(set(numbers)) == 1:
            return self.constant(numbers[0], dtype, len(numbers))
        elements = ", ".join(f"{LLVM_TYPES[dtype]} {literal(number, dtype)}" for number in numbers)
        return Register(self, f"<{elements}>", dtype, len(numbers))

    def iota(self, lanes: int, dtype: str = "int32") -> Register:
        """0, 1, 2 and so on."""
        return self.vector(range(lanes), dtype)

    def steps(self, lanes: int, stride: int, dtype: str) -> Register:
        """0, `stride`, twice that and so on."""
        if fixed(stride) is None:
            return self.iota(lanes, dtype) * stride
        return self.vector([lane * stride for lane in range(lanes)], dtype)

    def first_lanes(self, count: Index, lanes: int) -> Register:
        """The mask of the first `count` lanes. The count may be negative, or more than `lanes`."""
        number = self.index(count)
        if number.known is not None:
            return self.vector([lane < number.known for lane in range(lanes)], "bool")
        return self.iota(lanes) < self.minimum(self.maximum(number, 0), lanes).to("int32")

    def select(self, condition: Register, if_true: Operand, if_false: Operand) -> Register:
        """Choose lane by lane. At least one of the two choices must be a `Register`."""
        one, other = self.unify(if_true, if_false)
        lanes = max(one.lanes, condition.lanes)
        one, other = one.splat(lanes), other.splat(lanes)
        if condition.known is not None:
            return one if condition.known else other
        return self.pure(f"select {condition}, {one}, {other}", one.dtype, lanes)

    def minimum(self, left: Register, right: Operand) -> Register:
        """The smaller, in one instruction. If either is NaN the result is `left`."""
        return self.select(left > right, right, left)

    def maximum(self, left: Register, right: Operand) -> Register:
        """The larger, in one instruction. If either is NaN the result is `left`."""
        return self.select(left < right, right, left)

    def fma(self, left: Operand, right: Operand, addend: Operand) -> Register:
        """`left * right + addend`, rounded once where the processor can."""
        return self.intrinsic("fmuladd", left, right, addend)

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """An LLVM intrinsic whose operands and result have one type: `sqrt`, `fabs`, `floor`, `copysign`."""
        values = self.unify(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        element = f"f{FLOATS[dtype]}" if dtype in FLOATS else LLVM_TYPES[dtype]
        suffix = element if lanes == 1 else f"v{lanes}{element}"
        return self.call(f"llvm.{name}.{suffix}", dtype, *values, lanes=lanes, pure=True)

    def shuffle(self, first: Register, second: Register, picks: Sequence[int]) -> Register:
        """Pick lanes by their position in the two vectors laid end to end."""
        if len(picks) == 1:
            return (first, second)[picks[0] // first.lanes].lane(picks[0] % first.lanes)
        text = f"shufflevector {first}, {second}, {self.vector(picks, 'int32')}"
        return self.pure(text, first.dtype, len(picks))

    def reduce(self, vector: Register, combine: Callable[[Register, Register], Register]) -> Register:
        """Combine the lanes, a power of two of them, pairwise into a scalar."""
        while vector.lanes > 1:
            half = vector.lanes // 2
            low, high = (self.shuffle(vector, vector, range(start, start + half)) for start in (0, half))
            vector = combine(low, high)
        return vector

    def any(self, mask: Register) -> Register:
        """Whether any lane is true."""
        if mask.lanes == 1:
            return mask
        return self.call(f"llvm.vector.reduce.or.v{mask.lanes}i1", "bool", mask, pure=True)

    def transpose(self, rows: Sequence[Register]) -> list[Register]:
        """Transpose a square of vectors, whose side is a power of two."""
        lanes, result = len(rows), list(rows)
        # Each round swaps the off-diagonal blocks of one size.
        for block in (1 << bit for bit in range(lanes.bit_length() - 1)):
            low = [lanes + lane - block if lane & block else lane for lane in range(lanes)]
            high = [pick + block for pick in low]
            for row in (row for row in range(lanes) if not row & block):
                pair = result[row], result[row + block]
                result[row], result[row + block] = self.shuffle(*pair, low), self.shuffle(*pair, high)
        return result

    def stack(self, dtype: str, count: int) -> Pointer:
        """A few elements on the stack, aligned to a cache line."""
        address = self.fresh("pointer")
        self.emit_at_entry(f"{address.name} = alloca {type_text(dtype, 1)}, i64 {count}, align {CACHE_LINE}")
        return Pointer(address, dtype)

    def fence(self) -> None:
        """Make streamed stores visible to other threads."""
        if self.target.architecture == "x86_64":
            self.call_void("llvm.x86.sse.sfence")
        else:
            self.emit("fence seq_cst")


def _subroutine(
    body: Callable[..., None], settings: Hashable, target: Target, types: Sequence[tuple[bool, str, int]]
) -> Routine:
    """`types` has for each parameter: whether it is a pointer, the dtype of its elements, and its lanes."""
    key = body, settings, target, types
    routine = _subroutines.get(key)
    if routine is None:
        b = Builder(Module(target))
        parameters = [
            b.fresh("pointer" if is_pointer else dtype, lanes) for is_pointer, dtype, lanes in types
        ]
        body(b, settings, *(Pointer(x, kind[1]) if kind[0] else x for x, kind in zip(parameters, types)))
        b.emit("ret void")
        b.define("void", parameters)
        routine = _subroutines[key] = b.module.routine()
    return routine
