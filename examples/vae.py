"""Train a variational autoencoder on the UCI handwritten digits, and draw new ones.

python examples/vae.py --epochs 60
"""

import argparse
from pathlib import Path
from typing import Literal as L
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Tape, Tensor0D, Tensor2D, nn, optim
from shapetape.data import Batch, DataLoader
from shapetape.distributions import Bernoulli, Normal, kl_divergence

T = TypeVar("T", bound=Tape)

Pixels = L[64]
Code = L[8]
SHADES = " .:+#"


class Autoencoder(nn.Module):
    """From an image to a distribution over codes, and from a code to one over images."""

    def __init__(self) -> None:
        self.encoder = nn.Linear(64, 128) >> nn.SiLU() >> nn.Linear(128, 16)
        self.decoder = nn.Linear(8, 128) >> nn.SiLU() >> nn.Linear(128, 64)

    def encode(self, images: Tensor2D[Batch, Pixels, T]) -> Normal[Tensor2D[Batch, Code, T]]:
        """The codes that may have given each image."""
        mean, spread = self.encoder(images).chunk(2, axis=-1)
        return Normal(mean, spread.softplus())

    def decode(self, codes: Tensor2D[Batch, Code, T]) -> Bernoulli[Tensor2D[Batch, Pixels, T]]:
        """The chance of ink at each pixel."""
        return Bernoulli(logits=self.decoder(codes))

    def loss(self, images: Tensor2D[Batch, Pixels, T], rng: np.random.Generator) -> Tensor0D[T]:
        """The negative evidence lower bound, in nats for each image."""
        posterior = self.encode(images)
        fit = self.decode(posterior.rsample(rng)).log_prob(images).sum(axis=-1)
        return (kl_divergence(posterior, Normal(0.0, 1.0)).sum(axis=-1) - fit).mean()


def train(epochs: int, rng: np.random.Generator) -> tuple[Autoencoder, list[float]]:
    """The model, and its loss on held-out digits at the start and after each epoch."""
    rows = np.loadtxt(Path(__file__).with_name("digits") / "digits.csv.gz", delimiter=",")
    held_out, images = np.split(rng.permutation(rows[:, :-1] > 7).astype(np.float32), [len(rows) // 5])
    test = Tensor2D[Batch, Pixels](held_out)
    loader = DataLoader((Tensor2D[int, Pixels](images),), 64, shuffle=True, drop_last=True)
    model = Autoencoder()
    optimizer = optim.Adam(model, lr=3e-3)

    @st.compile
    def step(batch: Tensor2D[Batch, Pixels]) -> None:
        optimizer.step(model.loss(batch.trace(), rng).backward(wrt=model))

    losses = [model.loss(test, rng).item()]
    for _ in range(epochs):
        for (batch,) in loader:
            step(batch)
        losses.append(model.loss(test, rng).item())
    return model, losses


def main() -> None:
    """Read the command line, train, and show what the model makes of random codes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.epochs < 1 or args.seed < 0:
        parser.error("there must be at least 1 epoch, and the seed must be at least 0")

    st.seed(args.seed)
    rng = np.random.default_rng(args.seed)
    model, losses = train(args.epochs, rng)
    print(f"held-out loss: {losses[0]:.1f} nats at first, {losses[-1]:.1f} nats at last")
    ink = model.decode(st.randn(rng, Batch(8), 8)).probs.rearrange("n (h w) -> h n w", h=8)
    for row in (ink * (len(SHADES) - 1)).round().to("int64").tolist():
        print("  ".join("".join(SHADES[shade] for shade in digit) for digit in row))


if __name__ == "__main__":
    main()
