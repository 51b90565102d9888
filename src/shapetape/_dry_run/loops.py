"""Skipping the rounds of a script's long loop that would show nothing new.

A loop is left alone until it has spent a budget of operations and repeats itself. It then jumps to just
before the next round at which one of its conditions will change, or else to its last round. Counters and
lists that grew steadily catch up with the skipped rounds, so the code after the loop finds what it expects.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from shapetape._dry_run.run import DryRun

# The primitives that a loop may spend before it is shortened. One without a backward pass may be a model's
# own, over its layers or over time, and gets more. So does one whose shapes keep changing.
_TRAINING_BUDGET, _OTHER_BUDGET, _RESTLESS = 2_000, 50_000, 4
# The rounds that must be watched for a trend, and those that run before a condition changes.
_WATCHED, _LEAD = 3, 2
# How often a loop jumps towards one condition. `step % 100 == 0 and step > warmup` needs several tries.
_TRIES = 12
LONGEST_LIST = 1 << 22


@dataclass(eq=False)
class LoopStatement:
    """A `for` or `while` statement."""

    file: str
    line: int
    was_shortened: bool = False


@dataclass(eq=False)
class IfStatement:
    """An `if`, with how often it was reached and how often its body ran."""

    reached: int = 0
    entered: int = 0

    @property
    def is_covered(self) -> bool:
        return 0 < self.entered < self.reached


@dataclass(eq=False)
class Condition:
    """A comparison such as `left < right`, or else `left % right`, which is tested for `remainder`."""

    remainder: int | None
    branch: IfStatement | None
    # Whether it is written inside a loop, and compares plain variables.
    may_count: bool
    left: Any = None
    tries: int = 0
    # How many shapes the run had met when a loop last jumped to it.
    seen: int | None = None


@dataclass(eq=False)
class Growth:
    """A statement that adds to a collection. A list that is emptied `restarts` after some length."""

    # Whether it adds at the end, which can be repeated for skipped rounds.
    appends: bool
    length: int = 0
    restarts: int = 0
    restarted_at: int = -1


@dataclass
class _Filling:
    """What one loop has seen of a `Growth`: the length is the collection's in the latest of `rounds`."""

    round: int
    length: int
    rounds: int = 1
    has_grown: bool = False
    items: Any = None


class _Sighting(NamedTuple):
    round: int
    value: float
    # The change in each round, once there have been two sightings.
    slope: float | None
    period: int


class LoopRun:
    """One execution of a loop statement."""

    def __init__(self, run: DryRun, site: LoopStatement, code: CodeType) -> None:
        self.site, self.code = site, code
        self.round = 0
        self.is_watched = self.takes_batches = self.is_restless = False
        # Whether this round is meant to be the last, and whether no other can follow.
        self.is_ending = self.is_over = False
        # How many rounds were skipped just before this one.
        self.skipped = 0
        # Whether it has left out any rounds, and whether their number is unknown.
        self.is_shortened = self.is_cut = False
        self._run = run
        self._rounds_run = 0
        self._filled: dict[Growth, _Filling] = {}
        self._calls, self._backward_passes, self._seen = run.calls, run.meter.backward_passes, len(run.seen)
        self._second_round_at = math.inf
        self._quiet = self._watched = self._sizes = 0
        self._sightings: dict[Condition, _Sighting] = {}
        # The condition that the next skip is for, with the rounds that lead to it.
        self._aim: tuple[Condition, int] | None = None
        self._tries: collections.Counter[Condition] = collections.Counter()
        # For this round and the last: each counter's first value and what was added; each list's length.
        self._now: dict[Any, list[Any]] = {}
        self._before: dict[Any, list[Any]] = {}
        # Skips are multiples of this, so that a list that is emptied every few rounds keeps its phase.
        self.stride = 1

    @property
    def trains(self) -> bool:
        """Whether it has run a backward pass."""
        return self._run.meter.backward_passes > self._backward_passes

    def next_round(self) -> float:
        """End a round. Gives the most rounds to skip now, which may be infinite."""
        run = self._run
        self.round += 1
        self._rounds_run += 1
        if run.calls == self._calls and not self.takes_batches:
            return 0
        self._before, self._now, self.skipped = self._now, {}, 0
        self._second_round_at = min(self._second_round_at, run.calls)
        self._quiet = self._quiet + 1 if len(run.seen) == self._seen else 0
        self._seen, sizes, self._sizes = len(run.seen), self._sizes, len(run.sizes.met)
        self._watched += self.is_watched
        spent, budget = run.calls - self._calls, _TRAINING_BUDGET if self.trains else _OTHER_BUDGET
        if not self.takes_batches:
            self.is_watched |= self.site.was_shortened or 2 * spent >= budget
            self.is_restless = self._quiet < _WATCHED - 1 and spent >= _RESTLESS * max(
                budget, _OTHER_BUDGET // 4
            )
            repeats = self._quiet >= _WATCHED - 1 and (self.site.was_shortened or spent >= budget)
            if self._watched < _WATCHED or not (repeats or self.is_restless):
                return 0
        if self.is_restless:  # What has just grown would have gone on growing.
            for size in itertools.islice(run.sizes.met, sizes, None):
                run.sizes.doubt(size, axis=None)
        is_patient = spent < _RESTLESS**2 * _OTHER_BUDGET
        changes = {x: self._change_of(x, seen) for x, seen in self._sightings.items() if is_patient}
        first = min(changes, key=changes.__getitem__, default=None)
        if first is None or math.isinf(changes[first]):
            return math.inf
        rounds = self.whole_strides(max(math.floor(changes[first]) - _LEAD - self.round, 0))
        self._aim = first, rounds
        return rounds

    def whole_strides(self, rounds: int) -> int:
        """The most rounds that can be skipped, of so many."""
        return rounds - rounds % self.stride

    def skip(self, rounds: int) -> None:
        """Note that so many rounds have been left out."""
        if rounds:
            self.round += rounds
            self.skipped, self._watched = rounds, 0
            self.is_shortened = self.site.was_shortened = True
            if self._aim is not None and self._aim[1] == rounds:
                self._tries[self._aim[0]] += 1
                self._aim[0].tries += 1
                self._aim[0].seen = len(self._run.seen)
        self._aim = None

    def compares(self, condition: Condition, right: float) -> None:
        """Note the first operands that a condition has in each round."""
        last = self._sightings.get(condition)
        if self.skipped or (last and last.round == self.round):  # Its counters may not have caught up.
            return
        value = condition.left if condition.remainder is not None else condition.left - right
        slope = (value - last.value) / (self.round - last.round) if last else None
        self._sightings[condition] = _Sighting(
            self.round, value, slope, int(right) if condition.remainder is not None else 0
        )

    def missed_by_counter(self, key: object, value: int) -> int:
        """What a counter lacks for the skipped rounds, at its first change in a round."""
        if key in self._now:
            return 0
        first, added = self._before.get(key, (value, 0))
        missed = added * self.skipped if first + added == value else 0
        self._now[key] = [value + missed, 0]
        return missed

    def adds(self, key: object, amount: int) -> None:
        """Note a change of a counter."""
        self._now[key][1] += amount

    def appends(self, growth: Growth, items: Any) -> None:
        """Repeat what the last round appended, for each skipped one."""
        if id(items) in self._now:
            return
        length, _ = self._before.get(id(items), (len(items), None))
        added, restarts = len(items) - length, growth.restarted_at > self._second_round_at
        if added > 0 and restarts:
            self.stride = math.lcm(self.stride, max(growth.restarts // added, 1))
        elif added > 0 and self.skipped:
            items.extend(list(items)[-added:] * min(self.skipped, LONGEST_LIST // added))
        self._now[id(items)] = [len(items), items]

    def missed_by_length(self, key: object, length: int) -> int:
        """What an array that is joined to lacks for the skipped rounds, at its first join in a round."""
        if key in self._now:
            return 0
        # If the first round had nothing to join to, all of it comes from the rounds so far.
        added = length - self._before[key][0] if key in self._before else length // max(self._rounds_run, 1)
        missed = max(added, 0) * self.skipped
        self._now[key] = [length + missed]
        return missed

    def fills(self, growth: Growth, items: Any, is_own: bool) -> None:
        """Note a collection that is added to. `is_own` tells that the loop's own function does it."""
        if (filling := self._filled.get(growth)) is None:
            filling = self._filled[growth] = _Filling(self.round, len(items))
        elif filling.round != self.round:
            filling.has_grown |= len(items) > filling.length
            filling.round, filling.length, filling.rounds = self.round, len(items), filling.rounds + 1
        # Holding a list that a `forward` has made would keep its tensors alive, and raise the peak.
        if is_own or filling.has_grown:
            filling.items = items

    def incomplete(self) -> Iterator[tuple[Growth, Any]]:
        """The collections that lack what the skipped rounds would have added."""
        for growth, filling in self._filled.items() if self.is_shortened or self.is_cut else ():
            has_caught_up = growth.appends and filling.rounds >= self._rounds_run and not self.is_cut
            if filling.items is not None and (filling.has_grown or filling.rounds == 1) and not has_caught_up:
                yield growth, filling.items

    def _change_of(self, condition: Condition, seen: _Sighting) -> float:
        """The round at which the condition may next have another outcome."""
        is_covered = condition.branch.is_covered if condition.branch else condition.tries > 1
        if condition.remainder is not None:
            # While each visit brings new shapes, as when a length doubles, the next is worth making.
            is_covered &= condition.seen in (None, len(self._run.seen))
            slope = 1 if seen.slope is None else seen.slope
            if is_covered or not slope or seen.period < 1 or condition.tries >= _TRIES:
                return math.inf
            now = seen.value + slope * (self.round - seen.round)
            distance = math.copysign(1, slope) * (condition.remainder - now) % seen.period
            # If the nearest multiples have not been enough, look further and further ahead.
            further = (
                2 ** (condition.tries - 2) * seen.period
                if condition.tries > 2
                and not (condition.branch and condition.branch.is_covered)
                and distance > _LEAD * abs(slope)
                else 0
            )
            return self.round + (distance + further) / abs(slope)
        if seen.slope is None:
            unsure = self.round == 1 and condition.may_count and seen.value and not is_covered
            return self.round if unsure else math.inf
        if not seen.slope or seen.value * seen.slope > 0 or self._tries[condition] >= _WATCHED:
            return math.inf
        change = seen.round + math.ceil(-seen.value / seen.slope)
        return change if change >= self.round - 1 else math.inf
