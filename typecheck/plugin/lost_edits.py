"""PyTorch's ways to edit in place. Those that reach only a temporary tensor here are refused."""

import shapetape as st
from shapetape import Tensor, nn


def of_temporaries(model: nn.Linear[int, int], grads: st.Gradients, caches: list[Tensor]) -> None:
    x = st.zeros(2, 3)
    x[0][1] = 1  # rejected statically: setitem: this edits a temporary tensor
    x[0][1] += 1  # rejected statically: with one pair of brackets
    model.weight[0].fill_(0)  # rejected statically: fill_: this edits a temporary tensor
    x[x > 0].mul_(2).add_(1)  # rejected statically: mul_: this edits
    x.reshape(-1)[0] = 1  # rejected statically: edit the tensor itself, and not its reshape()
    model.weight.detach().clamp_(-1, 1)  # rejected statically: not its detach()
    grads[model.bias].clamp_(-1, 1)  # rejected statically: grads[w] = ...
    model.state_dict()["bias"].fill_(0)  # rejected statically: is a snapshot

    x[0, 1] = 1
    x[0] += 1
    x.mul_(2).add_(1)
    x[1] = x[0].add_(1)
    model.weight[0] = 0
    caches[0][1] = 1
    caches[0].fill_(0)
    grads[model.bias] *= 2


def of_names(model: nn.Linear[int, int], x: Tensor) -> list[Tensor]:
    first = x[0]
    first.fill_(0)  # rejected statically: with one pair of brackets
    for row in x:
        row[0] = 1  # rejected statically: with one pair of brackets
    for value in model.state_dict().values():
        value.mul_(0.9)  # rejected statically: is a snapshot
    for p in model.parameters():
        p *= 0.5  # rejected statically: p *= makes a new tensor that nothing reads; write p.mul_(...)
    for _, p in model.named_parameters():
        if p.ndim > 1:
            p -= 0.1 * p  # rejected statically: write p.sub_(...)
    weight = model.weight
    weight /= 2  # rejected statically: write weight.div_(...)

    kept = []
    for p in model.parameters():
        p.mul_(0.5)
        p += 1
        kept.append(p)
    for row in x:
        for _ in range(2):
            kept.append(row)
            row *= 2
    last = x[-1]
    last.add_(1)
    x[-1] = last
    total, copy = x[0], x.clone()
    for row in x:
        total += row
    copy[0] = 1
    return [*kept, total]


def unannotated(model, lr):  # type: ignore[no-untyped-def]
    for p in model.parameters():
        p *= 1 - lr  # rejected statically: write p.mul_(...)


layer = nn.Linear(3, 2)
of_temporaries(layer, layer(st.ones(3).trace()).sum().backward(), [st.ones(2)])
