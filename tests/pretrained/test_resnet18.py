"""The ResNet-18 example with timm's weights, against a plain PyTorch forward pass."""

import numpy as np
import pytest
from PIL import Image

import shapetape as st
from examples import resnet18

pytestmark = pytest.mark.pretrained

NAME = "timm/resnet18.a1_in1k"


@pytest.fixture
def drawing(tmp_path):
    """A grid of bright lines."""
    rows, columns = np.mgrid[:300, :400]
    Image.fromarray(np.where((rows % 8 < 2) | (columns % 8 < 2), 200, 40).astype(np.uint8)).save(
        tmp_path / "grid.png"
    )
    return tmp_path / "grid.png"


def test_the_logits_match(drawing):
    import torch
    from safetensors.torch import load_file

    from benchmarks.speed.with_torch_inference import resnet

    path, model = resnet18.fetch(NAME, "model.safetensors"), resnet18.ResNet18(1000)
    model.load(path)
    image = resnet18.prepare(drawing, resnet18.read_config(NAME)["pretrained_cfg"])
    images = st.concat(image, st.randn(np.random.default_rng(0), 2, 3, 224, 224))
    expected = resnet(load_file(path), torch.tensor(images.numpy())).numpy()
    for forward in (model, st.compile(model)):
        np.testing.assert_allclose(forward(images).numpy(), expected, rtol=0, atol=1e-3)


def test_a_grid_is_taken_for_a_window_screen(drawing, capsys):
    resnet18.main([str(drawing)])
    assert "window screen" in capsys.readouterr().out
