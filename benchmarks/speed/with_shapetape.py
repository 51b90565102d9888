"""The workloads in shapetape, as a user would write them. Modes: "eager" and "compiled"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import shapetape as st
from benchmarks.speed import workloads
from benchmarks.speed.workloads import Step, Workload
from shapetape import Tensor, nn, optim


class Perceptron(nn.Module):
    """Three linear layers."""

    def __init__(self, sizes: workloads.Dense, activation: Callable[[Any], Any]) -> None:
        self.first = nn.Linear(sizes.widths[0], sizes.widths[1])
        self.second = nn.Linear(sizes.widths[1], sizes.widths[2])
        self.head = nn.Linear(sizes.widths[2], sizes.widths[3])
        self.activation = activation

    def forward(self, x: Any) -> Any:
        return self.head(self.activation(self.second(self.activation(self.first(x)))))


class ConvNet(nn.Module):
    """Two convolutions and a linear layer."""

    def __init__(self, sizes: workloads.Convolutional) -> None:
        self.first = nn.Conv2d(1, sizes.channels[0], 3, padding=1)
        self.second = nn.Conv2d(sizes.channels[0], sizes.channels[1], 3, padding=1)
        self.pool = nn.MaxPool2d(2)
        self.head = nn.Linear(sizes.features, sizes.classes)

    def forward(self, images: Any) -> Any:
        x = self.pool(self.first(images).relu())
        return self.head(self.pool(self.second(x).relu()).flatten(1))


class Block(nn.Module):
    """Causal attention, then a network with one hidden layer."""

    def __init__(self, sizes: workloads.Transformer) -> None:
        self.heads, self.causal = sizes.heads, sizes.causal
        self.attention_norm = nn.LayerNorm(sizes.width)
        self.qkv = nn.Linear(sizes.width, 3 * sizes.width)
        self.mix = nn.Linear(sizes.width, sizes.width)
        self.network_norm = nn.LayerNorm(sizes.width)
        self.up = nn.Linear(sizes.width, sizes.hidden)
        self.gelu = nn.GELU(approximate="tanh")
        self.down = nn.Linear(sizes.hidden, sizes.width)

    def forward(self, x: Any) -> Any:
        batch, length, width = x.shape
        qkv = self.qkv(self.attention_norm(x)).reshape(batch, length, 3, self.heads, width // self.heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        attended = nn.attention(q, k, v, causal=self.causal)
        x = x + self.mix(attended.permute(0, 2, 1, 3).reshape(batch, length, width))
        return x + self.down(self.gelu(self.up(self.network_norm(x))))


class LanguageModel(nn.Module):
    """A small GPT."""

    def __init__(self, sizes: workloads.Transformer) -> None:
        self.tokens = nn.Embedding(sizes.vocabulary, sizes.width)
        self.positions = nn.Parameter(st.zeros(sizes.length, sizes.width))
        self.blocks = nn.Sequential(*(Block(sizes) for _ in range(sizes.blocks)))
        self.norm = nn.LayerNorm(sizes.width)
        self.head = nn.Linear(sizes.width, sizes.vocabulary)

    def forward(self, tokens: Any) -> Any:
        x = self.tokens(tokens)
        x = x + self.positions.put_tape(x.tape)[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x)))


def chain(a: Any, b: Any, c: Any) -> list[Tensor]:
    """The step of `workloads.Chain`."""
    x = a.trace()
    grads = ((x * b + c).tanh() * x.sigmoid()).sum().backward()
    return [grads[a], grads[b], grads[c]]


def training(workload: Workload, weights: workloads.Weights, device: str) -> Callable[..., Any]:
    """The step of any workload that has a model."""
    model = _model(workload)
    model.load_state_dict(weights)
    model.to(device)
    regression = isinstance(workload, workloads.Regression)
    criterion: Callable[..., Any] = nn.mse_loss if regression else nn.cross_entropy
    optimizer = (
        optim.SGD(model, lr=workloads.SGD_RATE) if regression else optim.Adam(model, lr=workloads.ADAM_RATE)
    )

    def step(inputs: Any, targets: Any) -> Any:
        loss = criterion(model(inputs.trace()), targets)
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    return step


def prepare(workload: Workload, mode: str, device: str) -> Step:
    """The step of `workload`, not yet run."""
    rng = np.random.default_rng(0)
    weights = workload.weights(rng)
    batches = [[st.tensor(array, device=device) for array in batch] for batch in workload.batches(rng)]
    function = training(workload, weights, device) if weights else chain
    compiled = st.compile(function) if mode == "compiled" else None
    step = compiled or function
    loss = float if weights else lambda gradients: workloads.fingerprint([g.numpy() for g in gradients])
    return Step(
        finished(workloads.in_turn(step, batches), device), loss, compiled.explain if compiled else str
    )


def finished(run: Callable[[], Any], device: str) -> Callable[[], Any]:
    """`run`, made to wait for the device."""
    if device == "cpu":
        return run
    gpu: Any = st.zeros(1, device=device).data.device
    return lambda: (run(), gpu.synchronize())[0]


def _model(workload: Workload) -> nn.Module:
    match workload:
        case workloads.Regression():
            return Perceptron(workload, Tensor.tanh)
        case workloads.Classification():
            return Perceptron(workload, Tensor.relu)
        case workloads.Convolutional():
            return ConvNet(workload)
        case workloads.Transformer():
            return LanguageModel(workload)
    raise TypeError(f"no model for {workload}")
