"""The workloads in JAX: the whole step under `jax.jit`, with donated state, in the layouts it likes best."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.speed import workloads
from benchmarks.speed.workloads import Step, Workload

Arrays = dict[str, Array]


def _linear(p: Arrays, name: str, x: Array) -> Array:
    return x @ p[name + ".weight"] + p[name + ".bias"]


def _norm(p: Arrays, name: str, x: Array) -> Array:
    standard = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return standard * p[name + ".weight"] + p[name + ".bias"]


def cross_entropy(logits: Array, labels: Array) -> Array:
    """The mean over the rows of `logits`."""
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels.reshape(-1, 1), 1).mean()


def _perceptron(p: Arrays, x: Array, activation: Callable[[Array], Array]) -> Array:
    return _linear(p, "head", activation(_linear(p, "second", activation(_linear(p, "first", x)))))


def _convolutional(p: Arrays, x: Array) -> Array:
    for name in ("first", "second"):
        layouts = ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, p[name + ".weight"], (1, 1), "SAME", dimension_numbers=layouts)
        x = jax.nn.relu(x + p[name + ".bias"])
        # Pooling by a reshape trains about three times as fast as by `reduce_window`.
        half = x.shape[1] // 2
        x = x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))
    return _linear(p, "head", x.reshape(len(x), -1))


def _transformer(sizes: workloads.Transformer, p: Arrays, tokens: Array) -> Array:
    length = tokens.shape[1]
    x = (p["tokens.weight"][tokens] + p["positions"][:length]).reshape(-1, sizes.width)
    for block in (f"blocks.{number}." for number in range(sizes.blocks)):
        qkv = _linear(p, block + "qkv", _norm(p, block + "attention_norm", x))
        q, k, v = qkv.reshape(*tokens.shape, 3, sizes.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.mT * q.shape[-1] ** -0.5
        scores = jnp.where(np.tri(length, dtype=bool), scores, -1e30) if sizes.causal else scores
        x += _linear(p, block + "mix", (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape))
        hidden = _linear(p, block + "up", _norm(p, block + "network_norm", x))
        x += _linear(p, block + "down", jax.nn.gelu(hidden))
    return _linear(p, "head", _norm(p, "norm", x))


def _loss(workload: Workload, p: Arrays, x: Array, y: Array) -> Array:
    match workload:
        case workloads.Regression():
            return jnp.square(_perceptron(p, x, jnp.tanh) - y).mean()
        case workloads.Classification():
            return cross_entropy(_perceptron(p, x, jax.nn.relu), y)
        case workloads.Convolutional():
            return cross_entropy(_convolutional(p, x), y)
        case workloads.Transformer():
            return cross_entropy(_transformer(workload, p, x), y)
    raise TypeError(f"no model for {workload}")


def _sgd(workload: Workload, p: Arrays, x: Array, y: Array) -> tuple[Any, Array]:
    loss, gradients = jax.value_and_grad(_loss, 1)(workload, p, x, y)
    return {name: p[name] - workloads.SGD_RATE * g for name, g in gradients.items()}, loss


def _adam(workload: Workload, state: Any, x: Array, y: Array) -> tuple[Any, Array]:
    loss, gradients = jax.value_and_grad(_loss, 1)(workload, state[0], x, y)
    return adam_update(state, gradients), loss


def adam_update(state: Any, gradients: Arrays) -> Any:
    """The next parameters, moments and count of steps."""
    p, means, squares, count = state
    count += 1
    rate, correction = workloads.ADAM_RATE / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
    means = {name: 0.9 * means[name] + 0.1 * g for name, g in gradients.items()}
    squares = {name: 0.999 * squares[name] + 0.001 * g * g for name, g in gradients.items()}
    p = {name: p[name] - rate * means[name] / (jnp.sqrt(squares[name]) * correction + 1e-8) for name in p}
    return p, means, squares, count


def _chain(_: Any, *inputs: Array) -> tuple[Any, Array]:
    """The state is the last gradients, which lets XLA use their memory again."""
    gradients = jax.grad(lambda a, b, c: (jnp.tanh(a * b + c) * jax.nn.sigmoid(a)).sum(), (0, 1, 2))(*inputs)
    return gradients, gradients[0][0]


def _relaid(workload: Workload, name: str, weight: np.ndarray) -> np.ndarray:
    """A weight with its outputs last, for images with their channels last."""
    if weight.ndim == 4:
        return weight.transpose(2, 3, 1, 0)
    if isinstance(workload, workloads.Convolutional) and name == "head.weight":
        return weight.reshape(len(weight), workload.channels[1], -1).T.reshape(-1, len(weight))
    return weight if name in ("tokens.weight", "positions") else weight.T


def stepping(
    update: Callable[..., tuple[Any, Array]], state: Any, batches: list[list[np.ndarray]], device: str
) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """A step of `update(state, *batch)`, which gives a state and a loss; and a reader of that state."""
    configure: Callable[[str, bool], None] = jax.config.update
    configure("jax_cpu_enable_async_dispatch", False)
    placed = functools.partial(jax.device_put, device=jax.devices(device)[0])
    state = jax.tree.map(jnp.copy, placed(state))
    jitted: Any = jax.jit(update, donate_argnums=0, keep_unused=True)

    def step(*data: Array) -> Any:
        nonlocal state
        state, loss = jitted(state, *data)
        return loss.block_until_ready()

    channels_last = [[x.transpose(0, 2, 3, 1) if x.ndim == 4 else x for x in own] for own in batches]
    return workloads.in_turn(step, placed(channels_last)), lambda: state


def prepare(workload: Workload, mode: str, device: str) -> Step:
    """The step of `workload`, not yet run."""
    rng = np.random.default_rng(0)
    weights = {name: _relaid(workload, name, array) for name, array in workload.weights(rng).items()}
    batches = workload.batches(rng)
    state: Any
    update: Callable[..., tuple[Any, Array]]
    if not weights:
        state, update = tuple(np.zeros(x.shape, x.dtype) for x in batches[0]), _chain
    elif isinstance(workload, workloads.Regression):
        state, update = weights, functools.partial(_sgd, workload)
    else:
        means, squares = (jax.tree.map(np.zeros_like, weights) for _ in range(2))
        state, update = (weights, means, squares, np.float32(0)), functools.partial(_adam, workload)
    run, latest = stepping(update, state, batches, device)
    return Step(run, float if weights else lambda _: workloads.fingerprint(list(map(np.asarray, latest()))))
