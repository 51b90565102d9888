"""The ONNX file: its inputs and outputs, and where its weights go."""

from __future__ import annotations

import contextlib
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import shapetape
from shapetape._export.formulas import Formula, Sizes
from shapetape._export.onnx.emitter import Emitter, element_type, held_as
from shapetape._export.onnx.registry import emit
from shapetape._export.template import Template, TemplateNode
from shapetape._formats.atomic import replacing

# The first with Attention and RMSNormalization.
OPSET = 23
# Protocol Buffers cannot read a file of 2 GiB. This leaves room for the graph.
LARGEST_INLINE_BYTES = (2 << 30) - (64 << 20)
# Smaller constants stay in the model, where shape inference can read them.
_SMALLEST_EXTERNAL_BYTES = 1 << 10
# Runtimes can map weights into memory from offsets that are a multiple of this.
_ALIGNMENT = 1 << 16


def write_model(
    path: Path,
    template: Template,
    samples: Sequence[Sizes],
    *,
    input_names: Sequence[str],
    output_names: Sequence[str],
    weight_names: Mapping[int, str],
) -> None:
    """Write a template that was fitted at `samples`. `weight_names` go by the identity of each array."""
    taken = [*input_names, *output_names]
    e = Emitter(
        samples, {key: name + "_weight" * (name in taken) for key, name in weight_names.items()}, taken
    )
    inputs = []
    for name, step in zip(input_names, template.inputs):
        for position, size in enumerate(step.shape):
            if isinstance(size, Formula):
                e.axes.setdefault(size.op, (name, position))
        inputs.append(name if held_as(step.dtype) == step.dtype else e.cast(name, held_as(step.dtype)))
    for name, value, step in zip(output_names, emit(e, template, inputs), template.outputs):
        value = value if held_as(step.dtype) == step.dtype else e.cast(value, step.dtype)
        e.nodes.append(helper.make_node("Identity", [value], [name]))
    model = helper.make_model_gen_version(
        helper.make_graph(
            e.nodes,
            "main",
            list(map(_described, input_names, template.inputs)),
            list(map(_described, output_names, template.outputs)),
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="shapetape",
        producer_version=shapetape.__version__,
    )
    _save(path, model, e.initializers)


def _described(name: str, step: TemplateNode) -> onnx.ValueInfoProto:
    shape = [str(size) if isinstance(size, Formula) else size for size in step.shape]
    return helper.make_tensor_value_info(name, element_type(step.dtype), shape)


def _save(path: Path, model: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> None:
    """External weights get a new name each time, so that replacing the model alone switches both at once."""
    outdated = _data_files(path)
    is_large = sum(array.nbytes for array in weights.values()) > LARGEST_INLINE_BYTES
    external = {name: x for name, x in weights.items() if is_large and x.nbytes >= _SMALLEST_EXTERNAL_BYTES}
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in weights.items() if name not in external
    )
    data = path.with_name(f"{path.name}.{secrets.token_hex(4)}.data")
    try:
        if external:
            model.graph.initializer.extend(_written_to(data, external))
        with replacing(path) as draft:
            draft.write_bytes(model.SerializeToString())
    except BaseException:
        data.unlink(missing_ok=True)
        raise
    for file in outdated:
        with contextlib.suppress(OSError):
            file.unlink()


def _written_to(path: Path, weights: Mapping[str, np.ndarray]) -> list[onnx.TensorProto]:
    tensors = []
    with replacing(path) as draft, draft.open("wb") as file:
        for name, array in weights.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            tensor = onnx.TensorProto(
                name=name,
                dims=array.shape,
                data_type=element_type(array.dtype),
                data_location=onnx.TensorProto.EXTERNAL,
            )
            for key, value in (("location", path.name), ("offset", file.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            tensors.append(tensor)
    return tensors


def _data_files(path: Path) -> list[Path]:
    """The files of weights that an earlier export wrote for the model now at `path`."""
    ours = re.compile(re.escape(path.name) + r"\.[0-9a-f]{8}\.data")
    found = [file for file in path.parent.glob("*.data") if ours.fullmatch(file.name)]
    old = path.read_bytes() if found and path.is_file() else b""
    return [file for file in found if file.name.encode() in old]
