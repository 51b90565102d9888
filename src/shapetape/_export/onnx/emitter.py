"""Collecting the nodes of an ONNX graph. A value is known by its name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from shapetape._devices.dtypes import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, is_half
from shapetape._export.formulas import Formula, Sizes, value_at

_ON_SIZES = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "%": "Mod"}


def held_as(dtype: np.dtype) -> np.dtype:
    """The dtype of a value inside the graph. Runtimes have few operators for uint8 and bfloat16."""
    return INT32 if dtype == UINT8 else FLOAT32 if is_half(dtype) and dtype != FLOAT16 else dtype


def element_type(dtype: np.dtype) -> int:
    """ONNX's number for a dtype."""
    return int(helper.np_dtype_to_tensor_dtype(dtype))


class Emitter:
    """Constants and arithmetic on sizes go into the outermost graph, where every body can see them."""

    def __init__(
        self, samples: Sequence[Sizes], weight_names: Mapping[int, str], taken: Sequence[str]
    ) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, np.ndarray] = {}
        # The input and the position at which each varying axis can be read.
        self.axes: dict[str, tuple[str, int]] = {}
        self._current = self.nodes
        self._samples, self._weight_names = samples, weight_names
        self._taken, self._count = {*taken, *weight_names.values()}, itertools.count()
        self._outermost: dict[Hashable, str] = {}

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add an operator with one result."""
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Add an operator with `count` results."""
        outputs = [self._fresh(op) for _ in range(count)]
        self._current.append(helper.make_node(op, inputs, outputs, outputs[0], **attributes))
        return outputs

    def cast(self, value: str, dtype: np.dtype) -> str:
        return self("Cast", value, to=element_type(dtype))

    def array(self, array: np.ndarray) -> str:
        """A constant or a weight, stored once and in its own dtype."""

        def make() -> str:
            name = self._weight_names.get(id(array)) or self._fresh("constant")
            self.initializers[name] = array
            return name if held_as(array.dtype) == array.dtype else self.cast(name, held_as(array.dtype))

        is_small = array.size <= 16 and id(array) not in self._weight_names
        return self._once((array.dtype, array.shape, array.tobytes()) if is_small else id(array), make)

    def number(self, number: Any, dtype: np.dtype = INT64) -> str:
        """A number or a formula as a scalar."""
        if not isinstance(number, Formula):
            with np.errstate(over="ignore"):
                return self.array(np.array(number).astype(held_as(dtype)))
        if held_as(dtype) == (FLOAT64 if number.is_real else INT64):
            return self._once(repr(number), lambda: self._computed(number))
        own = FLOAT64 if number.is_real else INT64
        return self._once((repr(number), dtype), lambda: self.cast(self.number(number, own), held_as(dtype)))

    def vector(self, numbers: Sequence[Any], dtype: np.dtype = INT64) -> str:
        """Numbers and formulas as a vector, such as a shape."""
        if not any(isinstance(x, Formula) for x in numbers):
            return self.array(np.array(numbers, dtype))

        def make() -> str:
            if len(numbers) == 1:
                return self("Unsqueeze", self.number(numbers[0], dtype), self.vector([0]))
            return self("Concat", *(self.vector([x], dtype) for x in numbers), axis=0)

        return self._once((repr(tuple(numbers)), dtype), make)

    def reshape(self, value: str, shape: Sequence[Any]) -> str:
        return self("Reshape", value, self.vector(shape), allowzero=1)

    def full(self, shape: Sequence[Any], value: Any, dtype: np.dtype) -> str:
        return self("Expand", self.number(value, dtype), self.vector(shape))

    def positions(self, size: Any) -> str:
        """The integers from 0 up to `size`."""
        return self("Range", self.number(0), self.number(size), self.number(1))

    def constant_value(self, number: Any) -> Any:
        """The value of a formula that is the same at every size, and otherwise None."""
        values = {value_at(number, sizes) for sizes in self._samples}
        return values.pop() if len(values) == 1 else None

    def is_negative(self, number: Any) -> bool:
        """Of a number whose sign is the same at every size."""
        return bool(value_at(number, self._samples[0]) < 0)

    def body(
        self,
        inputs: Sequence[tuple[np.dtype, int]],
        outputs: Sequence[tuple[np.dtype, int]],
        build: Callable[..., Sequence[str]],
    ) -> onnx.GraphProto:
        """The graph of a loop or a branch, from `build(*inputs)`. Each value has a dtype and a rank."""
        names, around, self._current = [self._fresh("input") for _ in inputs], self._current, []
        results = [self("Identity", value) for value in build(*names)]
        nodes, self._current = self._current, around

        def described(values: Sequence[str], types: Sequence[tuple[np.dtype, int]]) -> list[Any]:
            return [
                helper.make_tensor_value_info(value, element_type(held_as(dtype)), [None] * rank)
                for value, (dtype, rank) in zip(values, types, strict=True)
            ]

        return helper.make_graph(
            nodes, self._fresh("body"), described(names, inputs), described(results, outputs)
        )

    def _computed(self, formula: Formula) -> str:
        if not formula.operands:
            name, position = self.axes[formula.op]
            return self("Gather", self("Shape", name), self.number(position))
        operands = [self.number(x, FLOAT64 if formula.is_real else INT64) for x in formula.operands]
        if formula.op == "//":  # ONNX's division truncates.
            return self("Div", self("Sub", operands[0], self("Mod", *operands)), operands[1])
        return self(_ON_SIZES.get(formula.op, formula.op.title()), *operands)

    def _once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self._outermost:
            around, self._current = self._current, self.nodes
            self._outermost[key] = make()
            self._current = around
        return self._outermost[key]

    def _fresh(self, stem: str) -> str:
        return next(name for n in self._count if (name := f"{stem}_{n}") not in self._taken)
