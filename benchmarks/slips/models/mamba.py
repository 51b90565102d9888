"""A Mamba block: a causal depthwise convolution, then a selective scan over time."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Tape, Tensor3D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Seq(Dim, varying=True): ...


class Width(Dim): ...


class Inner(Dim): ...


class State(Dim): ...


class Rank(Dim): ...


class Kernel(Dim): ...


@dataclass
class Config:
    width: Width = Width(6)
    inner: Inner = Inner(10)
    state: State = State(4)
    rank: Rank = Rank(2)
    kernel: Kernel = Kernel(3)


class Mamba(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.cfg = cfg
        self.in_proj = nn.Linear(cfg.width, 2 * cfg.inner)
        self.conv = nn.Conv1d(cfg.inner, cfg.inner, cfg.kernel, padding=cfg.kernel - 1, groups=cfg.inner)
        self.x_proj = nn.Linear(cfg.inner, cfg.rank + 2 * cfg.state, bias=False)
        self.dt_proj = nn.Linear(cfg.rank, cfg.inner)
        self.decay = nn.Parameter(-st.rand(rng, cfg.inner, cfg.state))
        self.through = nn.Parameter(st.ones(cfg.inner))
        self.out_proj = nn.Linear(cfg.inner, cfg.width)

    def scan(self, u: Tensor3D[Batch, Seq, Inner, T]) -> Tensor3D[Batch, Seq, Inner, T]:
        batch, seq, inner = u.shape
        delta, write, read = self.x_proj(u).split([self.cfg.rank, self.cfg.state, self.cfg.state], axis=-1)
        delta = self.dt_proj(delta).softplus()
        keep = st.einsum("bld,dn->bldn", delta, self.decay).exp()
        inputs = st.einsum("bld,bln->bldn", delta * u, write)
        state = st.zeros(batch, inner, self.cfg.state)
        outputs = []
        for t in range(seq):
            state = keep[:, t] * state + inputs[:, t]
            outputs.append((state @ read[:, t, :, None]).squeeze(-1))
        return st.stack(outputs, axis=1) + u * self.through

    def forward(self, x: Tensor3D[Batch, Seq, Width, T]) -> Tensor3D[Batch, Seq, Width, T]:
        seq = x.shape[1]
        u, gate = self.in_proj(x).chunk(2, axis=-1)
        u = self.conv(u.rearrange("b l d -> b d l"))[:, :, :seq].rearrange("b d l -> b l d")
        return self.out_proj(self.scan(u.silu()) * gate.silu())


def main() -> None:
    cfg = Config()
    x = st.randn(rng, Batch(5), Seq(7), cfg.width)
    print(nn.mse_loss(Mamba(cfg)(x.trace()), x).item())


if __name__ == "__main__":
    main()
