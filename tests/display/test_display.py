import re
from xml.etree import ElementTree

import numpy as np
import pytest

import shapetape as st
from shapetape import nn

MARKUP = '<script>alert("x")</script> & more'


class Batch(st.Dim): ...


def elements(markup):
    tree = ElementTree.fromstring(f"<page>{markup}</page>")
    return {element.tag.rpartition("}")[2] for element in tree.iter()}, "".join(tree.itertext())


def test_repr_says_names_tape_dtype_and_device():
    text = repr(st.zeros(Batch(2), 3).trace())
    assert all(part in text for part in ("(Batch=2, 3)", "OwnedTape", "float32", "cpu"))


@pytest.mark.parametrize(
    "array",
    [
        np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32) * 1e-7,
        np.random.default_rng(0).standard_normal((2, 2, 2)),
        np.array([np.inf, -np.inf, np.nan, -0.0, 0.1], np.float16),
        np.array(True),
        np.array([2**62, -1]),
        np.zeros((0, 3), np.uint8),
    ],
)
def test_repr_evaluates(array):
    again = eval(repr(st.tensor(array, dtype=array.dtype))).numpy()
    assert (again.shape, again.dtype, again.tobytes()) == (array.shape, array.dtype, array.tobytes())


def test_to_code_keeps_names_and_every_element():
    x = st.randn(np.random.default_rng(0), Batch(1500))
    again = eval(x.to_code())
    assert (type(again.shape[0]), again.tolist()) == (Batch, x.tolist())


@pytest.mark.parametrize("shape", [(10**6, 10**6), (10**10,), (40,) * 8])
def test_a_huge_tensor_is_never_read_whole(shape):
    huge = st.tensor(1.0).broadcast_to(*shape)
    assert len(repr(huge)) < 20_000
    assert "elements shown" in huge._repr_html_()


@pytest.mark.parametrize("data", [1.0, [], [True], [[np.nan, -1.0]], np.ones((2, 3, 20), int)])
def test_html_is_well_formed(data):
    x = st.tensor(data)
    tags, text = elements(x._repr_html_())
    assert str(x.dtype) in text
    assert bool({"rect", "td"} & tags) == bool(np.size(data) and np.ndim(data))


def shown(x):
    """The text that is left of the view without its tags, and without its SVG."""
    return " ".join(elements(re.sub(r"<svg.*?</svg>", "", x._repr_html_(), flags=re.DOTALL))[1].split())


def test_views_stay_readable_where_svg_is_stripped():
    assert "1 2 3" in shown(st.tensor([1, 2, 3]))
    assert "[ 0, 1, 2, 3," in shown(st.arange(100))
    drawing = st.draw_tape(st.ones(3).trace().exp().sum())
    assert "%1 = exp(input (3,)) -> (3,)" in shown(drawing)
    assert elements(drawing.svg)[1] == "input (3,)\nexp (3,)\nsum ()\n"


def test_the_caption_tells_of_elements_that_are_not_shown():
    array = np.zeros((2100, 2100), np.float32)
    array[1, 1:4], array[3, 1:3], array[-1, -2:] = np.nan, (np.inf, -7), (123.5, np.nan)
    assert "from -7 to 123.5, 4 NaN, 1 inf" in shown(st.tensor(array))
    assert "1,000,000 NaN" in shown(st.tensor([np.nan, 1]).broadcast_to(10**6, 2))


@pytest.mark.parametrize("digits", ["0.9876543", "123456.79", "12345678901", "True"])
def test_a_scalar_keeps_its_digits(digits):
    assert shown(st.tensor(eval(digits))).endswith(digits)


def test_gradients_show_names_shapes_and_norms():
    model = nn.Linear(4, 2) >> nn.ReLU()
    gradients = model[0](st.ones(3, 4).trace()).sum().backward(wrt=model)
    rows = [" ".join(line.split()) for line in repr(gradients).splitlines()]
    assert rows == ["Gradients of 2 tensors", "0.weight (2, 4) norm 8.485", "0.bias (2,) norm 4.243"]
    seen = []
    st.compile(lambda x: seen.append(repr(model(x.trace()).sum().backward())) or x)(st.ones(3, 4))
    assert "0.weight" in seen[0] and "norm" not in seen[0]


def test_users_text_stays_text():
    odd = type(MARKUP, (st.Dim,), {})
    x = st.ones(odd(2)).describe(MARKUP + "\nraise SystemExit")
    model = nn.Module()
    model.layers = {MARKUP: nn.Linear(2, 2)}
    drawing = st.draw_tape(x.trace().exp(), {MARKUP: x})
    for shown in (x, drawing, st.summary(model)):
        tags, text = elements(shown._repr_html_())
        assert "script" not in tags
        assert "<script>" in text
    assert eval(repr(x)).tolist() == [1, 1]


def test_tensors_without_values_still_show():
    seen = []
    st.compile(lambda x: seen.append(repr(x + 1)) or x)(st.ones(2))
    st.vmap(lambda x: seen.append(repr(x)) or x)(st.ones(3, 2))
    assert all("(2,)" in text and "without values" in text for text in seen)


def test_summary_has_each_layers_shapes_and_count():
    model = nn.Linear(4, 8) >> nn.ReLU() >> nn.Linear(8, 2)
    report = st.summary(model, st.zeros(Batch(5), 4))
    rows = [" ".join(line.split()) for line in repr(report).splitlines()]
    assert rows[2] == "0 Linear (Batch=5, 4) (Batch=5, 8) 40"
    assert report.parameters == 58
    assert not any("forward" in vars(layer) for _, layer in model.named_modules())


def test_the_drawing_has_shapes_on_its_edges_and_a_limit():
    layer = nn.Linear(4, 2)
    y = layer(st.zeros(Batch(5), 4).trace()).relu()
    _, text = elements(st.draw_tape(y.sum(), layer).svg)
    assert all(part in text for part in ("weight", "(2, 4)", "(Batch=5, 2)", "relu"))
    for _ in range(500):
        y = y + 1
    assert "earlier operations" in repr(st.draw_tape(y, limit=10))
    assert len(repr(st.draw_tape(y, limit=10)).splitlines()) == 11
