"""Random chains of operations, run for real and written out for mypy.

Each chain is written in each style: on literal sizes, on named and on generic ones, which are symbols in
types, and on plain `int` parameters, which only the interpreter follows.
"""

import functools
import itertools
import random
import re
from dataclasses import dataclass

import shapetape as st

# The plugin takes a size that is divided and multiplied back to divide evenly, so these do.
NAMED_SIZES = {"A": 6, "B": 12, "C": 18, "D": 24}
# Two small sizes that a chain takes as parameters beside its tensor.
SETTINGS = {"H": 2, "K": 3}
STYLES = ("literal", "named", "generic", "plain")
_CHAINS = 40
_STEPS = 8
_MOST_ELEMENTS = 200_000

_HEADER = (
    "from typing import TypeVar\nimport shapetape as st\nfrom shapetape import nn\n"
    + "".join(f"class {name}(st.Dim): ...\n" for name in NAMED_SIZES)
    + "".join(f'{name}_ = TypeVar("{name}_", bound=int)\n' for name in NAMED_SIZES | SETTINGS)
)

# x is the tensor so far and w an earlier one; i and j are axes, n and m small numbers, s and t sizes of x;
# h and k are the settings.
_TEMPLATES = (
    """
{x}.sum(axis={i}); {x}.max({i}, keepdims=True); {x}.mean(axis=({i}, {j})); {x}.softmax({i}); {x}.cumsum({i})
{x}.transpose({i}, {j}); {x}.permute({order}); {x}.flip({i}); {x}.unsqueeze({i}); {x}.squeeze({i})
{x}.flatten({i}, {j}); {x}.flatten(); {x}.reshape({s}, -1); {x}.reshape(-1, {n}); {x}.reshape({s}, {t}, -1)
{x}.reshape({n}, {m}); {x}.broadcast_to({n}, *{x}.shape); {x}.tile({n}, {m}); {x}.repeat({n}, axis={i})
{x}.pad(({n}, {m})); {x}.pad((0, 1, {n}, -1)); {x}.chunk({n}, axis={i})[0]; {x}.split({n}, axis={i})[0]
{x}[{n}]; {x}[{n}:]; {x}[:, ::{n}]; {x}[..., None]; {x}[..., :-{n}]; {x}[None, {n}:{m}]; {x}[:, [0, 0, 0]]
{x}[: {s} // 2]; {x}.gather(st.zeros({n}, {m}, dtype="int64"), axis={i}); {x}.topk({n}, axis={i})[0]
{x} + {w}; {x} * {x}.sum({i}, keepdims=True); {x} - {x}.sum({i}); {x} @ {w}; {x} @ {x}.transpose()
{x} @ st.zeros({s}, {n}); st.concat({x}, {w}, axis={i}); st.concat([{x}, {x}], axis={i})
st.stack({x}, {x}, axis={i}); st.where({x} > 0, {w}, 1.0); st.einsum("...i,...j->...ij", {x}, {x})
{x}.rearrange("a ... -> ... a"); {x}.rearrange("(a b) ... -> b ... a", b={n}); {x}.tril(); {x}.diagonal()
nn.Linear({s}, {n})({x}); nn.Conv2d({s}, 2, {n}, stride={m}, padding=1)({x}); nn.max_pool2d({x}, {n}, {m})
nn.Conv2d({x}.size(-3), 4, {n}, stride={m}, dilation=2)({x}); nn.AvgPool2d({n}, {m}, ceil_mode=True)({x})
nn.ConvTranspose2d({x}.size(-3), 2, {n}, stride={m})({x}); nn.Upsample(scale_factor={n})({x})
nn.attention({x}, {x}, {w}); nn.mse_loss({x}, {w}, reduction="none"); nn.Flatten()({x})
""".replace("\n", "; ")
    .strip("; ")
    .split("; ")
)
_WITH_SETTINGS = (
    """
{x}.reshape({first}, -1, h, {last} // h); {x}.reshape(-1, k, {last} // k); {x}.reshape({first}, -1, {last})
{x}.reshape({first}, -1, 2, {last} // 2); {x}.reshape(-1, h); {x}.reshape({first} // h, h, -1)
{x}[: -(k - 1)]; {x}[..., -(k - 1) :]; {x}[: {first} - k]; {x}[k - {first} :]; {x}[h - 1 : -h]; {x}[: -k // 2]
{x}[: h - k]; {x}[: k - h]; {x}[h : h + 1]; {x}[..., k - h : k]; {x}[: 1 - {first} // 2]; {x}[:h:2]
""".replace("\n", "; ")
    .strip("; ")
    .split("; ")
)


@dataclass(frozen=True)
class Step:
    """One line for mypy, and what happened when it ran."""

    line: int
    code: str
    style: str
    shape: tuple | None
    error: str | None


@dataclass(frozen=True)
class Chains:
    text: str
    steps: list


@functools.cache
def generate():
    lines, steps = _HEADER.splitlines(), []
    for number, style in itertools.product(range(_CHAINS), STYLES):
        rng = random.Random(number)
        names = rng.sample(list(NAMED_SIZES), rng.choice((1, 2, 3, 3, 4, 4, 4)))
        parameters, setup = _opening(rng, style, names)
        scope = {name.lower(): size for name, size in (NAMED_SIZES | SETTINGS).items()}
        exec(f"{_HEADER}{setup}", scope)
        lines += [f"def {style}{number}({parameters}) -> None:", f"    {setup}"]
        count = 0
        for _ in range(_STEPS):
            code = _random_code(rng, count, scope[f"x{count}"].shape)
            if style in ("literal", "named"):
                code = re.sub(r"(?<![\w.])[hk](?![\w=])", lambda found: str(SETTINGS[found[0].upper()]), code)
            try:
                result, error = eval(code, scope), None
            except st.ShapeError as refusal:
                result, error = None, str(refusal)
            if error and style == "plain":  # Had it not raised, it would have shown two sizes to be equal.
                continue
            goes_on = result is not None and result.shape and 0 < result.numel() <= _MOST_ELEMENTS
            target = f"x{count + 1} = " if goes_on else ""
            lines.append(f"    {target}st.reveal_shape({code})")
            steps.append(Step(len(lines), code, style, None if error else result.shape, error))
            if goes_on:
                count += 1
                scope[f"x{count}"] = result
    return Chains("\n".join(lines) + "\n", steps)


def _opening(rng, style, names):
    """A chain's parameters, and the line that makes its first tensor."""
    if style in ("generic", "plain"):
        types = {name.lower(): f"{name}_" if style == "generic" else "int" for name in (*names, *SETTINGS)}
        parameters, sizes = ", ".join(map(": ".join, types.items())), map(str.lower, names)
    else:
        parameters = ""
        sizes = [f"{n}({NAMED_SIZES[n]})" if style == "named" else str(rng.randint(1, 7)) for n in names]
    return parameters, f"x0 = st.zeros({', '.join(sizes)})"


def _random_code(rng, count, shape):
    x, rank = f"x{count}", len(shape)
    # A symbolic bound is taken to lie within its axis, and a symbolic divisor to leave no remainder.
    is_roomy = shape[0] % 6 == shape[-1] % 6 == 0
    templates = _TEMPLATES + _WITH_SETTINGS * 2 * is_roomy
    order = rng.sample(range(rank), rank)
    i, j, a, b = (rng.randrange(-rank, rank) for _ in range(4))
    return rng.choice(templates).format(
        x=x,
        w=f"x{rng.randint(max(count - 2, 0), count)}",
        i=rank if rng.random() < 0.03 else i,
        j=j,
        n=rng.randint(1, 3),
        m=rng.randint(1, 3),
        s=f"{x}.shape[{a}]",
        t=f"{x}.shape[{b}]",
        first=f"{x}.shape[0]",
        last=f"{x}.shape[-1]",
        order=", ".join(map(str, order)),
    )
