"""Loops that a compiled function runs without unrolling them.

In eager mode they are Python loops. Under capture, the body becomes the graph of one primitive.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from shapetape._core import offload, trees
from shapetape._core.axes import axes_of
from shapetape._core.context import current_capture, trace_context
from shapetape._core.dispatch import alias, apply, on_one_tape, relabel
from shapetape._core.errors import CaptureError
from shapetape._core.identity import next_id
from shapetape._core.primitive import NUMBERS, Primitive
from shapetape._core.value import Box, Value
from shapetape._devices import CPU, device_of
from shapetape._devices.dtypes import FLOAT64, is_real, kind_order
from shapetape._devices.hollow import dry
from shapetape._graph.control import primitives
from shapetape._graph.control import reverse as reverse_rules
from shapetape._graph.graph import Graph
from shapetape._graph.nested import NestedCapture
from shapetape._graph.transcript import lines_of, text_of
from shapetape._primitives.builders import like_first
from shapetape._shapes import rules
from shapetape._shapes.loops import NOT_A_PAIR, same_carry, scan_length
from shapetape._tensor import stack
from shapetape._tensor.conversion import converted, from_data
from shapetape._transforms.branches import cond, condition_of, is_readable
from shapetape._transforms.nesting import (
    Tensors,
    bind,
    drawn_for_all_rounds,
    edited,
    is_on_live_tape,
    named_like,
    stand_in,
    write_back,
)

# Without the plugin, a checker knows only what the body returns: the first carry may differ in its tape.
Carry = TypeVar("Carry")

# A dry run captures the body of a longer scan, as `compile` does.
_DRY_ROUNDS = 64
# What the rounds of a recurrent layer spend on each element of their inputs. See `Primitive.work`.
_WORK_PER_ELEMENT = 8


def scan(
    f: Callable[[Any, Any], tuple[Carry, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """Thread a carry through `f(carry, x)`, which gives `(carry, y)`, for each slice `x` of `xs`.

    Returns the last carry and the stacked `y`s. `init`, `xs` and `y` may be nested tensors or None, and the
    carry must keep its shapes and dtypes. The slices are along the first axis; without `xs`, give `length`.
    With `reverse` they are taken from the end, and each `y` still stands where its `x` does. `compile`
    does not unroll it, however long the loop is.

    >>> total, totals = st.scan(lambda total, x: (total + x, total + x), st.tensor(0.0), st.ones(3))
    >>> total.item(), totals.tolist()
    (3.0, [1.0, 2.0, 3.0])
    """
    return _scan(f, init, xs, length, reverse, is_pure=False)


def _scan(
    f: Callable[[Any, Any], tuple[Carry, Any]],
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool,
    is_pure: bool,
) -> tuple[Carry, Any]:
    inputs = Tensors.of("scan", xs)
    if any(leaf is not ... and leaf is not None for leaf in inputs.others):
        found = next(leaf for leaf in inputs.others if leaf is not ... and leaf is not None)
        raise TypeError(f"scan: xs must be tensors, nested in any way, not a {type(found).__name__}")
    size = scan_length([x.shape for x in inputs.tensors], length)
    carry = _Carry("scan", init, inputs.tensors, is_pure or size < 2)
    in_python = current_capture() is None and size and (size <= _DRY_ROUNDS or dry.get() is None)
    run = _scan_in_python if in_python else _scan_as_primitive
    ys = run(f, carry, inputs._replace(tensors=carry.companions), size, bool(reverse))
    return carry.tree(), ys


def scan_of_pure(
    f: Callable[[Any, Any], tuple[Carry, Any, Any]], init: Any, xs: Value, reverse: bool
) -> tuple[Carry, Any]:
    """`scan`, for an `f` that only computes. Eager mode too captures a long one, and runs it natively.

    The third result of `f` is what it took more than element-wise work to get. That and the old carry are
    stacked too if there is a tape, so that the backward pass need not run the rounds again.
    """
    is_long = _WORK_PER_ELEMENT * math.prod(xs.shape) >= offload.LARGE
    if not is_long or trace_context.get() is not None or device_of(xs._data) != CPU:
        return _scan(lambda tree, x: f(tree, x)[:2], init, xs, None, reverse, is_pure=True)

    def round_(tree: Any, x: Any) -> tuple[Carry, Any]:
        new, y, costly = f(tree, x)
        return new, (y, None if xs._tape is None else (tree, costly))

    carry, inputs = _Carry("scan", init, [xs], is_pure=True), Tensors.of("scan", xs)
    ys, _ = _scan_as_primitive(round_, carry, inputs._replace(tensors=carry.companions), xs.shape[0], reverse)
    return carry.tree(), ys


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Carry],
    init: Any,
    *,
    max_steps: int | None = None,
) -> Carry:
    """Replace the carry, at first `init`, by `body(carry)` for as long as `condition(carry)` is true.

    The carry may be nested tensors, and must keep its shapes and dtypes. With `max_steps` the loop also stops
    after that many rounds, and only then does it allow reverse mode: `backward()`, `grad` and `vjp`.

    >>> st.while_loop(lambda x: x >= 1, lambda x: x / 2, st.tensor(12.0)).item()
    0.75
    """
    limit = None if max_steps is None else rules.checked_size("while_loop", max_steps, "max_steps")
    carry = _Carry("while_loop", init)
    running = condition_of("while_loop", condition(carry.tree()), carry.tensors)
    while limit != 0 and is_readable(running) and running:
        carry.advance(body(carry.tree()))
        running = condition_of("while_loop", condition(carry.tree()), carry.tensors)
        limit = None if limit is None else limit - 1
    if limit == 0 or is_readable(running):
        if max_steps is None:
            carry.tensors = list(map(_forward_only, carry.tensors))
        return carry.tree()  # type: ignore[no-any-return]

    def step(tree: Any) -> tuple[Any, Any]:
        tree = body(tree)
        return condition_of("while_loop", condition(tree), carry.tensors), tree

    # The first round tells the dtypes of numbers, and which tensors join a tape.
    capture, stand_ins, outputs, flag = _captured(carry, [], lambda tree, _: step(tree)[::-1])
    if limit is None and capture.draws and dry.get() is not None:
        limit = 1  # Eager mode needs no bound to draw, and a dry run no more rounds.
    if limit is not None:

        def checked_step(tree: Any) -> tuple[Any, Any]:
            flag, tree = step(tree)
            return flag, carry.holding(carry.checked(tree))

        def round_(state: tuple[Any, Any], _: None) -> tuple[Any, None]:
            return cond(state[0], lambda: checked_step(state[1]), lambda: state), None

        state = _Carry("while_loop", (running, carry.tree()), is_pure=True)
        _scan_as_primitive(round_, state, Tensors.of("while_loop", None), limit, False)
        return state.tree()[1]  # type: ignore[no-any-return]
    if capture.draws:
        raise CaptureError(
            "while_loop: random numbers are drawn before the loop starts, so their count needs a bound; "
            "give max_steps="
        )
    first = stand_in(capture, running)
    _, *results = _bind_loop(
        primitives.while_loop,
        capture,
        [running, *carry.tensors],
        [first, *stand_ins],
        [flag, *outputs],
        [],
        [],
        {},
    )
    return carry.holding(results)  # type: ignore[no-any-return]


class _Carry:
    """The carry of a loop, on one tape with its `companions`, and the check that it keeps its form."""

    def __init__(
        self, operation: str, init: Any, companions: Sequence[Value] = (), is_pure: bool = False
    ) -> None:
        # `is_pure` says that the body is known to do the same in every round.
        self.operation, self.is_pure = operation, is_pure
        self._form = Tensors.of(operation, init, companions[0].device if companions else CPU)
        leaves = [leaf for leaf, other in zip(trees.flatten(init)[0], self._form.others) if other is ...]
        # A Python number has no dtype of its own, so it takes the one that the rounds give it.
        self._numbers = {at for at, leaf in enumerate(leaves) if type(leaf) in NUMBERS}
        if any(isinstance(x, Value) and x.dtype == FLOAT64 for x in (*leaves, *companions)):
            for at in (at for at in self._numbers if type(leaves[at]) is float):
                self._form.tensors[at] = from_data(
                    operation, leaves[at], FLOAT64, self._form.tensors[at].device
                )
        tensors = on_one_tape(operation, *self._form.tensors, *companions)
        self.tensors = _snapshots(tensors[: len(leaves)])
        self.companions = tensors[len(leaves) :]

    def holding(self, tensors: Sequence[Value]) -> Any:
        return self._form.holding(tensors)

    def tree(self) -> Any:
        return self._form.holding(self.tensors)

    def advance(self, tree: Any) -> None:
        self.tensors = _snapshots(self.checked(tree))

    def checked(self, tree: Any) -> list[Any]:
        """The tensors of the next carry."""
        tensors = self._form.alike(self.operation, tree, self.tensors)
        if tensors is None:
            raise TypeError(
                f"{self.operation}: the function must return a carry that is nested like the first one"
            )
        for at, (old, new) in enumerate(zip(self.tensors, tensors)):
            if old._axes is not new._axes:
                same_carry(self.operation, old.shape, new.shape)
            if old.dtype == new.dtype:
                continue
            if at not in self._numbers or kind_order(new.dtype) < kind_order(old.dtype):
                raise TypeError(
                    f"{self.operation}: the carry changes from {old.dtype} to {new.dtype}; "
                    "give the first one that dtype"
                )
            if new.dtype.itemsize < old.dtype.itemsize and kind_order(new.dtype) == kind_order(old.dtype):
                self._numbers.remove(at)  # Otherwise it could go back and forth for ever.
        return tensors

    def settle(self, outputs: Sequence[Value]) -> bool:
        """Give the first carry the dtypes and tapes that a round has given these. Says if it had them."""
        settled = True
        for at, (old, new) in enumerate(zip(self.tensors, outputs)):
            joins = old._tape is None and is_on_live_tape(new)
            if joins:
                self.tensors[at] = on_one_tape(self.operation, old, new)[0]
            self.tensors[at] = converted(self.tensors[at], new.dtype)
            settled &= not joins and old.dtype == new.dtype
        return settled


def _snapshots(tensors: Sequence[Value]) -> list[Any]:
    """Tensors that later edits cannot reach. A taped one allows none."""
    return [x if x._tape is not None else alias(x, None) for x in tensors]


def _pair(returned: Any) -> Sequence[Any]:
    if not isinstance(returned, (tuple, list)) or len(returned) != 2:
        raise TypeError(NOT_A_PAIR)
    return returned


def _scan_in_python(f: Callable[..., Any], carry: _Carry, xs: Tensors, size: int, reverse: bool) -> Any:
    order, columns = -1 if reverse else 1, [x.unbind(0) for x in xs.tensors]
    form, rows = None, []
    for position in range(size)[::order]:
        tree, y = _pair(f(carry.tree(), xs.holding([column[position] for column in columns])))
        carry.advance(tree)
        form = form or Tensors.of("scan", y)
        if (row := form.alike("scan", y)) is None:
            raise TypeError("scan: the function must return a y that is nested alike in every round")
        rows.append(_snapshots(row))
    assert form is not None
    stacks = (stack(list(column)) for column in zip(*rows[::order]))
    return form.holding([relabel(ys, axes_of((size, *ys.shape[1:]))) for ys in stacks])


def _scan_as_primitive(f: Callable[..., Any], carry: _Carry, xs: Tensors, size: int, reverse: bool) -> Any:
    capture, stand_ins, outputs, y = _captured(
        carry, xs.tensors, lambda tree, x: _pair(f(tree, xs.holding(x)))
    )
    with capture.active():
        ys = Tensors.of("scan", y)
    stacks = [*xs.tensors, *drawn_for_all_rounds(capture, size, reverse)]
    params = {"scanned": len(stacks), "length": int(size), "reverse": reverse}
    results = _bind_loop(
        primitives.scan, capture, carry.tensors, stand_ins, outputs, stacks, ys.tensors, params
    )
    carry.tensors = results[: len(outputs)]
    return ys.holding([named_like(*pair, (size,)) for pair in zip(results[len(outputs) :], ys.tensors)])


def _captured(
    carry: _Carry, xs: Sequence[Value], step: Callable[[Any, list[Any]], Sequence[Any]]
) -> tuple[NestedCapture, list[Any], list[Any], Any]:
    """Capture one round. Gives the capture, its stand-ins (carry, then slices), and the step's results.

    A body whose Python has state, such as a counter, would be frozen at one round. A second run shows that.
    """
    # A dry run computes no values that could be wrong.
    is_trusted, earlier, first_id = carry.is_pure or dry.get() is not None, None, next_id()
    while True:
        capture = NestedCapture(carry.operation, repeats=True)
        stand_ins = [
            *(stand_in(capture, x) for x in carry.tensors),
            *(stand_in(capture, x, True) for x in xs),
        ]
        with capture.active():
            given = [alias(x, x._tape) for x in stand_ins]
            tree, other = step(carry.holding(given), given[len(carry.tensors) :])
            outputs = carry.checked(tree)
        if not carry.settle(outputs):
            continue
        if not is_trusted:
            results = [*outputs, *trees.flatten(other)[0]]
            lines = _transcript(capture, stand_ins, results, first_id)
            if earlier is None:
                earlier = lines
                continue
            if lines != earlier:
                raise CaptureError(
                    f"{carry.operation}: the body does something else each time that its Python runs, but is "
                    "captured once for all rounds; keep a counter in the carry, pass what differs as xs, and "
                    "draw with st.rand(rng, ...) and its kin"
                )
        return capture, stand_ins, outputs, other


def _transcript(
    capture: NestedCapture, stand_ins: Sequence[Value], results: Sequence[Any], first_id: int
) -> list[str]:
    """What a captured round does, and to which tensors from outside."""
    outputs = [*(capture.node(x) for x in results if isinstance(x, Value)), *capture.edits.values()]
    graph = Graph([x._data for x in stand_ins], outputs=outputs, effects=capture.effects)
    # A tensor that was made outside for this very run, such as a varying number's, is new each time.
    used = [x for x, _ in capture.free.values() if isinstance(x, Value) and x._id < first_id]
    others = [text_of(x) for x in results if not isinstance(x, Value)]
    return [*lines_of(graph), *(str(x._id) for x in used), *others]


def _bind_loop(
    primitive: primitives.Control,
    capture: NestedCapture,
    init: Sequence[Value],
    stand_ins: Sequence[Value],
    outputs: Sequence[Value],
    stacks: Sequence[Value],
    ys: Sequence[Value],
    params: dict[str, Any],
) -> list[Any]:
    """The last carry and the stacked `ys`. A tensor from outside that the body edits is carried too."""
    nodes = list(map(capture.node, (*outputs, *ys)))
    state, count = edited(capture), len(init)
    if any(free.input in capture.peeked for free in state):
        raise capture.unreadable()
    fixed = [free for key, free in capture.free.items() if key not in capture.edits]
    own = [x._data for x in stand_ins]
    body = capture.graph(
        [*own[:count], *(x.input for x in state), *own[count:], *capture.draws, *(x.input for x in fixed)],
        [*nodes[:count], *capture.edits.values(), *nodes[count:]],
    )
    operands = [*init, *(x.operand for x in state), *stacks, *(x.operand for x in fixed)]
    carries = count + len(state)
    results = bind(primitive, capture, operands, (body,), [*outputs, *ys], {**params, "carries": carries})
    write_back(capture.name, state, results[count:carries])
    return [*map(named_like, results[:count], outputs), *results[carries:]]


# Marks the result of a Python `while_loop`, so that eager mode refuses what a compiled function would.
_unbounded: Primitive = Primitive(
    "while_loop",
    kernel=lambda xp, x: x,
    infer=like_first,
    pullback=reverse_rules.pull_while,
    pushforward=lambda tangents, y, x: tangents[0],
    batch=lambda batched, x: _unbounded(x),
)


def _forward_only(x: Value) -> Any:
    followed = x._tape is not None or x._origin is not None or isinstance(x._data, Box)
    return apply(_unbounded, x._axes, x) if followed and is_real(x.dtype) else x
