"""Serve errors, hovers and inlay hints to an editor, over standard input and output.

It speaks the Language Server Protocol, and never runs the user's code.
"""

import argparse

from shapetape._command.errors import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="changes nothing; some editors add it")


def run(arguments: argparse.Namespace) -> int:
    require("mypy", "editor")
    require("pygls", "editor")
    from shapetape._editor.server import create_server

    create_server().start_io()
    return 0
