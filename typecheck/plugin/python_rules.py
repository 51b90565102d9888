"""Rules of Python by which a value is not what a first reading suggests: laziness, caches and aliases."""

# mypy: allow-untyped-defs, allow-untyped-calls

import functools
import itertools

import shapetape as st
from shapetape import nn
from shapetape.data import Batch, DataLoader


def has_length(length, expected):
    st.ones(length) @ st.ones(expected)


def used_in_part():
    rows = (st.ones(3) for _ in range(5))
    list(itertools.islice(rows, 1))
    has_length(len(list(rows)), 4)
    pairs = zip([2, 3, 4], [3, 4, 5])
    for _ in pairs:
        break
    nn.Sequential(*[nn.Linear(i, o) for i, o in pairs])(st.ones(3))


def used_once():
    rows = (st.ones(3) for _ in range(5))
    st.stack(list(rows)) + st.ones(4, 3)  # rejected: sizes differ


def stopped_early():
    seen = [0]

    def is_two(number):
        seen.append(number)
        return number == 2

    any(is_two(number) for number in range(5))
    has_length(len(seen), 4)


class Widening:
    def __init__(self):
        self.width = 4

    def stages(self):
        for _ in range(2):
            yield nn.Linear(self.width, self.width * 2)


def rows_of(config):
    for _ in range(2):
        yield st.ones(config["width"])


def changed_between_items():
    net, x = Widening(), st.ones(4)
    for layer in net.stages():
        x = layer(x)
        net.width *= 2
    config = {"width": 2}
    for row in rows_of(config):
        has_length(len(row), config["width"])
        config["width"] += 1


@functools.lru_cache(maxsize=1)
def settings():
    return {"width": 4}


@functools.cache
def table(length):
    return st.ones(length)


def cached():
    settings()["width"] = 6
    has_length(settings()["width"], 6)
    table(3) @ st.ones(4)  # rejected: inner dimensions differ


def last_batch():
    for x in DataLoader(st.ones(10, 3), batch_size=4):
        count, flat = len(x), x.flatten()
    x + st.ones(2, 3)
    flat + st.ones(6)
    has_length(count, 2)
    x @ st.ones(4)  # rejected: inner dimensions differ


def scaled(gradients: st.Gradients, w: st.Tensor1D[int]) -> None:
    (gradients * (1 / (w * w).sum()))[w] + w


class Base:
    def __init__(self):
        self.__width = 2

    def size(self):
        return self.__width

    def __iadd__(self, more):
        self.__width += more
        return self


class Derived(Base):
    def __init__(self):
        super().__init__()
        self.__width = 3


def aliases():
    has_length(Derived().size(), 2)
    first = second = Base()
    first += 3
    has_length(second.size(), 5)
    sizes = same = [2, 3]
    sizes *= 2
    has_length(len(same), 4)
    width = 2
    has_length(len([width := size for size in sizes]), 4)
    has_length(width, 3)


class Time(st.Dim): ...


st.linspace(0, 20, 64).reshape(Batch(1), Time(64))
used_in_part()
used_once()
stopped_early()
changed_between_items()
cached()
last_batch()
weight = st.ones(2)
scaled((weight.trace() * weight).sum().backward(), weight)
aliases()
