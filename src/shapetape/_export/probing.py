"""Choosing the sizes at which to capture a function, and making sure that one template covers them all."""

from __future__ import annotations

import collections
import itertools
import math
import random
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from shapetape._core.primitive import Primitive
from shapetape._devices.dtypes import is_half, is_real
from shapetape._export.capture import Captured, Subject
from shapetape._export.errors import ExportError, refusal
from shapetape._export.fitting import Fitter, Values
from shapetape._export.formulas import Formula, Sizes, value_at
from shapetape._export.template import (
    Template,
    Unexplained,
    first_difference,
    instantiated,
    merged,
    outline,
)
from shapetape._graph.graph import Graph, Node
from shapetape._graph.interpreter import Evaluator
from shapetape._primitives import layout

# A comparison with any bound below the last of these shows, and so does a test of divisibility.
_NEAR = (3, 4, 5, 6, 7, 8, 9, 13, 16, 2, 1)
_FAR = (31, 64, 97, 256, 509, 840, 2053, 4096, 16381, 55440, 262147, 1 << 20)
_MOST_INTEGERS = 24
_MIXED_PROBES = 12
_MOST_ROUNDS = 24
# How far to look for the next size at which a quotient steps.
_LONGEST_STEP = 1 << 13
# Two graphs are compared by running them only if each computes no more elements than this, or than a few
# times the example's.
_AFFORDABLE = 1 << 26

_UNEXPLAINED = (
    "uses numbers that change with {axes} in a way that cannot be written into the file; "
    "compute them with tensor operations, such as st.arange, or give the axis a fixed size"
)
_DIFFERENT = (
    "is where the function does something else at {one} than at {other}; a file cannot hold a Python "
    "`if` or loop that depends on a size, so use st.where, st.cond or st.scan, or give the axis a fixed size"
)


def generalised(subject: Subject) -> tuple[Template, list[Captured]]:
    """The template of a function, and the captures from which its formulas come."""
    subject.capture(subject.sizes, is_first=True)
    example, again = (subject.capture(subject.sizes) for _ in range(2))
    if (node := _unrepeated(example.graph, again.graph)) is not None:
        reason = "differs between two equal calls; pass what changes, such as a random number, as a tensor"
        raise refusal(*example.origins.get(node, ("the result", None)), reason)
    if not subject.sizes:
        return merged([example.graph], lambda _: None), [example]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The user has seen those of the example.
        return _Survey(subject, example).conclude()


class _Survey:
    """Captures of one function. The `usual` ones share an outline. The others must compute the same."""

    def __init__(self, subject: Subject, example: Captured) -> None:
        self._subject, self._example = subject, example
        self._captures: dict[tuple[int, ...], Captured | None] = {tuple(example.sizes.values()): example}
        self._failure: Exception | None = None
        # At a size of 1, and where two sizes are equal, the library itself takes shortcuts.
        self._base = dict(example.sizes)
        for axis in self._base:
            others = {size for name, size in self._base.items() if name != axis}
            sizes = (n for n in (self._base[axis], 11, *self._near(axis)) if n > 2 and n not in others)
            self._base[axis] = next((n for n in sizes if self._along(axis, n)), self._base[axis])
        near = [x for axis in self._base for n in self._near(axis) if (x := self._along(axis, n))]
        outlines = [tuple(outline(x.graph)) for x in near]
        self._outline, count = collections.Counter(outlines).most_common(1)[0]
        self._usual: list[Captured] = []
        self._unusual: list[Captured] = []
        self._reference = near[outlines.index(self._outline)]
        for captured in filter(None, self._captures.values()):
            self._sort(captured)
        if count == 1 and len(near) > 2:
            raise self._different(self._unusual[0])
        # A constant that cannot be written should fail now, before it is built at a huge size.
        self._merged(lambda _: Formula("unknown"))

    def conclude(self) -> tuple[Template, list[Captured]]:
        for axis in self._base:
            for size in self._far(axis):
                self._visit({**self._base, axis: size})
        valid = {axis: sorted({x.sizes[axis] for x in self._usual}) for axis in self._base}
        rng = random.Random(0)
        for _ in range(_MIXED_PROBES if len(valid) > 1 else 0):
            self._visit({axis: rng.choice(sizes[: len(sizes) * 2 // 3 + 1]) for axis, sizes in valid.items()})
        self._visit(dict.fromkeys(self._base, 1))
        for axis, sizes in valid.items():
            if len(sizes) < 2:
                raise self._stuck(axis)
        for _ in range(_MOST_ROUNDS):
            fitter, known = Fitter([x.sizes for x in self._usual]), len(self._usual)
            template = self._merged(fitter.fit)
            for sizes in self._steps(fitter.roundings, valid):
                self._visit(sizes)
            if len(self._usual) == known:
                break
        else:
            raise ExportError(f"export: the function {_UNEXPLAINED.format(axes=self._axes)}")
        for captured in self._unusual:
            if not self._agrees(template, captured):
                raise self._different(captured)
        return template, self._usual

    @property
    def _axes(self) -> str:
        return " or ".join(self._base)

    def _near(self, axis: str) -> list[int]:
        """Multiples and fractions of the example's size are for functions that take only some sizes."""
        size = self._example.sizes[axis]
        related = (size + 1, size - 1, size * 2, size * 3, size * 5, size // 2, size // 4, size * 3 // 2)
        return [n for n in dict.fromkeys((size, *_NEAR, *related)) if n > 0]

    def _far(self, axis: str) -> list[int]:
        """A function may treat one size apart, if it is a number that its code can see."""
        seen = sorted(n for n in self._subject.integers if 2 < n < _FAR[-1] and n not in _NEAR)
        multiples = (self._base[axis] * factor for factor in (7, 16, 1024))
        return sorted({*_FAR, *multiples, *(n + more for n in seen[:_MOST_INTEGERS] for more in (0, 1))})

    def _along(self, axis: str, size: int) -> Captured | None:
        return self._capture({**self._base, axis: size})

    def _capture(self, sizes: Sizes) -> Captured | None:
        """None if the function refuses these sizes, as one with a table of positions refuses long ones."""
        key = tuple(sizes.values())
        if key not in self._captures:
            try:
                self._captures[key] = self._subject.capture(sizes)
            except ExportError:
                raise
            except Exception as error:
                self._captures[key], self._failure = None, error
        return self._captures[key]

    def _visit(self, sizes: Sizes) -> None:
        if tuple(sizes.values()) not in self._captures and (captured := self._capture(sizes)):
            self._sort(captured)
            if len(captured.graph.nodes()) > 3 * len(self._outline) + 8:
                raise self._different(captured)  # A loop over the size, which would only get longer.

    def _sort(self, captured: Captured) -> None:
        # A stride or a spacing means nothing along an axis of 1, so its numbers may be anything.
        is_usual = 1 not in captured.sizes.values() and tuple(outline(captured.graph)) == self._outline
        (self._usual if is_usual else self._unusual).append(captured)

    def _merged(self, fit: Callable[[Values], Formula | None]) -> Template:
        if not self._usual:
            raise self._stuck(self._axes)
        try:
            return merged([x.graph for x in self._usual], fit)
        except Unexplained as error:
            origin = self._usual[0].origins.get(error.node, ("an operation", None))
            raise refusal(*origin, _UNEXPLAINED.format(axes=self._axes)) from None

    def _steps(self, roundings: Sequence[Formula], valid: Mapping[str, Sequence[int]]) -> Iterator[Sizes]:
        """The sizes on both sides of where each division should step, near the base and far from it."""
        for formula, axis in itertools.product(roundings, self._base):
            quotient = Formula("//", formula.operands)
            for start in (self._base[axis], valid[axis][-1]):
                sizes = ({**self._base, axis: n} for n in range(start, start + _LONGEST_STEP))
                for before, after in itertools.pairwise(sizes if Formula(axis) in formula.parts() else ()):
                    if value_at(quotient, before) != value_at(quotient, after):
                        yield from (before, after)
                        break

    def _agrees(self, template: Template, captured: Captured) -> bool:
        """Whether the template computes what the function does at sizes where it took another path."""
        try:
            graphs = instantiated(template, captured.sizes), captured.graph
            if _essence(graphs[0]) == _essence(graphs[1]):
                return True
            if max(map(_work, graphs)) > max(_AFFORDABLE, 4 * _work(self._example.graph)):
                return False
            arrays = self._subject.arrays(captured.sizes)
            ours, theirs = (Evaluator(graph)(arrays) for graph in graphs)
        except (ArithmeticError, LookupError, ValueError):
            return False
        return len(ours) == len(theirs) and all(map(_is_close, ours, theirs))

    def _different(self, captured: Captured) -> ExportError:
        longer, shorter = sorted((captured, self._reference), key=lambda x: -len(x.graph.nodes()))
        origin = longer.origins.get(first_difference(longer.graph, shorter.graph), ("the result", None))
        one, other = (", ".join(f"{k}={n}" for k, n in x.sizes.items()) for x in (captured, self._reference))
        return refusal(*origin, _DIFFERENT.format(one=one, other=other))

    def _stuck(self, axis: str) -> ExportError:
        if any(x.sizes != self._reference.sizes and 1 not in x.sizes.values() for x in self._unusual):
            return self._different(self._unusual[0])
        error = ExportError(
            f"export: {axis} is varying, but the function takes no other size: {self._failure}"
        )
        error.__cause__ = self._failure
        return error


def _unrepeated(one: Graph, other: Graph) -> Node | None:
    """The first node of `one` that is not the same in `other`, if there is one."""
    if outline(one) != outline(other):
        return first_difference(one, other)
    try:
        merged([one, other], lambda _: None)
    except Unexplained as error:
        return error.node
    return None


def _essence(graph: Graph) -> Hashable:
    """A graph without the layout steps that change nothing, which the library may have skipped."""
    numbers: dict[Node, int] = {node: n for n, node in enumerate(graph.inputs)}
    described: list[Hashable] = []

    def frozen(x: object) -> Hashable:
        if isinstance(x, (Node, Graph)):
            return ("node", numbers[x]) if isinstance(x, Node) else _essence(x)
        return tuple(map(frozen, x)) if isinstance(x, (tuple, list)) else x

    for node in graph.nodes():
        if node.primitive is not None and _changes_nothing(node.primitive, node):
            numbers[node] = numbers[node.operands[0]]
        elif node not in numbers:
            numbers[node] = len(graph.inputs) + len(described)
            array = node.array is not None and (
                id(node.array) if node.array.size > 4096 else node.array.tobytes()
            )
            described.append(
                (node.primitive, node.shape, frozen((node.operands, sorted(node.params.items()))), array)
            )
    return (*described, frozen(graph.outputs))


def _changes_nothing(primitive: Primitive, node: Node) -> bool:
    return (
        primitive in (layout.reshape, layout.broadcast, layout.slice_, layout.unslice)
        and node.shape == node.operands[0].shape
        and min(node.params.get("steps", ()), default=1) > 0
    )


def _work(graph: Graph) -> int:
    return sum(math.prod(x.shape) for x in graph.nodes() if x.primitive and not x.primitive.is_view)


def _is_close(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape or not is_real(other.dtype):
        return np.array_equal(one, other)
    tolerance = 2e-2 if is_half(other.dtype) else 1e-4
    one, other = one.astype(float), other.astype(float)
    scale = np.abs(other[np.isfinite(other)]).max(initial=0)
    return np.allclose(one, other, tolerance, tolerance * scale, equal_nan=True)
