"""Where the thread count and the cache size come from."""

import os

import pytest

import shapetape as st
from shapetape._kernels.cpu.runtime import threads
from shapetape._kernels.cpu.target import current_target, second_cache_bytes


@pytest.fixture(autouse=True)
def _unset(monkeypatch):
    monkeypatch.setattr(threads, "_count", None)
    monkeypatch.delenv("SHAPETAPE_NUM_THREADS", raising=False)


def test_the_function_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("SHAPETAPE_NUM_THREADS", "5")
    assert st.get_num_threads() == 5
    st.set_num_threads(3)
    assert st.get_num_threads() == current_target().threads == 3


@pytest.mark.parametrize("text", ["0", "-2", "two", "1.5", "257"])
def test_a_bad_variable_is_named(monkeypatch, text):
    monkeypatch.setenv("SHAPETAPE_NUM_THREADS", text)
    with pytest.raises(ValueError, match="SHAPETAPE_NUM_THREADS must be a number from 1 to 256"):
        st.get_num_threads()


def test_a_bad_count_changes_nothing():
    st.set_num_threads(2)
    with pytest.raises(ValueError, match="from 1 to 256, not 0"):
        st.set_num_threads(0)
    with pytest.raises(TypeError):
        st.set_num_threads(1.5)
    assert st.get_num_threads() == 2


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_follows_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert st.get_num_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_quotas_of_both_kinds_of_control_group(tmp_path):
    files = {
        "cpu.max": "max 100000",
        "pod/cpu.max": "250000 100000",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(threads.quotas(tmp_path, "0::/pod/container\n")) == [3]
    assert list(threads.quotas(tmp_path, "4:memory:/pod\n3:cpu,cpuacct:/job\n")) == [1]


def test_the_second_cache_is_found_by_its_level(tmp_path):
    assert second_cache_bytes(tmp_path) is None
    for index, (level, size) in enumerate([(1, "32K"), (1, "32K"), (2, "256K"), (3, "32768K")]):
        (tmp_path / f"index{index}").mkdir()
        (tmp_path / f"index{index}" / "level").write_text(f"{level}\n")
        (tmp_path / f"index{index}" / "size").write_text(f"{size}\n")
    assert second_cache_bytes(tmp_path) == 256 << 10
