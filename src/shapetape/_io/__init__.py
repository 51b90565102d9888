"""Models and checkpoints in files, and the public names for saving and loading."""

from shapetape._formats.stored import StrPath
from shapetape._io.checkpoints import load_checkpoint, save_checkpoint
from shapetape._io.matching import LoadReport, Rename, load_into
from shapetape._tensor.files import load, save

PUBLIC = ("LoadReport", "load", "load_checkpoint", "save", "save_checkpoint")

__all__ = [
    "LoadReport",
    "Rename",
    "StrPath",
    "load",
    "load_checkpoint",
    "load_into",
    "save",
    "save_checkpoint",
]
