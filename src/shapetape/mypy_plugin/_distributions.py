"""Distributions. The type of one holds that of its broadcast parameters, which its rows take as `self`."""

from collections.abc import Sequence

from mypy.maptype import map_instance_to_supertype
from mypy.types import Instance, Type, get_proper_type

from shapetape._shapes import distributions as rules
from shapetape._shapes import table
from shapetape._shapes.table.distributions import OWN_AXES
from shapetape._shapes.table.rows import Row
from shapetape.mypy_plugin._arguments import Actual, Argument
from shapetape.mypy_plugin._operations import apply_row
from shapetape.mypy_plugin._site import Site
from shapetape.mypy_plugin._sizes import anything
from shapetape.mypy_plugin._tensors import TENSOR

PACKAGE = "shapetape.distributions."


def construct(site: Site, arguments: Sequence[Argument], default: Instance) -> Type:
    """The type of a new distribution."""
    row = table.load().get(f"distributions.{default.type.name}")
    return default.copy_modified(args=[apply_row(site, row, arguments, anything())]) if row else default


def call(site: Site, receiver: Instance, method: str, arguments: Sequence[Argument], default: Type) -> Type:
    """The result of a distribution's method."""
    found = _parameters(site, "self", receiver)
    row = found and table.load().get(f"distributions.{found[0]}.{method}")
    return apply_row(site, row, [found[1], *arguments], anything()) if found and row else default


def divergence(site: Site, arguments: Sequence[Argument], default: Type) -> Type:
    """The result of `kl_divergence`, whose rule depends on the families."""
    given = [_parameters(site, argument.name, argument.actuals[0].type) for argument in arguments]
    if len(given) != 2 or given[0] is None or given[1] is None:
        return default
    (first, p), (second, q) = given[0], given[1]
    row = Row("kl_divergence", lambda p, q: rules.divergence(first, second, p, q, OWN_AXES[first]), "real")
    return apply_row(site, row, [p, q], anything())


def _parameters(site: Site, name: str, distribution: Type) -> tuple[str, Argument] | None:
    """The family of a distribution, and its parameters as an argument of this name."""
    instance = get_proper_type(distribution)
    for base in instance.type.mro if isinstance(instance, Instance) else ():
        if base.fullname.startswith(PACKAGE) and base.name in OWN_AXES:
            assert isinstance(instance, Instance)
            (parameters,) = map_instance_to_supertype(instance, base).args
            return base.name, Argument(name, site.instance(TENSOR), [Actual(parameters)])
    return None
