"""Loading named tensors into a model: everything is checked and read before anything changes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapetape._core.contents import adopt, device_array
from shapetape._core.context import SymbolicArray, current_capture
from shapetape._core.dispatch import payload
from shapetape._core.turns import in_turn
from shapetape._core.user_code import warn_once
from shapetape._core.value import Value, new_value
from shapetape._devices import Array, transfer
from shapetape._devices.casting import check_range
from shapetape._devices.dtypes import kind_order
from shapetape._devices.hollow import Hollow, dry
from shapetape._formats.axis_names import comparable_shape, names_of
from shapetape._formats.extensions import opened
from shapetape._formats.stored import Contents, Stored, StrPath
from shapetape._primitives.arithmetic import cast
from shapetape._shapes import ShapeError
from shapetape._shapes.sizes import differ
from shapetape._shapes.wording import format_shape
from shapetape._tensor.conversion import exact_tensor, moved
from shapetape._tensor.foreign import is_instance
from shapetape._tensor.methods.editing import assign, check_editable

# From a source's names to the model's. None drops a tensor.
Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]
# Tensors with their new contents.
Edits: TypeAlias = list[tuple[Value, Array]]

# The part of a checkpoint that `model.load` takes.
_MODEL = "model"


class LoadReport(NamedTuple):
    """What a load with `strict=False` skipped."""

    # In the model but not in the source: these keep their values.
    missing_keys: list[str]
    # In the source but not in the model.
    unexpected_keys: list[str]
    # In both, but of another shape or kind: these keep their values too.
    mismatched_keys: list[str]


class Match:
    """How a source fits the tensors of a model, and the `edits` that would load what fits."""

    def __init__(self, targets: Mapping[str, Value], source: Contents, strict: bool) -> None:
        offered = {**source.tensors, **{name: source.tensors[kept] for name, kept in source.ties.items()}}
        # One of a tied weight's names is enough, on either side.
        covered = {targets[name]._id for name in targets if name in offered}
        used = {id(offered[name]) for name in offered if name in targets}
        self.missing = [name for name, target in targets.items() if target._id not in covered]
        self.unexpected = [name for name, stored in source.tensors.items() if id(stored) not in used]
        self.mismatched: dict[str, str] = {}
        self.edits: Edits = []
        pairs = {name: (target, offered[name]) for name, target in targets.items() if name in offered}
        for name, pair in pairs.items():
            if fault := _shape_fault(*pair):
                self.mismatched[name] = fault
        # A load that is bound to fail need not read a byte.
        if not (strict and self.faults()):
            self._read({name: pair for name, pair in pairs.items() if name not in self.mismatched})

    def faults(self, prefix: str = "") -> list[str]:
        """One line for each thing that does not fit."""
        return [
            *(f"{prefix}{name}: {fault}" for name, fault in self.mismatched.items()),
            *(f"{prefix}{name}: missing from the source" for name in self.missing),
            *(f"{prefix}{name}: unexpected in the source" for name in self.unexpected),
        ]

    def _read(self, pairs: Mapping[str, tuple[Value, Stored]]) -> None:
        seen: dict[int, Any] = {}
        for name, (target, stored) in pairs.items():
            first, first_stored, first_array = seen.get(target._id, (name, None, None))
            if stored is first_stored:
                continue
            array = offered = stored.read_for(target.dtype)
            try:
                array = _converted(array, target.dtype)
                array = array if isinstance(array, SymbolicArray) else transfer(array, target.device)
            except _Unfit as error:
                self.mismatched[name] = str(error)
                continue
            compared = offered if isinstance(offered, SymbolicArray) else array
            if first_stored is None:
                seen[target._id] = name, stored, compared
                self.edits.append((target, array))
            elif not _are_equal(compared, first_array):
                self.mismatched[name] = f"tied to {first} here, but different from it in the source"


def load_into(
    operation: str,
    targets: Mapping[str, Value],
    source: StrPath | Mapping[str, Any],
    strict: bool = True,
    rename: Rename | None = None,
) -> LoadReport:
    """Give live `targets` the values of a file, or of a mapping of tensors or arrays; or change nothing."""
    if isinstance(source, (str, os.PathLike)):
        operation = f"{operation} {source}"
        if (run := dry.get()) and not (run.storage.find(Path(source)) or os.path.exists(source)):
            warn_once(
                f"{operation}: there is no such file, so this dry run cannot check its names and shapes"
            )
            return LoadReport([], [], [])
        with opened(Path(source)) as contents:
            if contents.checkpoint and _MODEL in contents.checkpoint["parts"]:
                contents = part_of(contents, _MODEL)
            match = Match(targets, _renamed(operation, contents, rename), strict)
    elif isinstance(source, Mapping):
        offered = Contents({name: _offer(f"{operation}: {name!r}", x) for name, x in source.items()})
        match = Match(targets, _renamed(operation, offered, rename), strict)
    else:
        raise TypeError(f"{operation}: expected a path or a mapping of tensors, not {type(source).__name__}")
    faults = match.faults()
    if faults and strict:
        raise refusal(operation, faults, "map names with rename=, or skip these with strict=False")
    # Absent names are what `strict=False` is for. These two are more often a mistake.
    if match.mismatched or (faults and not match.edits):
        skipped = "; ".join(faults[: len(match.mismatched)]) or "everything, as no name matches"
        warnings.warn(f"{operation}: skipped {skipped}", stacklevel=3)
    commit(operation, match.edits)
    return LoadReport(match.missing, match.unexpected, list(match.mismatched))


def refusal(operation: str, faults: list[str], cure: str) -> ShapeError:
    """The error that lists every fault."""
    count = "1 mismatch" if len(faults) == 1 else f"{len(faults)} mismatches"
    return ShapeError("\n  ".join([f"{operation}: {count}, so nothing was loaded; {cure}", *faults]))


def commit(operation: str, edits: Edits) -> None:
    """Make the edits. Ids stay, so optimisers and compiled functions follow."""
    for target, _ in edits:
        check_editable(operation, target)

    def assign_all() -> None:
        for target, array in edits:
            assign(operation, target, _tensor_for(target, array))

    in_turn([target._id for target, _ in edits], assign_all)


def part_of(contents: Contents, part: str) -> Contents:
    """The tensors of one part of a checkpoint, under their own names."""
    return _renamed(part, contents, lambda name: name[len(part) + 1 :] if _below(name, part) else None)


class _Unfit(Exception):
    """Values that their target cannot hold."""


def _tensor_for(target: Value, array: Array) -> Value:
    if isinstance(array, SymbolicArray):
        return moved(new_value(array, target._axes), target.device)  # type: ignore[no-any-return]
    return adopt(array, target._axes)  # type: ignore[no-any-return]


def _are_equal(a: Any, b: Any) -> bool:
    """Under `compile` only the same contents are known to be equal."""
    if isinstance(a, SymbolicArray) or isinstance(b, SymbolicArray):
        return a is b
    if dry.get() is not None:
        return True
    return np.array_equal(a, b, equal_nan=True)


def _converted(array: Array, dtype: np.dtype) -> Array:
    if array.dtype == dtype:
        return array
    if kind_order(array.dtype) > kind_order(dtype):
        raise _Unfit(f"{dtype} here, but {array.dtype} in the source")
    if isinstance(array, (SymbolicArray, Hollow)):
        return cast(array, dtype=dtype)
    try:
        check_range("in the source", array, dtype)
        with np.errstate(over="raise"):
            return array.astype(dtype)
    except (ValueError, FloatingPointError):
        raise _Unfit(f"{dtype} here, which is too narrow for the values in the source") from None


def _shape_fault(target: Value, stored: Stored) -> str | None:
    shape = comparable_shape(stored, [type(size) for size in target.shape])
    if len(shape) == len(target.shape) and not any(map(differ, shape, target.shape)):
        return None
    plain = target._axes.plain
    shown = (target.shape, shape) if plain == stored.shape else (plain, stored.shape)
    hint = " (transposed?)" if len(shape) == 2 and shown[0] == shown[1][::-1] else ""
    return f"{format_shape(shown[0])} here, but {format_shape(shown[1])} in the source{hint}"


def _offer(operation: str, data: Any) -> Stored:
    tensor = exact_tensor(operation, data.detach() if is_instance(data, "torch", "Tensor") else data)
    # Under `compile` it stands for an array, which each replay copies.
    data = payload(tensor)
    is_symbolic = isinstance(data, SymbolicArray) and current_capture() is not None
    array = data if is_symbolic else device_array(tensor, operation)
    return Stored(tensor._axes.plain, lambda: array, names_of(tensor.shape))


def _renamed(operation: str, contents: Contents, rename: Rename | None) -> Contents:
    if rename is None:
        return contents
    tensors: dict[str, Stored] = {}
    ties: dict[str, str] = {}
    old_names: dict[str, str] = {}
    new_homes: dict[str, str] = {}
    for old in (*contents.tensors, *contents.ties):
        new = rename(old) if callable(rename) else _by_prefix(rename, old)
        if new is None:
            continue
        if old_names.setdefault(new, old) != old:
            raise ValueError(f"{operation}: rename turns both {old_names[new]!r} and {old!r} into {new!r}")
        kept = contents.ties.get(old, old)
        if new_homes.setdefault(kept, new) == new:
            tensors[new] = contents.tensors[kept]
        else:
            ties[new] = new_homes[kept]
    return Contents(tensors, ties)


def _by_prefix(rename: Mapping[str, str | None], name: str) -> str | None:
    """Replace the longest key that is the name or its leading dotted parts. A final dot is optional."""
    old = max((key for key in rename if _below(name, key.rstrip("."))), key=len, default=None)
    if old is None:
        return name
    new, rest = rename[old], name[len(old.rstrip(".")) :].removeprefix(".")
    return None if new is None else ".".join(filter(None, (new.rstrip("."), rest)))


def _below(name: str, prefix: str) -> bool:
    return not prefix or f"{name}.".startswith(f"{prefix}.")
