"""Which captures a function keeps. Those that differ only in sizes share a plan, and so count as one."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from shapetape._compiler.jit.replay import Replay

# There may be this many times `cache_size` captures in all.
_LENGTHS_PER_PLAN = 16


def is_resized(replay: Replay, others: Sequence[Replay]) -> bool:
    """Whether it shares its plan with some of the others, and is the first of them for its shapes."""
    relatives = [other for other in others if other.family is replay.family]
    return bool(relatives) and all(other.shapes != replay.shapes for other in relatives)


def surplus(replays: Sequence[Replay], cache_size: int) -> Sequence[Replay]:
    """The least recently used, beyond what `cache_size` allows."""
    latest_first = sorted(replays, key=lambda replay: -replay.last_used)
    shapes: dict[object, set[object]] = collections.defaultdict(set)
    count = 0
    for position, replay in enumerate(latest_first):
        count += not shapes[replay.family] or replay.shapes in shapes[replay.family]
        shapes[replay.family].add(replay.shapes)
        if count > cache_size or position == cache_size * _LENGTHS_PER_PLAN:
            return latest_first[position:]
    return []
