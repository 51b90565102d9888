"""The pools of eager mode grow on demand, within a bound."""

import weakref

import numpy as np
import pytest

from shapetape._compiler.runtime import pool

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def empty_pools(monkeypatch):
    monkeypatch.setattr(pool, "open_pools", {})
    monkeypatch.setattr(pool, "OPEN_BYTES", 8 * MEGABYTE)
    monkeypatch.setattr(pool, "STALE_SECONDS", 30)
    monkeypatch.setattr(pool, "_sweeper", pool._Sweeper())


def source(megabytes):
    return pool.OpenClaim().results((megabytes * MEGABYTE,), np.dtype(np.uint8), (1,))


def kept():
    return sum(own.size * len(own.blocks) for own in pool.open_pools.values()) // MEGABYTE


def test_memory_returns_only_when_its_last_view_has_gone():
    take = source(1)
    views = [take()[5:].reshape(-1, 1).T for _ in range(6)]
    addresses = {view.ctypes.data - 5 for view in views}
    assert len(addresses) == 6 and all(address % pool.ALIGNMENT == 0 for address in addresses)
    del views
    again = [take() for _ in range(6)]
    assert {array.ctypes.data for array in again} == addresses and kept() == 6


def test_free_blocks_give_way_at_the_bound():
    for size in (1, 2, 4, 8, 2, 1):
        source(size)()
        assert size <= kept() <= 8


def test_a_step_that_needs_more_than_the_bound_gets_its_blocks_back():
    take = source(4)
    addresses = [{array.ctypes.data for array in [take() for _ in range(5)]} for _ in range(2)]
    assert len(addresses[0]) == 5 and addresses[0] == addresses[1] and kept() == 20


def test_what_exceeds_the_bound_is_freed_without_another_call(monkeypatch):
    monkeypatch.setattr(pool, "STALE_SECONDS", 0.01)
    block = weakref.ref(source(16)().base)
    pool._sweeper._thread.join(60)
    assert kept() == 0 and block() is None


def test_a_size_that_nothing_asks_for_gives_way():
    source(2)()
    pool.open_pools[2 * MEGABYTE].last_used -= 60
    source(4)()
    assert kept() == 4


def test_nearby_sizes_share_their_blocks():
    first, second = (source(size)().ctypes.data for size in (3, 4))
    assert first == second


def test_programs_share_the_largest_arena_while_it_lives():
    small, large = (pool.Claim().arena(size * MEGABYTE) for size in (301, 401))
    alone, *shared = (len(take()) for take in (small, large, small))
    assert alone < 401 * MEGABYTE <= shared[0] == shared[1]
    block = weakref.ref(large())
    del large
    assert block() is None and 301 * MEGABYTE <= len(small()) < 401 * MEGABYTE
