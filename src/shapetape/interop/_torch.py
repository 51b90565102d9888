"""The bridge to PyTorch's autograd. Elements are copied at each crossing, since PyTorch edits in place."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from shapetape._autodiff import GradientTape, OwnedTape
from shapetape._autodiff.reverse import propagate
from shapetape._core import trees
from shapetape._core.contents import adopt
from shapetape._core.errors import TapeError
from shapetape._devices.dtypes import is_real
from shapetape._tensor import Tensor, from_dlpack
from shapetape._tensor.types.parameter import Parameter, parameter_with_id
from shapetape.nn import Module

try:
    # By name, so that type-checking a program that uses shapetape does not mean checking all of PyTorch.
    torch: Any = importlib.import_module("torch")
except ImportError as error:
    raise ImportError("shapetape.interop.wrap needs PyTorch: pip install torch") from error


def _ours(theirs: Any) -> Any:
    return from_dlpack(theirs.detach())


def _theirs(ours: Any) -> Any:
    return torch.from_dlpack(ours.detach())


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    """A shapetape function or module as a PyTorch module."""

    def __init__(self, target: Callable[..., Any]) -> None:
        super().__init__()
        self._target = target
        # Each tensor of the module once, by its name here, with the array that it had at the last exchange.
        self._mirrored: dict[str, tuple[Any, Any]] = {}
        if isinstance(target, Module):
            self.training = target.training
            twins: dict[int, Any] = {}
            for name, tensor in target._state().items():
                if id(tensor) not in twins:
                    twins[id(tensor)] = _twin(tensor)
                    self._mirrored[name] = tensor, tensor._data
                self._register(name, twins[id(tensor)])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the target with PyTorch tensors, which may be nested in tuples, lists and dicts."""
        self._exchange()
        call = _Call(self._target, (args, kwargs), [tensor for tensor, _ in self._mirrored.values()])
        operands = [*call.inputs, *map(self._find, self._mirrored)]
        outputs = _Bridge.apply(call, *operands) if torch.is_grad_enabled() else call.forward(taped=False)
        self._exchange(only_outward=True)
        return call.result(outputs)

    def train(self, mode: bool = True) -> Any:
        """Set the mode of the wrapped module too."""
        if isinstance(self._target, Module):
            self._target.train(mode)
        return super().train(mode)

    def unwrap(self) -> Any:
        """The function or module, which now has every change that PyTorch made to its parameters."""
        self._exchange()
        return self._target

    def extra_repr(self) -> str:
        """The name of what is wrapped."""
        return str(getattr(self._target, "__name__", type(self._target).__name__))

    def __getstate__(self) -> dict[str, Any]:
        self._exchange()
        return {**super().__getstate__(), "_mirrored": {name: x for name, (x, _) in self._mirrored.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        mirrored = {name: (x, x._data) for name, x in state["_mirrored"].items()}
        super().__setstate__({**state, "_mirrored": mirrored})

    def _register(self, name: str, twin: Any) -> None:
        owner: Any = self
        *path, last = name.split(".")
        for step in path:
            if step not in owner._modules:
                owner._modules[step] = torch.nn.Module()
            owner = owner._modules[step]
        (owner._parameters if isinstance(twin, torch.nn.Parameter) else owner._buffers)[last] = twin

    def _find(self, name: str) -> Any:
        # Anew each time, since `to` and `double` replace a module's buffers.
        owner: Any = self
        *path, last = name.split(".")
        for step in path:
            owner = owner._modules[step]
        return owner._parameters[last] if last in owner._parameters else owner._buffers[last]

    def _exchange(self, only_outward: bool = False) -> None:
        """Make both sides equal. PyTorch's wins, unless ours has been edited since the last exchange."""
        for name, (tensor, seen) in self._mirrored.items():
            twin = self._find(name)
            if tensor._data is not seen:
                twin.data.copy_(_theirs(tensor))
            if not only_outward:
                tensor._data = _ours(twin)._data
                if isinstance(tensor, Parameter):
                    tensor.requires_grad = twin.requires_grad
            self._mirrored[name] = tensor, tensor._data


def _twin(tensor: Tensor) -> Any:
    if isinstance(tensor, Parameter):
        return torch.nn.Parameter(_theirs(tensor), tensor.requires_grad)
    return _theirs(tensor)


class _Call:
    """One call of the target, and the tape that it leaves for the backward pass."""

    def __init__(self, target: Callable[..., Any], arguments: Any, state: Sequence[Tensor]) -> None:
        self._target = target
        self._arguments, self._nesting = trees.flatten(arguments)
        self.inputs = [leaf for leaf in self._arguments if isinstance(leaf, torch.Tensor)]
        self._state_ids = [tensor._id for tensor in state]
        self._tape = OwnedTape(GradientTape())

    def forward(self, taped: bool) -> tuple[Any, ...]:
        """The tensors among the target's results."""
        inputs = [_ours(x).put_tape(self._tape) if taped else _ours(x) for x in self.inputs]
        self._ids = [*(x._id for x in inputs), *self._state_ids]
        args, kwargs = self._nesting.unflatten(_filled(self._arguments, torch.Tensor, inputs))
        self._results, self._result_nesting = trees.flatten(self._target(*args, **kwargs))
        self._outputs = [leaf for leaf in self._results if isinstance(leaf, Tensor)]
        if taped:
            self._outputs = [output.put_tape(self._tape) for output in self._outputs]
            self._refuse_other_parameters()
        return tuple(map(_theirs, self._outputs))

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the target returned, with `outputs` in place of its tensors."""
        return self._result_nesting.unflatten(_filled(self._results, Tensor, outputs))

    def backward(self, cotangents: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
        """The gradient of each input and each tensor of the state. The tape stays, for `retain_graph`."""
        seeds: dict[int, Any] = {}
        for output, cotangent in zip(self._outputs, cotangents):
            if cotangent is not None and is_real(output.dtype):
                seed = _ours(cotangent)._data
                seeds[output._id] = seeds[output._id] + seed if output._id in seeds else seed
        wanted = {id for id, need in zip(self._ids, needed) if need}
        gradients = propagate(self._records(), seeds, wanted)
        return [
            _theirs(adopt(gradients[id])) if id in wanted and id in gradients else None for id in self._ids
        ]

    def _records(self) -> list[Any]:
        return sorted(self._tape.gradient_tape._live("wrap"), key=lambda record: record[0])

    def _refuse_other_parameters(self) -> None:
        used = {id for record in self._records() for id in record[2] if id is not None}
        for id in used.union(output._id for output in self._outputs).difference(self._state_ids):
            parameter = parameter_with_id(id)
            if parameter is not None and parameter.requires_grad:
                raise TapeError(
                    f"wrap: the gradient of {parameter._owed.description} would be lost, because PyTorch "
                    "does not know of it; wrap the module that holds it, or freeze it"
                )


def _filled(leaves: Sequence[Any], kind: type, replacements: Sequence[Any]) -> list[Any]:
    remaining = iter(replacements)
    return [next(remaining) if isinstance(leaf, kind) else leaf for leaf in leaves]


class _Bridge(torch.autograd.Function):  # type: ignore[misc]
    """The node that stands for a whole `_Call` in PyTorch's graph."""

    @staticmethod
    def forward(context: Any, call: _Call, *operands: Any) -> tuple[Any, ...]:
        context.call = call
        context.set_materialize_grads(False)
        return call.forward(taped=True)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise TapeError(
                "wrap: only first derivatives pass, so create_graph=True would lose a gradient; "
                "take the inner derivative with st.grad inside the wrapped function"
            )
        return None, *context.call.backward(cotangents, context.needs_input_grad[1:])
