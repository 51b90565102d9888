"""Each example's model under ONNX Runtime, at other sizes than it was exported with."""

import numpy as np
import pytest

import shapetape as st
from examples import classify, cnn, gaussian_process, gpt2, ode, policy_gradient, resnet18, unet, vae
from examples import soft_actor_critic as sac
from shapetape.data import Batch
from tests.support.exporting import Exported

RNG = np.random.default_rng(0)


class Length(st.Dim, varying=True): ...


def reals(*shape):
    return st.rand(RNG, *shape)


def language_model():
    sizes = gpt2.Vocab(50), gpt2.Width(12), gpt2.Heads(3)
    return gpt2.GPT2(gpt2.Config(*sizes, inner=16, layers=2, context=40))


def posterior():
    process = gaussian_process.GaussianProcess()

    def predict(x, y, at):
        x, y = (points.rename(Batch, gaussian_process.Point) for points in (x, y))
        return process.predict(x, y, at.rename(Length, gaussian_process.Query))

    return predict


def reconstruction():
    model = vae.Autoencoder()
    return lambda images: model.decode(model.encode(images).mean).mean


# How to make each model, and its arguments for a batch and a length.
EXAMPLES = {
    "classify": (
        lambda: classify.Classifier(classify.Pixels(64), classify.Classes(10)),
        lambda b, n: [reals(b, 64)],
    ),
    "cnn": (cnn.ConvNet, lambda b, n: [reals(b, 28, 28)]),
    "gaussian_process": (posterior, lambda b, n: [reals(b), reals(b), reals(n)]),
    "gpt2": (language_model, lambda b, n: [st.randint(RNG, 0, 50, (b, gpt2.Seq(n)))]),
    "ode": (lambda: lambda t: (ode.model(t), ode.acceleration(t)), lambda b, n: [reals(n)]),
    "policy_gradient": (lambda: policy_gradient.Agent().policy, lambda b, n: [reals(n, b, 4)]),
    "resnet18": (lambda: resnet18.ResNet18(5).eval(), lambda b, n: [reals(b, 3, Length(5 * n), 32)]),
    "soft_actor_critic": (sac.Critics, lambda b, n: [reals(b, 3), reals(b)]),
    "unet": (lambda: unet.UNet(1, 2).eval(), lambda b, n: [reals(b, 1, Length(4 * n), 8)]),
    "vae": (reconstruction, lambda b, n: [reals(b, 64)]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_examples_model(name, tmp_path):
    make, arguments = EXAMPLES[name]
    exported = Exported(make(), arguments(Batch(2), Length(4)), tmp_path)
    for batch, length in ((1, 1), (3, 13)):
        exported.check(*arguments(Batch(batch), Length(length)), tolerance=1e-3)
