"""A graph once its arrays are views of buffers: loops that may fuse, and calls that stand alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shapetape._core.primitive import Operand, Primitive
from shapetape._devices import Array
from shapetape._kernels.specs.expression import Expression
from shapetape._kernels.specs.nest import Combine
from shapetape._kernels.specs.view import Buffer, Shape, View


@dataclass(eq=False, slots=True)
class Constant(Buffer):
    """A buffer that holds `array`, row-major. Loops take a single element as a literal."""

    array: Array


class Counting(Buffer):
    """A buffer whose elements are their own positions. It takes no memory, and only loops can read it."""

    __slots__ = ()


class Loop(NamedTuple):
    """At each position of the views' common shape, one value for `target`.

    - "map" writes `value`, whose input `i` is `reads[i]`;
    - a `Combine` joins `value` along the axes where `target` has stride zero;
    - "lookup" writes what lies `reads[1] * stride` elements past `reads[0]`;
    - "scatter" adds `reads[0]` to what lies `reads[1] * stride` elements past `target`;
    - "put" writes it there instead;
    - "segments" is a "scatter" whose `reads[1]` holds the keys of an `IndexSort` in place of the indices;
    - "result" stands for the result of a call that takes an epilogue.
    """

    number: int
    label: str
    kind: Literal["map", "lookup", "scatter", "put", "segments", "result"] | Combine
    target: View
    reads: tuple[View, ...] = ()
    value: Expression | None = None
    # The stride of a lookup, scatter or put, and how many indices there are.
    jump: tuple[int, int] = (0, 0)

    @property
    def reduces(self) -> bool:
        return self.kind in ("sum", "prod", "max", "min")

    @property
    def scatters(self) -> bool:
        return self.kind in ("scatter", "put", "segments")

    @property
    def copies(self) -> bool:
        """Whether it only moves elements."""
        return self.kind == "map" and self.value is not None and self.value.op == "input"

    @property
    def still_axes(self) -> Shape:
        """The axes along which the target does not move."""
        return tuple(axis for axis, stride in enumerate(self.target.strides) if not stride)

    def with_views(self, change: Callable[[View], View]) -> Loop:
        """The same work over other loop axes."""
        return self._replace(target=change(self.target), reads=tuple(map(change, self.reads)))


class Placement(NamedTuple):
    """`offset` bytes into one of the arrays of a run."""

    array: int
    offset: int


class Step(NamedTuple):
    """A kernel spec, and the place of each of its slots.

    For an `ArrayCall`, `views` says how to see each place as an array: the reads, and then the results.
    """

    label: str
    spec: Hashable
    places: Sequence[Placement]
    views: Sequence[View] = ()


@dataclass
class Plan:
    """Steps to run in order, on these row-major arrays: the graph's inputs, its draws, new arrays for its
    outputs, an arena of `arena_bytes` aligned to 64, and the `constants`. Updates overwrite their inputs.
    """

    steps: list[Step]
    arena_bytes: int
    constants: list[Array]
    # Row-major, unless the plan was given the strides of its inputs.
    output_strides: list[Shape]


class ArrayCall(NamedTuple):
    """Describes a primitive that runs through its array kernel. Operands that are None are the reads."""

    primitive: Primitive
    operands: Sequence[Operand | None]
    params: Mapping[str, Any]


class Nested(NamedTuple):
    """Describes a loop or a branch. The places in the steps of its `bodies` count from its own slots.

    With two bodies, the byte in slot 0 picks one. With one, that runs so many `rounds`, each slot moving on
    by its stride in bytes; or, if `rounds` is None, for as long as the byte in slot 0 is not zero.
    """

    bodies: tuple[tuple[Step, ...], ...]
    strides: tuple[int, ...]
    rounds: int | None


def has_while(steps: Sequence[Step]) -> bool:
    """Whether there is a loop among `steps`, at any depth, whose number of rounds depends on data."""
    nested = (step.spec for step in steps if isinstance(step.spec, Nested))
    return any((len(x.bodies) == 1 and x.rounds is None) or any(map(has_while, x.bodies)) for x in nested)


@dataclass(eq=False)
class Call:
    """A kernel that is no loop nest. With a `result` it takes an epilogue, and has no other writes."""

    number: int
    label: str
    describe: Callable[..., Hashable] | ArrayCall | Nested
    reads: Sequence[View]
    writes: Sequence[View] = ()
    result: View | None = None
    has_effect: bool = False


@dataclass
class Lowered:
    """Operations in an order in which they could run, and the buffers at the graph's edges.

    Outputs and updates are whole buffers, each a different one. Updates are row-major.
    """

    operations: list[Loop | Call] = field(default_factory=list)
    # Pairs of operations, by number, that must keep their order though no data joins them.
    orderings: list[tuple[int, int]] = field(default_factory=list)
    # The graph's inputs, then its draws.
    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    output_strides: list[Shape] = field(default_factory=list)
    updates: dict[int, Buffer] = field(default_factory=dict)


def compacted(loops: Sequence[Loop]) -> list[Loop]:
    """Loops of one shape, without axes of size 1, and with neighbours joined where every view allows."""
    shape = loops[0].target.shape
    all_strides = {view.strides for loop in loops for view in (loop.target, *loop.reads)}
    sizes: list[int] = []
    axes: list[int] = []
    for axis, size in enumerate(shape):
        if size > 1 and axes and all(s[axes[-1]] == s[axis] * size for s in all_strides):
            sizes[-1], axes[-1] = sizes[-1] * size, axis
        elif size > 1:
            sizes.append(size)
            axes.append(axis)
    if len(axes) == len(shape):
        return list(loops)
    joined = tuple(sizes)
    strides = {old: tuple([old[axis] for axis in axes]) for old in all_strides}
    return [loop.with_views(lambda v: View(v.buffer, joined, strides[v.strides], v.offset)) for loop in loops]
