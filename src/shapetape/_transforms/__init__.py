"""Functions of functions: derivatives and batching. They nest to any depth."""

from shapetape._transforms.batching import vmap
from shapetape._transforms.custom import Operation
from shapetape._transforms.derivatives import grad, jvp, value_and_grad, vjp
from shapetape._transforms.finite_differences import gradcheck
from shapetape._transforms.jacobians import hessian, jacobian
from shapetape._transforms.mapping import tree_map

__all__ = [
    "Operation",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jvp",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
]

PUBLIC = tuple(__all__)
