"""The text of LLVM modules and functions: instructions, calls, loops, branches and variables."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from shapetape._kernels.cpu.llvm.routine import SELF, Machine, Routine, routine_of
from shapetape._kernels.cpu.llvm.values import Index, Operand, Register, literal, type_text
from shapetape._kernels.cpu.target import Target
from shapetape._kernels.sizes import Size, fixed

if TYPE_CHECKING:
    from shapetape._kernels.cpu.llvm.builder import Builder


class Module:
    """The functions of one routine, as they are being written.

    Code that is not `optimised` compiles five times as fast, but keeps its values on the stack.
    """

    def __init__(self, target: Target, optimised: bool = True):
        self.target = target
        self.optimised = optimised
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.exports: list[str] = []

    def routine(self) -> Routine:
        """The finished module."""
        text = "\n".join(self.definitions)
        target = self.target
        machine = Machine(
            target.architecture, target.cpu, target.features, target.vector_bytes, self.optimised
        )
        return routine_of(machine, tuple(self.declarations.values()), text, tuple(self.exports))


class Variable:
    """A value that loops and branches carry: read and assign `value`. It lasts until its block ends."""

    __slots__ = ("value",)

    def __init__(self, value: Register):
        self.value = value


@dataclass
class _Scope:
    """What a block defines, which the code after it may not use."""

    computed: dict[str, Register] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)


class Function:
    """Structured control flow, written straight to SSA form so that no optimisation pass is needed.

    The loops are generators, for use in a `for` statement that runs to its end: its body is the code to
    emit. A `Register` made in a block is not valid after it; pass it out in a `Variable`.
    """

    def __init__(self, module: Module):
        self.module = module
        self.target = module.target
        self._lines = ["entry:"]
        self._block = "entry"
        self._scopes = [_Scope()]
        self._numbers = itertools.count()
        # In a kernel's stage: the table of its arguments, and what is to follow the pointers there.
        self._table: Register | None = None
        self._pointers = 0
        self.arguments: dict[object, Register] = {}

    def define(self, result: str, parameters: Sequence[Register], name: str = SELF) -> None:
        """Add the finished function to its module. Its last instruction must be a return."""
        linkage = "" if name.startswith(SELF) else "internal"
        self.module.exports += [] if linkage else [name]
        header = f"define {linkage} {result} @{name}({', '.join(map(str, parameters))}) #0 {{"
        self.module.definitions.append("\n".join([header, *self._lines, "}"]))

    def fresh(self, dtype: str, lanes: int = 1) -> Register:
        """A new name, for a parameter or the result of an instruction."""
        return Register(cast("Builder", self), f"%v{next(self._numbers)}", dtype, lanes)

    def constant(self, number: float, dtype: str, lanes: int = 1) -> Register:
        """The same number in every lane. A stage takes a size as an argument; anything else pins it."""
        if isinstance(number, Size):
            if self._table is not None and type(number.value) is int:
                return self.argument(number).to(dtype).splat(lanes)
            number = number.pinned()
        text = literal(number, dtype)
        if lanes > 1:
            text = f"splat ({type_text(dtype, 1)} {text})"
        return Register(cast("Builder", self), text, dtype, lanes, number)

    def take_arguments(self, table: Register, pointers: int) -> None:
        """Make this a stage, whose `arguments` follow so many pointers in `table`."""
        self._table, self._pointers = table, pointers

    def argument(self, content: object) -> Register:
        """A word that the stage gets with each launch: a size, or the address of a routine."""
        if content not in self.arguments:
            place, word = self.fresh("pointer"), self.fresh("int64")
            position = self._pointers + len(self.arguments)
            self.emit_at_entry(f"{place.name} = getelementptr i64, {self._table}, i64 {position}")
            self.emit_at_entry(f"{word.name} = load i64, {place}")
            self.arguments[content] = word
        return self.arguments[content]

    def address_of(self, symbol: str) -> Register:
        """The address that the engine's `symbols` give for this name, as an integer."""
        self.module.declarations[symbol] = f"@{symbol} = external global i8"
        return self.pure(f"ptrtoint ptr @{symbol} to i64", "int64")

    def index(self, index: Index) -> Register:
        """An int64 value from a Python integer or any integer value."""
        return index.to("int64") if isinstance(index, Register) else self.constant(index, "int64")

    def unify(self, *operands: Operand) -> list[Register]:
        """Bring values and Python numbers to one type and width."""
        values = [operand for operand in operands if isinstance(operand, Register)]
        dtype, lanes = values[0].dtype, max(value.lanes for value in values)
        if any(value.dtype != dtype for value in values):
            raise TypeError(f"operands differ in type: {', '.join(value.dtype for value in values)}")
        return [
            x.splat(lanes) if isinstance(x, Register) else self.constant(x, dtype, lanes) for x in operands
        ]

    def emit(self, text: str) -> None:
        """Append an instruction that has no result."""
        self._lines.append(text)

    def emit_at_entry(self, text: str) -> None:
        """Put an instruction at the start of the function, outside every loop."""
        self._lines[0] += f"\n{text}"

    def instruction(self, text: str, dtype: str, lanes: int = 1) -> Register:
        """Append an instruction and name its result."""
        result = self.fresh(dtype, lanes)
        self._lines.append(f"{result.name} = {text}")
        return result

    def pure(self, text: str, dtype: str, lanes: int = 1) -> Register:
        """Like `instruction`, for one that depends on its operands alone: an earlier copy is reused."""
        for scope in self._scopes:
            if text in scope.computed:
                return scope.computed[text]
        result = self._scopes[-1].computed[text] = self.instruction(text, dtype, lanes)
        return result

    def call(
        self, name: str, dtype: str, *arguments: Register, lanes: int = 1, pure: bool = False
    ) -> Register:
        """Call an LLVM intrinsic, or a function of the C library."""
        text = self._call_text(name, type_text(dtype, lanes), arguments)
        return (self.pure if pure else self.instruction)(text, dtype, lanes)

    def call_void(self, name: str, *arguments: Register) -> None:
        """Like `call`, for a function without a result."""
        self.emit(self._call_text(name, "void", arguments))

    def _call_text(self, name: str, result: str, arguments: Sequence[Register]) -> str:
        if name not in self.module.declarations:
            types = ", ".join(argument.type for argument in arguments)
            self.module.declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def leave(self, result: Register) -> None:
        """Return early."""
        self.emit(f"ret {result}")
        self._start(self._label())

    def variable(self, initial: Register) -> Variable:
        """A value that may be assigned inside loops and branches, and read after them."""
        variable = Variable(initial)
        self._scopes[-1].variables.append(variable)
        return variable

    def loop(self, start: Index, stop: Index, step: int = 1) -> Iterator[Register]:
        """Emit a loop over `range(start, stop, step)`, which may be empty. The step is positive."""
        first, end = self.index(start), self.index(stop)
        if (
            first.known is not None
            and end.known is not None
            and end.known - first.known <= (fixed(step) or 1)
        ):
            if first.known < end.known:
                yield first
            return
        with self.when(first < end):
            counter = self.variable(first)
            for _ in self.do_while(lambda: counter.value < end):
                index = counter.value
                yield index
                counter.value = self.pure(f"add nsw {index}, {self.index(step).name}", "int64")

    def do_while(self, again: Callable[[], Register]) -> Iterator[None]:
        """Emit a loop whose body runs once, and then for as long as `again()` is true at its end."""
        variables, entry = self._variables(), self._block
        head, after = self._label(), self._label()
        initial = [variable.value for variable in variables]
        carried = [self.fresh(value.dtype, value.lanes) for value in initial]
        self.emit(f"br label %{head}")
        self._start(head)
        position = len(self._lines) - 1
        self._assign(variables, carried)
        with self._scope():
            yield
            self.emit(f"br {again()}, label %{head}, label %{after}")
        for variable, first, phi in zip(variables, initial, carried):
            last = variable.value
            self._lines[position] += f"\n{phi.name} = {_phi((first, entry), (last, self._block))}"
            if last is phi:
                variable.value = first
        self._start(after)

    def branches(self, condition: Register) -> Iterator[bool]:
        """Emit `if` and `else`: yields True for one block, then False for the other.

        If the condition is a constant, only the block that applies is emitted.
        """
        if condition.known is not None:
            yield bool(condition.known)
        else:
            yield from self._both_branches(condition)

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        """Emit the block under `if condition`."""
        if condition.known:
            yield
            return
        for taken in self._both_branches(condition):
            if taken:
                yield

    def _both_branches(self, condition: Register) -> Iterator[bool]:
        variables = self._variables()
        initial = [variable.value for variable in variables]
        labels, after = {True: self._label(), False: self._label()}, self._label()
        self.emit(f"br {condition}, label %{labels[True]}, label %{labels[False]}")
        ends = []
        for taken, label in labels.items():
            self._start(label)
            self._assign(variables, initial)
            with self._scope():
                yield taken
            ends.append([(variable.value, self._block) for variable in variables])
            self.emit(f"br label %{after}")
        self._start(after)
        for variable, one, other in zip(variables, *ends):
            if one[0] is not other[0]:
                variable.value = self.instruction(_phi(one, other), one[0].dtype, one[0].lanes)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        self._scopes.pop()

    def _variables(self) -> list[Variable]:
        return [variable for scope in self._scopes for variable in scope.variables]

    @staticmethod
    def _assign(variables: Sequence[Variable], values: Sequence[Register]) -> None:
        for variable, value in zip(variables, values):
            variable.value = value

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label


def _phi(one: tuple[Register, str], other: tuple[Register, str]) -> str:
    if one[0].type != other[0].type:
        raise TypeError(f"a variable changed type from {one[0].type} to {other[0].type}")
    return f"phi {one[0].type} [{one[0].name}, %{one[1]}], [{other[0].name}, %{other[1]}]"
