"""Which way a branch goes when its condition depends on data.

Either way is possible, so the choice is for what checks the most code and cannot cause a false error: never
towards a `raise`, on with a loop for a while but not for ever, and once to the side that has not run.
"""

from __future__ import annotations

import bisect
import collections
import dis
import functools
import os
import site
import sys
import sysconfig
from types import CodeType, FrameType
from typing import NamedTuple

from shapetape._shapes.tracebacks import PACKAGE

_INSTALLED = (
    PACKAGE,
    "<frozen ",
    *(os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "purelib", "platlib")),
    *(os.path.join(folder, "") for folder in (*site.getsitepackages(), site.getusersitepackages())),
)
# The files between code that reads a tensor and this one.
_READERS = (os.path.dirname(__file__), os.path.join(PACKAGE, "_tensor", "methods", "contents.py"))

# How many rounds a `while` loop goes on. A `for` loop has an end of its own, unless it counts for ever.
_WHILE_ROUNDS, _FOR_ROUNDS = 4, 10_000
# Every so often a condition has its other outcome, which ends a loop that tests it somewhere else.
_PERIOD = 8

_BETWEEN = frozenset(("TO_BOOL", "COPY", "EXTENDED_ARG", "NOP", "NOT_TAKEN"))
_TESTS = ("COMPARE_OP", "TO_BOOL", "UNARY_NOT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RERAISE", "RAISE_VARARGS")
_ALWAYS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
_WORK = ("CALL", "RETURN_VALUE", *_STORES)
_EXITS = frozenset(("exit", "_exit", "quit", "abort", "fail"))


def is_users_file(path: str) -> bool:
    """Whether a file is neither shapetape's, nor Python's, nor an installed package's."""
    return not path.startswith(_INSTALLED)


def is_users(code: CodeType) -> bool:
    """`is_users_file` for the file of `code`."""
    return not code.co_filename.startswith(_INSTALLED)


def reader() -> FrameType:
    """The frame that is reading a tensor's elements."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_READERS) and frame.f_back:
        frame = frame.f_back
    return frame


class Side(NamedTuple):
    """What follows one outcome of a condition."""

    fails: bool
    # Whether the innermost loop goes on to another round.
    stays: bool
    # How many calls and assignments only this side reaches.
    work: int


class Fork(NamedTuple):
    """A conditional jump. `sides` go by the truth of the condition."""

    sides: tuple[Side, Side]
    # The outcome that leads to the code written first, and whether the two sides meet again.
    first: bool
    meets: bool
    in_for_loop: bool


class _Flow:
    """The control flow of a function, without its exceptions and its jumps back."""

    def __init__(self, code: CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self._offsets = [x.offset for x in self.instructions]
        # The last instruction of each loop, by its first.
        self._loops = {self._target(at): at for at in range(len(self._offsets)) if self._goes_back(at)}
        self._forks: dict[int, Fork] = {}

    def at(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def use_of(self, at: int) -> tuple[int, bool]:
        """The instruction that uses the truth found at `at`, and whether that is negated on the way."""
        name = self.instructions[at].opname
        if "JUMP" in name:
            return at, False
        negated = name == "UNARY_NOT"
        at += 2 if name == "PRECALL" else 1
        # The variables that hold it, as in `done = loss < 0.1` with `if done:` next, and in pytest's asserts.
        holders: dict[str, bool] = {}
        while True:
            instruction = self.instructions[at]
            if instruction.opname in _BETWEEN or instruction.opname == "UNARY_NOT":
                negated ^= instruction.opname == "UNARY_NOT"
            elif instruction.opname == "STORE_FAST_LOAD_FAST":
                holders[instruction.argval[0]] = negated
                if instruction.argval[1] not in holders:
                    return at, negated
                negated = holders[instruction.argval[1]]
            elif instruction.opname in _STORES:
                holders[instruction.argval] = negated
                at += 1
                following = self.instructions[at]
                if not (following.opname.startswith(_LOADS) and following.argval in holders):
                    return at - 1, negated
                negated = holders[following.argval]
            else:
                return at, negated
            at += 1

    def fork(self, at: int) -> Fork | None:
        name = self.instructions[at].opname
        if "_IF_TRUE" not in name and "_IF_FALSE" not in name:
            return None
        if at not in self._forks:
            self._forks[at] = self._fork(at, jumps_if="_IF_TRUE" in name)
        return self._forks[at]

    def _fork(self, at: int, jumps_if: bool) -> Fork:
        onward, away = self._reach(at + 1), set() if self._goes_back(at) else self._reach(self._target(at))
        # The first test of a `while` may stand just before its loop.
        around = [start for start, end in self._loops.items() if start <= at + 1 and at <= end]
        start = max(around, default=None)

        def side(own: set[int], other: set[int]) -> Side:
            ends = [x for x in own if not self._next(x)]
            stays = (
                start is None or not own or any(self._goes_back(x) and self._target(x) == start for x in own)
            )
            names = (self.instructions[x].opname for x in own - other)
            work = sum(x.startswith(_WORK) for x in names)
            return Side(bool(ends) and all(map(self._fails, ends)), stays, work)

        jumping, falling = side(away, onward), side(onward, away)
        heads = self.instructions[start : start + 2] if start is not None else []
        return Fork(
            (falling, jumping) if jumps_if else (jumping, falling),
            not jumps_if,
            not onward.isdisjoint(away),
            any(x.opname == "FOR_ITER" for x in heads),
        )

    def _reach(self, start: int) -> set[int]:
        found, pending = {start}, [start]
        while pending:
            new = set(self._next(pending.pop())) - found
            found |= new
            pending += new
        return found

    def _next(self, at: int) -> list[int]:
        instruction = self.instructions[at]
        if instruction.opname in _ENDS or self._fails(at):
            return []
        jumps = instruction.opcode in dis.hasjrel and not self._goes_back(at)
        return [at + 1] * (instruction.opname not in _ALWAYS) + ([self._target(at)] if jumps else [])

    def _fails(self, at: int) -> bool:
        instruction = self.instructions[at]
        is_exit = instruction.opcode in dis.hasname and instruction.argval in _EXITS
        return is_exit or instruction.opname == "RAISE_VARARGS"

    def _goes_back(self, at: int) -> bool:
        name = self.instructions[at].opname
        return "BACKWARD" in name and "NO_INTERRUPT" not in name

    def _target(self, at: int) -> int:
        return self.at(self.instructions[at].argval)


_flow_of = functools.lru_cache(maxsize=256)(_Flow)


class Branches:
    """The decisions of one dry run."""

    def __init__(self) -> None:
        self._counts: collections.Counter[tuple[CodeType, int]] = collections.Counter()
        # The function of the innermost loop that is being shortened, and whether that loop should end now.
        self.advice: tuple[CodeType, bool] | None = None

    def truth(self) -> bool:
        """The value of a mask that is being read."""
        return self._decide(reader(), None, explores=True, lingers=True)

    def compared(self, frame: FrameType, answer: bool, is_real: bool, is_equality: bool) -> bool:
        """The outcome of a comparison, which for the placeholders' own values is `answer`.

        Integers mostly keep that, since the code behind `if i < n` may rely on it to index with `i`.
        """
        flow = _flow_of(frame.f_code)
        name = flow.instructions[flow.at(frame.f_lasti)].opname
        if name not in _TESTS and "JUMP" not in name:
            return answer  # It is for a dict or for sorting, which must stay consistent.
        return self._decide(frame, answer, explores=is_real, lingers=is_real or is_equality)

    def _decide(self, frame: FrameType, answer: bool | None, explores: bool, lingers: bool) -> bool:
        negated = False
        while True:
            flow = _flow_of(frame.f_code)
            at, turned = flow.use_of(flow.at(frame.f_lasti))
            negated ^= turned
            if flow.instructions[at].opname != "RETURN_VALUE" or frame.f_back is None:
                break
            frame = frame.f_back
        place = frame.f_code, at
        count = self._counts[place]
        self._counts[place] += 1
        if (fork := flow.fork(at)) is None:
            return (answer is None or answer) ^ (count % _PERIOD == _PERIOD - 1)
        usual = None if answer is None else answer ^ negated
        no, yes = fork.sides
        if no.fails != yes.fails:
            return no.fails ^ negated
        if no.stays != yes.stays:
            leaves = count >= (_FOR_ROUNDS if fork.in_for_loop else _WHILE_ROUNDS)
            if self.advice is not None and self.advice[0] is frame.f_code and count:
                leaves = self.advice[1]
            if leaves or (not lingers and usual is no.stays):
                self._counts[place] = 0
                return no.stays ^ negated
            return yes.stays ^ negated
        # A model that skips a part, such as an expert without tokens, would leave it without a gradient.
        in_model = _in_forward(frame)
        if usual is None:
            usual = fork.first if (fork.meets and not in_model) or no.work == yes.work else yes.work > no.work
        turns = explores and not in_model and count % _PERIOD == 1 and fork.sides[not usual].work > 0
        return usual ^ turns ^ negated


def _in_forward(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_name != "forward":
        frame = frame.f_back
    return frame is not None
