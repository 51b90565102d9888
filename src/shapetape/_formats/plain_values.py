"""A checkpoint's plain values as JSON, which by itself has no tuples or sets, and only text as keys."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SECTIONS = ("parts", "values")


def plain(what: str, value: Any) -> Any:
    """A copy of `value` made of built-in types alone. `what` names it in the error if there is none."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.char != np.dtype(np.longdouble).char:
        return plain(what, value.tolist())
    if isinstance(value, (int, float, str)):  # Such as a member of an enum, or a named size.
        return json.loads(json.dumps(value))
    if isinstance(value, dict):
        return {plain(what, key): plain(what, item) for key, item in value.items()}
    for kind in (list, *_COLLECTIONS.values()):
        if isinstance(value, kind):
            return kind(plain(what, item) for item in value)
    raise TypeError(
        f"{what} holds a {type(value).__name__}, which has no state_dict() and is no plain value; "
        "give tensors and generators a keyword of their own"
    )


def encoded(record: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's record as JSON. What that changes stands under "exact" too, with its types.

    So a reader that does not know that key still finds every value, as nearly as JSON holds it.
    """
    near = json.loads(json.dumps(record, default=list, skipkeys=True))
    exact = {
        section: {
            name: _tagged(value)
            for name, value in record[section].items()
            # Not by equality, which no NaN has.
            if repr(value) != repr(near[section][name])
        }
        for section in _SECTIONS
    }
    return {**near, "exact": exact}


def decoded(record: Any) -> dict[str, Any]:
    """The inverse of `encoded`. Damage raises `AttributeError`, `KeyError` or `TypeError`."""
    exact = record.get("exact", {})
    parts, values = (
        {**record[section], **{name: _untagged(x) for name, x in exact.get(section, {}).items()}}
        for section in _SECTIONS
    )
    return {"parts": {name: {**rest} for name, rest in parts.items()}, "values": values}


def _tagged(value: Any) -> Any:
    if type(value) is list:
        return list(map(_tagged, value))
    if type(value) is dict:
        return {"type": "dict", "keys": _tagged(list(value)), "items": _tagged(list(value.values()))}
    if type(value) in _COLLECTIONS.values():
        return {"type": type(value).__name__, "items": _tagged(list(value))}
    return value


def _untagged(value: Any) -> Any:
    if type(value) is list:
        return list(map(_untagged, value))
    if type(value) is not dict:
        return value
    items = _untagged(value["items"])
    if value["type"] == "dict":
        return dict(zip(_untagged(value["keys"]), items, strict=True))
    return _COLLECTIONS[value["type"]](items)
