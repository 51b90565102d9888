import io

import numpy as np
import pandas as pd
import pytest

import shapetape as st
from shapetape import nn

TABLE = "length,count,ripe,name\n1.5,2,True,fig\n2.5,3,False,yam\n"


class Row(st.Dim): ...


@pytest.mark.parametrize("options", [{}, {"dtype_backend": "numpy_nullable"}])
def test_tables_and_their_columns(options):
    table = pd.read_csv(io.StringIO(TABLE), **options)
    assert st.tensor(table.drop(columns="name")).tolist() == [[1.5, 2, 1], [2.5, 3, 0]]
    assert [st.tensor(table[name]).dtype.name for name in table.columns[:3]] == ["float32", "int64", "bool"]
    assert st.tensor(table["count"].astype("category")).tolist() == st.tensor(table["count"].array).tolist()
    assert st.tensor(table[["count", "ripe"]].iloc[:0]).shape == (0, 2)
    with pytest.raises(TypeError, match=r"column 'name'.*'fig'"):
        st.tensor(table)


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "category", object])
def test_a_missing_value_is_named(dtype):
    table = pd.DataFrame({"a": [1, 2], "b": pd.Series([1, None], dtype=dtype)})
    with pytest.raises(ValueError, match="column 'b' has a missing value at position 1"):
        st.tensor(table)


def test_numpy_tables():
    table = np.genfromtxt(io.StringIO(TABLE), delimiter=",", names=True, usecols=(0, 1))
    assert st.tensor(table).tolist() == [[1.5, 2], [2.5, 3]]
    with pytest.raises(ValueError, match="masked"):
        st.tensor(np.genfromtxt(io.StringIO("a,b\n1,\n2,3"), delimiter=",", names=True, usemask=True))


def test_pytorch_tensors():
    import torch

    source = torch.tensor([1.5, -2.0])
    x = st.tensor(source)
    assert (
        st.tensor(source.bfloat16()).tolist() == st.tensor(torch.nn.Parameter(source)).tolist() == [1.5, -2]
    )
    assert st.tensor([source.bfloat16(), source]).shape == (2, 2)
    shared = st.from_dlpack(source.bfloat16(), copy=False)
    assert shared.dtype.name == "bfloat16" and torch.from_dlpack(shared).dtype == torch.bfloat16
    assert torch.from_dlpack(shared).tolist() == [1.5, -2]
    source.zero_()
    assert x.tolist() == [1.5, -2]
    with pytest.raises(st.TapeError, match="detach"):
        st.tensor(source.requires_grad_() * 2)


def test_jax_arrays():
    import jax.numpy as jnp

    source = jnp.asarray(np.array([1.5, -2.0]).astype(jnp.bfloat16))
    assert st.tensor(source).tolist() == st.from_dlpack(source).tolist() == [1.5, -2]


def test_lists_of_tensors():
    row = st.ones(Row(2))
    x = st.tensor([[row, row], [[2, 3], np.zeros(2)]])
    assert x.tolist() == [[[1, 1], [1, 1]], [[2, 3], [0, 0]]] and type(x.shape[2]) is Row
    assert st.tensor([st.tensor(1), 0.1], dtype="float64").tolist() == [1, 0.1]
    with pytest.raises(st.ShapeError, match="ragged"):
        st.tensor([row, st.ones(3)])


def test_a_list_of_tensors_loses_no_gradient():
    with pytest.raises(st.TapeError, match=r"st\.stack"):
        st.tensor([[1.0, st.ones(2).trace().sum()]])
    with pytest.raises(st.TapeError, match="off the tape"):
        st.ones(2).trace() * st.tensor([1.0, nn.Parameter(st.ones(2)).sum()])


@pytest.mark.parametrize("read", [lambda s: s["w"], st.tensor], ids=["item", "whole"])
def test_a_compiled_function_sees_each_change_of_a_series(read):
    series = pd.Series({"w": 0.0})
    scaled = st.compile(lambda x: x * read(series))
    with pytest.warns(UserWarning, match="which native code computes") as caught:
        assert [scaled(st.ones(1, dtype="float64")).item() for series["w"] in range(5)] == list(range(5))
    assert len(caught) == 1
