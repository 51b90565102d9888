"""Carrying values to and from PyTorch, for the tests that compare with it."""

import numpy as np
import torch

import shapetape as st


def nested(convert, value):
    if isinstance(value, dict):
        return {key: nested(convert, item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return type(value)(nested(convert, item) for item in value)
    return convert(value) if isinstance(value, np.ndarray) else value


def ours(value):
    """`value` with a tensor of the same dtype for each array."""
    return nested(lambda array: st.tensor(array, array.dtype), value)


def theirs(value):
    """`value` with a PyTorch tensor for each array; the real ones take gradients."""
    return nested(lambda array: torch.tensor(array, requires_grad=array.dtype.kind == "f"), value)


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def assert_close(tensor, reference, tolerance=1e-9):
    assert tensor.shape == tuple(reference.shape)
    np.testing.assert_allclose(tensor.numpy(), reference.detach().numpy(), rtol=tolerance, atol=tolerance)
