import copy
from typing import Generic, TypeVar
from typing import Literal as L

import numpy as np
import pytest
from beartype import beartype
from beartype.roar import BeartypeCallHintParamViolation
from jaxtyping import Float, Int, TypeCheckError, jaxtyped

import shapetape as st
from shapetape import Add, Div, Index1D, Mul, Size, Tensor, Tensor1D, Tensor2D

M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)
T = TypeVar("T", bound=st.Tape)


class Batch(st.Dim): ...


class Seq(st.Dim): ...


def twice(function, *arguments, error=st.ShapeError, match=None, **keywords):
    """A refusal must not be remembered as a pass."""
    for _ in range(2):
        with pytest.raises(error, match=match):
            function(*arguments, **keywords)


def test_sizes_bind_across_arguments_and_result():
    @st.checked
    def join(a: Tensor1D[M], b: Tensor1D[N], *, size: int) -> Tensor1D[Add[M, N]]:
        return st.zeros(size)

    assert join(st.ones(2), b=st.ones(3), size=5).shape == (5,)
    twice(join, st.ones(2), b=st.ones(3), size=6, match=r"join: the result must be \(M \+ N,\), not \(6,\)")
    twice(join, np.ones(2), st.ones(3), size=5, error=TypeError, match="a must.*ndarray")


def test_arithmetic_may_come_before_what_binds_it():
    @st.checked
    def halve(x: Tensor1D[Mul[L[2], N]], n: Size[N]) -> Tensor1D[Div[N, L[2]]]:
        return st.zeros(n // 2)

    assert halve(st.ones(10), 5).shape == (2,)
    twice(halve, st.ones(10), 4, match="x must.*N = 4")
    assert not isinstance(st.ones(7), Tensor1D[Mul[L[2], N]])


def test_arguments_that_share_a_tape_are_told_which_lacks_it():
    @st.checked
    def add(latents: Tensor1D[N, T], x: Tensor1D[N, T]): ...

    with pytest.raises(st.TapeError, match=r"pass latents.put_tape\(x.tape\)"):
        add(st.ones(2), st.ones(2).trace())


def test_names_tapes_and_kinds():
    @st.checked
    def pick(x: Tensor1D[Batch, T], labels: Index1D[Batch]) -> Tensor1D[Batch, T]:
        return x.detach()

    labels = st.tensor([0, 1])
    assert pick(st.ones(Batch(2)), labels).shape == (2,)
    twice(pick, st.ones(Batch(3)), labels, match="labels")
    twice(pick, st.ones(Seq(2)), labels, match="Seq")
    twice(pick, st.ones(2), st.ones(2), error=TypeError, match="Integer")
    twice(pick, st.ones(2).trace(), labels, error=st.TapeError, match="result")


def test_containers_unions_and_stars():
    @st.checked
    def f(
        pair: tuple[Tensor1D[N], int], *rest: Tensor1D[N], many: list[Tensor1D[N]], one: Tensor1D[N] | None
    ):
        return len(rest)

    two, three = st.ones(2), st.ones(3)
    assert f((two, 0), two, many=[two], one=None) == 1
    twice(f, (two, 0), three, many=[], one=None, match="rest")
    twice(f, (two, 0), many=[two, three], one=None, match="many")
    twice(f, (two, 0), many=[], one=three, match="one")

    @st.checked
    def g(x: Tensor1D[N] | Tensor2D[N, N] | float):
        return x

    assert g(1.5) == 1.5
    assert g(st.ones(2, 2)).shape == (2, 2)
    twice(g, st.ones(2, 3))


def test_annotations_as_strings():
    class Local(st.Dim): ...

    @st.checked
    def f(x: "Tensor1D[Local]", other: "NotImported" = None) -> "Tensor1D[Local]":  # noqa: F821
        return x

    assert f(st.ones(Local(2))).shape == (2,)
    twice(f, st.ones(Batch(2)))


@st.checked
class Scale(Generic[N]):
    def __init__(self, width: Size[N]):
        self.width = width

    def __call__(self, x: Tensor2D[M, N]) -> Tensor2D[M, N]:
        return x


class Unsized(Generic[N]):
    @st.checked
    def take(self, x: Tensor1D[N]):
        return x


def test_a_generic_class_has_one_size_for_each_instance():
    narrow, wide, again = Scale(2), Scale(3), Scale(2)
    assert [narrow(st.ones(5, 2)).shape, narrow(st.ones(6, 2)).shape] == [(5, 2), (6, 2)]
    assert wide(st.ones(5, 3)).shape == (5, 3)
    for instance in (narrow, again, copy.deepcopy(narrow)):
        twice(instance, st.ones(5, 3))


def test_type_arguments_or_the_first_call_fix_a_class_size():
    class Three(Unsized[L[3]]): ...

    twice(Unsized[L[3]]().take, st.ones(2))
    twice(Three().take, st.ones(2))
    first, batches = Unsized(), Unsized()
    first.take(st.ones(2))
    twice(first.take, st.ones(3))
    assert [batches.take(st.ones(Batch(n))).shape for n in (4, 1)] == [(4,), (1,)]


def test_check_sees_the_sizes_of_its_own_function_only():
    def helper(x):
        return Tensor1D[N].check(x)

    @st.checked
    def f(x: Tensor1D[N], other):
        helper(st.ones(7))
        return Tensor1D[N].check(other)

    assert f(st.ones(2), st.ones(2)).shape == (2,)
    twice(f, st.ones(2), st.ones(3), match="check")


def test_under_compile_checks_run_at_capture():
    @st.compile
    @st.checked
    def f(a: Tensor1D[N], b: Tensor1D[N]):
        return a + b

    assert f(st.ones(2), st.ones(2)).tolist() == [2, 2]
    twice(f, st.ones(2), st.ones(1))


def test_plain_beartype():
    @beartype
    def f(x: Tensor2D[Batch, L[4]], labels: Index1D[Batch] | None = None):
        return x

    assert f(st.zeros(2, 4)).shape == (2, 4)
    twice(f, st.zeros(2, 5), error=BeartypeCallHintParamViolation, match="axis 1 differs")
    twice(f, st.zeros(2, 4), st.zeros(2), error=BeartypeCallHintParamViolation)


def test_jaxtyping_on_our_tensors():
    @jaxtyped(typechecker=beartype)
    def f(x: Float[Tensor, "b n"], labels: Int[Tensor, " b"]):
        return x

    assert f(st.zeros(Batch(2), 4), st.tensor([0, 1])).shape == (2, 4)
    twice(f, st.zeros(3, 4), st.tensor([0, 1]), error=TypeCheckError)
    twice(f, st.zeros(2, 4), st.zeros(2), error=TypeCheckError)


def test_jaxtyping_axes_are_our_sizes_of_the_same_name():
    @st.checked
    def f(array: Float[np.ndarray, "Batch N"], x: Tensor1D[N], rows: int) -> Tensor1D[Batch]:
        return st.zeros(rows)

    assert f(np.zeros((2, 3)), st.ones(3), 2).shape == (2,)
    twice(f, np.zeros((2, 3)), st.ones(4), 2, match="N = 4")
    twice(f, np.zeros((2, 3)), st.ones(3), 5, match="Batch = 5")
