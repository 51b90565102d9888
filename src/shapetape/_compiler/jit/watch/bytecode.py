"""What each instruction of a code object does with values, in terms that hold for Python 3.11 to 3.14."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from types import CodeType
from typing import Any, NamedTuple

from shapetape._kernels.cpu.runtime.frames import variable_count

# Stands for returning or yielding.
EXIT = -1


class Instruction(NamedTuple):
    """`action` names a method of `Watcher`, or is None if the instruction only moves values about."""

    action: str | None
    # The frame's slots that hold its operands, and the first slot past the stack.
    operands: range
    top: int
    # A name, or an operator's symbol.
    argument: Any
    # Whether it is the read in `count += 1`.
    is_tally: bool
    # Whether it is a comparison of which one outcome can only raise.
    is_assertion: bool
    # For one with an action, and a frame's first: those that can be the next to have one, and `EXIT`.
    followers: frozenset[int]
    offset: int


def _rows(action: str, operands: int, names: str) -> dict[str, tuple[str, int]]:
    return dict.fromkeys(names.split(), (action, operands))


# As many operands as the instruction takes from the stack, given that it leaves one result.
_ALL = -1

_ACTIONS = {
    **_rows("load_global", 0, "LOAD_GLOBAL LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS"),
    **_rows("store_global", 0, "STORE_GLOBAL DELETE_GLOBAL"),
    **_rows("load_variable", 0, "LOAD_DEREF LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF"),
    **_rows("store_variable", 0, "STORE_DEREF DELETE_DEREF"),
    **_rows("load_attribute", 1, "LOAD_ATTR LOAD_METHOD IMPORT_FROM"),
    **_rows("load_inherited", 1, "LOAD_SUPER_ATTR"),
    **_rows("store_attribute", 1, "STORE_ATTR DELETE_ATTR"),
    **_rows("load_item", 2, "BINARY_SUBSCR"),
    **_rows("store_item", 3, "STORE_SUBSCR"),
    **_rows("delete_item", 2, "DELETE_SUBSCR"),
    **_rows("load_slice", 3, "BINARY_SLICE"),
    **_rows("contains", 2, "CONTAINS_OP"),
    **_rows("operate", 2, "BINARY_OP COMPARE_OP"),
    **_rows("negate", 1, "UNARY_NEGATIVE"),
    **_rows("test", 1, "TO_BOOL UNARY_NOT GET_LEN POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE"),
    **_rows("test", 1, "JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP POP_JUMP_FORWARD_IF_TRUE"),
    **_rows("test", 1, "POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE"),
    **_rows("iterate", 1, "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX"),
    **_rows("iterate", 1, "LIST_EXTEND DICT_MERGE DICT_UPDATE"),
    **_rows("use", 1, "UNARY_INVERT UNARY_POSITIVE SET_ADD SET_UPDATE CONVERT_VALUE"),
    **_rows("use", 2, "MATCH_KEYS"),
    **_rows("use", 4, "STORE_SLICE"),
    **_rows("use", _ALL, "BUILD_SET FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC"),
    **_rows("build_slice", _ALL, "BUILD_SLICE"),
    **_rows("use_keys", 2, "MAP_ADD"),
    **_rows("use_keys", _ALL, "BUILD_MAP"),
    **_rows("match_class", 3, "MATCH_CLASS"),
    **_rows("call", _ALL, "CALL CALL_KW"),
    **_rows("call_unpacked", _ALL, "CALL_FUNCTION_EX"),
}
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")
_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


def instructions_of(code: CodeType) -> dict[int, Instruction]:
    """The instructions by offset. One with `EXTENDED_ARG` prefixes is also at the offset of each."""
    return _decoded(code, id(code))


@functools.lru_cache(maxsize=2048)
def _decoded(code: CodeType, identity: int) -> dict[int, Instruction]:
    steps = list(dis.get_instructions(code))
    depths, base = _depths(code, steps), variable_count(code)
    actions = {step.offset: _action(step) for step in steps}
    edges = _edges(steps)
    exits = {step.offset for step in steps if step.opname in _EXITS}
    returning = _leading_to(exits, edges) if not _handlers(code) else set(edges)

    def followers(start: int) -> frozenset[int]:
        found, seen, pending = set(), set(), [*edges[start]]
        while pending:
            if (offset := pending.pop()) in exits:
                found.add(EXIT)
            elif actions[offset][0] is not None:
                found.add(offset)
            elif offset not in seen:
                seen.add(offset)
                pending += edges[offset]
        return frozenset(found)

    table: dict[int, Instruction] = {}
    following: list[dis.Instruction] = []
    for step in reversed(steps):
        if step.offset not in depths:
            continue
        if step.opname == "EXTENDED_ARG":
            table[step.offset] = table[step.offset + 2]
            continue
        action, count = actions[step.offset]
        top = base + depths[step.offset]
        argument, operands = step.argval, range(top - count, top)
        if action == "operate":
            argument = step.argrepr.removeprefix("bool(").removesuffix(")")
        elif action in ("load_variable", "store_variable"):
            operands = range(step.arg or 0, (step.arg or 0) + 1)
        is_read = action in ("load_global", "load_variable", "load_attribute", "load_item")
        is_tally = is_read and _adds_a_constant(following)
        is_assertion = (
            step.opname == "COMPARE_OP"
            and following[0].opname.startswith("POP_JUMP")
            and not all(target in returning for target in edges[following[0].offset])
        )
        ahead = followers(step.offset) if action or step.opname == "RESUME" else frozenset()
        table[step.offset] = Instruction(
            action, operands, top, argument, is_tally, is_assertion, ahead, step.offset
        )
        following = [step, *following[:1]]
    return table


def _action(step: dis.Instruction) -> tuple[str | None, int]:
    if sys.version_info < (3, 12) and step.opname in ("PRECALL", "CALL"):
        # They always come as a pair, and only the depth at the first is the true one.
        return ("call", (step.arg or 0) + 2) if step.opname == "PRECALL" else ("finish_call", 0)
    if step.opname == "BINARY_OP" and step.argrepr == "[]":
        return "load_item", 2
    if step.argrepr == "INTRINSIC_UNARY_POSITIVE":
        return "use", 1
    action, count = _ACTIONS.get(step.opname, (None, 0))
    return action, 1 - dis.stack_effect(step.opcode, step.arg) if count == _ALL else count


def _adds_a_constant(steps: list[dis.Instruction]) -> bool:
    is_constant = len(steps) == 2 and steps[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
    return is_constant and steps[1].opname == "BINARY_OP" and steps[1].argrepr in ("+=", "-=")


def _edges(steps: list[dis.Instruction]) -> dict[int, dict[int, bool]]:
    """Where each instruction can lead without raising, with whether that is by a jump."""
    edges: dict[int, dict[int, bool]] = {step.offset: {} for step in steps}
    for step, after in itertools.zip_longest(steps, steps[1:]):
        if step.opcode in dis.hasjrel:
            edges[step.offset][step.argval] = True
        if after is not None and not step.opname.startswith(_NO_NEXT):
            edges[step.offset][after.offset] = False
    return edges


def _handlers(code: CodeType) -> Any:
    return dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]


def _leading_to(ends: set[int], edges: dict[int, dict[int, bool]]) -> set[int]:
    """The instructions from which one of `ends` can be reached."""
    found, count = set(ends), 0
    while count < (count := len(found)):
        for offset in reversed(edges):
            if not found.isdisjoint(edges[offset]):
                found.add(offset)
    return found


def _depths(code: CodeType, steps: list[dis.Instruction]) -> dict[int, int]:
    """How deep the stack is before each instruction that can be reached."""
    at, edges = {step.offset: step for step in steps}, _edges(steps)
    pending = [(0, 0), *((handler.target, handler.depth + handler.lasti + 1) for handler in _handlers(code))]
    depths: dict[int, int] = {}
    while pending:
        offset, depth = pending.pop()
        if offset not in depths:
            depths[offset], step = depth, at[offset]
            for target, jump in edges[offset].items():
                # A generator starts with what was sent to it, which only later versions count.
                is_start = step.opname == "RETURN_GENERATOR"
                effect = 1 if is_start else dis.stack_effect(step.opcode, step.arg, jump=jump)
                pending.append((target, depth + effect))
    return depths
