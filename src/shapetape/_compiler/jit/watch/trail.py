"""The numbers that each instruction of the user's code was given, which show where a size has gone."""

from __future__ import annotations

import math
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shapetape._compiler.jit.watch import calls
from shapetape._compiler.jit.watch.bytecode import Instruction
from shapetape._core.value import Value
from shapetape._kernels.cpu.runtime.frames import NULL

_LONGEST_SHAPE = 64
# A leeway that covers the first operand and no other.
_FIRST_ONLY = -1


class Executed(NamedTuple):
    """One instruction that ran."""

    instruction: Instruction
    # The numbers in each operand, or None for one that has none.
    numbers: tuple[Any, ...]
    # How many operands may differ in another call without changing what the function goes on to read.
    leeway: int


def step_of(instruction: Instruction, operands: Sequence[Any]) -> Executed:
    """The step for an instruction that is about to run."""
    return Executed(instruction, tuple(map(_numbers_in, operands)), _leeway(instruction, operands))


def _is_within(a: Executed, b: Executed) -> bool:
    if a.leeway == _FIRST_ONLY:
        return a.numbers[1:] == b.numbers[1:]
    return bool(sum(x != y for x, y in zip(a.numbers, b.numbers)) <= a.leeway)


def goes_the_same_way(first: Sequence[Executed], second: Sequence[Executed]) -> bool:
    """Whether the numbers in which two calls differ were only passed on, and decided nothing.

    Then any other values of those numbers lead through the same instructions, to the same reads.
    """
    return len(first) == len(second) and all(
        a.instruction is b.instruction and _is_within(a, b) for a, b in zip(first, second)
    )


def _numbers_in(operand: Any) -> Any:
    if isinstance(operand, (int, float, str, np.number, range)):
        return operand
    if type(operand) in (tuple, list) and len(operand) <= _LONGEST_SHAPE:
        return tuple(None if type(x) is list else _numbers_in(x) for x in operand)
    if type(operand) is slice:
        return _numbers_in((operand.start, operand.stop, operand.step))
    return operand.shape if type(operand) is np.ndarray else None


def _leeway(instruction: Instruction, operands: Sequence[Any]) -> int:
    action, every = instruction.action, len(operands)
    if action == "operate":
        if instruction.is_assertion or any(isinstance(x, Value) for x in operands):
            return every
        # The result differs too, so its uses are judged in their turn. `n - n` or `n // 8` might not differ.
        return {"+": every, "*": every, "-": 1, "/": 1, "**": 1}.get(instruction.argument, 0)
    if action in ("load_item", "load_slice"):
        # Which item of a tuple is taken must not differ, but the items may.
        return every if isinstance(operands[0], Value) else _FIRST_ONLY if type(operands[0]) is tuple else 0
    if action == "store_item":
        return every if isinstance(operands[1], Value) else 0
    if action in ("call", "call_unpacked"):
        callee = next(x for x in operands if x is not NULL)
        callee = callee.__func__ if isinstance(callee, types.MethodType) else callee
        return every if callee is len or callee is math.sqrt or calls.runs_python(callee) else 0
    is_unpacking = action == "iterate" and type(operands[0]) in (tuple, list)
    return every if is_unpacking or action in ("negate", "build_slice") else 0
