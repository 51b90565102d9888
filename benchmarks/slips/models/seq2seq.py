"""A translator: a bidirectional GRU, additive attention, and a decoder that loops over the target."""

from dataclasses import dataclass
from typing import Literal as L
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, Mul, Tape, Tensor2D, Tensor3D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Batch(Dim, varying=True): ...


class Source(Dim, varying=True): ...


class Target(Dim, varying=True): ...


class SourceVocab(Dim): ...


class TargetVocab(Dim): ...


class Embed(Dim): ...


class Hidden(Dim): ...


class Align(Dim): ...


@dataclass
class Config:
    source_vocab: SourceVocab = SourceVocab(13)
    target_vocab: TargetVocab = TargetVocab(11)
    embed: Embed = Embed(6)
    hidden: Hidden = Hidden(8)
    align: Align = Align(9)


class Encoder(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.embedding = nn.Embedding(cfg.source_vocab, cfg.embed)
        self.rnn = nn.GRU(cfg.embed, cfg.hidden, batch_first=True, bidirectional=True)
        self.bridge = nn.Linear(2 * cfg.hidden, cfg.hidden)

    def forward(
        self, source: Index2D[Batch, Source, T]
    ) -> tuple[Tensor3D[Batch, Source, Mul[L[2], Hidden], T], Tensor2D[Batch, Hidden, T]]:
        outputs, last = self.rnn(self.embedding(source))
        return outputs, self.bridge(st.concat([last[0], last[1]], axis=1)).tanh()


class Attention(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.keys = nn.Linear(2 * cfg.hidden, cfg.align)
        self.query = nn.Linear(cfg.hidden, cfg.align)
        self.energy = nn.Linear(cfg.align, 1)

    def forward(
        self, state: Tensor2D[Batch, Hidden, T], memory: Tensor3D[Batch, Source, Mul[L[2], Hidden], T]
    ) -> Tensor2D[Batch, Mul[L[2], Hidden], T]:
        scores = self.energy((self.keys(memory) + self.query(state).unsqueeze(1)).tanh()).squeeze(2)
        return (scores.softmax(1).unsqueeze(1) @ memory).squeeze(1)


class Translator(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.encoder, self.attention = Encoder(cfg), Attention(cfg)
        self.embedding = nn.Embedding(cfg.target_vocab, cfg.embed)
        self.cell = nn.GRUCell(cfg.embed + 2 * cfg.hidden, cfg.hidden)
        self.out = nn.Linear(3 * cfg.hidden, cfg.target_vocab)

    def forward(
        self, source: Index2D[Batch, Source, T], target: Index2D[Batch, Target, T]
    ) -> Tensor3D[Batch, Target, TargetVocab, T]:
        memory, state = self.encoder(source)
        embedded = self.embedding(target)
        outputs = []
        for t in range(target.shape[1]):
            context = self.attention(state, memory)
            state = self.cell(st.concat([embedded[:, t], context], axis=-1), state)
            outputs.append(self.out(st.concat([state, context], axis=-1)))
        return st.stack(outputs, axis=1)


def main() -> None:
    cfg = Config()
    source = st.randint(rng, 0, cfg.source_vocab, Batch(3), Source(5))
    target = st.randint(rng, 0, cfg.target_vocab, Batch(3), Target(4))
    print(nn.cross_entropy(Translator(cfg)(source.trace(), target.trace()), target.roll(-1, axis=1)).item())


if __name__ == "__main__":
    main()
