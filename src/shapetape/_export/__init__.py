"""`export`: capture a function at many sizes, find how its numbers follow them, and write it as ONNX."""

from shapetape._export.api import export
from shapetape._export.errors import ExportError

PUBLIC = ("ExportError", "export")

__all__ = ["ExportError", "export"]
