"""Running type checkers as users do, and reading what they say."""

import fcntl
import importlib.util
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PLAIN = "[mypy]\nstrict = True\nallow_redefinition = True\n"
WITH_PLUGIN = PLAIN + "plugins = shapetape.mypy_plugin\n"
# An installed package's own errors are not shown to its users; those of a checkout would be.
_QUIET_LIBRARY = "[mypy-shapetape.*]\nfollow_imports = silent\nfollow_imports_for_stubs = True\n"

_REPORT = re.compile(r"^(?:ERROR )?\s*(\S+?\.pyi?):(\d+)(?::[\d:-]+)?(?::| -) ?(.*)$")


def run(tool, *arguments, cwd):
    assert importlib.util.find_spec(tool), f"the tests need {tool}"
    command = [sys.executable, "-m", tool, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.stdout + done.stderr


def configure(folder, settings=WITH_PLUGIN):
    (folder / "mypy.ini").write_text(settings + _QUIET_LIBRARY)


def reports(output):
    """What was said of each line: `{(file's stem, line): [text]}`."""
    found = defaultdict(list)
    for line in output.splitlines():
        if report := _REPORT.match(line):
            found[Path(report[1]).stem, int(report[2])].append(report[3])
    return dict(found)


def once(tmp_path_factory, name, produce):
    """`produce(folder)` and its folder, computed once even if several processes run the tests."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (result := folder / "result.json").exists():
            result.write_text(json.dumps(produce(folder)))
    return json.loads(result.read_text()), folder
