"""The models in PyTorch, as plain functions that give the loss.

Modes: "default"; "tuned", with a fused optimiser, channels-last images and sparse gradients of embeddings;
and "compiled", which is "tuned" with `torch.compile` around the loss, or around the private gradient.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.speed import models, workloads
from benchmarks.speed.with_torch import Tensors, finished, placed
from benchmarks.speed.workloads import Step


def _pair(p: Tensors, name: str) -> tuple[Tensor, Any]:
    return p[name + ".weight"], p.get(name + ".bias")


def _linear(p: Tensors, name: str, x: Tensor) -> Tensor:
    return F.linear(x, *_pair(p, name))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _lstm_layers(p: Tensors, x: Tensor) -> Tensor:
    """`nn.LSTM`'s fused kernel, which the compiler leaves alone there too."""
    state, weights = x.new_zeros(2, len(x), x.shape[2]), [w for name, w in p.items() if "lstm" in name]
    return torch.lstm(x, (state, state), weights, True, 2, 0.0, True, False, True)[0]


def _recurrent(_: models.Recurrent, p: Tensors, tokens: Tensor, targets: Tensor) -> Tensor:
    x = _lstm_layers(p, F.embedding(tokens, p["tokens.weight"]))
    return F.cross_entropy(_linear(p, "head", x).flatten(0, 1), targets.flatten())


def _normed(p: Tensors, name: str, x: Tensor, stride: int = 1) -> Tensor:
    weight = p[name + ".0.weight"]
    x = F.conv2d(x, weight, None, stride, weight.shape[2] // 2, 1, x.shape[1] // weight.shape[1])
    return F.batch_norm(
        x, p[name + ".1.running_mean"], p[name + ".1.running_var"], *_pair(p, name + ".1"), True
    )


def _classifier(sizes: models.Pictures, p: Tensors, x: Tensor, labels: Tensor) -> Tensor:
    mobile = isinstance(sizes, models.MobileNet)
    x = _normed(p, "stem", x, 1 + mobile).relu()
    for number, (inputs, outputs) in enumerate(pairwise(sizes.widths)):
        block, stride = f"blocks.{number}.", 1 + (inputs != outputs)
        if mobile:
            y = F.relu6(_normed(p, block + "depthwise", F.relu6(_normed(p, block + "expand", x)), stride))
            y = _normed(p, block + "project", y)
            x = x + y if stride == 1 else y
        else:
            y = _normed(p, block + "second", _normed(p, block + "first", x, stride).relu())
            x = (y + (x if stride == 1 else _normed(p, block + "shortcut", x, 2))).relu()
    return F.cross_entropy(_linear(p, "head", x.mean((2, 3))), labels)


def _unet(sizes: models.UNet, p: Tensors, x: Tensor, labels: Tensor) -> Tensor:
    def twice(name: str, x: Tensor) -> Tensor:
        for n in (0, 3):
            x = F.conv2d(x, *_pair(p, f"{name}.{n}"), padding=1)
            x = F.silu(F.group_norm(x, sizes.groups, *_pair(p, f"{name}.{n + 1}")))
        return x

    levels: list[Tensor] = []
    for n in range(len(sizes.widths)):
        levels.append(twice(f"down.{n}", F.max_pool2d(levels[-1], 2) if n else x))
    x = levels.pop()
    for n in range(len(levels)):
        x = twice(f"up.{n}", torch.cat([F.conv_transpose2d(x, *_pair(p, f"grow.{n}"), 2), levels.pop()], 1))
    return F.cross_entropy(F.conv2d(x, *_pair(p, "head")), labels)


def _llama(sizes: models.Llama, p: Tensors, tokens: Tensor, targets: Tensor) -> Tensor:
    def norm(name: str, x: Tensor) -> Tensor:
        return F.rms_norm(x, (sizes.width,), p[name + ".weight"], 1e-5)

    def rotated(x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * p["cos"] - b * p["sin"], b * p["cos"] + a * p["sin"]], -1)

    x = F.embedding(tokens, p["tokens.weight"])
    y = norm("attention_norm", x)
    q, k, v = (
        _linear(p, n, y).view(*tokens.shape, -1, sizes.width // sizes.heads).transpose(1, 2) for n in "qkv"
    )
    attended = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
    x = x + _linear(p, "mix", attended.transpose(1, 2).flatten(2))
    y = norm("network_norm", x)
    x = x + _linear(p, "down", F.silu(_linear(p, "gate", y)) * _linear(p, "up", y))
    return F.cross_entropy(_linear(p, "head", norm("norm", x)).flatten(0, 1), targets.flatten())


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _rows(p: Tensors, users: Tensor, items: Tensor, history: Tensor, sparse: bool) -> list[Tensor]:
    """The compiler has no sparse gradients, and dense ones would be far slower."""
    rows = [
        F.embedding(x, p[name], sparse=sparse)
        for x, name in ((users, "users.weight"), (items, "items.weight"))
    ]
    return [*rows, F.embedding_bag(history, p["items.weight"], sparse=sparse)]


def _recommender(_: models.Recommender, p: Tensors, *data: Tensor, sparse: bool) -> Tensor:
    x = torch.cat(_rows(p, *data[:3], sparse), 1)
    return F.mse_loss(_linear(p, "head", _linear(p, "hidden", x).relu()), data[3])


def _graph(sizes: models.GraphNetwork, p: Tensors, x: Tensor, *data: Tensor) -> Tensor:
    sources, targets, weights, labels = data
    for n in range(sizes.layers):
        # As PyTorch Geometric does it, which is faster than `index_add`.
        messages = x.index_select(0, sources) * weights
        sums = torch.zeros_like(x).scatter_add(0, targets[:, None].expand_as(messages), messages)
        x = (_linear(p, f"own.{n}", x) + _linear(p, f"others.{n}", sums)).relu()
    return F.cross_entropy(_linear(p, "head", x), labels)


def _wavenet(sizes: models.WaveNet, p: Tensors, sound: Tensor, targets: Tensor) -> Tensor:
    # Tuned, sounds are images of one row, since only images can have their channels last.
    convolve: Any = F.conv1d if sound.ndim == 3 else F.conv2d
    x, skips = convolve(sound, *_pair(p, "stem")), []
    for n in range(sizes.layers):
        signal, gate = convolve(F.pad(x, (2**n, 0)), *_pair(p, f"dilated.{n}"), dilation=2**n).chunk(2, 1)
        residual, skip = convolve(signal.tanh() * gate.sigmoid(), *_pair(p, f"mix.{n}")).chunk(2, 1)
        x = x + residual
        skips.append(skip)
    return F.mse_loss(convolve(functools.reduce(torch.add, skips).relu(), *_pair(p, "head")), targets)


def _poisson(sizes: models.Poisson, p: Tensors, points: Tensor, source: Tensor) -> Tensor:
    def total(x: Tensor) -> Tensor:
        for n in range(sizes.layers):
            x = _linear(p, f"hidden.{n}", x).tanh()
        return _linear(p, "head", x).sum()

    pull = torch.func.vjp(torch.func.grad(total), points)[1]
    units = torch.eye(2, dtype=points.dtype, device=points.device)
    first, second = (pull(units[n].expand_as(points))[0][:, n] for n in range(2))
    return F.mse_loss(first + second, source)


def _private(sizes: models.Private, p: Tensors, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensors]:
    def loss(p: Tensors, image: Tensor, label: Tensor) -> Tensor:
        x = image[None]
        for n in range(len(sizes.widths)):
            x = F.conv2d(x, *_pair(p, f"layers.{n}"), 2, 1).tanh()
        return F.cross_entropy(_linear(p, "head", x.flatten(1)), label[None])

    grads, losses = torch.func.vmap(torch.func.grad_and_value(loss), (None, 0, 0))(p, images, labels)
    norms = torch.stack([g.flatten(1).norm(dim=1) for g in grads.values()]).norm(dim=0)
    shares = (sizes.clip / norms).clamp(max=1) / len(images)
    return losses.mean(), {name: torch.tensordot(shares, g, 1) for name, g in grads.items()}


_FUNCTIONS: dict[type, Callable[..., Any]] = {
    models.Recurrent: _recurrent,
    models.MobileNet: _classifier,
    models.ResNet: _classifier,
    models.UNet: _unet,
    models.Llama: _llama,
    models.Recommender: _recommender,
    models.GraphNetwork: _graph,
    models.WaveNet: _wavenet,
    models.Poisson: _poisson,
    models.Private: _private,
}


def _training(workload: models.Model, p: Tensors, mode: str) -> Callable[..., Any]:
    tuned, lookups = mode != "default", isinstance(workload, models.Recommender)
    options = {"sparse": tuned} if lookups else {}
    function: Callable[..., Any] = functools.partial(_FUNCTIONS[type(workload)], workload, **options)
    if mode == "compiled":
        function = torch.compile(function, dynamic=False, options={"cpp.use_decompose_tanh": True})

    def private_step(*data: Tensor) -> Any:
        loss, grads = function(p, *data)
        for name, gradient in grads.items():
            p[name].sub_(gradient, alpha=workloads.SGD_RATE)
        return loss

    if isinstance(workload, models.Private):
        return private_step
    parameters = [x.requires_grad_() for name, x in p.items() if "weight" in name or "bias" in name]
    optimizer = (
        torch.optim.SGD(parameters, workloads.SGD_RATE)
        if lookups
        else torch.optim.Adam(parameters, workloads.ADAM_RATE, fused=tuned or None)
    )

    def step(*data: Tensor) -> Any:
        optimizer.zero_grad()
        loss = function(p, *data)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def prepare(workload: models.Model, mode: str, device: str) -> Step:
    """The step of `workload`, not yet run."""
    if mode == "whole":
        raise ValueError("these models have no form that compiles as one graph; use torch-compile")
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False
    rng, as_images = np.random.default_rng(0), mode != "default" and isinstance(workload, models.WaveNet)

    def tensor(array: np.ndarray) -> Tensor:
        return placed(array[:, :, None] if as_images and array.ndim == 3 else array, mode, device)

    p = {name: tensor(array) for name, array in workload.weights(rng).items()}
    batches = [list(map(tensor, batch)) for batch in workload.batches(rng)]
    return Step(finished(workloads.in_turn(_training(workload, p, mode), batches), device), float)
