"""Functions of functions: derivatives, batching and loops. They nest to any depth."""

from shapetape._transforms.batching import vmap
from shapetape._transforms.branches import cond
from shapetape._transforms.custom import Operation
from shapetape._transforms.derivatives import grad, jvp, value_and_grad, vjp
from shapetape._transforms.finite_differences import gradcheck
from shapetape._transforms.jacobians import hessian, jacobian
from shapetape._transforms.loops import scan, while_loop
from shapetape._transforms.mapping import tree_map
from shapetape._transforms.recomputing import checkpoint

__all__ = [
    "Operation",
    "checkpoint",
    "cond",
    "grad",
    "gradcheck",
    "hessian",
    "jacobian",
    "jvp",
    "scan",
    "tree_map",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

PUBLIC = tuple(__all__)
