"""Errors of recording and of capture."""

from shapetape._shapes.tracebacks import users_frames


class TapeError(RuntimeError):
    """A gradient would be lost or is missing, or a tape is used in a way that its state forbids."""

    _render_traceback_ = users_frames


class CaptureError(RuntimeError):
    """A function under `compile` did something that a replay could not repeat."""


UNREADABLE = (
    "a compiled function cannot read a tensor's value into Python (item, numpy, bool, if), because it is "
    "captured once and replayed for other values; return the tensor and read it outside, or choose with "
    "st.where or st.cond"
)


class NeedsTape(BaseException):
    """The function takes part in a derivative that outlives the call, so it must run eagerly.

    It is no `Exception`, so that it passes through the function's own handlers. `reason` is None inside
    a transform, where there is nothing to warn of.
    """

    def __init__(self, reason: str | None) -> None:
        self.reason = reason
