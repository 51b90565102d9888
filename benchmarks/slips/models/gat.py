"""A graph attention network over a list of edges, then a graph convolution over the adjacency matrix."""

from dataclasses import dataclass
from typing import Literal as L
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, Mul, Tape, Tensor2D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Nodes(Dim, varying=True): ...


class Edges(Dim, varying=True): ...


class Features(Dim): ...


class Heads(Dim): ...


class Hidden(Dim): ...


class Classes(Dim): ...


@dataclass
class Config:
    features: Features = Features(6)
    heads: Heads = Heads(3)
    hidden: Hidden = Hidden(4)
    classes: Classes = Classes(5)
    slope: float = 0.2


class GraphAttention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.heads, self.hidden, self.slope = cfg.heads, cfg.hidden, cfg.slope
        self.project = nn.Linear(cfg.features, cfg.heads * cfg.hidden, bias=False)
        self.source_weight = nn.Parameter(st.randn(rng, cfg.heads, cfg.hidden))
        self.target_weight = nn.Parameter(st.randn(rng, cfg.heads, cfg.hidden))

    def forward(
        self, x: Tensor2D[Nodes, Features, T], edges: Index2D[L[2], Edges]
    ) -> Tensor2D[Nodes, Mul[Heads, Hidden], T]:
        nodes = x.shape[0]
        source, target = edges[0], edges[1]
        h = self.project(x).reshape(nodes, self.heads, self.hidden)
        scores = (h * self.source_weight).sum(axis=-1)[source] + (h * self.target_weight).sum(axis=-1)[target]
        weights = scores.leaky_relu(self.slope).exp()
        weights = weights / weights.scatter(target, nodes, axis=0)[target]
        messages = h.gather(source, axis=0) * weights.unsqueeze(-1)
        return messages.scatter(target, nodes, axis=0).flatten(1)


def normalized_adjacency(edges: Index2D[L[2], Edges], nodes: Nodes) -> Tensor2D[Nodes, Nodes]:
    adjacency = st.eye(nodes)
    adjacency[edges[0], edges[1]] = 1.0
    return adjacency / adjacency.sum(axis=1, keepdims=True)


class Network(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.attention = GraphAttention(cfg)
        self.weight = nn.Parameter(st.randn(rng, cfg.heads * cfg.hidden, cfg.classes))
        self.bias = nn.Parameter(st.zeros(cfg.classes))

    def forward(
        self, x: Tensor2D[Nodes, Features, T], edges: Index2D[L[2], Edges]
    ) -> Tensor2D[Nodes, Classes, T]:
        h = self.attention(x, edges).elu()
        return (normalized_adjacency(edges, x.shape[0]) @ (h @ self.weight) + self.bias).log_softmax(1)


def main() -> None:
    cfg = Config()
    x, edges = st.randn(rng, Nodes(7), cfg.features), st.randint(rng, 0, 7, 2, Edges(17))
    print(nn.nll_loss(Network(cfg)(x.trace(), edges), st.randint(rng, 0, cfg.classes, Nodes(7))).item())


if __name__ == "__main__":
    main()
