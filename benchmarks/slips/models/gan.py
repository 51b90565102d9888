"""A conditional DCGAN, with a training step for each of its two networks."""

from dataclasses import dataclass
from typing import Literal as L
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index1D, Tape, Tensor1D, Tensor2D, Tensor4D, nn, optim

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Noise(Dim): ...


class Classes(Dim): ...


class Filters(Dim): ...


class Colors(Dim): ...


@dataclass
class Config:
    noise: Noise = Noise(7)
    classes: Classes = Classes(5)
    filters: Filters = Filters(6)
    colors: Colors = Colors(3)
    smoothing: float = 0.9


class Generator(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.classes = cfg.classes
        self.net = nn.Sequential(
            nn.ConvTranspose2d(cfg.noise + cfg.classes, cfg.filters * 4, 2),
            nn.BatchNorm2d(cfg.filters * 4),
            nn.ReLU(),
            nn.ConvTranspose2d(cfg.filters * 4, cfg.filters, 4, 2, 1),
            nn.BatchNorm2d(cfg.filters),
            nn.ReLU(),
            nn.ConvTranspose2d(cfg.filters, cfg.colors, 4, 2, 1),
            nn.Tanh(),
        )

    def forward(
        self, z: Tensor2D[Batch, Noise, T], labels: Index1D[Batch]
    ) -> Tensor4D[Batch, Colors, L[8], L[8], T]:
        code = st.concat([z, labels.one_hot(self.classes).to("float32")], axis=1)
        return self.net(code[:, :, None, None])


class Discriminator(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.label_plane = nn.Embedding(cfg.classes, 8 * 8)
        self.net = nn.Sequential(
            nn.Conv2d(cfg.colors + 1, cfg.filters, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(cfg.filters, cfg.filters * 2, 4, 2, 1),
            nn.BatchNorm2d(cfg.filters * 2),
            nn.LeakyReLU(0.2),
            nn.Conv2d(cfg.filters * 2, 1, 2),
        )

    def forward(
        self, images: Tensor4D[Batch, Colors, L[8], L[8], T], labels: Index1D[Batch]
    ) -> Tensor1D[Batch, T]:
        plane = self.label_plane(labels.put_tape(images.tape)).reshape(-1, 1, 8, 8)
        return self.net(st.concat([images, plane], axis=1)).flatten(1).squeeze(1)


def train_step(
    generator: Generator,
    critic: Discriminator,
    real: Tensor4D[Batch, Colors, L[8], L[8]],
    labels: Index1D[Batch],
    cfg: Config,
) -> tuple[float, float]:
    count = real.shape[0]
    fake = generator(st.randn(rng, count, cfg.noise).trace(), labels)
    on_real = nn.binary_cross_entropy_with_logits(
        critic(real.trace(), labels), st.ones(count) * cfg.smoothing
    )
    on_fake = nn.binary_cross_entropy_with_logits(critic(fake.detach().trace(), labels), st.zeros(count))
    critic_loss = on_real + on_fake
    optim.SGD(critic, lr=0.1).step(critic_loss.backward(wrt=critic))
    fooled = nn.binary_cross_entropy_with_logits(critic(fake, labels), st.ones(count))
    return critic_loss.item(), fooled.item()


def main() -> None:
    cfg = Config()
    real, labels = st.randn(rng, Batch(9), cfg.colors, 8, 8), st.randint(rng, 0, cfg.classes, Batch(9))
    print(train_step(Generator(cfg), Discriminator(cfg), real, labels, cfg))


if __name__ == "__main__":
    main()
