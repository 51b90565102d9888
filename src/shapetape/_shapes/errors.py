"""What a shape rule raises."""

from shapetape._shapes.tracebacks import users_frames


class ShapeError(ValueError, TypeError):
    """Shapes that do not fit an operation. The message is the one that mypy gives for the same bug."""

    __module__ = "shapetape"
    _render_traceback_ = users_frames


class Undecided(Exception):
    """A rule needs a value that the type checker does not know. Never raised at run time."""
