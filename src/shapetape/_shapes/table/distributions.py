"""Rows for distributions. A constructor's rule gives the shape of the parameters, which is then `self`."""

from typing import Any

from shapetape._shapes import distributions as rules
from shapetape._shapes.sizes import Shape
from shapetape._shapes.table.rows import Rule, function, of_kind

# For each family, how many last axes of the parameters belong to one distribution.
OWN_AXES: dict[str, int] = {}


def _family(name: str, constructor: Rule, own: int = 0, event: int = 0, continuous: bool = True) -> None:
    def sample(op: str, self: Shape, sample_shape: Any = ()) -> Shape:
        if op == "rsample":
            rules.require_continuous(name, continuous)
        return rules.sample(op, self, sample_shape, own - event)

    def log_prob(op: str, self: Shape, value: Shape) -> Shape:
        value = of_kind(op, value, "integer", "the classes") if own > event else value
        return rules.log_prob(self, value, own, event)

    OWN_AXES[name], prefix = own, f"distributions.{name}"
    function(prefix, constructor, kind="real")
    function(f"{prefix}.sample", sample, kind="integer" if own > event else "real", tape="none")
    function(f"{prefix}.rsample", sample, kind="real")
    function(f"{prefix}.log_prob", log_prob, kind="real")
    function(f"{prefix}.entropy", lambda self: rules.batch(self, own), kind="real")


def _either(own: int) -> Rule:
    return lambda op, probs=None, logits=None: rules.parameters(
        op, own, rules.one_given(op, probs=probs, logits=logits)
    )


def _multivariate(
    op: str, loc: Shape, covariance_matrix: Any = None, precision_matrix: Any = None, scale_tril: Any = None
) -> Shape:
    matrix = rules.one_given(
        op, covariance_matrix=covariance_matrix, precision_matrix=precision_matrix, scale_tril=scale_tril
    )
    return rules.multivariate(loc, matrix)


_family("Normal", lambda op, loc, scale: rules.parameters(op, 0, loc, scale))
_family("Uniform", lambda op, low, high: rules.parameters(op, 0, low, high))
_family("Gamma", lambda op, concentration, rate: rules.parameters(op, 0, concentration, rate))
_family(
    "Beta", lambda op, concentration1, concentration0: rules.parameters(op, 0, concentration1, concentration0)
)
_family("Bernoulli", _either(0), continuous=False)
_family("Categorical", _either(1), own=1, continuous=False)
_family("Dirichlet", lambda op, concentration: rules.parameters(op, 1, concentration), own=1, event=1)
_family("MultivariateNormal", _multivariate, own=1, event=1)
