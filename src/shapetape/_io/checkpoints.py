"""The whole state of a training run in one file."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shapetape._core.dispatch import detached
from shapetape._core.randomness import default_generator
from shapetape._core.turns import in_turn
from shapetape._core.value import Value
from shapetape._devices import CPU
from shapetape._devices.dtypes import bfloat16
from shapetape._formats.extensions import opened, write
from shapetape._formats.plain_values import plain
from shapetape._formats.stored import Contents, Stored, StrPath
from shapetape._io.matching import Match, commit, part_of, refusal
from shapetape._tensor.conversion import exact_tensor
from shapetape._tensor.files import tensor_of
from shapetape._tensor.updates import snapshot_of

# The part that holds the generator of `st.seed`. No keyword can have this name.
_DEFAULT_GENERATOR = "st.seed"


def save_checkpoint(path: StrPath, /, **parts: Any) -> None:
    """Write all that a run needs to resume bit for bit, as one .safetensors file, atomically.

    A part is anything with `state_dict()`, such as a model, an optimiser, a schedule or a loader; or a NumPy
    generator; or tensors, alone or in a list or dict; or a plain value, such as the epoch.
    The generator of `st.seed` is always included.
    """
    # Between two steps of any other thread, so that the model and its optimiser agree.
    tensors, record = in_turn(None, snapshot, "save_checkpoint", parts)
    write(tensors, Path(path), record)


def load_checkpoint(path: StrPath, /, **parts: Any) -> dict[str, Any]:
    """Restore these parts and the generator of `st.seed` in place, or change nothing if any does not fit.

    Returns the checkpoint's plain values, such as the epoch, and any lone tensors that were not passed.
    """
    with opened(Path(path)) as contents:
        if contents.checkpoint is None:
            raise ValueError(f"cannot load {path}: it is not a checkpoint; use model.load or st.load")
        stored = {**contents.tensors, **{x: contents.tensors[kept] for x, kept in contents.ties.items()}}
        lone = [name for name in contents.checkpoint["parts"] if name in stored and name not in parts]
        values = {**contents.checkpoint["values"], **{name: _as_saved(stored[name]) for name in lone}}
        restore(f"load_checkpoint {path}", parts, contents)
    return values


def snapshot(operation: str, parts: Mapping[str, Any]) -> tuple[dict[str, Value], dict[str, Any]]:
    """The tensors of `parts` under their full names, and a record of all the rest."""
    tensors: dict[str, Value] = {}
    record: dict[str, Any] = {"parts": {}, "values": {}}
    for name, part in {**parts, _DEFAULT_GENERATOR: default_generator()}.items():
        if "." in name and name != _DEFAULT_GENERATOR:
            raise ValueError(f"{operation}: the name of a part cannot hold a dot: {name!r}")
        state = _state(exact_tensor(operation, part) if isinstance(part, np.ndarray) else part)
        if state is None:
            record["values"][name] = plain(f"{operation}: {name}", part)
            continue
        rest = record["parts"][name] = {}
        for key, item in state.items():
            if isinstance(item, Value):
                tensors[_joined(name, key)] = item
            else:
                held = item.bit_generator.state if isinstance(item, np.random.Generator) else item
                rest[key] = plain(f"{operation}: {_joined(name, key)}", held)
    return snapshot_of(tensors), record


def restore(operation: str, parts: Mapping[str, Any], contents: Contents) -> None:
    """Put what `snapshot` took back into `parts`, all or nothing."""
    assert contents.checkpoint is not None
    saved = contents.checkpoint["parts"]
    parts = {**parts, _DEFAULT_GENERATOR: default_generator()}
    faults: list[str] = []
    changes = []
    for name, part in parts.items():
        old = _state(part)
        if old is None:
            raise TypeError(
                f"{operation}: {name} has no state to restore in place; plain values are returned instead"
            )
        if name not in saved:
            held = ", ".join(other for other in saved if other != _DEFAULT_GENERATOR) or "none"
            faults.append(f"{name}: missing from the source, whose parts are {held}")
            continue
        old, new = _staged(old), _staged(old)
        source = part_of(contents, name)
        for key in getattr(part, "_optional_state", tuple)():
            if key not in source.tensors:
                del new[key]
        tensors = {key: item for key, item in new.items() if isinstance(item, Value)}
        match = Match(tensors, source, strict=True)
        faults += match.faults(name if "" in old else f"{name}.")
        commit(operation, match.edits)
        faults += _take_rest(name, new, saved[name])
        changes.append((part, old, new))
    if faults:
        raise refusal(operation, faults, "build each part as it was built when it was saved")
    with contextlib.ExitStack() as undo:
        for part, old, new in changes:
            _put(operation, part, new)
            undo.callback(_put, operation, part, old)
        undo.pop_all()


def _as_saved(stored: Stored) -> Any:
    return tensor_of(stored, CPU, None if stored.read_bfloat16 is None else bfloat16())


def _state(part: Any) -> dict[str, Any] | None:
    """The flat state of a part, or None for a plain value."""
    if hasattr(part, "state_dict"):
        return dict(part.state_dict())
    if _is_live(part):
        return {"": part}
    if isinstance(part, (Mapping, list, tuple)):
        items = part.items() if isinstance(part, Mapping) else enumerate(part)
        state = {str(key): item for key, item in items}
        if state and all(map(_is_live, state.values())):
            return state
    return None


def _is_live(item: Any) -> bool:
    return isinstance(item, (Value, np.random.Generator))


def _staged(state: Mapping[str, Any]) -> dict[str, Any]:
    """A state that can be changed without reaching its part. Tied weights stay tied."""
    copies = {id(x): detached(x) if isinstance(x, Value) else copy.deepcopy(x) for x in state.values()}
    return {key: copies[id(item)] for key, item in state.items()}


def _take_rest(name: str, state: dict[str, Any], saved: Mapping[str, Any]) -> list[str]:
    """Fill in what is not a tensor, and return the faults."""
    keys = [key for key, item in state.items() if not isinstance(item, Value)]
    faults = [f"{_joined(name, key)}: unexpected in the source" for key in saved if key not in keys]
    for key in keys:
        if key not in saved:
            faults.append(f"{_joined(name, key)}: missing from the source")
        elif not isinstance(state[key], np.random.Generator):
            state[key] = saved[key]
        else:
            bits = state[key].bit_generator
            try:
                bits.state = saved[key]
            except (KeyError, TypeError, ValueError, OverflowError):
                faults.append(f"{_joined(name, key)}: a {type(bits).__name__} here, but not in the source")
    return faults


def _put(operation: str, part: Any, state: dict[str, Any]) -> None:
    live = _state(part) or {}
    generators = {key: item for key, item in live.items() if isinstance(item, np.random.Generator)}
    if hasattr(part, "state_dict"):
        part.load_state_dict(state)
    else:
        commit(operation, [(x, state[key]._data) for key, x in live.items() if isinstance(x, Value)])
    # In place, because a compiled function holds on to the generator that it captured.
    for key, generator in generators.items():
        generator.bit_generator.state = state[key].bit_generator.state


def _joined(name: str, key: str) -> str:
    return f"{name}.{key}" if key else name
