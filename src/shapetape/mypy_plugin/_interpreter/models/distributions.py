"""Distributions. An instance keeps the shape of its broadcast parameters, which the rows take as `self`."""

from functools import partial

from shapetape._shapes import distributions as rules
from shapetape._shapes import table
from shapetape._shapes.table.distributions import OWN_AXES
from shapetape._shapes.table.rows import Row
from shapetape.mypy_plugin._interpreter.machine import Machine
from shapetape.mypy_plugin._interpreter.models import model
from shapetape.mypy_plugin._interpreter.models.rows import SELF, apply_row, bind
from shapetape.mypy_plugin._interpreter.values import Arguments, External, Native, Object, Tensor, Value

_PACKAGE = "shapetape.distributions."
_PARAMETERS = ("parameters",)
_TENSOR = frozenset(["tensor"])
_METHODS = ("sample", "rsample", "log_prob", "entropy")


def _construct(family: str, m: Machine, arguments: Arguments) -> Value:
    signature, row = m.library.function(_PACKAGE + family), table.load()[f"distributions.{family}"]
    bound = bind(m, signature, arguments) if signature else None
    parameters = None if bound is None else apply_row(m, row, row.rule, bound, _TENSOR)
    if not isinstance(parameters, Tensor):
        return m.unknown()
    made = Object(m.next_serial(), [External(_PACKAGE + family)], m.frame.node)
    made.slots[_PARAMETERS] = parameters
    made.slots.update({name: Native(partial(_method, m, family, parameters, name)) for name in _METHODS})
    if family in ("Categorical", "Bernoulli"):
        made.slots.update(logits=parameters, probs=parameters)
    if not OWN_AXES[family]:
        made.slots.update(mean=parameters, stddev=parameters, variance=parameters)
    return made


def _method(m: Machine, family: str, parameters: Tensor, name: str, arguments: Arguments) -> Value:
    signature, row = m.library.method(_PACKAGE + family, name), table.load()[f"distributions.{family}.{name}"]
    bound = bind(m, signature, arguments) if signature else None
    return m.unknown() if bound is None else apply_row(m, row, row.rule, {SELF: parameters, **bound}, _TENSOR)


@model(f"{_PACKAGE}kl_divergence")
def _divergence(m: Machine, p: Value, q: Value) -> Value:
    if not all(isinstance(side, Object) and _PARAMETERS in side.slots for side in (p, q)):
        return m.unknown()
    first, second = (side.order[0].name.removeprefix(_PACKAGE) for side in (p, q))
    row = Row("kl_divergence", lambda p, q: rules.divergence(first, second, p, q, OWN_AXES[first]), "real")
    bound = {SELF._replace(name=name): side.slots[_PARAMETERS] for name, side in (("p", p), ("q", q))}
    return apply_row(m, row, row.rule, bound, _TENSOR)


for _family in OWN_AXES:
    model(_PACKAGE + _family, whole=True)(partial(_construct, _family))
