"""Execute a script on tensors without elements, and report its first error or what a step costs.

Unlike `check`, this runs your code. It needs no weights and no GPU, and overwrites no file.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shapetape._command.errors import CommandError
from shapetape._command.findings import FORMATS, Finding, shown

if TYPE_CHECKING:
    from shapetape._dry_run.script import Outcome

_MOST_CALLERS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="text", help="github annotates a pull request")
    parser.add_argument("script", type=Path, metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="passed to the script")


def run(arguments: argparse.Namespace) -> int:
    outcome = executed(arguments.script, arguments.arguments)
    sys.stderr.flush()
    for finding in findings_of(outcome):
        print(FORMATS[arguments.format](finding))
    failure = outcome.failure
    if failure is not None and failure.is_certain:
        return 1
    if not outcome.used_tensors:
        print(f"{shown(arguments.script.resolve())} computed nothing with tensors, so nothing was checked")
        return 0
    print(outcome.cost)
    caveat = "; numbers that the script printed are placeholders" * outcome.gave_placeholders
    print(f"No errors in {'the part that ran' if failure else 'this dry run'}{caveat}")
    return 0


def executed(script: Path, arguments: Sequence[str], shows_shapes: bool = False) -> Outcome:
    """The dry run of a script."""
    if script.suffix == ".ipynb":
        raise CommandError(f"{script} is a notebook; put `with st.dry_run():` in its cells, or use check")
    if not script.is_file():
        raise CommandError(f"{script} is {'a folder; name a script' if script.is_dir() else 'not there'}")
    from shapetape._dry_run.script import run_script

    # The script may change the working directory and the output, which the report still needs.
    with contextlib.chdir(Path.cwd()), contextlib.redirect_stdout(sys.stdout):
        return run_script(script, arguments, shows_shapes)


def findings_of(outcome: Outcome) -> list[Finding]:
    """The failure, if any, with the lines that led to it; or else what the run left out."""

    def at(place: tuple[str, int], severity: str, message: str) -> Finding:
        return Finding(Path(place[0]).resolve(), 0, place[1], severity, message)

    failure = outcome.failure
    if failure is not None and failure.is_certain:
        place, *callers = dict.fromkeys(failure.places)
        notes = (at(x, "note", "called from here") for x in callers[:_MOST_CALLERS])
        return [at(place, "error", failure.message), *notes]
    found = [at(x, "note", "skipped the rounds of this loop that repeat others") for x in outcome.shortened]
    found += [
        at(x, "note", "this assertion may depend on data, and was not checked") for x in outcome.unchecked
    ]
    if failure is not None:
        why = f"the dry run ends here, at what its placeholders or skips may cause: {failure.message}"
        found.append(at(failure.places[0], "warning", why))
    return found
