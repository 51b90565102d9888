import copy
import importlib
import pickle
import types

import numpy as np
import pytest

import shapetape as st
from shapetape import nn, optim


class Row(st.Dim): ...


def through_pickle(x):
    return pickle.loads(pickle.dumps(x))


COPIES = pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, through_pickle])


@COPIES
def test_a_copy_has_a_new_id_and_keeps_names_and_notes(duplicate):
    x = st.randn(np.random.default_rng(0), Row(2), 3, dtype="float64").tag("a").describe("b")
    y = duplicate(x)
    assert y.id != x.id and type(y) is st.Tensor2D and y.dtype == x.dtype
    assert type(y.shape[0]) is Row and y._notes == x._notes
    before = x.tolist()
    assert y.tolist() == before
    y.copy_(0.0)
    assert x.tolist() == before


@COPIES
@pytest.mark.parametrize("trainable", [True, False])
def test_a_parameter_stays_one(duplicate, trainable):
    w = nn.Parameter(st.ones(2), requires_grad=trainable)
    w.no_decay = True
    twin = duplicate(w)
    assert isinstance(twin, nn.Parameter) and twin.requires_grad is trainable and twin.no_decay
    twin.requires_grad = True
    assert w.requires_grad is trainable
    assert (st.ones(2).trace() * (twin * 2)).sum().backward()[twin].tolist() == [2, 2]


@COPIES
def test_a_taped_tensor_is_refused(duplicate):
    with pytest.raises(st.TapeError, match="detach"):
        duplicate(st.ones(2).trace())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copying_does_not_hide_a_lost_gradient(duplicate):
    with pytest.raises(st.TapeError, match="off the tape"):
        st.ones(2).trace() * duplicate(nn.Parameter(st.ones(2)) * 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, through_pickle])
def test_a_copied_model_stays_tied_and_trains_apart(duplicate):
    model = nn.Linear(2, 2) >> nn.Linear(2, 2)
    model[1].weight = model[0].weight
    before = model[0].weight.tolist()
    twin, optimizer = duplicate((model, optim.Adam(model)))
    optimizer.step(twin(st.ones(1, 2).trace()).sum().backward())
    assert twin[0].weight is twin[1].weight
    assert model[0].weight.tolist() == before != twin[0].weight.tolist()


def test_an_out_of_band_buffer_reaches_neither_tensor():
    x, buffers = st.tensor([1.0, 2.0]), []
    stream = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert memoryview(buffers[0]).readonly
    own = bytearray(buffers[0])
    y = pickle.loads(stream, buffers=[own])
    own[:] = bytes(8)
    assert y.tolist() == [1, 2]


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "uint8", "bool"])
def test_dlpack_both_ways(library, dtype):
    module = importlib.import_module(library)
    array = np.arange(6).reshape(2, 3).astype(dtype)
    theirs = module.from_dlpack(st.from_dlpack(array).transpose())
    back = st.from_dlpack(theirs)
    assert back.dtype == dtype and back.tolist() == theirs.tolist() == array.T.tolist()


def test_dlpack_copies_unless_told_otherwise():
    array = np.zeros(3)
    own, shared = st.from_dlpack(array), st.from_dlpack(array, copy=False)
    assert not np.shares_memory(own.data, array) and np.shares_memory(shared.data, array)
    assert not np.shares_memory(np.from_dlpack(own), own.data)
    lent = np.from_dlpack(own, copy=False)
    assert np.shares_memory(lent, own.data) and not lent.flags.writeable
    shared.copy_(1.0)
    own.copy_(1.0)
    assert array.tolist() == lent.tolist() == [0, 0, 0]


def test_what_dlpack_refuses():
    with pytest.raises(st.TapeError, match="detach"):
        np.from_dlpack(st.ones(2).trace())
    with pytest.raises(BufferError, match="int16"):
        st.from_dlpack(np.zeros(2, np.int16), copy=False)
    with pytest.raises(TypeError, match=r"st\.tensor"):
        st.from_dlpack([1.0])


def test_pytorch_cannot_edit_a_tensor_or_be_crashed_by_a_reversed_one():
    import torch

    x = st.tensor([1.0, 2.0])
    assert torch.from_dlpack(x[::-1]).mul_(2).tolist() == [4, 2]
    assert x.tolist() == [1, 2]
    with pytest.raises(BufferError, match="reversed"):
        x[::-1].__dlpack__(copy=False)


def test_an_object_that_speaks_only_dlpack():
    array = np.arange(2.0)
    lender = types.SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__)
    assert st.from_dlpack(lender).tolist() == st.tensor(lender).tolist() == [0, 1]


def test_a_tensor_type_can_be_pickled():
    assert through_pickle(st.Index1D[Row]) is st.Index1D[Row]


def test_ids_can_be_copied_but_cannot_leave_their_process():
    x = st.ones(2)
    pair = x.trace().sum().backward(), x.phantom()
    grads, phantom = copy.deepcopy(pair)
    assert grads[phantom].tolist() == [1, 1]
    for keyed in pair:
        with pytest.raises(st.TapeError, match="one process"):
            pickle.dumps(keyed)
