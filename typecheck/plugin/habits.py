"""Habits from PyTorch and plain Python that change a model or its data behind the types' back.

Each is followed: what fits the result is accepted, and what fitted before is not.
"""

# mypy: allow-untyped-defs, allow-untyped-calls

import argparse
import itertools
import random
from collections import defaultdict, deque, namedtuple
from functools import cached_property
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import distributions, nn, optim
from shapetape.data import DataLoader

N = TypeVar("N", bound=int)
T = TypeVar("T", bound=st.Tape)
rng = np.random.default_rng(0)


def run(model, *sizes):
    return model(st.ones(*sizes))


class Net(nn.Module):
    def __init__(self):
        self.body = nn.Sequential(nn.Linear(4, 6), nn.ReLU())
        self.head = nn.Linear(6, 2)
        self.pools = False

    def widen(self, width):
        self.head = nn.Linear(6, width)

    def forward(self, x):
        y = self.head(self.body(x))
        return y.mean(0) if self.pools else y


def surgery():
    net = Net()
    net.set_submodule("head", nn.Linear(6, 9))
    net.get_submodule("body")[0] = nn.Linear(7, 6)
    run(net, 7) @ st.ones(9)
    run(net, 7) @ st.ones(2)  # rejected: (9,) @ (2,)
    for module in net.modules():
        if hasattr(module, "widen"):
            module.widen(5)
    run(net, 7) @ st.ones(5)
    run(net, 7) @ st.ones(9)  # rejected: (5,) @ (9,)
    trunk = nn.Sequential(*list(net.children())[:-1])
    run(trunk, 7) @ st.ones(6)
    run(trunk, 7) @ st.ones(5)  # rejected: (6,) @ (5,)
    run(optim.AveragedModel(net), 7) @ st.ones(3)  # rejected: (5,) @ (3,)


def hooks():
    net = Net()
    net.register_forward_pre_hook(lambda module, args: args[0].flatten())
    with net.head.register_forward_hook(lambda module, args, output: st.concat(output, output)):
        run(net, 2, 2) @ st.ones(4)
        run(net, 2, 2) @ st.ones(2)  # rejected: (4,) @ (2,)
    run(net, 2, 2) @ st.ones(2)


class Pooling:
    def __init__(self, net):
        self.net = net

    def __enter__(self):
        self.net.pools = True

    def __exit__(self, *error):
        self.net.pools = False


def pooled(net):
    with Pooling(net):
        return run(net, 3, 4)


def managers():
    net = Net()
    pooled(net).sum(axis=1)  # rejected: axis 1 is out of range
    run(net, 3, 4).sum(axis=1)


def aliases():
    left, right = [st.ones(3)], [st.ones(3)]
    (left if random.random() < 2 else right).append(st.ones(3))
    st.concat(left) + st.ones(6)
    caches = [{"keys": st.zeros(0)}, {"keys": st.zeros(0)}]
    caches[random.randrange(1)]["keys"] = st.ones(3)
    caches[0]["keys"] @ st.ones(3)
    widths = [2]
    for width in widths:
        widths += [2 * width] * (width < 8)
    st.ones(sum(widths)) + st.ones(14)


def namespaces():
    args = argparse.Namespace(width=4)
    vars(args).update(width=6)
    st.ones(args.width) + st.ones(6)
    st.ones(args.width) + st.ones(4)  # rejected: 6 vs 4


class Pyramid(nn.Module):
    def __init__(self, widths):
        for level, (a, b) in enumerate(itertools.pairwise(widths)):
            setattr(self, "up%d" % level, nn.Linear(a, b))  # noqa: UP031
        self.depth = len(widths) - 1

    @cached_property
    def levels(self):
        return [getattr(self, "up{}".format(level)) for level in range(self.depth)]  # noqa: UP032

    def forward(self, x):
        found = [x]
        found.extend(level(found[-1]) for level in self.levels)
        return st.concat(found)


def computed_names():
    pyramid = Pyramid([2, 3, 4])
    pyramid.levels.append(nn.Linear(4, 1))
    run(pyramid, 2) @ st.ones(10)
    run(pyramid, 2) @ st.ones(9)  # rejected: (10,) @ (9,)


class Base(nn.Module):
    def __init__(self, width):
        self.encoder, self.head = nn.Linear(width, width), nn.Linear(2 * width, 2)

    def pool(self, x):
        return x

    def forward(self, x):
        return self.head(self.pool(self.encoder(x)))


class MeanAndMax(Base):
    def pool(self, x):
        return st.concat(x.mean(0), x.max(0))


Step = namedtuple("Step", "state action")


def replay():
    memory, totals = deque(maxlen=6), defaultdict(list)
    for _ in range(9):
        memory.append(Step(st.ones(4), st.zeros(2)))
        totals["state"].append(memory[-1].state)
    batch = Step(*zip(*random.sample(memory, 5)))
    st.stack(batch.state) @ st.ones(4)
    st.stack(batch.action) @ st.ones(4)  # rejected: (5, 2) @ (4,)
    st.stack(totals["state"]) @ st.ones(9)  # rejected: (9, 4) @ (9,)


def policy(net):
    return distributions.Normal(run(net, 5, 4), 1.0)


def draws_and_gradients():
    net = Net()
    policy(net).rsample(rng) @ st.ones(4)  # rejected: (5, 2) @ (4,)
    gradient(net, st.ones(5, 4).trace()) @ st.ones(2)  # rejected: (5, 4) @ (2,)


def gradient(net, x):
    return net(x).sum().backward()[x]


class Samples:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return {"x": st.ones(3), "name": index}


def batches():
    for batch in DataLoader(Samples(), 2):
        batch["x"] @ st.ones(4)  # rejected: (Batch, 3) @ (4,)
    text, width = st.arange(20), 5
    windows = st.stack([text[i + 1 : i + width + 1] for i in st.arange(3)])
    windows + st.ones(3, 6)  # rejected: 5 vs 6


def guesses():
    """mypy takes these for collections of `object`."""
    settings = {"width": 4, "activation": nn.ReLU(), "mode": "nearest"}
    options = {"kernel_size": 3, "bias": False}
    x = settings["activation"](st.ones(1, settings["width"], 5, 5))
    return nn.Conv2d(4, 2, **options)(x)


def settings_of_plain_types(mode: str, model: nn.Module, targets: list[dict[str, st.Tensor]]) -> int:
    nn.Upsample(scale_factor=2, mode=mode)
    nn.Linear(np.prod([2, 3]), 2)
    list(range(targets[0]["count"].item()))
    return sum(p.numel() for p in model.parameters() if p.requires_grad)


def halves(x: st.Tensor) -> tuple[st.Tensor, st.Tensor]:
    return x.chunk(2)


def forgotten_trace(net, x):
    net(x).sum().backward()  # rejected: backward: the tensor has no tape


def beside(latents: st.Tensor1D[N, T], x: st.Tensor1D[N, T]) -> None: ...


def grow():
    global state
    state = st.ones(7)


class Time(st.Dim): ...


st.arange(6).reshape(Time(6))
targets = [{"count": st.tensor(2)}]
settings_of_plain_types("nearest", Net(), targets)
run(MeanAndMax(3), 5, 3)
surgery()
hooks()
managers()
aliases()
namespaces()
computed_names()
replay()
draws_and_gradients()
batches()
guesses()
forgotten_trace(Net(), st.ones(4))
beside(st.ones(2), st.ones(2).trace())  # rejected statically: pass latents.put_tape(x.tape)

# The types of these are out of date, and the values overrule them.
state, hooked, chain = st.ones(4), nn.Linear(4, 6), nn.Sequential(nn.Linear(4, 6), nn.ReLU())
grow()
state @ st.ones(7)
hooked.register_forward_hook(lambda module, args, output: output[:2])
hooked(st.ones(4)) @ st.ones(2)
hooked(st.ones(4)) @ st.ones(3)  # rejected: inner dimensions differ
chain[0].weight = nn.Parameter(chain[0].weight.detach()[:, :1])
chain(st.ones(1))


def record(module, args, output):
    seen["output"] = output


seen, watched = {"output": st.zeros(1)}, nn.Linear(4, 6)
watched.register_forward_hook(record)
watched(st.ones(4))
seen["output"] @ st.ones(6)
