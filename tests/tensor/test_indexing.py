"""Random indices against PyTorch's, and edits through brackets."""

import numpy as np
import pytest

import shapetape as st
from shapetape import nn


class Batch(st.Dim): ...


class Seq(st.Dim): ...


def random_index(rng, shape):
    """Slices step forwards, and index lists do not repeat, so that PyTorch has one answer."""
    items, axis, count = [], 0, int(rng.integers(1, 3))
    while axis < len(shape) and rng.random() < 0.9:
        size, kind = shape[axis], rng.choice(["int", "slice", "none", "list", "mask", "dots"])
        if kind == "none":
            items.append(None)
            continue
        taken = 1
        if kind == "int":
            items.append(int(rng.integers(-size, size)))
        elif kind == "list":
            items.append(rng.permutation(size)[:count] - size * rng.integers(2))
        elif kind == "mask":
            part = shape[axis : axis + rng.integers(1, 3)]
            items.append(rng.permutation(np.prod(part)).reshape(part) < count)
            taken = len(part)
        elif kind == "dots" and not any(item is ... for item in items):
            items += [..., slice(None)][: 1 + (axis < len(shape) - 1)]
            items += [int(rng.integers(shape[-1]))]
            break
        else:
            start, stop = (None if rng.random() < 0.4 else int(rng.integers(-6, 6)) for _ in range(2))
            items.append(slice(start, stop, int(rng.integers(1, 3))))
        axis += taken
    return tuple(items)


def test_random_indices_read_write_and_differentiate_as_in_pytorch():
    import torch

    rng = np.random.default_rng(0)
    for _ in range(400):
        array = rng.standard_normal(rng.integers(2, 5, rng.integers(1, 5))).astype("float32")
        index = random_index(rng, array.shape)
        theirs = tuple(torch.tensor(x) if isinstance(x, np.ndarray) else x for x in index)
        x, reference = st.tensor(array), torch.tensor(array, requires_grad=True)
        np.testing.assert_array_equal(x[index].numpy(), reference[theirs].detach().numpy(), strict=True)

        reference[theirs].square().sum().backward()
        np.testing.assert_allclose(
            x.trace()[index].square().sum().backward()[x].numpy(), reference.grad.numpy()
        )

        shape = x[index].shape
        value = np.asarray(rng.standard_normal(shape[rng.integers(len(shape) + 1) :]), "float32")
        changed = torch.tensor(array)
        changed[theirs] = torch.tensor(value)
        assert x.with_change(index, value).tolist() == changed.tolist(), index
        owner = st.tensor(array)
        owner[index] = value
        assert owner.tolist() == changed.tolist(), index


def test_names_stay_on_whole_axes_and_come_from_indices():
    x = st.zeros(Batch(2), Seq(5), 3)
    assert list(map(type, x[:, ::-1, 1:].shape)) == [Batch, Seq, int]
    assert list(map(type, x[:, 1:, 0].shape)) == [Batch, int]
    assert list(map(type, st.zeros(9, 3)[st.zeros(Batch(2), dtype="int64")].shape)) == [Batch, int]
    assert list(map(type, st.zeros(9, 3)[st.zeros(Seq(2), dtype="int64")].shape)) == [Seq, int]
    with pytest.raises(st.ShapeError, match="Seq"):
        x[st.ones(Seq(2), dtype="bool")]


def test_an_integer_tensor_is_an_index_and_a_bound():
    x = st.arange(10, 15)
    assert [x[: st.tensor(n)].tolist() for n in (1, 2)] == [[10], [10, 11]]
    assert "abc"[st.tensor(1)] == "b"
    with pytest.raises(TypeError, match="only one integer"):
        range(st.tensor(1.0))


def test_the_gradient_through_every_row_takes_no_quadratic_work():
    x = st.arange(500.0)
    loss = st.stack([row * i for i, row in enumerate(x.trace())]).sum()
    with st.on(st.OperationLog()) as log:
        assert loss.backward()[x].tolist() == x.tolist()
    assert sum(event.result.size for event in log.events) < 500 * 60


def test_filling_row_by_row_copies_nothing():
    x = st.zeros(3, 2)
    address = x.data.ctypes.data
    for i in range(3):
        x[i] = i
    x[[0, 2], 1] = st.tensor([7.0, 8.0])
    assert x.tolist() == [[0, 7], [1, 1], [2, 8]]
    assert x.data.ctypes.data == address


@pytest.mark.parametrize(
    "look", [lambda x: x.data, lambda x: x[:], lambda x: x.trace(), lambda x: x.reshape(3)]
)
def test_an_edit_reaches_nothing_taken_earlier(look):
    x = st.zeros(3)
    earlier, id = look(x), x.id
    x[1] = 5
    assert (earlier.tolist(), x.tolist(), x.id) == ([0, 0, 0], [0, 5, 0], id)


@pytest.mark.filterwarnings("ignore:this edit was lost")
def test_an_edit_of_a_slice_leaves_its_source():
    x = st.zeros(2, 2)
    x[0][1] = 5
    stretched = st.zeros(1).broadcast_to(3)
    stretched[0] = 1
    assert (x.tolist(), stretched.tolist()) == ([[0, 0], [0, 0]], [1, 0, 0])


def test_a_part_can_be_written_over_an_overlapping_one():
    x = st.arange(5)
    x[1:] = x[:-1]
    x[::2] += 10
    assert x.tolist() == [10, 0, 11, 2, 13]


def test_a_tensor_can_be_its_own_index_and_value():
    x, chosen = st.tensor([1, 2, 0]), st.tensor([True, False])
    x[x] = x
    chosen[chosen] = False
    assert (x.tolist(), chosen.tolist()) == ([0, 1, 2], [False, False])


@pytest.mark.parametrize("index", [0, [0], st.tensor([True, False])])
def test_an_edit_loses_no_gradient_silently(index):
    x, weight = st.zeros(2), nn.Parameter(st.ones(()))
    with pytest.raises(st.TapeError, match="would lose its gradient"):
        x[index] = st.ones(()).trace()
    with pytest.raises(st.TapeError, match="cannot be edited"):
        x.trace()[index] = 1
    assert x.tolist() == [0, 0]
    x[index] = weight
    with pytest.raises(st.TapeError, match="off the tape"):
        x + st.ones(2).trace()


def test_edits_of_a_compiled_functions_state_are_repeated():
    cache = st.zeros(3, 2)

    @st.compile
    def store(position, row):
        cache[position] = row
        cache[cache > 4] = 0

    for i in range(3):
        store(st.tensor(i), st.tensor([1.0, 2.0]) * (i + 1))
    assert cache.tolist() == [[1, 2], [2, 4], [3, 0]]


def test_reading_by_a_mask_cannot_be_compiled_or_batched():
    with pytest.raises(st.CaptureError, match="mask"):
        st.compile(lambda x: x[x > 0])(st.ones(2))
    with pytest.raises(st.TapeError, match=r"st\.where"):
        st.vmap(lambda x: x[x > 0])(st.ones(2, 2))
