"""Optimisers, learning-rate schedules and gradient clipping. All of them work inside a compiled step."""

from shapetape.optim import lr_scheduler
from shapetape.optim._algorithms import SGD, Adam, AdamW, RMSprop
from shapetape.optim._averaging import AveragedModel
from shapetape.optim._clipping import clip_grad_norm_, clip_grad_value_
from shapetape.optim._lbfgs import LBFGS
from shapetape.optim._optimizer import Optimizer
from shapetape.optim._settings import ParamGroup

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "AveragedModel",
    "Optimizer",
    "ParamGroup",
    "RMSprop",
    "clip_grad_norm_",
    "clip_grad_value_",
    "lr_scheduler",
]
