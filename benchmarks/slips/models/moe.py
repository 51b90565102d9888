"""A mixture of experts: top-k routing, experts in one batched product, and a loss that balances them."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Tape, Tensor0D, Tensor2D, Tensor3D, nn

T = TypeVar("T", bound=Tape)
N = TypeVar("N", bound=int)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Seq(Dim, varying=True): ...


class Width(Dim): ...


class Hidden(Dim): ...


class Experts(Dim): ...


class Chosen(Dim): ...


@dataclass(frozen=True)
class Config:
    width: Width = Width(6)
    hidden: Hidden = Hidden(9)
    experts: Experts = Experts(4)
    chosen: Chosen = Chosen(2)


class Router(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.experts, self.chosen = cfg.experts, cfg.chosen
        self.gate = nn.Linear(cfg.width, cfg.experts, bias=False)

    def forward(self, tokens: Tensor2D[N, Width, T]) -> tuple[Tensor2D[N, Experts, T], Tensor0D[T]]:
        probabilities = self.gate(tokens).softmax(-1)
        weights, picks = probabilities.topk(self.chosen, axis=-1)
        weights = weights / weights.sum(axis=-1, keepdims=True)
        assigned = picks.one_hot(self.experts).to("float32")
        balance = (assigned.sum(axis=1).mean(axis=0) * probabilities.mean(axis=0)).sum()
        return (assigned * weights.unsqueeze(-1)).sum(axis=1), balance * self.experts


class MixtureOfExperts(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.router = Router(cfg)
        self.w_in = nn.Parameter(st.randn(rng, cfg.experts, cfg.width, cfg.hidden))
        self.b_in = nn.Parameter(st.zeros(cfg.experts, 1, cfg.hidden))
        self.w_out = nn.Parameter(st.randn(rng, cfg.experts, cfg.hidden, cfg.width))
        self.shared = nn.Linear(cfg.width, cfg.hidden) >> nn.SiLU() >> nn.Linear(cfg.hidden, cfg.width)

    def forward(
        self, x: Tensor3D[Batch, Seq, Width, T]
    ) -> tuple[Tensor3D[Batch, Seq, Width, T], Tensor0D[T]]:
        batch, seq, width = x.shape
        tokens = x.reshape(batch * seq, width)
        gates, balance = self.router(tokens)
        hidden = (st.einsum("td,edh->eth", tokens, self.w_in) + self.b_in).silu()
        mixed = st.einsum("etd,te->td", hidden @ self.w_out, gates)
        return mixed.reshape(batch, seq, width) + self.shared(x), balance


def main() -> None:
    cfg = Config()
    x = st.randn(rng, Batch(3), Seq(5), cfg.width)
    y, balance = MixtureOfExperts(cfg)(x.trace())
    print(nn.mse_loss(y, x).item(), balance.item())


if __name__ == "__main__":
    main()
