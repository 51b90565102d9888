"""The workloads in PyTorch, as plain functions, which spares it the cost of calling modules.

Modes: "default"; "tuned", with a fused optimiser and channels-last images; "compiled", which is "tuned"
with `torch.compile` around the loss; and "whole", which compiles gradient and update as one graph.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.speed import workloads
from benchmarks.speed.workloads import Step, Workload

Tensors = dict[str, Tensor]


def _compile(function: Callable[..., Any], workload: Workload | None = None) -> Callable[..., Any]:
    dynamic = isinstance(workload, workloads.Encoder)
    # tanh by way of exp is less exact near zero, and so is off by default, but it nearly halves the chain.
    return torch.compile(function, fullgraph=True, dynamic=dynamic, options={"cpp.use_decompose_tanh": True})


def linear(p: Tensors, name: str, x: Tensor) -> Tensor:
    """The linear layer of that name."""
    return F.linear(x, p[name + ".weight"], p[name + ".bias"])


def norm(p: Tensors, name: str, x: Tensor) -> Tensor:
    """The layer norm of that name."""
    return F.layer_norm(x, x.shape[-1:], p[name + ".weight"], p[name + ".bias"])


def _regression(p: Tensors, x: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(linear(p, "head", linear(p, "second", linear(p, "first", x).tanh()).tanh()), y)


def _classification(p: Tensors, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(linear(p, "head", linear(p, "second", linear(p, "first", x).relu()).relu()), y)


def _convolutional(p: Tensors, x: Tensor, y: Tensor) -> Tensor:
    for name in ("first", "second"):
        x = F.max_pool2d(F.conv2d(x, p[name + ".weight"], p[name + ".bias"], padding=1).relu(), 2)
    return F.cross_entropy(linear(p, "head", x.flatten(1)), y)


def _transformer(sizes: workloads.Transformer, p: Tensors, tokens: Tensor, targets: Tensor) -> Tensor:
    x = F.embedding(tokens, p["tokens.weight"]) + p["positions"][: tokens.shape[1]]
    for number in range(sizes.blocks):
        block = f"blocks.{number}."
        qkv = linear(p, block + "qkv", norm(p, block + "attention_norm", x))
        q, k, v = qkv.view(*tokens.shape, 3, sizes.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=sizes.causal)
        x = x + linear(p, block + "mix", attended.transpose(1, 2).flatten(2))
        hidden = linear(p, block + "up", norm(p, block + "network_norm", x))
        x = x + linear(p, block + "down", F.gelu(hidden, approximate="tanh"))
    return F.cross_entropy(linear(p, "head", norm(p, "norm", x)).flatten(0, 1), targets.flatten())


def _chain(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return ((a * b + c).tanh() * a.sigmoid()).sum()


def _loss_function(workload: Workload) -> Callable[..., Tensor]:
    match workload:
        case workloads.Regression():
            return _regression
        case workloads.Classification():
            return _classification
        case workloads.Convolutional():
            return _convolutional
        case workloads.Transformer():
            return functools.partial(_transformer, workload)
    raise TypeError(f"no model for {workload}")


def _training(workload: Workload, p: Tensors, mode: str) -> Callable[..., Any]:
    function = _loss_function(workload)
    if mode == "compiled":
        function = _compile(function, workload)
    parameters = [parameter.requires_grad_() for parameter in p.values()]
    fused = None if mode == "default" else True
    optimizer = (
        torch.optim.SGD(parameters, workloads.SGD_RATE, fused=fused)
        if isinstance(workload, workloads.Regression)
        else torch.optim.Adam(parameters, workloads.ADAM_RATE, fused=fused)
    )

    def step(*data: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss: Any = function(p, *data)
        loss.backward()
        optimizer.step()
        return loss.detach()  # type: ignore[no-any-return]

    return step


def _whole_training(workload: Workload, p: Tensors, device: str) -> Callable[..., Any]:
    differentiate = torch.func.grad_and_value(_loss_function(workload))
    means, squares = ({name: torch.zeros_like(x) for name, x in p.items()} for _ in range(2))
    count = torch.zeros((), device=device)

    def sgd(*data: Tensor) -> Any:
        gradients, loss = differentiate(p, *data)
        for name, gradient in gradients.items():
            p[name].sub_(workloads.SGD_RATE * gradient)
        return loss

    def adam(*data: Tensor) -> Any:
        gradients, loss = differentiate(p, *data)
        count.add_(1)
        rate, correction = workloads.ADAM_RATE / (1 - 0.9**count), (1 - 0.999**count).rsqrt()
        for name, gradient in gradients.items():
            means[name].copy_(0.9 * means[name] + 0.1 * gradient)
            squares[name].copy_(0.999 * squares[name] + 0.001 * gradient * gradient)
            p[name].sub_(rate * means[name] / (squares[name].sqrt() * correction + 1e-8))
        return loss

    step = sgd if isinstance(workload, workloads.Regression) else adam
    return _compile(step, workload)


def _chain_step(data: list[Tensor], mode: str) -> Callable[[], Any]:
    if mode == "whole":
        gradients = _compile(torch.func.grad(_chain, (0, 1, 2)))
        return lambda: gradients(*data)
    function = _compile(_chain) if mode == "compiled" else _chain
    inputs = [x.requires_grad_() for x in data]
    return lambda: torch.autograd.grad(function(*inputs), inputs)


def prepare(workload: Workload, mode: str, device: str) -> Step:
    """The step of `workload`, not yet run."""
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False  # All contenders compute in float32.
    rng = np.random.default_rng(0)
    p = {name: placed(array, mode, device) for name, array in workload.weights(rng).items()}
    batches = [[placed(array, mode, device) for array in batch] for batch in workload.batches(rng)]
    if not p:
        run = finished(_chain_step(batches[0], mode), device)
        return Step(run, lambda gradients: workloads.fingerprint([g.cpu().numpy() for g in gradients]))
    step = _whole_training(workload, p, device) if mode == "whole" else _training(workload, p, mode)
    return Step(finished(workloads.in_turn(step, batches), device), float)


def placed(array: np.ndarray, mode: str, device: str) -> Tensor:
    """A tensor on the device. Images and filters have their channels last, unless the mode is "default"."""
    tensor = torch.from_numpy(array).to(device)
    channels_last = tensor.ndim == 4 and mode != "default"
    return tensor.clone(memory_format=torch.channels_last) if channels_last else tensor


def finished(run: Callable[[], Any], device: str) -> Callable[[], Any]:
    """`run`, made to wait for the device."""

    def run_and_wait() -> Any:
        result = run()
        torch.cuda.synchronize(device)
        return result

    return run if device == "cpu" else run_and_wait
