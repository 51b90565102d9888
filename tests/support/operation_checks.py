"""The properties that every case of the operation table has. Each check takes a device."""

import numpy as np

import shapetape as st
from shapetape import nn
from shapetape._devices.dtypes import is_real, kind_letter
from tests.support.eager import fresh_kernels, numpy_only
from tests.support.operation_cases import tensor

TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 2e-5, "float64": 1e-11}
# Sizes that the table uses for one axis each.
NAMES = {size: type(f"Axis{size}", (st.Dim,), {}) for size in (2, 3, 4)}


def assert_equal(got, expected, dtype, message=""):
    """Tensors against arrays or tensors: the same shapes and kinds, and elements within the dtype's reach."""
    assert len(got) == len(expected), message
    for result, wanted in zip(got, expected):
        wanted = wanted.numpy() if isinstance(wanted, st.Tensor) else wanted
        array = result.numpy()
        assert (result.shape, array.shape, array.dtype) == (wanted.shape, wanted.shape, result.dtype), message
        assert kind_letter(array.dtype) == kind_letter(wanted.dtype), message
        tolerance = max(TOLERANCES[dtype], TOLERANCES.get(array.dtype.name, 0))
        np.testing.assert_allclose(
            array.astype(float), wanted.astype(float), tolerance, tolerance, True, message
        )


def operands(case, device, dtype="float64", strided=False, seed=0):
    return [tensor(array, device, strided) for array in case.arrays(dtype, seed)]


def reals(tensors):
    return [x for x in tensors if is_real(x.dtype)]


def is_differentiable(case):
    arrays = case.arrays()
    return bool(reals(arrays) and reals(case.expected(arrays)))


def loss(outputs):
    """A number that every real element bears on, each with a weight of its own."""
    terms = [
        (y * st.arange(y.numel(), dtype=y.dtype, device=y.device).cos().reshape(y.shape)).sum()
        for y in reals(outputs)
    ]
    return sum(terms[1:], terms[0])


def gradients(case, tensors):
    """The gradient of `loss` by each real input."""

    def of_reals(varied):
        given = iter(varied)
        return loss(case.run(*(next(given) if is_real(x.dtype) else x for x in tensors)))

    return list(st.grad(of_reals)(tuple(reals(tensors))))


def check_values(case, device="cpu"):
    """In every precision, contiguous or not, the result is NumPy's and the operands stay as they were."""
    halves = [("bfloat16", True)] if device == "cpu" else []
    for dtype, strided in (("float64", False), ("float32", True), ("float16", False), *halves):
        arrays, tensors = case.arrays(dtype), operands(case, device, dtype, strided)
        results = case.run(*tensors, device=device)
        assert_equal(results, case.expected(arrays), dtype)
        assert_equal(tensors, arrays, "float64")
        assert {y.device for y in results} == {st.zeros(1, device=device).device}
        assert not reals(tensors) or {y.dtype.name for y in reals(results)} <= {dtype}
        assert case.name == "rename" or not {y.id for y in results} & {x.id for x in tensors}


def check_derivatives(case, device="cpu"):
    """Both modes agree with finite differences to second order, on operands that are not contiguous."""
    assert st.gradcheck(case.run, tuple(operands(case, device, strided=True)))


def check_parameters(case, device="cpu"):
    """Whichever one operand has a tape, all the others, as parameters, get their gradient."""
    tensors = operands(case, device)
    expected = gradients(case, tensors)
    for taped in range(len(tensors)):
        given = [nn.Parameter(x) if is_real(x.dtype) else x for x in tensors]
        given[taped] = tensors[taped].trace()
        found = loss(case.run(*given)).backward()
        assert_equal([found[x] for x in reals(given)], expected, "float64")


def check_parameters_alone(case, device="cpu"):
    """Computed from parameters with no tape, the result joins one later and passes on its gradient."""
    tensors = operands(case, device)
    if len(reals(tensors)) == len(tensors):
        given = [nn.Parameter(x) for x in tensors]
        one = st.ones(dtype="float64", device=device).trace()
        found = loss([y * one for y in reals(case.run(*given))]).backward()
        assert_equal([found[x] for x in given], gradients(case, tensors), "float64")


def check_names(case, device="cpu"):
    """Named axes keep their names, in the result and in gradients."""

    def with_names(shape):
        return tuple(NAMES[size](size) if size in NAMES else int(size) for size in shape)

    tensors = [x.reshape(with_names(x.shape)) for x in operands(case, device)]
    sizes = {size for x in tensors for size in x.shape}
    results = case.run(*tensors, device=device)
    assert_equal(results, case.expected(case.arrays()), "float64")
    for y in results if case.keeps_names else ():
        for size, named in zip(y.shape, with_names(y.shape)):
            assert type(size) is (type(named) if size in sizes else int), y.shape


def empty_cases(case):
    """The case with each of its sizes in turn made 0, wherever NumPy has an answer for that."""
    for size in sorted({size for spec in case.inputs for size in spec.shape} - {1}):
        empty = case.with_size(size, 0)
        try:
            yield empty, empty.expected(empty.arrays())
        except (ValueError, IndexError):
            continue


def check_empty_axes(case, device="cpu"):
    for empty, expected in list(empty_cases(case)):
        tensors = operands(empty, device)
        assert_equal(empty.run(*tensors), expected, "float64", str(empty))
        if is_differentiable(empty):
            shapes = [g.numpy().shape for g in gradients(empty, tensors)]
            assert shapes == [x.shape for x in reals(tensors)], str(empty)


def results_and_gradients(case):
    """A function from the case's tensors to its results, and then its gradients if it has any."""
    if is_differentiable(case):
        return lambda *tensors: case.run(*tensors) + gradients(case, tensors)
    return case.run


def check_vmap(case, device="cpu"):
    """A batch of all the operands, or of any one, gives what a loop gives; so do the gradients."""
    examples = [operands(case, device, seed=seed) for seed in range(3)]
    count, function = len(case.inputs), results_and_gradients(case)
    for batched in {tuple(range(count)), *((i,) for i in range(count))}:

        def on_some(*some, batched=batched):
            chosen = dict(zip(batched, some))
            return function(*(chosen.get(i, x) for i, x in enumerate(examples[0])))

        looped = [on_some(*(example[i] for i in batched)) for example in examples]
        got = st.vmap(on_some)(*(st.stack([example[i] for example in examples]) for i in batched))
        assert_equal(got, [st.stack(column) for column in zip(*looped)], "float64", f"batched {batched}")


def check_eager_kernels(cases):
    """Results and gradients from eager mode's native kernels equal NumPy's. Returns how many there were."""
    kernels = 0
    for case in cases:
        function = results_and_gradients(case)
        with numpy_only():
            expected = function(*operands(case, "cpu", "float32", strided=True))
        with fresh_kernels(least_work=1) as cache:
            assert_equal(
                function(*operands(case, "cpu", "float32", strided=True)), expected, "float32", str(case)
            )
        kernels += sum(call is not None for call in cache.entries.values())
    return kernels


def check_compiled(cases, device="cpu", dtype="float32"):
    """Results and gradients equal eager's, on other inputs than were captured too. Returns the function.

    The cases share one function, since most of the time to compile a small one is fixed.
    """
    functions = [results_and_gradients(case) for case in cases]

    def everything(inputs):
        return [f(*tensors) if tensors else f(device=device) for f, tensors in zip(functions, inputs)]

    compiled = st.compile(everything)
    for seed in range(2):
        inputs = [operands(case, device, dtype, bool(seed), seed) for case in cases]
        for case, got, expected in zip(cases, compiled(inputs), everything(inputs)):
            assert_equal(got, expected, dtype, str(case))
            assert [y.dtype for y in got] == [y.dtype for y in expected], str(case)
    return compiled
