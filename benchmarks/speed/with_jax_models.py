"""The models in JAX, with channels last. Where XLA has a slow kernel, they are written around it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import pairwise, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.speed import models, workloads
from benchmarks.speed.with_jax import Arrays, adam_update, cross_entropy, stepping
from benchmarks.speed.workloads import Step


def _linear(p: Arrays, name: str, x: Array) -> Array:
    weight = p[name + ".weight"]
    return x @ weight.reshape(weight.shape[-2:]) + p.get(name + ".bias", 0)


def _flat_loss(logits: Array, labels: Array) -> Array:
    return cross_entropy(logits.reshape(labels.size, -1), labels)


def _recurrent(_: models.Recurrent, p: Arrays, tokens: Array, targets: Array) -> Array:
    def advance(weight: Array, state: Any, from_input: Array) -> tuple[Any, Array]:
        admit, keep, candidate, emit = jnp.split(from_input + state[0] @ weight, 4, -1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(emit) * jnp.tanh(memory)
        return (hidden, memory), hidden

    x = p["tokens.weight"][tokens.T]
    for n in range(2):
        steps = x @ p[f"lstm.weight_ih_l{n}"] + (p[f"lstm.bias_ih_l{n}"] + p[f"lstm.bias_hh_l{n}"])
        x = jax.lax.scan(functools.partial(advance, p[f"lstm.weight_hh_l{n}"]), (0 * x[0],) * 2, steps)[1]
    return _flat_loss(_linear(p, "head", x), targets.T)


def _convolved(p: Arrays, name: str, x: Array, stride: int = 1) -> Array:
    weight = p[name + ".weight"]
    if len(weight) == 1:
        return _linear(p, name, x[:, ::stride, ::stride])
    if weight.shape[2] == 1:
        padded, side = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1]
        taps = product(range(3), repeat=2)
        return functools.reduce(
            jnp.add, (padded[:, i : i + side : stride, j : j + side : stride] * weight[i, j] for i, j in taps)
        )
    layouts = "NHWC", "HWIO", "NHWC"
    y = jax.lax.conv_general_dilated(x, weight, (stride,) * 2, ((1, 1),) * 2, dimension_numbers=layouts)
    return y + p.get(name + ".bias", 0)


def _normed(p: Arrays, name: str, x: Array, stride: int = 1) -> Array:
    """Leaves the new running statistics in `p`."""
    x = _convolved(p, name + ".0", x, stride)
    mean, variance, count = x.mean((0, 1, 2)), x.var((0, 1, 2)), x[..., 0].size
    for key, value in ((".1.running_mean", mean), (".1.running_var", variance * count / (count - 1))):
        p[name + key] = 0.9 * p[name + key] + 0.1 * value
    return (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * p[name + ".1.weight"]) + p[name + ".1.bias"]


def _classifier(sizes: models.Pictures, p: Arrays, x: Array, labels: Array) -> Array:
    mobile, relu, relu6 = isinstance(sizes, models.MobileNet), jax.nn.relu, jax.nn.relu6
    x = relu(_normed(p, "stem", x, 1 + mobile))
    for number, (inputs, outputs) in enumerate(pairwise(sizes.widths)):
        block, stride = f"blocks.{number}.", 1 + (inputs != outputs)
        if mobile:
            y = relu6(_normed(p, block + "depthwise", relu6(_normed(p, block + "expand", x)), stride))
            y = _normed(p, block + "project", y)
            x = x + y if stride == 1 else y
        else:
            y = _normed(p, block + "second", relu(_normed(p, block + "first", x, stride)))
            x = relu(y + (x if stride == 1 else _normed(p, block + "shortcut", x, 2)))
    return cross_entropy(_linear(p, "head", x.mean((1, 2))), labels)


def _unet(sizes: models.UNet, p: Arrays, x: Array, labels: Array) -> Array:
    def twice(name: str, x: Array) -> Array:
        for n in (0, 3):
            x = _convolved(p, f"{name}.{n}", x)
            groups = x.reshape(len(x), -1, sizes.groups, x.shape[3] // sizes.groups)
            x = jax.nn.standardize(groups, (1, 3), epsilon=1e-5).reshape(x.shape)
            x = jax.nn.silu(x * p[f"{name}.{n + 1}.weight"] + p[f"{name}.{n + 1}.bias"])
        return x

    levels = [twice("down.0", x)]
    for n in range(1, len(sizes.widths)):
        half = sizes.side >> n
        levels.append(twice(f"down.{n}", levels[-1].reshape(len(x), half, 2, half, 2, -1).max((2, 4))))
    x = levels.pop()
    for n in range(len(levels)):
        grown = jnp.einsum("nhwi,abOi->nhawbO", x, p[f"grow.{n}.weight"]).reshape(levels[-1].shape)
        x = twice(f"up.{n}", jnp.concatenate([grown + p[f"grow.{n}.bias"], levels.pop()], -1))
    return _flat_loss(_linear(p, "head", x), labels)


def _llama(sizes: models.Llama, p: Arrays, tokens: Array, targets: Array) -> Array:
    def norm(name: str, x: Array) -> Array:
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * p[name + ".weight"]

    def rotated(x: Array) -> Array:
        (a, b), (cos, sin) = jnp.split(x, 2, -1), sizes.rotation()
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x, width = p["tokens.weight"][tokens.ravel()], sizes.width // sizes.heads
    y = norm("attention_norm", x)
    q, k, v = (_linear(p, n, y).reshape(*tokens.shape, -1, width).swapaxes(1, 2) for n in "qkv")
    k, v = (jnp.repeat(each, sizes.heads // sizes.key_heads, 1) for each in (rotated(k), v))
    scores = jnp.where(np.tri(sizes.length, dtype=bool), rotated(q) @ k.mT * width**-0.5, -1e30)
    x += _linear(p, "mix", (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape))
    y = norm("network_norm", x)
    x += _linear(p, "down", jax.nn.silu(_linear(p, "gate", y)) * _linear(p, "up", y))
    return cross_entropy(_linear(p, "head", norm("norm", x)), targets)


def _graph(sizes: models.GraphNetwork, p: Arrays, x: Array, *data: Array) -> Array:
    sources, targets, weights, labels = data
    for n in range(sizes.layers):
        sums = jax.ops.segment_sum(x[sources] * weights, targets, len(x))
        x = jax.nn.relu(_linear(p, f"own.{n}", x) + _linear(p, f"others.{n}", sums))
    return cross_entropy(_linear(p, "head", x), labels)


def _wavenet(sizes: models.WaveNet, p: Arrays, sound: Array, targets: Array) -> Array:
    x, skips = _linear(p, "stem", sound.mT), []
    for n in range(sizes.layers):
        earlier, weight = jnp.pad(x, ((0, 0), (2**n, 0), (0, 0)))[:, : sizes.length], p[f"dilated.{n}.weight"]
        signal, gate = jnp.split(earlier @ weight[0] + x @ weight[1] + p[f"dilated.{n}.bias"], 2, -1)
        residual, skip = jnp.split(_linear(p, f"mix.{n}", jnp.tanh(signal) * jax.nn.sigmoid(gate)), 2, -1)
        x += residual
        skips.append(skip)
    return jnp.square(_linear(p, "head", jax.nn.relu(functools.reduce(jnp.add, skips))) - targets.mT).mean()


def _poisson(sizes: models.Poisson, p: Arrays, points: Array, source: Array) -> Array:
    def total(x: Array) -> Array:
        for n in range(sizes.layers):
            x = jnp.tanh(_linear(p, f"hidden.{n}", x))
        return _linear(p, "head", x).sum()

    pull = jax.vjp(jax.grad(total), points)[1]
    first, second = (pull(jnp.zeros_like(points).at[:, n].set(1))[0][:, n] for n in range(2))
    return jnp.square(first + second - source).mean()


def _adam(loss: Callable[..., Array], sizes: models.Model, state: Any, *data: Array) -> tuple[Any, Array]:
    def loss_and_statistics(p: Arrays) -> tuple[Array, Arrays]:
        p = p | state[1]
        return loss(sizes, p, *data), {name: p[name] for name in state[1]}

    (value, statistics), gradients = jax.value_and_grad(loss_and_statistics, has_aux=True)(state[0][0])
    return (adam_update(state[0], gradients), statistics), value


def _recommender_step(_: models.Recommender, p: Arrays, *data: Array) -> tuple[Any, Array]:
    """Differentiates by the rows, and not by the tables, which it then updates in place."""

    def loss(dense: Arrays, rows: list[Array]) -> Array:
        x = jnp.concatenate([*rows[:2], rows[2].mean(1)], 1)
        return jnp.square(_linear(dense, "head", jax.nn.relu(_linear(dense, "hidden", x))) - data[3]).mean()

    tables = "users.weight", "items.weight", "items.weight"
    dense, rows = {name: p[name] for name in p if name not in tables}, [p[n][x] for n, x in zip(tables, data)]
    value, (gradients, changes) = jax.value_and_grad(loss, (0, 1))(dense, rows)
    p = p | {name: p[name] - workloads.SGD_RATE * g for name, g in gradients.items()}
    for name, indices, change in zip(tables, data, changes):
        p[name] = p[name].at[indices].add(-workloads.SGD_RATE * change)
    return p, value


def _private_step(sizes: models.Private, p: Arrays, images: Array, labels: Array) -> tuple[Any, Array]:
    def loss(p: Arrays, image: Array, label: Array) -> Array:
        # Products with the windows laid side by side: a batch of weights' gradients is then one product.
        for n in range(len(sizes.widths)):
            padded, side, weight = (
                jnp.pad(image, ((1, 1), (1, 1), (0, 0))),
                len(image),
                p[f"layers.{n}.weight"],
            )
            windows = [padded[i : i + side : 2, j : j + side : 2] for i, j in product(range(3), repeat=2)]
            image = jnp.concatenate(windows, -1) @ weight.reshape(-1, weight.shape[3])
            image = jnp.tanh(image + p[f"layers.{n}.bias"])
        return cross_entropy(_linear(p, "head", image.transpose(2, 0, 1).reshape(1, -1)), label)

    losses, grads = jax.vmap(jax.value_and_grad(loss), (None, 0, 0))(p, images, labels)
    squares = sum(jnp.square(g).reshape(len(g), -1).sum(1) for g in grads.values())
    shares = jnp.minimum(sizes.clip * jax.lax.rsqrt(squares), 1) / len(images)
    return {
        name: p[name] - workloads.SGD_RATE * jnp.tensordot(shares, grads[name], 1) for name in p
    }, losses.mean()


_LOSSES: dict[type, Callable[..., Array]] = {
    models.Recurrent: _recurrent,
    models.MobileNet: _classifier,
    models.ResNet: _classifier,
    models.UNet: _unet,
    models.Llama: _llama,
    models.GraphNetwork: _graph,
    models.WaveNet: _wavenet,
    models.Poisson: _poisson,
}
_STEPS: dict[type, Callable[..., Any]] = {
    models.Recommender: _recommender_step,
    models.Private: _private_step,
}


def _relaid(name: str, weight: np.ndarray) -> np.ndarray:
    """A weight with its taps first and its outputs last."""
    if name in ("tokens.weight", "users.weight", "items.weight") or weight.ndim < 2:
        return weight
    return weight.transpose(*range(2, weight.ndim), 1, 0)


def prepare(workload: models.Model, mode: str, device: str) -> Step:
    """The step of `workload`, not yet run."""
    configure: Callable[[str, bool], None] = jax.config.update
    configure("jax_enable_x64", isinstance(workload, models.Poisson))
    rng = np.random.default_rng(0)
    weights = workload.weights(rng)
    p = {name: _relaid(name, x) for name, x in weights.items() if "weight" in name or "bias" in name}
    state: Any = p
    if (update := _STEPS.get(type(workload))) is None:
        moments = (jax.tree.map(np.zeros_like, p) for _ in range(2))
        state = (p, *moments, np.float32(0)), {name: x for name, x in weights.items() if "running" in name}
        update = functools.partial(_adam, _LOSSES[type(workload)])
    return Step(stepping(functools.partial(update, workload), state, workload.batches(rng), device)[0], float)
