"""Reading annotations that may name something undefined, such as an import made for the type checker alone.

From Python 3.14 they are evaluated when first read, and one such name would make all of them unreadable.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or class's own annotations. An undefined name stays a forward reference."""
        return get_annotations(owner, format=Format.FORWARDREF)

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        """The signature, with such annotations."""
        return inspect.signature(function, annotation_format=Format.FORWARDREF)

else:
    annotations_of, signature_of = inspect.get_annotations, inspect.signature
