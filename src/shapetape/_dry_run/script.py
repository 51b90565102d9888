"""Running a script as `python SCRIPT` would, but under a dry run, and telling how that ended."""

from __future__ import annotations

import ast
import atexit
import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple
from unittest import mock

from shapetape._core.context import EAGER, trace_context
from shapetape._core.user_code import Place
from shapetape._devices.hollow import dry
from shapetape._dry_run.branches import is_users_file
from shapetape._dry_run.costs import Cost
from shapetape._dry_run.failures import Failure, failure_of
from shapetape._dry_run.files import files_spared
from shapetape._dry_run.probes import Probes
from shapetape._dry_run.rewriting import PROBES, rewritten
from shapetape._dry_run.run import DryRun, running
from shapetape._formats.atomic import STARTED_BY_DRY_RUN

_SECONDS_TO_JOIN = 2.0


class Outcome(NamedTuple):
    """What a dry run of a script found."""

    failure: Failure | None
    cost: Cost
    # Whether it did anything with tensors, and whether Python got placeholders from them.
    used_tensors: bool
    gave_placeholders: bool
    # The loops that were shortened, and the assertions that failed on placeholders.
    shortened: list[Place]
    unchecked: list[Place]
    # The `Axes` that the script's own expressions had, as `Probes.shapes` holds them.
    shapes: dict[Any, dict[Any, None]]


class _Loader(importlib.machinery.SourceFileLoader):
    """Rewrites a module as it is imported. No bytecode is read from the cache or written to it."""

    def __init__(self, name: str, path: str, probes: Probes, shows_shapes: bool = False) -> None:
        super().__init__(name, path)
        self._probes, self._shows_shapes = probes, shows_shapes

    def get_code(self, fullname: str) -> CodeType:
        tree = ast.parse(self.get_data(self.path), self.path)
        tree = rewritten(tree, self.path, self._probes, self._shows_shapes)
        return compile(tree, self.path, "exec", dont_inherit=True)


class _Finder:
    """Gives the user's own modules a `_Loader`."""

    def __init__(self, probes: Probes) -> None:
        self._probes = probes

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        is_source = spec and type(spec.loader) is importlib.machinery.SourceFileLoader
        if spec and spec.origin and is_source and is_users_file(spec.origin):
            spec.loader = _Loader(name, spec.origin, self._probes)
        return spec


def run_script(path: Path, arguments: Sequence[str] = (), shows_shapes: bool = False) -> Outcome:
    """Execute the script in this process, with `arguments` as its command line."""
    run, file = DryRun(), os.path.abspath(path)
    probes, script, failure = Probes(run), ModuleType("__main__"), None
    script.__file__, script.__loader__ = file, _Loader("__main__", file, probes, shows_shapes)
    argv = [str(path), *arguments]
    with (
        _as_main(script, argv, probes),
        files_spared(run),
        _in_new_threads(run, probes) as threads,
        running(run),
    ):
        try:
            with _exit_handlers():
                script.__loader__.exec_module(script)
                for thread in threads:  # As Python waits for them before it exits.
                    thread.join()
        except (Exception, SystemExit) as error:
            failure = failure_of(error, file, run, probes.has_guessed)
    notes = list(probes.shortened), list(probes.unchecked)
    return Outcome(failure, run.meter.cost, run.calls > 0, run.gave_placeholders, *notes, probes.shapes)


@contextlib.contextmanager
def _as_main(script: ModuleType, argv: list[str], probes: Probes) -> Iterator[None]:
    finders: list[Any] = list(sys.meta_path)
    finders.insert(finders.index(importlib.machinery.PathFinder), _Finder(probes))
    folder = os.path.dirname(os.path.realpath(script.__file__ or ""))
    main, sys.modules["__main__"] = sys.modules["__main__"], script
    # It stays, for the script's finalisers and threads.
    setattr(builtins, PROBES, probes)
    try:
        with (
            mock.patch.multiple(sys, argv=argv, path=[folder, *sys.path], meta_path=finders),
            mock.patch.dict(os.environ, {STARTED_BY_DRY_RUN: "1"}),
        ):
            yield
    finally:
        sys.modules["__main__"] = main
        for name, module in list(sys.modules.items()):
            if isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Loader):
                del sys.modules[name]


@contextlib.contextmanager
def _exit_handlers() -> Iterator[None]:
    """What the user's code registers with `atexit`, such as a last save, runs when the block ends."""
    register = atexit.register

    def register_here(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not is_users_file(sys._getframe(1).f_code.co_filename):
            return register(function, *arguments, **keywords)
        return handlers.callback(function, *arguments, **keywords)

    with mock.patch.object(atexit, "register", register_here), contextlib.ExitStack() as handlers:
        yield


@contextlib.contextmanager
def _in_new_threads(run: DryRun, probes: Probes) -> Iterator[list[threading.Thread]]:
    """Threads that start inside the block are part of the dry run. Gives those to wait for at its end."""
    awaited: list[threading.Thread] = []
    start, join = threading.Thread.start, threading.Thread.join

    def start_dry(thread: threading.Thread) -> None:
        work = thread.run

        def work_dry() -> None:
            dry.set(run)
            trace_context.set(EAGER._replace(observers=(run.meter,)))
            work()

        thread.run = work_dry  # type: ignore[method-assign]
        if not thread.daemon and is_users_file(sys._getframe(1).f_code.co_filename):
            thread.daemon = True
            awaited.append(thread)
        start(thread)

    def join_briefly(thread: threading.Thread, timeout: float | None = None) -> None:
        """One that feeds a shortened loop would wait for ever with its next batch."""
        join(thread, _SECONDS_TO_JOIN if timeout is None and probes.shortened else timeout)

    with mock.patch.multiple(threading.Thread, start=start_dry, join=join_briefly):
        yield awaited
