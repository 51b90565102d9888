"""Checking in one native call that many fields and dict entries still hold the same objects.

Python takes about 25 nanoseconds for each, which for a small model is a fifth of its step.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from shapetape._kernels.cpu.llvm.builder import Builder
from shapetape._kernels.cpu.llvm.ir import Module
from shapetape._kernels.cpu.llvm.pointers import Pointer
from shapetape._kernels.cpu.llvm.values import Register
from shapetape._kernels.cpu.runtime.builtin import builtin
from shapetape._kernels.cpu.target import host_target

_WORD = ctypes.sizeof(ctypes.c_void_p)
# Objects of a class with this flag keep their `__dict__` three words before their header.
_MANAGED_DICT, _DICT_WORD = 1 << 4, -3


class _Row(IntEnum):
    """The words of one row of the table."""

    OWNER = 0
    KEY = 1
    EXPECTED = 2


class IdentityCheck:
    """Collects things to check. It keeps every object alive, so that no address is used again."""

    def __init__(self) -> None:
        # For words in memory, entries of dicts and attributes of classes: (owner, key) -> expected address.
        self._tables: tuple[dict[tuple[int, int], int], ...] = {}, {}, {}
        self._held: list[object] = []

    def field(self, owner: object, value: object) -> bool:
        """Require that a field of `owner` goes on holding `value`. False if none holds it now.

        The field is found by its contents, so no layout is assumed. If several hold `value`, all must.
        """
        kind = type(owner)
        words = [*range(1, kind.__basicsize__ // _WORD)]
        if kind.__flags__ & _MANAGED_DICT:
            words.append(_DICT_WORD)
        addresses = [id(owner) + word * _WORD for word in words]
        found = [x for x in addresses if ctypes.c_size_t.from_address(x).value == id(value)]
        self._tables[0].update(((address, 0), id(value)) for address in found)
        self._held += owner, value
        return bool(found)

    def entry(self, mapping: dict[str, object], key: str) -> None:
        """Require that an entry stays as it is, or stays absent."""
        self._add(self._tables[1], mapping, key, dict.get(mapping, key, self))

    def class_attribute(self, kind: type, name: str) -> None:
        """Likewise for what a class and its bases hold under `name`."""
        found = (vars(base)[name] for base in kind.__mro__ if name in vars(base))
        self._add(self._tables[2], kind, name, next(found, self))

    def finish(self) -> Callable[[], bool]:
        """The check."""
        words: list[int] = []
        for table in self._tables:
            words += [len(table), *(word for row, expected in table.items() for word in (*row, expected))]
        return functools.partial(_native(), np.array(words, np.int64), self._held)

    def _add(self, table: dict[tuple[int, int], int], owner: object, key: str, value: object) -> None:
        table[id(owner), id(key)] = 0 if value is self else id(value)
        self._held += owner, key, None if value is self else value


@functools.cache
def _native() -> Callable[..., bool]:
    module = Module(host_target(), optimised=False)
    _emit(Builder(module))
    return builtin(module.routine(), "check_identities")


def _emit(b: Builder) -> None:
    parameters = [b.fresh("int64") for _ in range(3)]

    def at(address: Register) -> Pointer:
        return Pointer(b.pure(f"inttoptr {address} to ptr", "pointer"), "int64")

    def answer(truth: bool) -> Register:
        return b.call("PyBool_FromLong", "int64", b.index(int(truth)))

    # An array's data pointer follows its header.
    table = at(at(at(parameters[1]).load() + object.__basicsize__).load())
    # Both functions return a borrowed reference, or null for a name that is absent.
    for function in (None, "PyDict_GetItemWithError", "_PyType_Lookup"):
        count = table.load()
        for number in b.loop(0, count):
            row = table + (number * len(_Row) + 1)
            owner, key = (row + _Row.OWNER).load(), (row + _Row.KEY).load()
            found = b.call(function, "int64", owner, key) if function else at(owner).load()
            with b.when(found.differs((row + _Row.EXPECTED).load())):
                b.leave(answer(False))
        table = table + (count * len(_Row) + 1)
    b.emit(f"ret {answer(True)}")
    b.define("i64", parameters)
