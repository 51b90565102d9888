import pickle
from typing import Any, Generic, Optional, TypeVar, TypeVarTuple, Unpack
from typing import Literal as L

import numpy as np
import pytest
from beartype import beartype
from beartype.roar import BeartypeCallHintParamViolation

import shapetape as st
from shapetape import Index1D, Max, Min, Size, Tensor1D, Tensor2D, TensorND

Lead = TypeVarTuple("Lead")
M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)


class Batch(st.Dim, varying=True): ...


class Seq(st.Dim, varying=True): ...


def test_a_varying_name_binds_once_in_each_call_to_any_size_without_another_name():
    @st.checked
    def add(x: Tensor1D[Seq], y: Tensor1D[Seq]) -> Tensor1D[Seq]:
        return x + y

    x = st.ones(Seq(5))
    assert [add(x[cut:], x[cut:]).shape for cut in (0, 1, 4)] == [(5,), (4,), (1,)]
    with pytest.raises(st.ShapeError, match="y must"):
        add(x, x[-1:])
    with pytest.raises(st.ShapeError, match="Batch"):
        add(st.ones(Batch(5)), x)
    with pytest.raises(TypeError, match="True or False"):
        type("Odd", (st.Dim,), {}, varying="yes")


def test_min_and_max():
    @st.checked
    def make(x: Tensor2D[M, N], rows: int, columns: int) -> Tensor2D[Min[M, N], Max[M, N]]:
        return st.zeros(rows, columns)

    assert make(st.ones(5, 2), 2, 5).shape == make(st.ones(2, 5), 2, 5).shape == (2, 5)
    with pytest.raises(st.ShapeError, match=r"must be \(min\(M, N\), max\(M, N\)\), not \(2, 2\): axis 1"):
        make(st.ones(5, 2), 2, 2)
    assert Tensor2D[Min[L[2], L[3]], Max[L[2], L[3]]].zeros().shape == (2, 3)
    assert isinstance(st.ones(3), Tensor1D[Min[N, L[3]]])


def test_leading_axes_bind_across_arguments_and_result():
    @st.checked
    def weigh(x: TensorND[tuple[*Lead, N]], w: TensorND[tuple[*Lead]], axis: int) -> TensorND[tuple[*Lead]]:
        return TensorND[tuple[*Lead]].check(x.sum(axis=axis)) * w

    for lead in ((), (2,), (Batch(2), 3), (1, 2, 3, 4, 5)):
        assert weigh(st.ones(*lead, 4), st.ones(*lead), -1).shape == lead
    with pytest.raises(st.ShapeError, match=r"w must be \(\*Lead,\), not \(3,\), with \*Lead = \(2, 3\)"):
        weigh(st.ones(2, 3, 4), st.ones(3), -1)
    with pytest.raises(st.ShapeError, match="w must"):
        weigh(st.ones(Batch(2), 4), st.ones(Seq(2)), -1)
    with pytest.raises(st.ShapeError, match="check"):
        weigh(st.ones(2, 4), st.ones(2), 0)
    with pytest.raises(st.ShapeError, match=r"x must be \(\*Lead, N\), not \(\)"):
        weigh(st.ones(), st.ones(), -1)


def test_a_star_anywhere_in_a_type(tmp_path):
    middle = TensorND[tuple[Batch, Unpack[Lead], L[4]]]  # noqa: UP044
    assert repr(middle(np.zeros((2, 3, 4))).shape) == "(Batch(2), 3, 4)"
    assert type(middle.zeros(2, 4)) is Tensor2D
    with pytest.raises(st.ShapeError, match=r"\(Batch, \*Lead, 4\), not \(2, 3, 5\): axis 2 differs"):
        middle.zeros(2, 3, 5)
    assert isinstance(st.ones(3), TensorND[tuple[*tuple[Any, ...], L[3]]])
    assert not isinstance(st.ones(2, 3), TensorND)
    assert middle[L[1], L[2]].zeros(5, 1, 2, 4).shape == (5, 1, 2, 4)
    assert not isinstance(st.ones(5, 1, 4), middle[()])

    st.save(st.ones(2, 3, Seq(4)), tmp_path / "x.safetensors")
    assert TensorND[tuple[*Lead, Seq]].load(tmp_path / "x.safetensors").shape == (2, 3, 4)
    with pytest.raises(st.ShapeError, match="Seq"):
        TensorND[tuple[*Lead, Batch]].load(tmp_path / "x.safetensors")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Tensor2D[*Lead, N], r"TensorND\[tuple"),
        (lambda: TensorND[*Lead, N], r"TensorND\[tuple"),
        (lambda: TensorND[tuple[Lead, N]], "with a star"),
        (lambda: TensorND[tuple[*Lead, *Lead]], "only one"),
    ],
)
def test_a_misplaced_star(make, words):
    with pytest.raises(TypeError, match=words):
        make()


def test_a_class_and_a_shape_argument_generic_in_leading_axes():
    @st.checked
    class Table(Generic[*Lead, N]):
        def __init__(self, lead: tuple[*Lead], width: Size[N]): ...

        def put(self, x: TensorND[tuple[*Lead, N]], tagged: tuple[*tuple[str, ...], Tensor1D[N]]): ...

    Table((2, 3), 4).put(st.ones(2, 3, 4), ("a", "b", st.ones(4)))
    Table[L[2], L[4]]((2,), 4).put(st.ones(2, 4), (st.ones(4),))
    with pytest.raises(st.ShapeError, match=r"\*Lead = \(2, 3\)"):
        Table((2, 3), 4).put(st.ones(2, 4), (st.ones(4),))
    with pytest.raises(st.ShapeError, match="tagged"):
        Table((), 4).put(st.ones(4), ("a", st.ones(5)))


def test_an_alias_that_holds_generic_tensors_takes_arguments():
    assert tuple[Tensor1D[N], Index1D[N], Index1D][M] == tuple[Tensor1D[M], Index1D[M], Index1D]
    assert list[TensorND[tuple[*Lead, N]]][L[1], L[2]] == list[TensorND[tuple[L[1], L[2]]]]
    many, maybe, either = list[Tensor1D[N]], Optional[Tensor1D[N]], Tensor1D[N] | None  # noqa: UP045

    @st.checked
    def f(a: many[M], b: maybe[M], c: either[M]): ...

    f([st.ones(2)], st.ones(2), None)
    for b, c in ((st.ones(3), None), (None, st.ones(3))):
        with pytest.raises(st.ShapeError, match="M = 2"):
            f([st.ones(2)], b, c)


def test_a_generic_type_still_serves_beartype_and_pickle():
    @beartype
    def f(x: Tensor2D[N, N], y: list[Tensor2D[N, L[1]]] | None = None): ...

    f(st.ones(2, 2), [st.ones(3, 1)])
    for arguments in ((st.ones(2, 3),), (st.ones(2, 2), [st.ones(3, 2)])):
        with pytest.raises(BeartypeCallHintParamViolation):
            f(*arguments)
    for form in (Tensor1D[N], Tensor1D[L[3]], TensorND[tuple[*Lead, N]]):
        assert pickle.loads(pickle.dumps(form)) == form
