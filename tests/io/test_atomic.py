import errno
import os
import resource
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import shapetape as st

FORMATS = pytest.mark.parametrize("suffix", [".safetensors", ".npy", ".npz", ".bin"])

# The kernel kills a process in the middle of the write that passes its limit on file size.
KILLED = """
import resource, signal, sys
import shapetape as st
x, save = st.zeros(100_000), st.save
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
save(x, sys.argv[1])
"""


@pytest.mark.parametrize("suffix", [".safetensors", ".npy"])
def test_a_kill_leaves_the_old_file(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    st.ones(2).save(path)
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGXFSZ
    assert st.load(path).tolist() == [1, 1]


@pytest.mark.parametrize("side", [4, 200])
@pytest.mark.parametrize(
    "suffix",
    [".safetensors", ".npy", ".npz", ".bin", ".png", ".jpg", ".tiff", ".webp", ".bmp", ".ppm", ".pgm"],
)
def test_a_disk_that_fills_at_any_byte_leaves_only_the_old_file(tmp_path, suffix, side):
    path = tmp_path / f"x{suffix}"
    x = st.randint(np.random.default_rng(0), 0, 256, 1 if suffix == ".pgm" else 3, side, side, dtype="uint8")
    x.save(path)
    size = path.stat().st_size
    path.write_bytes(b"the old file")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (0, 1, size // 2, size - 10, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(OSError, match=path.name) as failure:
                x.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert failure.value.errno == errno.EFBIG
        assert path.read_bytes() == b"the old file" and list(tmp_path.iterdir()) == [path]


@FORMATS
def test_links_and_permissions_are_kept(tmp_path, suffix):
    real, link, ordinary = tmp_path / "blob", tmp_path / f"latest{suffix}", tmp_path / "ordinary"
    link.symlink_to("blob")
    ordinary.touch()
    st.zeros(1).save(link)
    assert real.stat().st_mode == ordinary.stat().st_mode
    real.chmod(0o640)
    st.ones(1).save(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert st.load(link).tolist() == [1]


def test_the_longest_name_can_be_saved(tmp_path):
    path = tmp_path / f"{'x' * 251}.npy"
    st.ones(1).save(path)
    assert st.load(path).tolist() == [1]


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(OSError, match="Not a regular file"):
        st.ones(1).save(tmp_path / "pipe.npy")
    assert (tmp_path / "pipe.npy").is_fifo()
