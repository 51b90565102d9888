"""The `shapetape` command.

Each subcommand is a module whose docstring is its help, with `add_arguments(parser)` and `run(arguments)`,
which returns the exit status. It imports anything slow or optional inside `run`.
"""

import argparse
import inspect
import io
import os
import sys
from collections.abc import Sequence

import shapetape
from shapetape._command import check, dry_run, lsp, show
from shapetape._command.errors import CommandError

_SUBCOMMANDS = {"check": check, "dry-run": dry_run, "show": show, "lsp": lsp}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The status is 1 for an error in the user's code, and 2 if it could not look."""
    parser = argparse.ArgumentParser(prog="shapetape", description="Find and show the shapes of tensors.")
    parser.add_argument("--version", action="version", version=f"shapetape {shapetape.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _SUBCOMMANDS.items():
        description = inspect.getdoc(module) or ""
        subparser = subparsers.add_parser(name, help=description.partition("\n")[0], description=description)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The user's text may not fit the output's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
    except CommandError as error:
        print(f"shapetape: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    return status
