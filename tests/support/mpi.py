"""Starting several ranks whose traffic stays on the loopback interface."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

LOOPBACK = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}


def mpiexec(ranks, *arguments, cwd=None):
    """Run `python *arguments` as `ranks` processes. A job that hangs is ended, and fails the test."""
    if sys.platform != "linux":
        pytest.skip("the launcher's options are Linux's")
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    assert launcher, "the tests need the mpich wheel"
    command = [launcher, "-iface", "lo", "-n", str(ranks), sys.executable, *map(str, arguments)]
    environment = {**os.environ, **LOOPBACK}
    environment.pop("SHAPETAPE_NUM_THREADS", None)
    with subprocess.Popen(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as job:
        try:
            output, _ = job.communicate(timeout=240)
        finally:
            job.terminate()  # The launcher passes this on to its ranks, as it could not a kill.
    return job.returncode, output
