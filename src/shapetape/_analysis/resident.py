"""mypy in a process that stays, so that it starts only once, and its settings and crashes stay apart.

Each line to that process holds the arguments of `analyse` as JSON, and each line back its report.
"""

from __future__ import annotations

import contextlib
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import IO, Any, TypeVar

from shapetape._analysis.report import Report

_Argument = TypeVar("_Argument")

_CAN_FORK = sys.platform != "win32"
# An editor asks for a draft and the whole analysis at once. If only one core is free, the draft goes first.
_YIELD_TO_DRAFTS = 10


class MypyStopped(Exception):
    """mypy's process has ended. The next request goes to a new one."""


class ResidentMypy:
    """Starts the process, and passes requests to it one at a time."""

    def __init__(self) -> None:
        self._start()

    def analyse(
        self, sources: Mapping[str, str], shapes_in: Collection[str] = (), skipped: Collection[int] = ()
    ) -> Report:
        """What `engine.analyse` gives."""
        self._unanswered += 1
        with contextlib.suppress(BrokenPipeError):  # If the process has ended, reading its answer says so.
            print(
                json.dumps([dict(sources), list(shapes_in), list(skipped)]),
                file=self._process.stdin,
                flush=True,
            )
        assert self._process.stdout is not None
        while self._unanswered:  # An interrupted wait leaves its answer in the pipe.
            line = self._process.stdout.readline()
            if not line:
                self._log.seek(0)
                reason = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                self.close()
                self._start()
                raise MypyStopped(reason or "its process ended")
            self._unanswered -= 1
        return Report.from_json(json.loads(line))

    def _start(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it.)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            # Interrupting a cell must not reach it. Each system ignores the other's way to say so.
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.close = weakref.finalize(self, _stop, self._process, self._log)
        self._unanswered = 0


def _stop(process: subprocess.Popen[str], log: IO[bytes]) -> None:
    if sys.platform != "win32":
        # Its fork too. For a group that has ended, macOS raises the second error.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.communicate()
    log.close()


def _serve() -> None:
    from shapetape._analysis.engine import analyse, libraries_in, loaded

    def answer(request: list[Any]) -> None:
        sources, shapes_in, skipped = request
        if sys.platform != "win32" and not skipped:
            os.nice(_YIELD_TO_DRAFTS)
        report = analyse(sources, shapes_in, skipped, start if _CAN_FORK else None)
        print(json.dumps(report), file=answers, flush=True)

    answers, sys.stdout = sys.stdout, sys.stderr
    # In the background, so that the slow part is over by the time that someone waits for it.
    libraries = set[str]()
    _leaving_no_garbage(loaded, libraries)  # Fills the cache on disk, if that is empty.
    start = loaded(libraries)
    gc.freeze()
    for request in map(json.loads, sys.stdin):
        if _CAN_FORK and (lacking := libraries_in(request[0]) - libraries - set(start.files)):
            libraries |= lacking
            start = loaded(libraries)
            gc.unfreeze()
            gc.collect()
            gc.freeze()
        _leaving_no_garbage(answer, request)


def _leaving_no_garbage(function: Callable[[_Argument], object], argument: _Argument) -> None:
    """A run leaves tens of megabytes of cycles. Ending a fork frees them sooner than collecting would."""
    if sys.platform == "win32":
        function(argument)
        gc.collect()
    elif (child := os.fork()) == 0:
        gc.disable()
        function(argument)
        os._exit(0)
    elif os.waitpid(child, 0)[1]:
        sys.exit(1)


if __name__ == "__main__":
    _serve()
