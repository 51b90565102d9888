"""Lists, dicts and attributes whose values change. None is held to its first value, or remembers it."""

from collections import OrderedDict, defaultdict, deque
from typing import Any, Generic, TypeVar, assert_type
from typing import Literal as L

import shapetape as st
from shapetape import Tape, Tensor, Tensor1D, Tensor2D, Tensor4D, nn

C = TypeVar("C", bound=int)
D = TypeVar("D", bound=int)
T = TypeVar("T", bound=Tape)


def count(layers: list[nn.Module]) -> int:
    return len(layers)


def lists_of_layers() -> list[nn.Module]:
    layers = []
    for _ in range(2):
        layers.append(nn.Linear(4, 4))
        layers.append(nn.Tanh())
    layers.insert(0, nn.Flatten())
    layers += [nn.Linear(4, 2), nn.ReLU()]
    layers.extend(nn.Linear(2, 2) for _ in range(2))
    layers[-1] = nn.Linear(2, 7)
    nn.Sequential(*layers)(st.ones(3, 2, 2)) + st.ones(7)
    layers[1].weight.fill_(0)
    count(layers)

    branches = [nn.Conv1d(2, 6, 3)]
    branches.append(nn.Conv1d(2, 6, 5))
    assert_type(branches[1](st.ones(1, 2, 9)), st.Tensor3D[L[1], L[6], Any])
    mixed = [nn.Linear(2, 3), nn.ReLU()]
    mixed[0].weight.fill_(0)
    return layers


lists_of_layers()


def dicts_of_layers() -> None:
    heads = {"class": nn.Linear(4, 3)}
    heads["box"] = nn.Linear(4, 5)
    heads.update({"depth": nn.Linear(4, 1)})
    heads.update(mask=nn.Linear(4, 2))
    assert_type(heads["box"](st.ones(4)), Tensor1D[Any])
    named = OrderedDict()
    named["first"] = nn.Linear(4, 4)
    named["second"] = nn.ReLU()
    named.setdefault("third", nn.LayerNorm(4))


dicts_of_layers()


def collections_of_tensors() -> None:
    x, skips = st.ones(1, 2, 8, 8), []
    for _ in range(2):
        skips.append(x)
        x = nn.max_pool2d(x, 2)
    skips.pop() + st.ones(4, 4)
    assert_type(skips[0], Tensor4D[L[1], L[2], Any, Any])

    outputs = {"logits": st.ones(2, 3)}
    outputs["loss"] = st.ones(2).trace().sum()
    outputs["count"] = 2
    outputs["loss"].backward()
    recent = deque([st.ones(2)], maxlen=2)
    recent.append(st.ones(3))
    by_name = defaultdict(list)
    by_name["a"].append(st.ones(2))
    by_name["b"].append(st.ones(3))
    by_name["b"][0] + st.ones(3)
    pairs = [(st.ones(2), 0)]
    pairs.append((st.ones(5), 1))
    pairs[1][0] + st.ones(5)


collections_of_tensors()


class Block(nn.Module, Generic[C, D]):
    def __init__(self, inputs: C, outputs: D) -> None:
        self.body = nn.Linear(inputs, outputs)
        self.chosen = nn.Linear(inputs, outputs) if inputs != outputs else nn.Identity()
        self.replaced = nn.Identity()
        if inputs != outputs:
            self.replaced = nn.Linear(inputs, outputs) >> nn.LayerNorm(outputs)
        if inputs == outputs:
            self.branched = nn.Identity()
        else:
            self.branched = nn.Linear(inputs, outputs)
        self.stages = []
        self.stages.append(nn.Linear(inputs, 7))
        self.stages.append(nn.Linear(7, outputs))

    def skip(self, x: Tensor1D[C, T]) -> Tensor1D[D, T]:
        return self.chosen(x)

    def forward(self, x: Tensor1D[C, T]) -> Tensor1D[D, T]:
        staged = self.stages[1](self.stages[0](x))
        return self.body(x) + self.chosen(x) + self.replaced(x) + self.branched(x) + staged + self.skip(x)


Block(3, 3)(Block(2, 3)(st.ones(2)))


class Remembering(nn.Module):
    def __init__(self, learned: bool) -> None:
        self.register_buffer("mask", st.ones(3, 3).tril())
        if not learned:
            self.register_buffer("scale", tensor=st.ones(3), persistent=False)
        self.register_buffer("last", None)
        self.keys = None
        self.values = st.zeros(0)
        self.average = 0.0
        self.seen = st.zeros(1, 3)

    def total(self) -> Tensor1D[L[3]]:
        return self.values.sum(axis=0) + self.keys.sum(axis=0)

    def forward(self, x: Tensor2D[L[3], L[3]]) -> Tensor2D[L[3], L[3]]:
        assert_type(self.mask, Tensor2D[L[3], L[3]])
        self.keys = x if self.keys is None else st.concat([self.keys, x])
        self.values, self.last = x, x[-1]
        self.average = 0.9 * self.average + x
        self.average += x
        self.seen = st.concat([self.seen, x])
        return x * self.mask * self.scale + self.seen[-3:] + self.average


remembering = Remembering(False)
remembering(remembering(st.ones(3, 3)))
remembering.total()


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.body = nn.Linear(4, 3) >> nn.ReLU()
        self.head = nn.Linear(3, 2)

    def forward(self, x: Tensor1D[L[4], T]) -> Tensor1D[L[2], T]:
        return self.head(self.body(x))


class Adapter(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        self.inner, self.rank = inner, 2

    def forward(self, x: Tensor) -> Any:
        return self.inner(x)


class Encoder(Classifier):
    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Identity()


def fine_tune() -> None:
    chain = nn.Linear(4, 3) >> nn.ReLU() >> nn.Linear(3, 2)
    chain[2] = nn.Linear(3, 9)
    chain(st.ones(4)) + st.ones(9)

    Encoder()(st.ones(4)) + st.ones(3)
    model = Classifier()
    model.head = nn.Linear(3, 9)
    model.head(st.ones(3)) + model(st.ones(4)) + st.ones(9)
    model.body[0] = nn.Linear(5, 3)
    model.body(st.ones(5))
    model(st.ones(5))
    for each in [model]:
        each.head = Adapter(each.head)
    assert model.head.rank == 2


fine_tune()


def totals(x: Tensor2D[L[3], L[2], T]) -> Tensor1D[L[2], T]:
    total = 0
    for row in x:
        total = total + row
    assert_type(total, Tensor1D[L[2], T])
    loss = 0.0
    for step in range(3):
        loss += x[step].sum()
        if step:
            loss = loss + 0.1 * x[step].mean() - 1
    (nn.ReLU() >> nn.Linear(2, 1))(total / 3) + loss.detach()
    return total


totals(st.ones(3, 2).trace())


def unannotated(model, x):  # type: ignore[no-untyped-def]
    loss = 0
    for row in x:
        loss += model(row.trace()).sum()
    (nn.ReLU() >> nn.Tanh())(loss / 2)
    nn.Tanh()(loss)
    penalty = sum(p.square().sum() for p in model.parameters())
    penalty.item()
    return loss.backward()


def accumulated(model: nn.Linear[L[2], L[1]], parts: list[Tensor]) -> st.Gradients:
    first = sum(model(part.trace()).sum().backward() for part in parts) / len(parts)
    second = 0
    for part in parts:
        second += model(part.trace()).sum().backward()
    sum(part.exp() for part in parts).detach()
    return first + second / 2


unannotated(nn.Linear(2, 1), st.ones(3, 2))  # type: ignore[no-untyped-call]
accumulated(nn.Linear(2, 1), [st.ones(2)])


class Configured(nn.Module):
    def __init__(self, normalize: bool) -> None:
        self.normalize = normalize
        self.norm = nn.LayerNorm(3) if normalize else None
        self.gain = nn.Parameter(st.ones(3)) if normalize else None
        self.parts = {"first": nn.Linear(3, 3), "rest": [nn.ReLU()]}
        self.wide = nn.Linear(3, 3) if normalize else nn.Linear(6, 3)
        for name in ("low", "high"):
            self.register_buffer(name, st.ones(3))

    def forward(self, x: Tensor1D[L[3]]) -> Tensor1D[L[3]]:
        if self.normalize:
            x = self.norm(x) * self.gain + self.wide(self.gain.exp())
        else:
            x = self.wide(st.concat([x, x]))
        for layer in self.parts["rest"]:
            x = layer(self.parts["first"](x))
        return x.clamp(self.low, self.high)


class Meter:
    def __init__(self) -> None:
        self.total, self.last = 0, None

    def add(self, x: Tensor1D[L[3]]) -> None:
        self.total += x
        self.last = x


def norm_of(tensors: list[Tensor], layers: dict[str, nn.Module]) -> float:
    return sum(float(tensor.norm()) for tensor in tensors) + len(layers)


def surgery() -> None:
    Meter().add(Configured(True)(st.ones(3)))
    layer, alike = nn.Linear(3, 4), [st.ones(2), st.ones(2)]
    by_name = {"layer": layer}
    norm_of(alike, by_name)
    layer.weight, layer.bias = nn.Parameter(st.ones(7, 3)), None
    layer.is_pruned = True
    assert layer.is_pruned and (layer(st.ones(3)) + st.ones(7)).ndim
    layer.wieght = nn.Parameter(st.ones(7, 3))  # rejected statically: has no attribute "wieght"
    table, head = nn.Embedding(5, 3), nn.Linear(5, 3)
    head.weight = table.weight  # rejected statically: weight must be (3, 5), not (5, 3)


surgery()
