"""Every operation of the table gives in a dry run the shapes that it really gives."""

import shapetape as st
from shapetape._dry_run.placeholders import SomeInteger
from tests.support.operation_checks import gradients, is_differentiable, operands
from tests.support.operations import CASES


def without_elements(array, device="cpu", sizes=None):
    x = st.zeros(*(sizes or array.shape), dtype=array.dtype, device=device)
    x._data.elements = None
    return x


def agrees(shape, real):
    return len(shape) == len(real) and all(type(a) is SomeInteger or a == b for a, b in zip(shape, real))


def test_results_and_gradients_have_their_real_shapes_on_a_gpu_that_is_not_there():
    for case in CASES:
        real = case.run(*operands(case, "cpu", "float32"))
        with st.dry_run():
            inputs = [without_elements(array, "cuda") for array in case.arrays("float32")]
            results = case.run(*inputs, device="cuda")
            assert [(x.dtype, x.device) for x in results] == [(x.dtype, "cuda:0") for x in real], str(case)
            assert all(agrees(x.shape, y.shape) for x, y in zip(results, real)), str(case)
            assert case.dynamic or not any(SomeInteger in map(type, x.shape) for x in results), str(case)
            if is_differentiable(case):
                expected = [x.shape for x in inputs if x.dtype.kind == "f"]
                assert [x.shape for x in gradients(case, inputs)] == expected, str(case)


def test_an_unknown_size_causes_no_error_and_no_wrong_size_although_its_guess_is_wrong():
    for case in (case for case in CASES if case.inputs and not case.edits):
        arrays = case.arrays("float32")
        real = case.run(*operands(case, "cpu", "float32"))
        for size in {size for array in arrays for size in array.shape if size > 1}:
            with st.dry_run():
                sizes = [[SomeInteger(7) if n == size else n for n in array.shape] for array in arrays]
                results = case.run(*(without_elements(x, sizes=n) for x, n in zip(arrays, sizes)))
                if len(results) == len(real):
                    assert all(agrees(x.shape, y.shape) for x, y in zip(results, real)), str(case)
