"""Running a program on tensors without elements."""

from shapetape._dry_run.run import dry_run

PUBLIC = ("dry_run",)

__all__ = ["dry_run"]
