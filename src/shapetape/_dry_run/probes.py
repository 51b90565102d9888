"""What a rewritten script calls as it runs. `rewriting` shows where each call stands."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from types import CodeType
from typing import Any

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.dispatch import relabel
from shapetape._core.user_code import Place
from shapetape._core.value import Value
from shapetape._dry_run.batches import Pace
from shapetape._dry_run.loops import LONGEST_LIST, Condition, Growth, LoopRun, LoopStatement
from shapetape._dry_run.placeholders import Placeholder, marked, plain
from shapetape._dry_run.run import DryRun
from shapetape._shapes.dim import StandIn
from shapetape._tensor.methods.resizing import take_at

# The items of a short list may each be something else, such as a model of its own.
_SHORT_LIST = 100
# An iterator that has not ended after so many items, or so much processor time, is taken to have no end.
_MOST_PASSED, _SECONDS_TO_PASS = 1 << 20, 2.0
_MOST_BYTES = 1 << 28
_BULK = 1 << 14
_END = object()
_COLLECTIONS = (list, dict, set, collections.deque, collections.defaultdict, collections.OrderedDict)


class Probes:
    """The loops of the thread that runs the script, and what is noted on the way."""

    def __init__(self, run: DryRun) -> None:
        # What the rewritten code refers to by number.
        self.sites: list[Any] = []
        self.shortened: dict[Place, None] = {}
        self.unchecked: dict[Place, None] = {}
        # The first few shapes of each watched expression: one for a tensor, or one for each item of a tuple.
        self.shapes: dict[Any, dict[Any, None]] = collections.defaultdict(dict)
        self._run, self._thread = run, threading.get_ident()
        self._loops: list[LoopRun] = []
        self._watched: list[LoopRun] = []

    @property
    def has_guessed(self) -> bool:
        """Whether Python's values may differ from those of a real run."""
        return bool(self.shortened) or self._run.gave_placeholders or self._run.batches.left_some_out

    def over(self, site: int, iterable: Iterable[Any]) -> Iterable[Any]:
        """What a `for` statement takes its items from."""
        is_short = isinstance(iterable, (list, tuple, str, Mapping)) and len(iterable) <= _SHORT_LIST
        if is_short or threading.get_ident() != self._thread:
            return iterable
        return self._items(self.sites[site], sys._getframe(1).f_code, iterable)

    def rounds(self, site: int) -> contextlib.AbstractContextManager[object]:
        """The context of a `while` statement."""
        if threading.get_ident() != self._thread:
            return contextlib.nullcontext()
        return self._entered(self.sites[site], sys._getframe(1).f_code, round=-1)

    def again(self) -> bool:
        """Whether the innermost `while` may go on."""
        if threading.get_ident() != self._thread:
            return True
        loop = self._loops[-1]
        if loop.round < 0:
            loop.round = 0
            return True
        rounds = loop.next_round()
        if math.isfinite(rounds):
            self._skip(loop, int(rounds))
        elif loop.is_ending:
            self._skip(loop, 1)
            return False
        else:
            loop.is_ending = loop.is_cut = True  # One more round, in which it can end in its own way.
        self._update(loop)
        return True

    def reached(self, site: int) -> bool:
        """An `if` is about to test its condition."""
        self.sites[site].reached += 1
        return True

    def left(self, site: int, operand: Any) -> Any:
        """The left operand of a comparison or a remainder."""
        if self._watched:
            condition: Condition = self.sites[site]
            # A fraction such as `step / steps` counts too. In a `while` it may be the time, or a tolerance.
            takes_reals = condition.branch is not None and condition.remainder is None
            is_real = takes_reals and type(operand) is float and math.isfinite(operand)
            condition.left = operand if type(operand) is int or is_real else None
        return operand

    def right(self, site: int, operand: Any) -> Any:
        """The right one. A bound may be written as `1e6`, or be the next of some milestones."""
        if not self._watched or (left := self.sites[site].left) is None:
            return operand
        bound: Any = operand
        if type(operand) in (list, tuple, set, frozenset, dict, range) and len(operand) <= _SHORT_LIST:
            bound = min((x for x in operand if type(x) is int and x >= left), default=None)
        if type(bound) in (int, float) and abs(bound) < 1 << 63:
            for loop in self._watched:
                loop.compares(self.sites[site], bound)
        return operand

    def step(self, site: int, sign: int, counter: Any, amount: Any) -> Any:
        """The `amount` to add to a counter or to take from it, with that of any skipped rounds."""
        if not (self._watched and type(counter) is int and isinstance(amount, int)):
            return amount
        key, missed = self.sites[site], list[int]()
        for loop in self._watched:
            missed.append(loop.missed_by_counter(key, counter + sum(missed)))
        for depth, loop in enumerate(self._watched):
            loop.adds(key, sign * plain(amount) + sum(missed[depth + 1 :]))
        return amount + sign * sum(missed)

    def grows(self, site: int, items: Any) -> Any:
        """The collection that a statement adds to. A list gets the items of any skipped rounds."""
        if type(items) not in _COLLECTIONS:
            return items
        growth: Growth = self.sites[site]
        for loop in self._loops:
            loop.fills(growth, items, is_own=loop.code is sys._getframe(1).f_code)
        if growth.appends and isinstance(items, (list, collections.deque)):
            if len(items) < min(growth.length, 2):
                growth.restarts, growth.restarted_at = growth.length + 1, self._run.calls
            for loop in self._watched:
                loop.appends(growth, items)
            growth.length = len(items)
        return items

    def lengthened(self, site: int, old: Any, new: Any) -> Any:
        """`new`, which is `old` with something joined to it, and as much again for each skipped round."""
        if not (self._watched and all(isinstance(x, (Value, np.ndarray)) for x in (old, new))):
            return new
        axes = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape)) if int(a) != int(b)]
        if len(axes) != 1 or len(old.shape) != len(new.shape):
            return new
        axis, missed = axes[0], 0
        for loop in self._watched:
            missed += loop.missed_by_length(self.sites[site], int(old.shape[axis]) + missed)
        length = int(new.shape[axis])
        positions = np.arange(min(length + missed, LONGEST_LIST) if missed else 0) % length
        if isinstance(new, np.ndarray):
            fits = len(positions) * new.nbytes // length <= _MOST_BYTES
            return new.take(positions, axis) if missed and fits else new
        if not (missed or any(loop.is_cut for loop in self._watched)):
            return new
        # The count is only as good as the rounds are alike.
        sizes = (*new.shape[:axis], self._run.sizes.unknown(len(positions) or length), *new.shape[axis + 1 :])
        return relabel(take_at(new, positions, axis) if missed else new, axes_of(sizes))

    def converted(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """`int(x)`, `float(x)` or `len(x)`, which Python would strip of being a placeholder."""
        if isinstance(argument, Value):
            if function is len and argument.shape and isinstance(argument.shape[0], StandIn):
                return argument.shape[0]
            if function in (int, float) and argument.dtype.kind != "b" and not argument.shape:
                argument = argument.item()  # type: ignore[attr-defined]
        if isinstance(argument, Placeholder) and function in (int, float):
            return marked(function(plain(argument)))
        return function(argument)

    def counted(self, site: int, iterable: Iterable[Any]) -> Iterator[tuple[Any, int]]:
        """The items of a comprehension, each with how many it stands for: a first batch does for many."""
        if isinstance(iterable, range) and iterable[_SHORT_LIST:]:
            return self._counted_numbers(
                LoopRun(self._run, self.sites[site], sys._getframe(1).f_code), iterable
            )
        if isinstance(iterable, (list, tuple, str, range, Mapping, np.ndarray)):
            return zip(iterable, itertools.repeat(1))
        return self._counted(iter(iterable))

    def each_batch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`next(...)`, for which a loader must not end early."""
        with self._pace(Pace.EACH):
            return function(*arguments)

    def excuses(self) -> bool:
        """Whether to go on although an `assert` about values has failed."""
        if self.has_guessed:
            frame = sys._getframe(1)
            self.unchecked[frame.f_code.co_filename, frame.f_lineno] = None
        return self.has_guessed

    def shown(self, site: int, value: Any) -> Any:
        """A value whose shape `shapetape show` wants."""
        items = value if type(value) is tuple else (value,)
        shapes = tuple(x._axes if isinstance(x, Value) else None for x in items)
        if any(shapes) and len(found := self.shapes[self.sites[site]]) < _SHORT_LIST:
            found[shapes] = None
        return value

    def _counted(self, items: Iterator[Any]) -> Iterator[tuple[Any, int]]:
        batches = self._run.batches
        batches.stands_for = 1
        for item in items:
            yield item, batches.stands_for
            batches.stands_for = 1

    def _counted_numbers(self, loop: LoopRun, numbers: range) -> Iterator[tuple[int, int]]:
        """The last stands for all that are skipped. Copies of one layer would not do for a model's many."""
        built = self._run.meter.built
        for number in numbers:
            yield number, 1
            if loop.next_round() and (loop.trains or built == self._run.meter.built):
                if rest := numbers[loop.round :][:LONGEST_LIST]:
                    self._skip(loop, len(rest) - 1)
                    yield numbers[-1], len(rest)
                return

    def _items(self, site: LoopStatement, code: CodeType, iterable: Iterable[Any]) -> Iterator[Any]:
        batches, kinds = self._run.batches, set[Any]()
        length = _length_of(iterable)
        items, most = iter(iterable), 0.0
        with self._entered(site, code) as loop:
            while True:
                if most and length is not None and loop.round < length:
                    most = loop.whole_strides(int(min(most, length - 1 - loop.round)))
                made = batches.made
                if most and isinstance(iterable, range) and math.isfinite(most):
                    items = iter(iterable[loop.round + int(most) :])
                    self._skip(loop, int(most))
                    most = 0
                item = self._after(loop, items, most, kinds) if most else self._next(items, Pace.EACH)
                if item is _END:
                    return
                loop.takes_batches |= batches.made > made
                loop.is_watched |= loop.takes_batches
                loop.is_ending |= loop.round + 1 == length
                if loop.is_watched:
                    kinds.add(_kind_of(item))
                if loop.is_watched or loop.is_ending:
                    self._update(loop)
                yield item
                if loop.is_over:
                    return
                most = loop.next_round()

    def _after(self, loop: LoopRun, items: Iterator[Any], most: float, kinds: set[Any]) -> Any:
        """The item after `most` others; or an earlier one, if it is the last or has new shapes."""
        deadline, item, passed = time.process_time() + _SECONDS_TO_PASS, _END, -1
        calls = self._run.calls
        while passed < most:
            # Numbers, as from a progress bar over a range, pass in bulk, unless a generator works for each.
            count = int(min(most - passed, _BULK)) if type(item) is int and calls == self._run.calls else 1
            with self._pace(Pace.PASSING if passed + count < most else Pace.EACH):
                following = list(itertools.islice(items, count))
            item, passed = following[-1] if following else item, passed + len(following)
            is_endless = (math.isinf(most) and passed >= _MOST_PASSED) or time.process_time() > deadline
            if len(following) < count or is_endless:
                loop.is_ending = loop.is_over = True
                loop.is_cut = is_endless
                break
            if not loop.is_restless and _kind_of(item) not in kinds:
                break
        self._skip(loop, max(passed, 0))
        return item

    def _next(self, items: Iterator[Any], pace: Pace) -> Any:
        batches = self._run.batches
        usual, batches.pace = batches.pace, pace
        try:
            return next(items, _END)
        finally:
            batches.pace = usual

    @contextlib.contextmanager
    def _pace(self, pace: Pace) -> Iterator[None]:
        batches = self._run.batches
        # While a loop passes over items, a generator behind it may call `next`.
        usual, batches.pace = batches.pace, batches.pace if batches.pace is Pace.PASSING else pace
        try:
            yield
        finally:
            batches.pace = usual

    def _skip(self, loop: LoopRun, rounds: int) -> None:
        loop.skip(rounds)
        if rounds:
            self.shortened[loop.site.file, loop.site.line] = None

    @contextlib.contextmanager
    def _entered(self, site: LoopStatement, code: CodeType, round: int = 0) -> Iterator[LoopRun]:
        loop, branches = LoopRun(self._run, site, code), self._run.branches
        loop.round, advice, branches.advice = round, branches.advice, None
        self._loops.append(loop)
        try:
            yield loop
        finally:
            self._loops.remove(loop)
            branches.advice = advice
            for growth, items in loop.incomplete():
                self._run.sizes.lacks_items(growth, items)
            if loop in self._watched:
                self._watched.remove(loop)

    def _update(self, loop: LoopRun) -> None:
        if loop.is_watched and loop not in self._watched:
            self._watched.append(loop)
        # Training does not stop for a placeholder until it has nothing more to show.
        if loop.is_ending or loop.trains:
            self._run.branches.advice = loop.code, loop.is_ending


def _length_of(iterable: Iterable[Any]) -> int | None:
    if isinstance(iterable, Value) or not isinstance(iterable, Sized):
        return None
    try:
        return len(iterable)
    except (TypeError, OverflowError):  # A progress bar over a generator, or a range without an end.
        return None


def _kind_of(item: Any, depth: int = 3) -> Any:
    """What about an item can matter to the shapes in its round."""
    if isinstance(item, (Value, np.ndarray)):
        return tuple(map(int, item.shape))
    if depth and isinstance(item, (tuple, list, dict)):
        parts = item.values() if isinstance(item, dict) else item
        return tuple(_kind_of(x, depth - 1) for x in parts) if len(item) <= _SHORT_LIST else len(item)
    return id(item) if callable(item) else type(item)
