"""An edit that PyTorch would pass on to another tensor warns if nothing reads it."""

import pickle
import subprocess
import sys
import warnings

import pytest

import shapetape as st
from shapetape import nn, optim


def warnings_of(source, wrap=lambda function: function):
    """The lines of a function's body at which it warns. Its variables are freed when it returns."""
    model, other, x = nn.Linear(2, 2), nn.Linear(2, 2), st.ones(3, 2)
    grads, optimizer = model(x.trace()).sum().backward(), optim.Adam(model)
    names = {"model": model, "other": other, "x": x, "grads": grads, "optimizer": optimizer}
    names |= {"st": st, "nn": nn, "pickle": pickle}
    exec(compile("def body():\n " + source.replace("\n", "\n "), "user.py", "exec"), names)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        wrap(names["body"])()
    assert all(w.filename == "user.py" and "edit was lost" in str(w.message) for w in said)
    return [w.lineno - 1 for w in said]


# The last line of each is the one at fault.
LOST_UNDER_COMPILE_TOO = [
    "for k, v in model.state_dict().items():\n v.copy_(0.5 * v + 0.5 * other.state_dict()[k])",
    "model.weight.detach().clamp_(-1, 1)",
    "row = x[0]\nrow.add_(1)",
    "x[0][1] = 5",
    "for p in model.parameters():\n p -= 0.1 * p",
]
LOST = [
    "state = model.state_dict()\nfor _ in range(3):\n for v in state.values():\n  v.copy_(0.5 * v + 1)",
    "for v in model.state_dict().values():\n v.mul_(0.9)\n v.add_(1)",
    "for v in model.state_dict().values():\n v.mul_(0.9).add_(1)",
    "for v in model.state_dict().values():\n v *= 0.9\n v += 1",
    "for v in model.state_dict().values():\n v[:] = 0",
    "state = model.state_dict()\nstate['weight'][0] = 1\nstate['weight'][1] = 1",
    "state = model.state_dict()\nstate['bias'] += 1",
    "optimizer.state_dict()['param_groups.0.lr'].fill_(0)",
    "with model.weight.detach().mut_data() as array: array[0] = 1",
    "for row in x:\n row.fill_(0)",
    "flat = x.transpose().reshape(-1)[1:]\nflat[0] = 2",
    "left, right = x.chunk(2, 1)\nleft.neg_()",
    "gradient = grads[model.weight]\ngradient.clamp_(-1, 1)",
    "weight = model.weight.cpu()\nweight.mul_(2)",
    "x[x > 0].add_(1)",
    "x[[0, 1]].mul_(2).add_(1)",
    "x[[0, 1]][0] = 5",
]
KEPT = [
    "state = model.state_dict()\nstate['weight'].mul_(2)\nstate['bias'] += 1\nmodel.load_state_dict(state)",
    "average = model.weight.detach()\nfor _ in range(3):\n average.lerp_(model.weight, 0.1)\naverage.sum()",
    "row = x[0]\nrow.add_(1)\nx[0] = row\nrow.add_(1)",
    "row = x[0].add_(1)\nx.add_(row)",
    "row = x[0].add_(1)\nst.compile(lambda y: y + 1)(row)",
    "row = x[0].add_(1)\npickle.dumps(row)\nassert type(row) is st.Tensor1D",
    "x[0] += 1\nx[:, 0] *= 2\nmodel.weight[0] = 0\nmodel.bias.sub_(1)",
    "grads[model.weight] = grads[model.weight].clamp_(-1, 1)\ngrads[model.bias] *= 2",
    "buffer = st.zeros(6).reshape(3, 2)\nbuffer[0] = 1\nbuffer.add_(1)",
    "h = x\nfor _ in range(2):\n h = model(h).detach()\n h[0] = 0",
    "best = model.weight.clone()\nbest.copy_(other.weight)",
    "y = st.zeros(2).fill_(1)\nassert type(y) is st.Tensor1D",
    "(lambda y: y)(st.zeros(2).fill_(1))",
    "held = [st.zeros(2)]\nheld[0].add_(1); held.pop()",
    "total = st.zeros()\nfor row in x:\n total += row.sum()",
    "optimizer.load_state_dict(optimizer.state_dict())",
    "st.compile(lambda y: y.add_(1))(x)",
]


@pytest.mark.parametrize("source", LOST_UNDER_COMPILE_TOO + LOST)
def test_a_lost_edit_warns_once_at_its_line(source):
    assert warnings_of(source) == [source.count("\n") + 1]


@pytest.mark.parametrize("source", LOST_UNDER_COMPILE_TOO)
def test_it_warns_under_compile(source):
    assert warnings_of(source, st.compile) == [source.count("\n") + 1]


@pytest.mark.parametrize("source", KEPT)
def test_other_edits_do_not_warn(source):
    assert warnings_of(source) == []


def test_a_snapshot_that_lasts_until_exit_warns_then():
    program = "import shapetape as st\nx = st.ones(2)\nsnapshot = x.detach()\nsnapshot.add_(1)"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert run.stderr.startswith("<string>:4: UserWarning: this edit was lost")
