"""Layers use ONNX's own operators, and the file is written whole or not at all."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn
from shapetape._export.onnx import model as writer
from tests.support.exporting import Exported


class Batch(st.Dim, varying=True): ...


class Seq(st.Dim, varying=True): ...


class Height(st.Dim, varying=True): ...


RNG = np.random.default_rng(0)


def test_image_layers_at_other_heights(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ConvTranspose2d(4, 4, 3, stride=2, padding=1, output_padding=1),
        nn.GroupNorm(2, 4),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.AvgPool2d(2),
        nn.Upsample(scale_factor=1.5),
        nn.Conv2d(4, 3, 2, padding="same"),
        nn.Dropout(0.5),
    )
    model(st.randn(RNG, 4, 2, 9, 6).trace())  # Moves the running statistics.
    model.eval()

    def pooled(x):
        y = model(x)
        return y, nn.adaptive_avg_pool2d(y, 1), nn.adaptive_max_pool2d(y, 1)

    exported = Exported(pooled, st.randn(RNG, Batch(1), 2, Height(8), 6), tmp_path)
    assert {"Conv", "ConvTranspose", "MaxPool", "BatchNormalization", "Resize"} <= exported.operators
    for batch, height in ((1, 1), (3, 21), (2, 22), (2, 23)):
        exported.check(st.randn(RNG, batch, 2, height, 6))


def test_a_transformer_with_a_padding_mask(tmp_path):
    layer, norm = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu"), nn.RMSNorm(8)

    def inputs(batch, length):
        padding = np.arange(length) >= RNG.integers(1, length + 1, (batch, 1))
        return st.randn(RNG, Batch(batch), Seq(length), 8), st.Mask2D[Batch, Seq](padding)

    exported = Exported(lambda x, mask: norm(layer(x, src_key_padding_mask=mask)), inputs(2, 5), tmp_path)
    assert {"Attention", "LayerNormalization", "RMSNormalization", "Gelu"} <= exported.operators
    for sizes in ((1, 1), (3, 17)):
        exported.check(*inputs(*sizes))


def test_causal_attention_over_a_cache_with_shared_heads(tmp_path):
    def attend(q, new, past):
        keys = st.concat(past.rename(Height, None), new.rename(Seq, None), axis=2)
        return nn.attention(q, keys, keys, causal=True), keys

    def inputs(length, past):
        shapes = ((4, Seq(length)), (2, Seq(length)), (2, Height(past)))
        return [st.randn(RNG, 2, *shape, 8) for shape in shapes]

    exported = Exported(attend, inputs(3, 4), tmp_path)
    assert "Attention" in exported.operators
    for sizes in ((1, 9), (6, 0), (5, 2)):
        exported.check(*inputs(*sizes))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_is_a_loop(kind, tmp_path):
    layer = kind(3, 5, batch_first=True, bidirectional=True)
    exported = Exported(layer, st.randn(RNG, Batch(2), Seq(4), 3), tmp_path)
    assert "Loop" in exported.operators
    for sizes in ((1, 1), (3, 33)):
        exported.check(st.randn(RNG, *sizes, 3))


def test_branches_and_loops_on_values(tmp_path):
    @st.compile
    def function(x):
        shrunk = st.while_loop(lambda x: x.abs().max() > 1, lambda x: x / 2, x)
        return st.cond(x.sum() > 0, st.checkpoint(lambda y: y.exp()), lambda y: y - 1, shrunk)

    exported = Exported(function, st.ones(Seq(3)), tmp_path)
    assert {"Loop", "If"} <= exported.operators
    for values in ([0.5], [9.0, 1.0], [-40.0, 1.0, 2.0, 3.0]):
        exported.check(st.tensor(values))


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int32"])
def test_other_dtypes(dtype, tmp_path):
    x = st.tensor([[200, 100], [7, 3]], dtype=dtype)
    Exported(lambda x: ((x + x)[:, ::-1] % 7, x.max(axis=0), x > 99), x, tmp_path).check(x, tolerance=1e-2)


def test_weights_keep_their_names_and_a_tied_one_is_stored_once(tmp_path):
    model = nn.Embedding(30, 4) >> nn.Linear(4, 30)
    model[1].weight = model[0].weight
    exported = Exported(model, st.zeros(Seq(3), dtype="int64"), tmp_path)
    assert [x.name for x in exported.model.graph.initializer if 30 in x.dims] == ["0.weight", "1.bias"]
    exported.check(st.tensor([29, 0]))


def test_large_weights_go_beside_the_model_and_are_replaced_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_INLINE_BYTES", 1000)
    x = st.ones(2, 32)
    for _ in range(2):
        exported = Exported(nn.Linear(32, 32) >> nn.Linear(32, 32), x, tmp_path)
        exported.check(x)
        assert sorted(file.suffix for file in tmp_path.iterdir()) == [".data", ".onnx"]
    assert exported.path.stat().st_size < 2000


@pytest.mark.parametrize("inline_bytes", [1000, 1 << 30])
def test_a_failed_write_leaves_the_old_files(inline_bytes, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writer, "LARGEST_INLINE_BYTES", inline_bytes)
    st.export(nn.Linear(32, 32), st.ones(2, 32), tmp_path / "model.onnx")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(writer.Path, "write_bytes", fail)
    with pytest.raises(OSError, match="No space"):
        st.export(nn.Linear(32, 32), st.ones(2, 32), tmp_path / "model.onnx")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
