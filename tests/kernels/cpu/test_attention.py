"""The attention kernels at random sizes, on guarded buffers, against the array kernels."""

from dataclasses import replace

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from shapetape._kernels.cpu.ops.catalogue import code_for
from shapetape._kernels.specs.access import Access
from shapetape._kernels.specs.attention import Attention, AttentionGradients, AttentionInputs
from shapetape._primitives.attention import attention, attention_gradient
from tests.support.native import FOREIGN_TARGETS, TARGETS, compile_only, run_kernel


def accesses(arrays, first_slot=0):
    """An axis of size 1 broadcasts."""
    return [
        Access(
            slot,
            x.dtype,
            tuple(stride // x.itemsize * (size > 1) for size, stride in zip(x.shape, x.strides)),
        )
        for slot, x in enumerate(arrays, first_slot)
    ]


def case(seed):
    rng = np.random.default_rng(seed)
    queries, keys, width, value_width = (int(rng.integers(1, rng.choice([4, 40, 170]))) for _ in range(4))
    dtype, key_heads = rng.choice(["float32", "float64"]), int(rng.choice([1, 3]))
    shapes = (
        (3, queries, width),
        (key_heads, keys, width),
        (key_heads, keys, value_width),
        (3, queries, value_width),
    )
    *operands, cotangent = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    if seed % 2:
        mask = rng.normal(size=(1, queries, keys)).astype(dtype)
        operands.append(mask if rng.random() < 0.5 else mask > -0.5)
    params = {"scale": width**-0.5, "causal": bool(rng.integers(2))}
    inputs = AttentionInputs((3,), queries, keys, width, value_width, *params.values(), *accesses(operands))
    if seed % 5 < 2:
        params["dropout"] = 0.3
        operands.append(rng.integers(-(2**31), 2**31, 2, np.int32))
        inputs = replace(inputs, random_keys=accesses(operands)[-1], dropout=0.3)
    forward = Attention(inputs, *accesses([cotangent], len(operands)))
    shared = (0,) if key_heads == 1 else ()
    backward = AttentionGradients(inputs, shared, *accesses([cotangent, *operands[:3]], len(operands)))
    return forward, backward, operands, cotangent, params


@pytest.mark.parametrize("seed", range(18))
def test_random_sizes(seed):
    forward, backward, operands, cotangent, params = case(seed)
    target, tolerance = list(TARGETS.values())[seed % 3], 500 * np.finfo(cotangent.dtype).eps
    result = run_kernel(code_for(forward, target), *operands, np.zeros_like(cotangent))[-1]
    np.testing.assert_allclose(result, attention(*operands, **params), tolerance, tolerance)
    outputs = map(np.zeros_like, operands[:3])
    for of, actual in enumerate(run_kernel(code_for(backward, target), *operands, cotangent, *outputs)[-3:]):
        expected = attention_gradient(cotangent, *operands, of=of, **params)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)


@pytest.mark.parametrize("target", FOREIGN_TARGETS.values(), ids=FOREIGN_TARGETS)
def test_compiles_for_other_processors(target):
    forward, backward, *_ = case(1)
    assert compile_only(code_for(forward, target))
    assert compile_only(code_for(backward, target))


@pytest.mark.parametrize("compiled", [False, True])
def test_fused_dropout_thins_the_same_weights_as_the_layer_that_returns_them(compiled):
    st.seed(0)
    rng = np.random.default_rng(0)
    layer, x = nn.MultiheadAttention(12, 3, 0.25, batch_first=True), st.randn(rng, 2, 19, 12)

    bias = st.randn(rng, 19, 19)

    def gradients(x, bias, need_weights):
        y = x.trace()
        loss = layer(y, y, y, need_weights=need_weights, attn_mask=bias)[0].square().sum()
        grads = loss.backward()
        return loss.detach(), grads[x], grads[bias], grads[layer.in_proj_weight]

    results, fused = [], st.compile(gradients) if compiled else gradients
    for function in (gradients, fused):
        st.seed(1)
        results.append(function(x, bias, not results))
    for expected, actual in zip(*results):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-4, 1e-5)
    assert not compiled or "attention_gradient" in fused.explain()


def test_half_precision_drops_the_same_weights_as_single():
    x, results = st.randn(np.random.default_rng(0), 2, 19, 8), []
    for dtype in ("float32", "bfloat16"):
        st.seed(0)
        attend = st.compile(lambda x: nn.attention(x, x, x, dropout_p=0.3).to("float32"))
        results.append(attend(x.to(dtype)).numpy())
    np.testing.assert_allclose(*results, atol=0.06)
