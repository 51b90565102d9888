"""The CNN, U-Net and ResNet-18 examples, at small sizes."""

import gzip
import json
import re
import struct

import numpy as np
import pytest
from PIL import Image

import shapetape as st
from benchmarks.speed.networks import Recognition
from examples import cnn, resnet18, unet

CONFIG = {"input_size": [3, 48, 48], "crop_pct": 0.9, "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.25, 0.3]}


def percentages(capsys):
    return [float(text) for text in re.findall(r"([\d.]+)%", capsys.readouterr().out)]


def write_stripes(folder, side):
    """Images in which the label says which two rows are bright."""
    rng = np.random.default_rng(0)
    for part, count in (("train", 200), ("t10k", 40)):
        labels = rng.integers(0, 10, count)
        stripes = (np.arange(side) // 2 == labels[:, None])[:, :, None]
        images = rng.integers(0, 50, (count, side, side)) + 200 * stripes
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header + array.astype("u1").tobytes())
            )
    return str(folder)


def test_the_cnn_learns(tmp_path, capsys):
    cnn.main(["--data", write_stripes(tmp_path, 28), "--epochs", "4", "--batch-size", "20"])
    assert percentages(capsys) == [100]


def test_the_cnn_names_missing_files_and_other_sizes(tmp_path):
    with pytest.raises(SystemExit, match="no file whose name starts with train-images"):
        cnn.main(["--data", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"must be \(Batch, 28, 28\)"):
        cnn.main(["--data", write_stripes(tmp_path, 20)])


def test_the_unet_finds_the_shapes(capsys):
    unet.main(["--steps", "60", "--batch-size", "4"])
    background, discs, squares = percentages(capsys)
    assert background > 95 and discs + squares > 60


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resnet")
    weights = Recognition(1).weights(np.random.default_rng(0))
    st.save({name: st.tensor(array) for name, array in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"num_classes": 1000, "pretrained_cfg": CONFIG}))
    return folder


def test_resnet_classifies_from_a_folder_as_pytorch_does(checkpoint, tmp_path, capsys):
    import torch

    from benchmarks.speed.with_torch_inference import resnet

    path = tmp_path / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)).save(path)
    resnet18.main([str(path), "--model", str(checkpoint), "--top", "3"])
    weights = {name: torch.tensor(x.numpy()) for name, x in st.load(checkpoint / "model.safetensors").items()}
    chances, classes = (
        resnet(weights, torch.tensor(resnet18.prepare(path, CONFIG).numpy()))[0].softmax(0).topk(3)
    )
    printed = re.findall(r"([\d.]+)%  class (\d+)", capsys.readouterr().out)
    assert [int(index) for _, index in printed] == classes.tolist()
    assert [float(chance) / 100 for chance, _ in printed] == pytest.approx(chances.tolist(), abs=6e-4)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P"])
def test_images_are_prepared_as_pillow_would(mode, tmp_path):
    coarse = Image.fromarray(np.random.default_rng(0).integers(60, 200, (20, 10, 3), np.uint8))
    image = coarse.resize((106, 212)).convert(mode)
    image.save(tmp_path / "image.png")
    middle = np.asarray(image.convert("RGB").resize((53, 106), Image.Resampling.BICUBIC))[29:77, 2:50]
    expected = (middle / 255 - CONFIG["mean"]) / CONFIG["std"]
    prepared = resnet18.prepare(tmp_path / "image.png", CONFIG)
    np.testing.assert_allclose(prepared[0].permute(1, 2, 0).numpy(), expected, atol=0.025)


def test_resnet_names_a_file_that_is_no_image(checkpoint, tmp_path):
    (tmp_path / "notes.png").write_text("not an image")
    with pytest.raises(SystemExit, match=r"notes\.png"):
        resnet18.main([str(tmp_path / "notes.png"), "--model", str(checkpoint)])
