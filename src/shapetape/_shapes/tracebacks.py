"""How IPython shows an error that is about the user's code, and not about ours."""

import os
import sys
from types import TracebackType

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def users_frames(error: BaseException) -> list[str]:
    """The traceback without the library's frames, as `_render_traceback_`. `%debug` still has them all."""
    kept, entry = [], error.__traceback__
    while entry is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(PACKAGE):
            kept.append(entry)
        entry = entry.tb_next
    shortened = None
    for entry in reversed(kept):
        shortened = TracebackType(shortened, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    # A copy, since the error that ours was raised from would bring our frames back.
    bare = type(error).__new__(type(error), *error.args).with_traceback(shortened)
    vars(bare).update(vars(error))
    formatter = sys.modules["IPython"].get_ipython().InteractiveTB
    lines: list[str] = formatter.structured_traceback(type(error), bare, shortened)
    return lines
