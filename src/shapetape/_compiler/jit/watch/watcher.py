"""Following one call of a function, instruction by instruction."""

from __future__ import annotations

import gc
import inspect
import operator
import os
import types
from collections.abc import Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from shapetape._autodiff import Gradients
from shapetape._compiler.jit.guards import ABSENT, Place
from shapetape._compiler.jit.watch import calls, places
from shapetape._compiler.jit.watch.bytecode import EXIT, Instruction, instructions_of
from shapetape._compiler.jit.watch.kinds import CodeKind, ObjectKind, code_kind, kind_of
from shapetape._compiler.jit.watch.numbers import Numbers, is_number, ordinary
from shapetape._compiler.jit.watch.outside import Doubt, Outside
from shapetape._compiler.jit.watch.scalars import as_input
from shapetape._compiler.jit.watch.stepping import Follower, Stepper
from shapetape._compiler.jit.watch.trail import Executed, step_of
from shapetape._compiler.jit.watch.uses import PASS_IT_IN, Depth, Uses
from shapetape._core.context import attribute_watcher
from shapetape._core.value import CLASS_OF_RANK, Value
from shapetape._kernels.cpu.runtime.frames import NULL, objects_in, slots_of

_OPERATORS: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"//": operator.floordiv, "%": operator.mod, "**": operator.pow, "==": operator.eq, "!=": operator.ne},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
# Guarded as they are, without asking whether a class has them.
_PRIVATE_STATE = ("_version", "_training", "_origin", "_settings")
_LONGEST_TRAIL = 100_000
_EVERYTHING = range(1 << 64)
_READ_FILES = ("load", "loadtxt", "genfromtxt", "load_checkpoint")
# The actions whose Python callee, if they have one, returns straight to the frame's stack.
_RETURN_HERE = ("load_attribute", "load_inherited", "load_item")


class _Frame:
    """A followed frame, between two of its instructions."""

    def __init__(self, frame: types.FrameType, kind: CodeKind) -> None:
        self.kind = kind
        self.globals, self.builtins = frame.f_globals, frame.f_builtins
        self.instructions = instructions_of(frame.f_code)
        self.slots = slots_of(frame)
        self.offset = -1
        self.instruction: Instruction | None = None
        # What can come next. It is empty where anything can, as after an exception.
        first = self.instructions.get(frame.f_lasti)
        self.followers = first.followers if first else frozenset()
        # Whether what the running instruction calls gives its result to native code, and whether it prints.
        self.calls_natively = self.prints = False
        # Takes the result of the running instruction, which has varying numbers among its `operands`.
        self.receive: Callable[[Any], None] | None = None
        self.operands: list[Any] = []


class Watcher:
    """Collects, in `outside` and `numbers`, the guards for one call."""

    def __init__(self, varying: Iterable[Place]) -> None:
        self.outside, self.numbers = Outside(), Numbers(varying)
        self.uses = Uses(self.outside, self.numbers)
        self._frames: dict[types.FrameType | None, _Frame] = {}
        self._ignoring = False
        # From Python 3.13, a thread that runs the same code without being followed turns its events off.
        self.has_gaps = False
        # None if it cannot serve another call: varying numbers have to be followed each time.
        self.trail: list[Executed] | None = None if self.numbers else []
        self._ran: set[int] = set()
        self._declared: set[tuple[int, str, bool]] = set()
        # While unfollowed code runs this is `_unfollowed`, and while followed code does it is empty.
        self.skipped: Container[int] = ()
        self._unfollowed: set[int] = set()

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call `function`. Those of its arguments that are outside must have been added already."""
        self.outside.add(function, getattr(function, "__name__", "self"))
        if isinstance(function, types.MethodType):
            self.outside.objects[id(function.__self__)] = function.__self__, "self"
        # Through a frame that is followed, as `function` may be native or one of ours.
        token = attribute_watcher.set(self._declare)
        try:
            result = Stepper(self).run(_start, (function, args, kwargs), {})
        finally:
            attribute_watcher.reset(token)
        self.uses.use(result, Depth.DATA)
        for code, numbers in self.uses.enclosed.items():
            for number in numbers if code not in self._ran else ():
                self.numbers.pin(number)
        self.uses.finish()
        return result

    def lose_track(self, why: str) -> None:
        self.outside.doubts.append(Doubt(why, "its results are right, but slow"))

    def enter(self, frame: types.FrameType) -> Follower | None:
        if self._ignoring:
            return None
        code, caller = frame.f_code, self._frames.get(frame.f_back)
        kind = code_kind(frame.f_globals.get("__name__") or "", code.co_filename)
        if kind is CodeKind.IGNORED or (caller is not None and caller.prints):
            self._ignoring, self.skipped = True, _EVERYTHING
            return self._ignore
        if code is _start.__code__:
            kind = CodeKind.LAYER
        elif kind is CodeKind.USER:
            self._ran.add(id(code))
            self.outside.run(code)
            if frame.f_globals not in self.outside:
                self.outside.add(frame.f_globals, "globals()")
        elif kind is not CodeKind.LAYER and (caller is None or kind is not CodeKind.STANDARD):
            if kind is CodeKind.LIBRARY and caller is not None:
                self._enter_library(frame, caller)
            self._unfollowed.add(id(frame.f_globals))
            self.skipped = self._unfollowed
            return None
        self._frames[frame] = _Frame(frame, kind)
        return self._step

    def _ignore(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "return":
            self._ignoring, self.skipped = False, ()

    def _step(self, frame: types.FrameType, event: str, argument: Any) -> None:
        state, self.skipped = self._frames[frame], ()
        if event != "opcode":
            self._settle(state, None)
            self._arrive(state, EXIT if event == "return" else None, frozenset())
            if event == "return":
                del self._frames[frame]
                caller = self._frames.get(frame.f_back)
                if caller is None or caller.calls_natively:
                    self.uses.use(argument, Depth.DATA)
            return
        offset = frame.f_lasti
        instruction = state.instructions[offset]
        # Some versions report an instruction and also its prefix.
        if instruction is state.instruction and offset > state.offset:
            return
        state.offset, state.instruction = offset, instruction
        action = instruction.action
        if state.operands and action != "finish_call":
            self._settle(state, instruction.top)
        if action is None:
            state.calls_natively, state.prints = True, False
            return
        self._arrive(state, instruction.offset, instruction.followers)
        if action != "finish_call":
            state.calls_natively, state.prints = action not in _RETURN_HERE, False
            operands = objects_in(state.slots, instruction.operands)
            # Our layers read the same attributes at every size.
            if self.trail is not None and operands and state.kind is not CodeKind.LAYER:
                self.trail.append(step_of(instruction, operands))
                self.trail = self.trail if len(self.trail) < _LONGEST_TRAIL else None
            getattr(self, action)(state, instruction, *operands)

    def _arrive(self, state: _Frame, offset: int | None, followers: frozenset[int]) -> None:
        if state.followers and offset is not None and offset not in state.followers:
            self.has_gaps = True
        state.followers = followers

    def _settle(self, state: _Frame, top: int | None) -> None:
        """Deal with the outcome of an instruction on varying numbers. `top` is None if it has raised."""
        if state.receive is not None and top is not None:
            state.receive(*objects_in(state.slots, range(top - 1, top)))
        else:
            for operand in state.operands:
                self.numbers.pin(operand)
        state.receive, state.operands = None, []

    def _enter_library(self, frame: types.FrameType, caller: _Frame) -> None:
        code, variables = frame.f_code, frame.f_locals
        stars = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]
        given = {name: variables[name] for name in names if name in variables}
        if code.co_name in _READ_FILES and any(isinstance(x, (str, os.PathLike)) for x in given.values()):
            self.outside.doubts.append(Doubt("it reads a file", PASS_IT_IN))
        for name, value in given.items():
            scalar = as_input(value, code.co_name, given, self.numbers) if value in self.numbers else None
            if scalar is not None:
                # A trace function may assign the variables of a frame.
                variables[name] = scalar
                caller.operands = [x for x in caller.operands if x is not value]
                continue
            if isinstance(value, Value):
                continue
            self.uses.use(value, Depth.DATA)
            if self.numbers and (plain := ordinary(value)) is not value:
                variables[name] = plain

    def _declare(self, owner: object, name: str, is_write: bool) -> None:
        """Serves `depends_on` and `assigns`, whose own frames are of no interest."""
        if (id(owner), name, is_write) in self._declared:
            return
        before, self._ignoring, self.skipped = (self._ignoring, self.skipped), True, _EVERYTHING
        try:
            if owner in self.outside or isinstance(owner, ContextVar):
                self._declared.add((id(owner), name, is_write))
            if is_write:
                self.outside.write_attribute(owner, name)
            elif isinstance(owner, ContextVar):
                self.outside.read(places.context_value(owner))
            elif owner in self.outside:
                place = places.attribute(owner, name, self.outside.path(owner))
                if name in _PRIVATE_STATE:
                    self.outside.read(place)
                else:
                    self.outside.read_attribute(owner, name)
                    self.uses.use(place.read(), Depth.DATA)
        finally:
            self._ignoring, self.skipped = before

    # The actions of `bytecode`. Each is called before its instruction runs, with the operands.

    def load_global(self, state: _Frame, instruction: Instruction) -> None:
        name = instruction.argument
        if state.kind is CodeKind.USER:
            self.outside.read(places.entry(state.globals, name, name), instruction.is_tally)
            # Python's own built-ins stay as they are, but a program may add some.
            added = ABSENT if name in state.globals else state.builtins.get(name, ABSENT)
            if not isinstance(added, (type, types.BuiltinFunctionType)) and added is not ABSENT:
                self.outside.read(places.entry(state.builtins, name, name))
        elif state.kind is CodeKind.STANDARD:
            self.outside.add(state.globals.get(name), name)

    def store_global(self, state: _Frame, instruction: Instruction) -> None:
        if state.kind is CodeKind.USER:
            self.outside.write(places.entry(state.globals, instruction.argument, instruction.argument))

    def load_variable(self, state: _Frame, instruction: Instruction, cell: types.CellType) -> None:
        if cell in self.outside and instruction.argument != "__class__":
            self.outside.read(places.variable(cell, instruction.argument), instruction.is_tally)

    def store_variable(self, state: _Frame, instruction: Instruction, cell: types.CellType) -> None:
        if cell in self.outside:
            self.outside.write(places.variable(cell, instruction.argument))

    def load_attribute(self, state: _Frame, instruction: Instruction, owner: Any) -> None:
        self.numbers.pin(owner)
        if type(owner) in CLASS_OF_RANK and owner not in self.outside:
            return
        found = places.lookup(type(owner), instruction.argument)
        if isinstance(found, property) and not calls.runs_python(found.fget):
            self.uses.use(owner, Depth.ALL)
        elif owner in self.outside and _is_native_property(found) and not isinstance(owner, tuple):
            cause = f"it reads {self.outside.path(owner)}.{instruction.argument}, which native code computes"
            self.outside.doubts.append(Doubt(cause, PASS_IT_IN))
        if state.kind is CodeKind.USER or not isinstance(owner, types.ModuleType):
            self.outside.read_attribute(owner, instruction.argument, instruction.is_tally)
        elif state.kind is CodeKind.STANDARD:
            self.outside.add(vars(owner).get(instruction.argument), instruction.argument)

    def load_inherited(self, state: _Frame, instruction: Instruction, instance: Any) -> None:
        kind = instance if isinstance(instance, type) else type(instance)
        self.outside.read_inherited(kind, instruction.argument)

    def store_attribute(self, state: _Frame, instruction: Instruction, owner: Any) -> None:
        self.outside.write_attribute(owner, instruction.argument)

    def load_item(self, state: _Frame, instruction: Instruction, container: Any, key: Any) -> None:
        self.uses.use(key, Depth.DATA)
        self.outside.read_item(container, key, instruction.is_tally)
        self.uses.use_if_opaque(container)

    def load_slice(self, state: _Frame, instruction: Instruction, container: Any, *ends: Any) -> None:
        self.load_item(state, instruction, container, slice(*ends))

    def store_item(self, state: _Frame, _: Instruction, value: Any, container: Any, key: Any) -> None:
        self.uses.use(key, Depth.DATA)
        # What is given to a `__setitem__` in Python is seen when that starts.
        is_seen = calls.runs_python(places.lookup(type(container), "__setitem__"))
        if not is_seen and (isinstance(key, slice) or not isinstance(container, (list, dict))):
            self.uses.use(value, Depth.DATA)
        self.outside.write_item(container, key)

    def delete_item(self, state: _Frame, _: Instruction, container: Any, key: Any) -> None:
        self.uses.use(key, Depth.DATA)
        if isinstance(container, dict):
            self.outside.write_item(container, key)
        else:
            self.outside.read_items(container)

    def contains(self, state: _Frame, _: Instruction, key: Any, container: Any) -> None:
        self.uses.use(key, Depth.DATA)
        if isinstance(container, dict):
            self.outside.read_item(container, key)
        else:
            self.uses.use(container, Depth.DATA)

    def operate(self, state: _Frame, instruction: Instruction, a: Any, b: Any) -> None:
        symbol = instruction.argument
        if isinstance(a, (Value, Gradients)) or isinstance(b, (Value, Gradients)):
            # They are pinned afterwards, unless the tensor's method has taken them as inputs.
            state.operands = [x for x in (a, b) if x in self.numbers]
            if not state.operands:
                self.use(state, instruction, a, b)
        elif not self._compute(state, _OPERATORS.get(symbol) or _OPERATORS.get(symbol[:-1]), (a, b)):
            self.use(state, instruction, a, b)

    def negate(self, state: _Frame, instruction: Instruction, operand: Any) -> None:
        if not self._compute(state, operator.neg, (operand,)):
            self.use(state, instruction, operand)

    def test(self, state: _Frame, _: Instruction, operand: Any) -> None:
        if operand in self.numbers:
            self.numbers.decide(bool, operand)
        elif isinstance(operand, np.ndarray):
            self.outside.read_items(operand)
        else:
            self.outside.read_length(operand)

    def iterate(self, state: _Frame, _: Instruction, iterable: Any) -> None:
        self.uses.use(iterable, Depth.ITEMS)

    def use(self, state: _Frame, _: Instruction, *operands: Any) -> None:
        for operand in operands:
            self.uses.use(operand, Depth.DATA)

    build_slice = use

    def use_keys(self, state: _Frame, instruction: Instruction, *pairs: Any) -> None:
        self.use(state, instruction, *pairs[::2])

    def match_class(self, state: _Frame, _: Instruction, subject: Any, kind: Any, names: Any) -> None:
        for name in (*names, *getattr(kind, "__match_args__", ())):
            self.outside.read_attribute(subject, name)

    def call(self, state: _Frame, _: Instruction, *operands: Any) -> None:
        # Versions differ in where the empty slot of a call without `self` goes.
        callee, *args = [x for x in operands if x is not NULL]
        self._call(state, callee, args)

    def call_unpacked(self, state: _Frame, _: Instruction, *operands: Any) -> None:
        callee, *groups = [x for x in operands if x is not NULL]
        args: list[Any] = []
        for group in groups:
            is_plain = isinstance(group, (tuple, list, dict))
            self.uses.use(group, Depth.ITEMS if is_plain else Depth.DATA)
            args += group.values() if isinstance(group, dict) else group if is_plain else ()
        self._call(state, callee, args)

    def _call(self, state: _Frame, callee: Any, args: Sequence[Any]) -> None:
        callee, args = calls.unwrapped(callee, args, self.outside)
        if isinstance(callee, type):
            self.outside.add_class(callee)
        if calls.runs_python(callee):
            state.calls_natively = False
        elif not (calls.is_arithmetic(callee) and self._compute(state, callee, args)):
            state.prints = callee is print or callee is gc.collect
            calls.read_by_native(callee, args, self.outside, self.uses)

    def _compute(self, state: _Frame, function: Callable[..., Any] | None, operands: Sequence[Any]) -> bool:
        """Follow arithmetic on varying numbers. False if this is anything else."""
        is_varying = any(x in self.numbers for x in operands) and all(map(is_number, operands))
        if function is None or not is_varying:
            return False
        state.receive, state.operands = self.numbers.compute(function, operands), list(operands)
        return True


def _is_native_property(member: object) -> bool:
    """Such as those of pandas, which hand out objects that no followed instruction has reached."""
    return kind_of(member) is ObjectKind.OPAQUE and hasattr(type(member), "__get__") and not callable(member)


def _start(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)
