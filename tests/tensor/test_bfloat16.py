"""bfloat16 where the operation table does not reach: rounding, files, other libraries and layers."""

import copy
import math
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from shapetape._devices import run_on, transfer
from shapetape._devices.dtypes import bfloat16
from tests.support.eager import fresh_kernels, numpy_only

# Two of these are beyond float16, and one has more digits than text is apt to show.
VALUES = [1.5, -(2.0**100), 2.0**-130, 1 + 2.0**-7, math.inf]


def half(data):
    return st.tensor(data, "bfloat16")


def same(x, expected=VALUES):
    return x.dtype == bfloat16() and x.tolist() == expected


def test_its_slow_package_loads_only_when_asked(tmp_path):
    half(VALUES).save(path := tmp_path / "x.safetensors")
    program = "import sys, shapetape as st; st.load(sys.argv[1]).sum(); assert 'ml_dtypes' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_promotion():
    x = half([1.0])
    for other in (2.5, 3, True, st.tensor([2]), st.tensor(2.0), np.ones(1), x.numpy()[0]):
        assert (x * other).dtype == bfloat16()
    assert (x * st.ones(1)).dtype == (x * st.ones(1, dtype="float16")).dtype == "float32"
    assert st.concat(st.ones(1, dtype="float16"), x).dtype == st.tensor(x.numpy()).dtype == "float32"
    assert st.rand(np.random.default_rng(0), 5000, dtype="bfloat16").max().item() < 1


def test_native_rounding_agrees_bit_for_bit():
    upper = np.arange(1 << 16, dtype=np.uint32) << 16
    words = (upper[:, None] | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    stored, kept = st.compile(lambda x: (x.to("bfloat16"), -x.to("bfloat16").to("float32")))(st.tensor(words))
    with np.errstate(all="ignore"):
        expected = words.astype(bfloat16()).astype(np.float32)
    np.testing.assert_array_equal(stored.to("float32").numpy(), expected)
    np.testing.assert_array_equal(-kept.numpy(), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_products_read_half_precision_in_place_and_sum_in_float32(dtype):
    rng = np.random.default_rng(0)
    # Dot products, streaming, a lone column, transposed panels, and dense ones with ragged edges.
    forms = [
        (1, 70, 601, 0, 1),
        (3, 300, 90, 0, 0),
        (75, 1, 333, 0, 0),
        (37, 83, 70, 1, 1),
        (40, 150, 99, 0, 0),
    ]
    pairs = [
        [
            st.tensor(rng.integers(-3, 9, shape[::-1] if flip else shape), dtype)
            for shape, flip in (((rows, depth), flip_a), ((depth, columns), flip_b))
        ]
        for rows, columns, depth, flip_a, flip_b in forms
    ]

    def products(pairs):
        turned = [[x.T if flip else x for x, flip in zip(pair, form[3:])] for pair, form in zip(pairs, forms)]
        return [a @ b for a, b in turned] + [turned[0][0].to("float32") @ turned[0][1]]

    exact = products([[x.to("float64") for x in pair] for pair in pairs])
    compiled = st.compile(products)
    with numpy_only():
        results = [products(pairs), compiled(pairs)]
    for *rounded, mixed in results:
        assert [x.tolist() for x in rounded] == [x.to(dtype).tolist() for x in exact[:-1]]
        assert mixed.tolist() == exact[-1].tolist()
    assert all("matmul" in line for line in compiled.explain().splitlines() if "cast" in line)


def test_a_large_eager_product_makes_no_wider_copy():
    layer, x = nn.Linear(1024, 1024, dtype="bfloat16"), st.ones(2, 1024, dtype="bfloat16")
    with fresh_kernels():
        layer(x)
        tracemalloc.start()
        y = layer(x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 1 << 18
    np.testing.assert_allclose(y.to("float32"), layer.to("float32")(x), atol=0.02)


def test_long_sums_and_their_gradients_do_not_stall():
    def results(x):
        ones = x.trace().broadcast_to(1024, 1)
        total = ones.sum()
        return total.detach(), ones.detach().cumsum(0)[-1], total.backward()[x]

    for function in (results, st.compile(results)):
        assert [y.item() for y in function(half([[1]]))] == [1024] * 3


def test_numpys_statistics_of_a_tensor_do_not_stall():
    x = half([1, 3] * 2500)
    assert (np.sum(x), np.mean(x), np.std(a=x), np.cumsum(x)[-1], np.average(x)) == (10000, 2, 1, 10000, 2)


def test_files_keep_every_value_and_widen_unless_asked(tmp_path):
    x, path = half(VALUES), tmp_path / "x.safetensors"
    for suffix in ("safetensors", "npy", "npz", "bin"):
        x.save(file := tmp_path / f"x.{suffix}")
        assert st.load(file).dtype == "float32" and st.load(file).tolist() == VALUES
        assert same(st.load(file, dtype="bfloat16")) and same(st.Tensor1D.load(file, dtype="bfloat16"))
    st.save({"x": x, "wide": st.ones(1), "count": st.tensor([257])}, path)
    assert b'"BF16"' in path.read_bytes()
    loaded = st.load(path, dtype="bfloat16")
    assert same(loaded["x"]) and same(loaded["wide"], [1]) and loaded["count"].tolist() == [257]
    st.save_checkpoint(path, x=x)
    assert same(st.load_checkpoint(path)["x"])
    assert same(pickle.loads(pickle.dumps(x))) and same(copy.deepcopy(x))
    assert same(eval(x.to_code())) and same(eval(repr(x))[:1], VALUES[:1]) and "bfloat16" in x._repr_html_()


def test_a_member_that_is_no_tensor_is_still_named(tmp_path):
    np.savez(path := tmp_path / "x.npz", x=np.ones(2), words=np.array(["a"]))
    with pytest.raises((TypeError, ValueError), match="words"):
        st.load(path, dtype="bfloat16")


def test_a_load_refuses_values_that_would_overflow():
    layer = nn.Linear(1, 1, bias=False, dtype="bfloat16")
    with pytest.raises(st.ShapeError, match="too narrow"):
        layer.load_state_dict({"weight": np.full((1, 1), 1e300)})
    with pytest.raises(st.ShapeError, match="too narrow"):
        layer.to("float16").load_state_dict({"weight": half([[1e10]])})


def test_dlpack_in_both_directions():
    class Foreign:
        def __init__(self, x):
            self.__dlpack__ = lambda **options: x.__dlpack__(**options | {"copy": False})
            self.__dlpack_device__ = x.__dlpack_device__

    x = half(VALUES)
    assert same(st.from_dlpack(Foreign(x)))
    assert np.shares_memory(st.from_dlpack(Foreign(x), copy=False).data, x.data)
    with pytest.raises((BufferError, RuntimeError), match="dtype"):
        np.from_dlpack(x)  # Rather than read the bits as integers.


def test_a_model_is_built_and_loaded_in_the_memory_of_its_file(tmp_path):
    def build():
        model = nn.Embedding(512, 512, padding_idx=0) >> nn.Linear(512, 1024) >> nn.LayerNorm(1024)
        nn.init.normal_(model[1].weight)
        return model

    with st.default_dtype("bfloat16"):
        (trained := build()).save(path := tmp_path / "model.safetensors")
        tracemalloc.start()
        with nn.skip_init():
            model = build()
        assert math.isnan(model[1].weight[0, 0].item())
        model.load(path)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert not math.isnan(build()[1].weight[0, 0].item())
    assert peak < 1.2 * path.stat().st_size
    assert same(model(st.tensor([3])), trained(st.tensor([3])).tolist())


LAYERS = {
    "convolution": (lambda: nn.Conv2d(2, 3, 3) >> nn.BatchNorm2d(3) >> nn.MaxPool2d(2), (4, 2, 6, 6)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), (2, 6, 8)),
    "norms": (lambda: nn.GroupNorm(2, 4) >> nn.RMSNorm(5) >> nn.GELU() >> nn.Linear(5, 3), (2, 4, 5)),
    "recurrent": (lambda: nn.LSTM(3, 4), (2, 5, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_stay_in_it_and_near_float32(name):
    make, shape = LAYERS[name]
    st.seed(0)
    with st.default_dtype("bfloat16"):
        model, x = make(), st.randn(np.random.default_rng(0), shape)

    def output_and_gradient(x):
        y = model(x.trace())
        y = y[0] if isinstance(y, tuple) else y
        return y.detach(), y[..., 0].sum().backward()[x]

    results = [output_and_gradient(x), st.compile(output_and_gradient)(x)]
    model.to("float32")
    for result in results:
        for got, expected in zip(result, output_and_gradient(x.to("float32"))):
            assert got.dtype == bfloat16()
            assert (got - expected).square().sum().item() < 0.02 * expected.square().sum().item()


def test_a_compiled_function_shares_it_with_kernels_in_python():
    x = half([[2, 1], [1, 3]])
    assert same(st.compile(lambda x: st.linalg.det(x) * x)(x), [[10, 5], [5, 15]])


def test_a_gpu_refuses_it():
    with pytest.raises(st.DeviceError, match="only on the CPU"):
        transfer(half([1]).data, "cuda:0")
    with pytest.raises(st.DeviceError, match="only on the CPU"):
        run_on("cuda:0", lambda xp, dtype: xp.zeros(1, dtype), dtype=bfloat16())
