"""Draws whose chances or shape come from a tensor."""

import numpy as np
import pytest

import shapetape as st

EAGER_AND_COMPILED = pytest.mark.parametrize("run", [lambda f: f, st.compile], ids=["eager", "compiled"])


class Batch(st.Dim): ...


@EAGER_AND_COMPILED
def test_frequencies(run):
    rng, weights = np.random.default_rng(0), st.tensor([1.0, 0.0, 3.0, 4.0]).broadcast_to(Batch(4000), 4)
    draw = run(
        lambda w: (st.multinomial(rng, w, 2, True), st.multinomial(rng, w, 2), st.bernoulli(rng, w / 4))
    )
    (free, distinct, coins), (again, _, _) = draw(weights), draw(weights)
    assert free.shape == (Batch(4000), 2) and type(distinct.shape[0]) is Batch and (free != again).any()
    first = np.array([1, 0, 3, 4]) / 8
    second = first * ((first / (1 - first)).sum() - first / (1 - first))
    np.testing.assert_allclose(free.one_hot(4).mean(0).numpy(), [first, first], atol=0.03)
    np.testing.assert_allclose(distinct.one_hot(4).mean(0).numpy(), [first, second], atol=0.03)
    np.testing.assert_allclose(coins.mean(0).numpy(), 2 * first, atol=0.03)
    assert not ((free == 1) | (distinct == 1)).any() and (distinct[:, 0] != distinct[:, 1]).all()


def test_noise_like_a_tensor_has_its_names_and_dtype_but_no_tape():
    x = st.zeros(Batch(3), dtype="float64").trace()
    for like, plain in ((st.randn_like, st.randn), (st.rand_like, st.rand)):
        noise = like(np.random.default_rng(0), x)
        assert type(noise.shape[0]) is Batch and isinstance(noise.tape, st.NoneTape)
        assert noise.tolist() == plain(np.random.default_rng(0), 3, dtype="float64").tolist()


@pytest.mark.parametrize("run", [lambda f: f, st.compile, st.vmap], ids=["eager", "compiled", "mapped"])
@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda rng, w: st.multinomial(rng, w - 1, 1), "finite and not negative"),
        (lambda rng, w: st.multinomial(rng, w / w, 1), "finite and not negative"),
        (lambda rng, w: st.multinomial(rng, w, 2), "at least 2 weights above 0"),
        (lambda rng, w: st.multinomial(rng, w, 3), "fewer than 3 classes"),
        (st.bernoulli, r"in \[0, 1\]"),
    ],
)
def test_impossible_chances_are_refused(run, draw, words):
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=words):
        run(lambda w: draw(rng, w))(st.tensor([[0.0, 2.0]]))
