"""The models in shapetape, as a user would write them. Calling one gives its loss."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

import shapetape as st
from benchmarks.speed import models, workloads
from benchmarks.speed.with_shapetape import finished
from benchmarks.speed.workloads import Step
from shapetape import nn, optim


class Recurrent(nn.Module):
    def __init__(self, sizes: models.Recurrent) -> None:
        self.tokens = nn.Embedding(sizes.vocabulary, sizes.width)
        self.lstm = nn.LSTM(sizes.width, sizes.width, 2, batch_first=True)
        self.head = nn.Linear(sizes.width, sizes.vocabulary)

    def forward(self, tokens: Any, targets: Any) -> Any:
        return nn.cross_entropy(self.head(self.lstm(self.tokens(tokens))[0]), targets)


def _normed(inputs: int, outputs: int, side: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        hidden = models.MobileNet.expansion * inputs
        self.expand = _normed(inputs, hidden, 1)
        self.depthwise = _normed(hidden, hidden, 3, 1 + (inputs != outputs), hidden)
        self.project = _normed(hidden, outputs, 1)

    def forward(self, x: Any) -> Any:
        y = self.project(self.depthwise(self.expand(x).clamp(0, 6)).clamp(0, 6))
        return x + y if x.shape == y.shape else y


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.first = _normed(inputs, outputs, 3, 1 + (inputs != outputs))
        self.second = _normed(outputs, outputs, 3)
        self.shortcut = _normed(inputs, outputs, 1, 2) if inputs != outputs else nn.Identity()

    def forward(self, x: Any) -> Any:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


class Classifier(nn.Module):
    def __init__(self, sizes: models.Pictures) -> None:
        mobile = isinstance(sizes, models.MobileNet)
        self.stem = _normed(3, sizes.widths[0], 3, 1 + mobile)
        block = InvertedResidual if mobile else BasicBlock
        self.blocks = nn.Sequential(*(block(*pair) for pair in pairwise(sizes.widths)))
        self.head = nn.Linear(sizes.widths[-1], sizes.classes)

    def forward(self, images: Any, labels: Any) -> Any:
        return nn.cross_entropy(self.head(self.blocks(self.stem(images).relu()).mean((2, 3))), labels)


def _twice(inputs: int, outputs: int) -> Any:
    layers: list[Any] = []
    for width in (inputs, outputs):
        layers += (
            nn.Conv2d(width, outputs, 3, padding=1),
            nn.GroupNorm(models.UNet.groups, outputs),
            nn.SiLU(),
        )
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, sizes: models.UNet) -> None:
        rising = list(pairwise(sizes.widths[::-1]))
        self.down = nn.Sequential(*(_twice(*pair) for pair in pairwise((3, *sizes.widths))))
        self.grow = nn.Sequential(*(nn.ConvTranspose2d(*pair, 2, 2) for pair in rising))
        self.up = nn.Sequential(*(_twice(2 * width, width) for _, width in rising))
        self.head = nn.Conv2d(sizes.widths[0], sizes.classes, 1)

    def forward(self, x: Any, labels: Any) -> Any:
        levels: list[Any] = []
        for down in self.down:
            levels.append(down(nn.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for grow, up in zip(self.grow, self.up):
            x = up(st.concat([grow(x), levels.pop()], axis=1))
        return nn.cross_entropy(self.head(x).permute(0, 2, 3, 1), labels)


class Llama(nn.Module):
    def __init__(self, sizes: models.Llama) -> None:
        width, self.head_width = sizes.width, sizes.width // sizes.heads
        self.cos, self.sin = map(st.tensor, sizes.rotation())
        self.tokens = nn.Embedding(sizes.vocabulary, width)
        self.attention_norm, self.network_norm, self.norm = (nn.RMSNorm(width, 1e-5) for _ in range(3))
        self.q, self.mix = (nn.Linear(width, width, False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, sizes.key_heads * self.head_width, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, sizes.hidden, False) for _ in range(2))
        self.down = nn.Linear(sizes.hidden, width, False)
        self.head = nn.Linear(width, sizes.vocabulary, False)

    def rotated(self, x: Any) -> Any:
        a, b = x.chunk(2, -1)
        return st.concat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], axis=-1)

    def forward(self, tokens: Any, targets: Any) -> Any:
        x = self.tokens(tokens)
        y = self.attention_norm(x)
        q, k, v = (
            f(y).reshape(*tokens.shape, -1, self.head_width).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        x = x + self.mix(
            nn.attention(self.rotated(q), self.rotated(k), v, causal=True).transpose(1, 2).flatten(2)
        )
        y = self.network_norm(x)
        x = x + self.down(self.gate(y).silu() * self.up(y))
        return nn.cross_entropy(self.head(self.norm(x)), targets)


class Recommender(nn.Module):
    def __init__(self, sizes: models.Recommender) -> None:
        self.users = nn.Embedding(sizes.users, sizes.width)
        self.items = nn.Embedding(sizes.items, sizes.width)
        self.hidden = nn.Linear(3 * sizes.width, sizes.width)
        self.head = nn.Linear(sizes.width, 1)

    def forward(self, users: Any, items: Any, history: Any, ratings: Any) -> Any:
        items, history = (x.put_tape(users.tape) for x in (items, history))
        x = st.concat([self.users(users), self.items(items), self.items(history).mean(1)], axis=1)
        return nn.mse_loss(self.head(self.hidden(x).relu()), ratings)


class GraphNetwork(nn.Module):
    def __init__(self, sizes: models.GraphNetwork) -> None:
        self.own, self.others = (
            nn.Sequential(*(nn.Linear(sizes.width, sizes.width) for _ in range(sizes.layers)))
            for _ in range(2)
        )
        self.head = nn.Linear(sizes.width, sizes.classes)

    def forward(self, x: Any, sources: Any, targets: Any, weights: Any, labels: Any) -> Any:
        for own, others in zip(self.own, self.others):
            x = (own(x) + others((x[sources] * weights).scatter(targets, len(x)))).relu()
        return nn.cross_entropy(self.head(x), labels)


class WaveNet(nn.Module):
    def __init__(self, sizes: models.WaveNet) -> None:
        width, depths = sizes.width, range(sizes.layers)
        self.stem = nn.Conv1d(1, width, 1)
        self.dilated = nn.Sequential(*(nn.Conv1d(width, 2 * width, 2, dilation=2**n) for n in depths))
        self.mix = nn.Sequential(*(nn.Conv1d(width, 2 * width, 1) for _ in depths))
        self.head = nn.Conv1d(width, 1, 1)

    def forward(self, sound: Any, targets: Any) -> Any:
        x = self.stem(sound)
        skips: Any = 0
        for depth, (dilated, mix) in enumerate(zip(self.dilated, self.mix)):
            signal, gate = dilated(x.pad((2**depth, 0))).chunk(2, 1)
            residual, skip = mix(signal.tanh() * gate.sigmoid()).chunk(2, 1)
            x, skips = x + residual, skips + skip
        return nn.mse_loss(self.head(skips.relu()), targets)


class Poisson(nn.Module):
    def __init__(self, sizes: models.Poisson) -> None:
        widths = pairwise((2, *[sizes.width] * sizes.layers))
        self.hidden = nn.Sequential(*(nn.Linear(*pair, dtype="float64") for pair in widths))
        self.head = nn.Linear(sizes.width, 1, False, dtype="float64")

    def total(self, x: Any) -> Any:
        for layer in self.hidden:
            x = layer(x).tanh()
        return self.head(x).sum()

    def forward(self, points: Any, source: Any) -> Any:
        slopes, pull = st.vjp(st.grad(self.total), points)
        laplacian: Any = sum(
            pull(st.zeros_like(slopes).with_change(n, 1.0, axis=1))[0][:, n] for n in range(2)
        )
        return nn.mse_loss(laplacian, source)


class Private(nn.Module):
    def __init__(self, sizes: models.Private) -> None:
        self.layers = nn.Sequential(*(nn.Conv2d(*pair, 3, 2, 1) for pair in pairwise((3, *sizes.widths))))
        self.head = nn.Linear(sizes.widths[-1] * (sizes.side >> len(sizes.widths)) ** 2, sizes.classes)

    def forward(self, image: Any, label: Any) -> Any:
        x = image[None]
        for layer in self.layers:
            x = layer(x).tanh()
        return nn.cross_entropy(self.head(x.flatten(1)), label[None])


def built(workload: models.Model) -> Any:
    """The workload's model, with the same weights each time."""
    st.seed(0)
    return globals().get(type(workload).__name__, Classifier)(workload)


def _training(workload: models.Model, model: Any) -> Callable[..., Any]:
    plain = isinstance(workload, (models.Recommender, models.Private))
    optimizer = optim.SGD(model, workloads.SGD_RATE) if plain else optim.Adam(model, workloads.ADAM_RATE)

    def step(inputs: Any, *others: Any) -> Any:
        loss = model(inputs.trace(), *others)
        optimizer.step(loss.backward(wrt=model))
        return loss.detach()

    def private_step(images: Any, labels: Any) -> Any:
        each = st.vmap(st.value_and_grad(lambda twin, *example: twin(*example)), in_axes=(None, 0, 0))
        losses, grads = each(model, images, labels)
        squares: Any = sum(grads[x].square().flatten(1).sum(1) for x in model.parameters())
        shares = (models.Private.clip / squares.sqrt()).clamp(max=1) / len(images)
        optimizer.step(st.tree_map(lambda g: st.tensordot(shares, g, 1), grads))
        return losses.mean()

    return private_step if isinstance(workload, models.Private) else step


def prepare(workload: models.Model, mode: str, device: str) -> Step:
    """The step of `workload`, not yet run."""
    batches = workload.batches(np.random.default_rng(0))
    tensors = [[st.tensor(x, x.dtype, device=device) for x in batch] for batch in batches]
    function = _training(workload, built(workload).to(device))
    compiled = st.compile(function) if mode == "compiled" else None
    run = finished(workloads.in_turn(compiled or function, tensors), device)
    return Step(run, float, compiled.explain if compiled else str)
