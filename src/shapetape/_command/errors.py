"""Why a subcommand cannot start."""

import importlib.util


class CommandError(Exception):
    """Printed as one line, without a traceback."""


def require(package: str, extra: str) -> None:
    """Stop, and name the extra to install, unless an optional package is there."""
    if importlib.util.find_spec(package) is None:
        raise CommandError(f"this needs {package}: install shapetape's '{extra}' extra")
