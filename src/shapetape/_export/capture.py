"""One call of the function being exported, at chosen sizes of its varying axes."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from shapetape._core.axes import axes_of
from shapetape._core.context import SymbolicArray, tracing
from shapetape._core.dispatch import payload
from shapetape._core.errors import CaptureError
from shapetape._core.primitive import NUMBERS, Operand, Primitive
from shapetape._core.trees import Structure, flatten
from shapetape._core.user_code import Place, users_line
from shapetape._core.value import Value, new_value
from shapetape._devices import CPU, transfer
from shapetape._export.decomposition import COMPOSITES, Origins, decomposed
from shapetape._export.errors import ExportError, refusal
from shapetape._export.formulas import Sizes
from shapetape._graph.graph import Graph, Node, constant
from shapetape._graph.tracer import Recording
from shapetape._shapes.tracebacks import PACKAGE
from shapetape._tensor import tensor


class Captured(NamedTuple):
    """A graph of the primitives that have an ONNX form. Its weights are constants."""

    sizes: Sizes
    graph: Graph
    origins: Origins
    output_names: tuple[str, ...]


class Subject:
    """A function and its example arguments."""

    def __init__(self, function: Callable[..., Any], example: Any) -> None:
        self._function = function
        args = () if type(example) is dict else example if type(example) in (tuple, list) else (example,)
        kwargs = example if type(example) is dict else {}
        self._leaves, self._structure = flatten((tuple(args), kwargs))
        names = _argument_names(getattr(function, "forward", function), self._structure)
        self.inputs: dict[str, Any] = {}
        # The example's size of each varying axis.
        self.sizes: dict[str, int] = {}
        for name, leaf in zip(_distinct(names), self._leaves):
            self._admit(name, leaf)
        # The integers that the user's code can see, with which it might compare a size.
        self.integers: set[int] = set()
        self._seen: set[object] = set()
        self._on_host: dict[int, np.ndarray] = {}

    def _admit(self, name: str, leaf: Any) -> None:
        if isinstance(leaf, Value):
            self.inputs[name] = leaf
            for size in filter(is_varying, leaf.shape):
                if self.sizes.setdefault(axis := type(size).__name__, int(size)) != size:
                    raise ExportError(
                        f"export: {axis} is both {self.sizes[axis]} and {int(size)} in the example; "
                        "give axes that vary apart different names"
                    )
        elif isinstance(leaf, (int, float, np.ndarray, np.number)) and not isinstance(leaf, bool):
            raise ExportError(
                f"export: the argument {name} is not a tensor, so the file would hold this one value; "
                "wrap it with st.tensor to make it an input, or fix it with functools.partial"
            )

    def arrays(self, sizes: Sizes) -> list[np.ndarray]:
        """Inputs of these sizes: the example's, repeated as needed. Reals get noise, as they may be zeros."""
        rng, arrays = np.random.default_rng(0), []
        for x in self.inputs.values():
            array = x.detach().cpu().numpy()
            for axis, size in enumerate(_resized(x.shape, sizes)):
                array = array.take(np.arange(size), axis, mode="wrap")
            noise = rng.uniform(0.01, 0.1, array.shape) if array.dtype.kind not in "biu" else None
            arrays.append(np.asarray(array if noise is None else array + noise, array.dtype))
        return arrays

    def call(self) -> None:
        """Call the function on the example as it is."""
        args, kwargs = self._structure.unflatten(self._leaves)
        self._function(*args, **kwargs)

    def capture(self, sizes: Sizes, is_first: bool = False) -> Captured:
        """Call the function on tensors without elements. The first call may fill a cache of constants."""
        shapes = [(_resized(x.shape, sizes), x) for x in self.inputs.values()]
        recording = _Recording(
            [new_value(Node(shape, x.dtype, x.device), axes_of(shape)) for shape, x in shapes], self._note
        )
        try:
            names = self._record(recording)
        except BaseException as error:
            # Tensors in its frames would count as kept, and be computed at a size that may be huge.
            traceback.clear_frames(error.__traceback__)
            if type(error) is CaptureError and isinstance(error.__context__, ExportError):
                raise error.__context__ from None  # The library reworded it for `compile`.
            raise
        finally:
            recording.finish()
            kept = [recording.origins.get(x._data.node, ("a copy", None)) for x in recording.kept_outside()]
            if kept:
                recording.abandon()
        graph = recording.graph
        for node in graph.updates.values():
            reason = "edits an argument, which a file cannot do; clone the argument first"
            raise refusal(*recording.origins.get(node, ("copy_", None)), reason)
        if kept and not is_first:
            raise refusal(*kept[0], "makes a tensor that is kept for later calls; return it, or make it anew")
        state = zip(graph.inputs[len(shapes) :], recording.state)
        weights = {node: constant(self.array_of(x)) for node, x in state}
        graph, origins = decomposed(
            Graph(graph.inputs[: len(shapes)], outputs=graph.outputs), recording.origins, weights
        )
        return Captured(sizes, graph, origins, names)

    def array_of(self, weight: Any) -> np.ndarray:
        """The same array in every capture."""
        if id(weight._data) not in self._on_host:
            self._on_host[id(weight._data)] = transfer(weight._data, CPU)
        return self._on_host[id(weight._data)]

    def _record(self, recording: _Recording) -> tuple[str, ...]:
        stand_ins = iter(recording.stand_ins)
        given = [next(stand_ins) if isinstance(x, Value) else x for x in self._leaves]
        args, kwargs = self._structure.unflatten(given)
        with tracing(recording, ()):
            leaves, structure = flatten(self._function(*args, **kwargs))
            results = [(name, x) for name, x in zip(_paths(structure, ""), leaves) if x is not None]
            for _, x in results:
                if not isinstance(x, (Value, *NUMBERS)):
                    raise ExportError(
                        f"export: the function returns a {type(x).__name__}, which is no tensor"
                    )
                data = payload(x if isinstance(x, Value) else tensor(x))
                recording.graph.outputs.append(recording.node(data, "export"))
        if not results:
            raise ExportError("export: the function returns no tensor")
        names = [name if name[:1].isalpha() else f"output_{name}".rstrip("_") for name, _ in results]
        return tuple(_distinct([*self.inputs, *names])[len(self.inputs) :])

    def _note(self, frame: FrameType) -> None:
        code = frame.f_code
        if code not in self._seen:
            self._seen.add(code)
            named = (frame.f_globals.get(name) for name in code.co_names)
            for thing in (*code.co_consts, *named, *frame.f_locals.values()):
                self.integers.update(_integers_in(thing, depth=2))


class _Recording(Recording):
    """Notes the user's line behind each node, and refuses what a file cannot do."""

    def __init__(self, arguments: Sequence[Value], note: Callable[[FrameType], None]) -> None:
        super().__init__(arguments)
        self.origins: Origins = {}
        self._note = note

    def _locate(self, node: Node, operation: str) -> None:
        frame: FrameType | None = sys._getframe(1)
        place: Place | None = None
        while frame is not None and frame.f_code is not Subject._record.__code__:
            if not frame.f_code.co_filename.startswith(PACKAGE):
                place = place or (frame.f_code.co_filename, frame.f_lineno)
                self._note(frame)
            elif place is None and _is_public(frame):
                operation = frame.f_code.co_name
            frame = frame.f_back
        self.origins[node] = operation, place or users_line()

    def apply(
        self, primitive: Primitive, operands: Sequence[Operand], params: Mapping[str, Any]
    ) -> SymbolicArray:
        result = super().apply(primitive, operands, params)
        self._locate(self.node(result, primitive.name), primitive.name)
        return result

    def constant(self, array: Any) -> SymbolicArray:
        result = super().constant(array)
        self._locate(self.node(result, "tensor"), "tensor")
        return result

    def composite(self, name: str, operands: Sequence[Any], params: Mapping[str, Any]) -> Any:
        """See `contents.composite`."""
        primitive, applies = COMPOSITES[name]
        return self.apply(primitive, operands, params) if applies(*operands, **params) else None

    def write(self, value: Value, data: SymbolicArray) -> NoReturn:
        reason = (
            "changes a tensor that outlives the call, which a file cannot do; call eval() on a model, "
            "and pass a cache in and return the new one"
        )
        raise refusal(self._operation(), users_line(), reason)

    def draw(self, *_: Any, **__: Any) -> NoReturn:
        reason = "draws random numbers; call eval() on a model, or pass the noise as an argument"
        raise refusal(self._operation(), users_line(), reason)

    def peek(self, symbol: SymbolicArray) -> Any:
        try:
            return super().peek(symbol)
        except CaptureError:
            reason = "reads a tensor's elements into Python or into a shape; use st.where or st.cond"
            raise refusal(self._operation(), users_line(), reason) from None

    def _operation(self) -> str:
        node = Node((), np.dtype(bool), CPU)
        self._locate(node, "an operation")
        return self.origins[node][0]


def is_varying(size: int) -> bool:
    """Whether an axis has a name that was declared `varying`."""
    return getattr(size, "_varying", False)


def _is_public(frame: FrameType) -> bool:
    """Whether this frame of ours is one of the functions or methods that users call."""
    package, name = frame.f_globals["__name__"].split(".")[1], frame.f_code.co_name
    is_internal = name in ("forward", "__call__", "respelling") or (
        name.startswith(("_", "<")) and not name.endswith("__")
    )
    return package in ("_tensor", "linalg", "nn", "distributions") and not is_internal


def _resized(shape: Sequence[int], sizes: Sizes) -> list[int]:
    return [type(size)(sizes[type(size).__name__]) if is_varying(size) else size for size in shape]


def _integers_in(thing: Any, depth: int) -> Iterator[int]:
    """A plain integer, or those among the attributes and items of a model or its configuration."""
    if type(thing) is int:
        yield thing
    elif depth and not isinstance(thing, Value) and not inspect.ismodule(thing):
        held = thing if isinstance(thing, dict) else getattr(thing, "__dict__", {})
        for item in list(thing if isinstance(thing, (tuple, frozenset)) else held.values())[:64]:
            yield from _integers_in(item, depth - 1)


def _argument_names(function: Callable[..., Any], structure: Structure) -> list[str]:
    """A name for each leaf of `(args, kwargs)`, which starts with its parameter's."""
    args, kwargs = structure.children
    parameters = inspect.signature(function).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    names += (f"input_{position}" for position in range(len(names), len(args.children)))
    by_position = (path for name, child in zip(names, args.children) for path in _paths(child, name))
    return [*by_position, *_paths(kwargs, "")]


def _paths(structure: Structure, prefix: str) -> Iterator[str]:
    if structure.container is None:
        yield prefix
    keys = (
        structure.keys if isinstance(structure.keys, tuple) else getattr(structure.container, "_fields", ())
    )
    for position, child in enumerate(structure.children):
        key = keys[position] if len(keys) == len(structure.children) else position
        yield from _paths(child, f"{prefix}_{key}" if prefix else str(key))


def _distinct(names: Sequence[str]) -> list[str]:
    chosen: list[str] = []
    for name in names:
        while name in chosen:
            name += "_out"
        chosen.append(name)
    return chosen
