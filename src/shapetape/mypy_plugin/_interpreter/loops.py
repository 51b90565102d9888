"""Loops and comprehensions. One over known items is unrolled, and any other is run to a fixed point."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from shapetape.mypy_plugin._interpreter import batches, conditions, expressions, sequences, statements
from shapetape.mypy_plugin._interpreter.control import gather, leave, repeat
from shapetape.mypy_plugin._interpreter.joins import summary
from shapetape.mypy_plugin._interpreter.machine import Dead, Exits, Machine, Mark
from shapetape.mypy_plugin._interpreter.values import (
    ITEMS,
    MISSING,
    List,
    Many,
    Scope,
    Unknown,
    Value,
    is_tuple,
)

# A loop over numbers is unrolled while it is cheap, which a training loop soon is not. One that builds a list
# may go on for longer, since the list's length is a size.
_CHEAP = 1500
_BUILDING = 8000
_MOST_PASSES = 64  # Of a `while` loop.


def for_each(m: Machine, iterable: Value, body: Callable[[Value], object]) -> None:
    """Follow `body` for each item."""
    items = sequences.items_of(m, iterable)
    if isinstance(items, Many):
        if (one := items.item) is not MISSING:
            mark = m.mark()
            repeat(m, lambda: body(sequences.fresh(m, one)))
            batches.after_loop(m, mark, one)
        return
    start = m.steps
    for position in range(len(items)):
        mark, item = m.mark(), items[position]
        body(item)
        if isinstance(iterable, List) and (now := iterable.slots[ITEMS]) is not items:
            # The body has edited the list, as a search does with its queue.
            if is_tuple(now) and len(now) == len(items):
                items = now
            else:
                repeat(m, lambda: body(sequences.fresh(m, sequences.any_item(m, iterable))))
                return
        spent, rest = m.steps - start, items[position + 1 :]
        if (
            spent > _CHEAP
            and len(rest) > 1
            and _is_counting(item)
            and (spent > _BUILDING or not _builds(m, mark))
        ):
            one = summary(m, rest)
            if isinstance(one, Unknown):  # A step's number, by which `if step % 10 == 0` is sure to be taken.
                one.free = True
            for_each(m, m.new_list(Many(one)), body)
            return


def for_loop(m: Machine, node: ast.For) -> None:
    """A `for` statement."""
    iterable = expressions.evaluate(m, node.iter)

    def run(breaks: Exits) -> None:
        def body(item: Value) -> None:
            statements.assign(m, node.target, item)
            _pass(m, breaks, node.body)

        for_each(m, iterable, body)

    _loop(m, node, run)


def while_loop(m: Machine, node: ast.While) -> None:
    """A `while` statement."""

    def run(breaks: Exits) -> None:
        start = m.steps
        for _ in range(_MOST_PASSES):
            answer = conditions.truth(m, expressions.evaluate(m, node.test))
            if answer is False:
                return
            if answer is None or m.steps - start > _CHEAP or breaks.paths:
                break
            _pass(m, breaks, node.body)

        def body() -> None:
            conditions.branch(
                m, expressions.evaluate(m, node.test), partial(_pass, m, breaks, node.body), _stop
            )

        repeat(m, body)
        if conditions.truth(m, expressions.evaluate(m, node.test)):
            raise Dead

    _loop(m, node, run)


def jump(m: Machine, which: int) -> None:
    """`break` for 0, and `continue` for 1."""
    raise leave(m, m.frame.loops[-1][which])


def comprehension(m: Machine, generators: Sequence[ast.comprehension], item: Callable[[], Value]) -> List:
    """The list of what `item` gives for each pass of the generators."""
    frame, result = m.frame, m.new_list(())
    outer, first = frame.scope, expressions.evaluate(m, generators[0].iter)

    def level(depth: int) -> None:
        if depth == len(generators):
            sequences.append(m, result, item())
            return

        def body(value: Value) -> None:
            statements.assign(m, generators[depth].target, value)
            tests(generators[depth].ifs)

        def tests(rest: Sequence[ast.expr]) -> None:
            if rest:
                conditions.branch(m, expressions.evaluate(m, rest[0]), partial(tests, rest[1:]), lambda: None)
            else:
                level(depth + 1)

        for_each(m, expressions.evaluate(m, generators[depth].iter) if depth else first, body)

    frame.scope = Scope(m.next_serial(), outer.source, outer)
    frame.scope.is_comprehension = True
    try:
        level(0)
    finally:
        frame.scope = outer
    if isinstance(many := result.slots[ITEMS], Many) and len(generators) == 1 and not generators[0].ifs:
        m.write(result.slots, ITEMS, Many(many.item, sequences.length(m, first)))
    return result


def _loop(m: Machine, node: ast.For | ast.While, run: Callable[[Exits], None]) -> None:
    frame, breaks = m.frame, Exits(m.mark())
    guards, returns = frame.guards, len(frame.returns.paths)

    def whole() -> None:
        run(breaks)
        statements.execute(m, node.orelse)

    try:
        gather(m, breaks, whole)
    finally:
        if len(frame.returns.paths) == returns:  # A `break` guards only the rest of its loop.
            frame.guards = guards


def _pass(m: Machine, breaks: Exits, body: Sequence[ast.stmt]) -> None:
    continues = Exits(m.mark())
    m.frame.loops.append((breaks, continues))
    try:
        gather(m, continues, partial(statements.execute, m, body))
    finally:
        m.frame.loops.pop()


def _stop() -> None:
    raise Dead


def _is_counting(item: Value) -> bool:
    return isinstance(item, int | float) or (is_tuple(item) and all(map(_is_counting, item)))


def _builds(m: Machine, mark: Mark) -> bool:
    """Whether a list that is older than `mark` has gained something other than a number since."""
    return any(
        key == ITEMS
        and slots.born <= mark.serial
        and is_tuple(new)
        and new
        and not sequences.is_plain(new[-1])
        for slots, key, _, new in m.log[mark.changes :]
    )
