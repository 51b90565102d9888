import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any
from typing import Literal as L

import numpy as np
import pytest
from safetensors import numpy as safetensors

import shapetape as st

LOSSLESS = pytest.mark.parametrize("suffix", [".safetensors", ".npy", ".NPZ"])
GRID = np.arange(6).reshape(2, 3)


class Batch(st.Dim): ...


class Seq(st.Dim): ...


@LOSSLESS
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64", "uint8", "bool"])
def test_every_bit_comes_back(tmp_path, suffix, dtype):
    path = str(tmp_path / f"x{suffix}")
    for shape in [(), (0, 3), (5, 7), (1, 2, 1, 2, 3)]:
        bits = np.random.default_rng(0).bytes(8 * 35)
        array = np.frombuffer(bits, dtype)[: int(np.prod(shape))].reshape(shape)
        array = array.view(np.uint8) > 127 if dtype == "bool" else array
        st.from_dlpack(np.array(array)).save(path)
        back = st.load(path)
        assert (back.dtype, back.shape, back.data.tobytes()) == (dtype, shape, array.tobytes())


@pytest.mark.parametrize("suffix", [".safetensors", ".npy", ".npz", ".bin"])
def test_views_are_saved_by_their_elements(tmp_path, suffix):
    x, path = st.tensor(GRID, dtype="float32"), tmp_path / f"x{suffix}"
    for view in (x.transpose(), x[:, ::-2], x[0].broadcast_to((4, 3)), x.trace() * 2):
        view.save(path)
        assert st.load(path).tolist() == view.tolist()


@pytest.mark.parametrize(
    ("own", "loaded"),
    [(">f8", "f8"), (">f2", "f2"), (">i4", "i4"), ("i1", "i4"), ("u2", "i4"), ("u4", "i8"), ("u8", "i8")],
)
def test_files_that_numpy_wrote(tmp_path, own, loaded):
    array = np.asfortranarray(GRID.astype(own))
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", a=array, b=array[0, 1])
    st.save({"a": array, "file": array[0, 1]}, tmp_path / "b.npz")
    st.save({"a": array}, tmp_path / "a.safetensors")
    for x in (st.load(tmp_path / "a.npy"), st.load(tmp_path / "a.npz")["a"]):
        assert x.dtype == loaded and x.tolist() == GRID.tolist()
    assert st.load(tmp_path / "a.npz", "b").item() == 1
    with np.load(tmp_path / "b.npz") as theirs:
        assert theirs["a"].tolist() == GRID.tolist() and theirs["file"] == 1
    assert safetensors.load_file(tmp_path / "a.safetensors")["a"].tolist() == GRID.tolist()


@LOSSLESS
def test_saving_over_what_was_just_loaded(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    st.tensor(GRID).save(path)
    x = st.load(path)
    x.transpose().save(path)
    assert st.load(path).tolist() == GRID.T.tolist()
    path.write_bytes(b"")
    assert x.tolist() == GRID.tolist()


def test_typed_loading(tmp_path):
    path = tmp_path / "x.npy"
    np.save(path, GRID.astype(float))
    x = st.Tensor2D[Batch, L[3]].load(path)
    assert type(x.shape[0]) is Batch and x.dtype == "float64"
    with pytest.raises(st.ShapeError, match=r"x\.npy.*axis 1"):
        st.Tensor2D[Batch, L[4]].load(path)
    with pytest.raises(st.ShapeError, match=r"not \(2, 3\)"):
        st.Tensor1D.load(path)
    with pytest.raises(TypeError, match=r"Integer.*float64"):
        st.Index2D[Any, Any].load(path)
    assert st.Index2D[Any, Any].load(path, dtype="int32").tolist() == GRID.tolist()
    with pytest.raises(st.TapeError):
        st.Tensor2D[Any, Any, st.OwnedTape].load(path)


def test_one_of_several_tensors_is_chosen_by_name(tmp_path):
    path = tmp_path / "x.safetensors"
    st.save({"a": st.ones(1), "b": st.zeros(2)}, path)
    assert st.Tensor1D[L[2]].load(path, "b").tolist() == [0, 0]
    for name in (None, "c"):
        with pytest.raises(ValueError, match="it holds 2: 'a', 'b'"):
            st.Tensor1D.load(path, name)


def test_axis_names_and_notes_are_kept_and_checked(tmp_path):
    path = tmp_path / "x.safetensors"
    x = st.zeros(Batch(2), Seq(2), 3).tag("größe").describe('a "b"')
    x.save(path)
    back = st.load(path)
    assert list(map(type, back.shape)) == [Batch, Seq, int] and back._notes == x._notes
    assert type(st.Tensor3D[Batch, Any, L[3]].load(path).shape[1]) is Seq
    with pytest.raises(st.ShapeError, match="axis 0"):
        st.Tensor3D[Seq, Batch, L[3]].load(path)


def write_with_record(path, record):
    safetensors.save_file({"arr_0": np.zeros(2)}, path, {"shapetape": json.dumps(record)})


def test_an_axis_name_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "axes_of_a_file.py").write_text("import shapetape\nclass Rare(shapetape.Dim): ...")
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "x.safetensors"
    write_with_record(path, {"version": 1, "tensors": {"arr_0": {"axes": ["axes_of_a_file.Rare"]}}})
    assert type(st.load(path).shape[0]) is int
    with pytest.raises(st.ShapeError, match="Rare"):
        st.Tensor1D[Batch].load(path)
    assert "axes_of_a_file" not in sys.modules


def test_the_first_format_version_always_opens():
    path = Path(__file__).parent / "fixtures" / "version1.safetensors"
    weight = st.Tensor2D[Batch, L[3]].load(path, "weights.tied")
    assert weight.tolist() == GRID.tolist() and weight._notes == (("old",), "the first version")
    with pytest.raises(st.ShapeError, match="Batch"):
        st.Tensor2D[Seq, L[3]].load(path, "weights.first")
    rng = np.random.default_rng()
    assert st.load_checkpoint(path, rng=rng) == {"epoch": 3}
    assert rng.random() == np.random.default_rng(7).random()


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"version": 2, "tensors": 0}, "format version 2.*upgrade"),
        ([], "damaged"),
        ({"version": 1, "ties": {"a": "absent"}}, "damaged"),
        ({"version": 1, "tensors": {"arr_0": {"axes": ["A", "B"]}}}, "damaged"),
        ({"version": 1, "checkpoint": {"parts": 1}}, "damaged"),
    ],
)
def test_metadata_that_is_newer_or_damaged(tmp_path, record, cause):
    write_with_record(tmp_path / "x.safetensors", record)
    with pytest.raises(ValueError, match=cause):
        st.load(tmp_path / "x.safetensors")


@pytest.mark.parametrize("suffix", [".safetensors", ".npy", ".npz", ".bin"])
def test_every_truncation_is_refused_by_name(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    st.ones(2, 3).save(path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=re.escape(str(path))):
            st.load(path)


@pytest.mark.parametrize("suffix", [".safetensors", ".npy", ".npz"])
def test_a_changed_byte_gives_a_tensor_or_a_refusal(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    st.ones(Batch(2), 3).save(path)
    whole, refusals = path.read_bytes(), 0
    for position in range(len(whole)):
        for flip in (0x01, 0xC0):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ flip]) + whole[position + 1 :])
            try:
                st.load(path)
            except ValueError as error:
                assert str(path) in str(error)
                refusals += 1
    assert refusals > len(whole) // 2


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"version": 1}, "pickled"),
        (["a"], "cannot hold"),
        (np.zeros(2, "f4,i4"), "table"),
        (None, "not an .npy"),
    ],
)
def test_an_array_loads_from_beside_a_member_that_is_none(tmp_path, other, cause):
    path = tmp_path / "x.npz"
    np.savez(path, sizes=np.arange(3), **({} if other is None else {"about": other}))
    if other is None:
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("about", "Some notes")
    assert st.load(path, "sizes").tolist() == st.Index1D.load(path, "sizes").tolist() == [0, 1, 2]
    for name in (None, "about"):
        with pytest.raises(ValueError, match=f"x.npz, member 'about': .*{cause}"):
            st.load(path, name)


def test_only_a_parameters_name_in_the_metadata_is_a_tied_weight(tmp_path):
    path = tmp_path / "x.safetensors"
    metadata = {"best": "w", "run.monitor": "embed.weight", "head.weight": "embed.weight"}
    safetensors.save_file({"w": np.ones(2), "embed.weight": np.zeros(2)}, path, metadata)
    assert sorted(st.load(path)) == ["embed.weight", "head.weight", "w"]
    with pytest.raises(ValueError, match="no tensor is called 'best'"):
        st.load(path, "best")


def test_a_header_that_claims_terabytes_takes_no_memory(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (2**42,)}
        )
    with zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    header = json.dumps({"x": {"dtype": "F32", "shape": [2**42], "data_offsets": [0, 2**44]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    for name in ("x.npy", "x.npz", "x.safetensors"):
        with pytest.raises(ValueError, match="truncated"):
            st.load(tmp_path / name)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}]), "pickled"),
        (np.array([1j]), "complex"),
        (np.array(["a"]), "cannot hold"),
        (np.zeros(2, "f4,i4"), "table"),
        (np.array([2**63], np.uint64), "does not fit"),
        (np.zeros((1,) * 9), "9 axes"),
    ],
)
def test_arrays_that_no_tensor_holds(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    np.savez(tmp_path / "x.npz", array)
    for name in ("x.npy", "x.npz"):
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            st.load(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("iris.CSV", b"1,2", "pandas"),
        ("model.pt", b"PK\3\4", "pickles"),
        ("pytorch_model.bin", b"PK\3\4", "pickles"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("x.xyz", b"1", r"\.safetensors"),
        ("x.npy", b"", "empty"),
    ],
)
def test_other_files_are_explained(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=cause):
        st.load(tmp_path / name)


def test_what_saving_refuses(tmp_path):
    with pytest.raises(ValueError, match="pandas"):
        st.ones(1).save(tmp_path / "x.csv")
    with pytest.raises(ValueError, match="one tensor"):
        st.save({"a": st.ones(1)}, tmp_path / "x.npy")
    with pytest.raises(ValueError, match="float32"):
        st.tensor([2**24 + 1]).save(tmp_path / "x.bin")
    with pytest.raises(TypeError, match="second is the path"):
        st.save("x.npy", st.ones(1))
    with pytest.raises(FileNotFoundError, match=r"absent.x\.npy"):
        st.ones(1).save(tmp_path / "absent" / "x.npy")
    assert not list(tmp_path.iterdir())
