"""The `export` function."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from shapetape._devices.hollow import dry


def export(function_or_module: Callable[..., Any], example_arguments: Any, path: str | PathLike[str]) -> None:
    """Write a model, or any function of tensors, as an ONNX file that holds its weights.

    `example_arguments` is a tensor, a tuple of arguments or a dict of keyword arguments. Each of their axes
    whose name is `varying` becomes a symbolic dimension of that name. What cannot be exported raises
    `ExportError`, and an old file at `path` stays whole on any failure. It needs the `onnx` extra.
    """
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        raise ImportError("export needs the onnx package: install shapetape's 'onnx' extra") from error
    from shapetape._export.capture import Subject
    from shapetape._export.onnx.model import write_model
    from shapetape._export.probing import generalised

    if not callable(function_or_module):
        raise TypeError(f"export: expected a function or a module, not {type(function_or_module).__name__}")
    subject = Subject(function_or_module, example_arguments)
    if (run := dry.get()) is not None:  # The file would hold placeholders for weights.
        subject.call()
        run.storage.save(Path(path), {}, None)
        return
    template, captures = generalised(subject)
    module: Any = getattr(function_or_module, "__self__", function_or_module)
    weights = (
        [*module.named_parameters(), *module.named_buffers()] if hasattr(module, "named_buffers") else []
    )
    write_model(
        Path(path),
        template,
        [captured.sizes for captured in captures],
        input_names=list(subject.inputs),
        output_names=captures[0].output_names,
        weight_names={id(subject.array_of(weight)): name for name, weight in weights},
    )
