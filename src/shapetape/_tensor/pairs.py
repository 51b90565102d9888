"""Noticing `x.max(1)[0]`. PyTorch gives values and indices there; here the `[0]` would take one row."""

from __future__ import annotations

import dis
import sys

from shapetape._core.user_code import Site

# Bytes enough for two instructions, with the caches of the call before them.
_LOOK_AHEAD = 24
# From Python 3.14 a subscript is one of the binary operators, with this number.
_SUBSCRIPTS = (("BINARY_SUBSCR", 0), ("BINARY_OP", 26))


def warn_if_taken_for_pair(operation: str, axis: object) -> None:
    """For a method of tensors to call. Warns if its own call is followed at once by `[0]` or `[1]`."""
    if not isinstance(axis, int):
        return
    caller = sys._getframe(3)  # Past the method and its wrapper from `respelling_keywords`.
    code, start = caller.f_code, caller.f_lasti + 2
    ahead = code.co_code[start : start + _LOOK_AHEAD]
    following = [(dis.opname[op], argument) for op, argument in zip(ahead[::2], ahead[1::2]) if op]
    if len(following) < 2 or following[1] not in _SUBSCRIPTS:
        return
    load, argument = following[0]
    index = code.co_consts[argument] if load == "LOAD_CONST" else argument
    if load in ("LOAD_CONST", "LOAD_SMALL_INT") and index in (0, 1):
        positions = "argsort" if operation == "median" else f"arg{operation}"
        cure = "leave the [0] out" if index == 0 else f"use {positions} for the indices"
        Site.of(caller).warn_once(
            f"{operation}(axis) gives only the values, not PyTorch's pair, so [{index}] takes one of them; "
            f"{cure}, or give the result a name first if you do mean one"
        )
