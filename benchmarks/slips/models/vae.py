"""A convolutional variational autoencoder, with its sizes in constants."""

from typing import Final, TypeVar
from typing import Literal as L

import numpy as np

import shapetape as st
from shapetape import Dim, Tape, Tensor0D, Tensor2D, Tensor4D, nn

T = TypeVar("T", bound=Tape)
SIDE: Final = 12
FILTERS: Final = 4
HIDDEN: Final = 14
LATENT: Final = 5
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Encoder(nn.Module):
    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(1, FILTERS, 4, stride=2, padding=1)
        self.conv2 = nn.Conv2d(FILTERS, 2 * FILTERS, 4, stride=2, padding=1)
        self.fc = nn.Linear(2 * FILTERS * (SIDE // 4) * (SIDE // 4), HIDDEN)
        self.mean = nn.Linear(HIDDEN, LATENT)
        self.log_variance = nn.Linear(HIDDEN, LATENT)

    def forward(
        self, x: Tensor4D[Batch, L[1], L[12], L[12], T]
    ) -> tuple[Tensor2D[Batch, L[5], T], Tensor2D[Batch, L[5], T]]:
        h = self.conv2(self.conv1(x).relu()).relu()
        h = self.fc(h.reshape(h.shape[0], -1)).relu()
        return self.mean(h), self.log_variance(h)


class Decoder(nn.Module):
    def __init__(self) -> None:
        self.fc = nn.Linear(LATENT, 2 * FILTERS * 3 * 3)
        self.deconv1 = nn.ConvTranspose2d(2 * FILTERS, FILTERS, 4, stride=2, padding=1)
        self.deconv2 = nn.ConvTranspose2d(FILTERS, 1, 4, stride=2, padding=1)

    def forward(self, z: Tensor2D[Batch, L[5], T]) -> Tensor4D[Batch, L[1], L[12], L[12], T]:
        h = self.fc(z).relu().reshape(-1, 2 * FILTERS, 3, 3)
        return self.deconv2(self.deconv1(h).relu())


class VAE(nn.Module):
    def __init__(self) -> None:
        self.encoder, self.decoder = Encoder(), Decoder()

    def forward(self, x: Tensor4D[Batch, L[1], L[12], L[12], T]) -> Tensor0D[T]:
        mean, log_variance = self.encoder(x)
        z = mean + (0.5 * log_variance).exp() * st.randn(rng, x.shape[0], LATENT)
        errors = nn.binary_cross_entropy_with_logits(self.decoder(z), x.detach(), reduction="none")
        divergence = -0.5 * (1 + log_variance - mean.square() - log_variance.exp()).sum(axis=1)
        return (errors.flatten(1).sum(axis=1) + divergence).mean()


def main() -> None:
    print(VAE()(st.rand(rng, Batch(7), 1, SIDE, SIDE).trace()).item())


if __name__ == "__main__":
    main()
