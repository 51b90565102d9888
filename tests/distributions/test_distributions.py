"""Every family against PyTorch's formulas and SciPy's distribution functions, eager and compiled."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats

import shapetape as st
from shapetape import distributions, nn
from shapetape.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    Dirichlet,
    Gamma,
    MultivariateNormal,
    Normal,
    Uniform,
    kl_divergence,
)
from tests.support.pytorch import assert_close, ours, theirs, torch

RNG = np.random.default_rng(0)


def positive(*shape):
    return RNG.uniform(0.3, 4, shape)


def covariance(*batch):
    root = RNG.normal(size=(*batch, 3, 3))
    return root @ root.swapaxes(-1, -2) + np.eye(3)


# Each gives the arguments of one distribution, whose batch has the shape (2,).
FAMILIES = {
    "Normal": lambda: {"loc": RNG.normal(size=2), "scale": positive()},
    "Uniform": lambda: {"low": -positive(2), "high": positive(2)},
    "Bernoulli": lambda: {"probs": positive(2) / 5},
    "Bernoulli logits": lambda: {"logits": RNG.normal(size=2)},
    "Categorical": lambda: {"probs": positive(2, 4)},
    "Categorical logits": lambda: {"logits": RNG.normal(size=(2, 4))},
    "Gamma": lambda: {"concentration": positive(2), "rate": positive(2)},
    "Beta": lambda: {"concentration1": positive(2), "concentration0": positive(1)},
    "Dirichlet": lambda: {"concentration": positive(2, 3)},
    "MultivariateNormal": lambda: {"loc": RNG.normal(size=(2, 3)), "covariance_matrix": covariance()},
    "MultivariateNormal precision": lambda: {"loc": RNG.normal(size=3), "precision_matrix": covariance(2)},
    "MultivariateNormal factor": lambda: {"loc": positive(2, 3), "scale_tril": np.tril(positive(2, 3, 3))},
}
ARGUMENTS = {name: ({k: np.asarray(x) for k, x in make().items()}, make()) for name, make in FAMILIES.items()}


def made(module, name, arguments):
    return getattr(module, name.split()[0])(**arguments)


def quantities(module, name, first, second, value):
    p, q = made(module, name, first), made(module, name, second)
    moments = [] if "Categorical" in name else [p.mean, p.variance]
    return [p.log_prob(value), p.entropy(), module.kl_divergence(p, q), *moments]


def values_and_gradients(name, first, second, value):
    def total(arguments):
        results = quantities(distributions, name, arguments, second, value)
        return sum(st.where(x.isinf(), 0, x).sum() for x in results), results

    return st.grad(total, has_aux=True)(first)


def inputs(name):
    first, second = ARGUMENTS[name]
    value = made(distributions, name, ours(first)).sample(np.random.default_rng(0), (5,)).numpy()
    return first, {k: np.asarray(x) for k, x in second.items()}, value


@pytest.mark.parametrize("name", FAMILIES)
def test_values_and_gradients_are_pytorchs(name):
    gradients, results = values_and_gradients(name, *ours(inputs(name)))
    first, second, value = theirs(inputs(name))
    expected = quantities(torch.distributions, name, first, second, value.detach())
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted)
    sum(x[x.isfinite()].sum() for x in expected).backward()
    for key, x in first.items():
        assert_close(gradients[key], x.grad.tril() if key == "scale_tril" else x.grad, 1e-7)


def test_all_of_it_compiles_with_fresh_draws():
    rng = np.random.default_rng(0)

    def everything(given):
        results = [values_and_gradients(name, *arguments) for name, arguments in given.items()]
        for name, (first, *_) in given.items():
            results.append(made(distributions, name, first).sample(rng, (3,)))
            if made(distributions, name, first).has_rsample:
                draw = st.grad(lambda x, name=name: made(distributions, name, x).rsample(rng).square().sum())
                results.append(draw(first))
        return results

    given, compiled = (
        {name: ours(inputs(name)) for name in FAMILIES if " " not in name},
        st.compile(everything),
    )
    for seed in range(2):
        results = []
        for function in (everything, compiled):
            rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
            results.append(function(given))
        st.tree_map(lambda a, b: np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-8, 1e-10), *results)


@pytest.mark.parametrize(
    ("distribution", "reference"),
    [
        (Normal(1.0, 2.0), scipy.stats.norm(1, 2)),
        (Uniform(-1.0, 3.0), scipy.stats.uniform(-1, 4)),
        *[(Gamma(alpha, 2.0), scipy.stats.gamma(alpha, scale=0.5)) for alpha in (0.1, 1.0, 7.5, 1e4)],
        (Beta(0.5, 3.0), scipy.stats.beta(0.5, 3)),
    ],
)
def test_draws_follow_scipys_distribution(distribution, reference):
    drawn = distribution.sample(np.random.default_rng(0), (20_000,))
    assert drawn.dtype == np.float32 and scipy.stats.kstest(drawn.numpy(), reference.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", [name for name in FAMILIES if name[0] in "BCDM"])
def test_draws_have_the_right_moments(name):
    distribution = made(distributions, name, ours(ARGUMENTS[name][0]))
    drawn = distribution.sample(np.random.default_rng(0), (20_000,))
    assert drawn.shape == (20_000, *distribution.batch_shape, *distribution.event_shape)
    if "Categorical" in name:
        assert st.allclose(drawn.one_hot(4).mean(0), distribution.probs, atol=0.02)
    else:
        assert st.allclose(drawn.mean(0), distribution.mean, 0.05, 0.05)
        assert st.allclose(drawn.var(0), distribution.variance, 0.1)


@pytest.mark.parametrize("alpha", [0.02, 0.5, 1.0, 3.9, 4.5, 30.0, 1e4])
def test_a_gamma_draw_moves_with_its_concentration_as_its_quantile_does(alpha):
    def draw(concentration):
        return Gamma(concentration, 1.0).rsample(np.random.default_rng(0), (300,))

    def slopes(concentration):
        return st.jvp(draw, concentration, st.ones(dtype="float64"))

    (x, first), (_, second) = st.jvp(slopes, st.tensor(alpha, "float64"), st.ones(dtype="float64"))
    quantiles, step = scipy.special.gammainc(alpha, x.numpy()), 1e-4 * alpha
    below, above = (np.log(scipy.special.gammaincinv(alpha + change, quantiles)) for change in (-step, step))
    np.testing.assert_allclose((first / x).numpy(), (above - below) / (2 * step), 1e-6)
    curvature = (above - 2 * x.log().numpy() + below) / step**2
    np.testing.assert_allclose((second / x - (first / x).square()).numpy(), curvature, 1e-3)


def test_tiny_concentrations_give_draws_of_finite_density():
    rng = np.random.default_rng(0)
    for distribution in (Gamma(1e-3, 1.0), Beta(1e-3, 1e-3), Dirichlet(st.full((3,), 1e-3))):
        assert distribution.log_prob(distribution.sample(rng, (500,))).isfinite().all()


def test_impossible_outcomes():
    logits = st.tensor([0.0, -math.inf, 1.0])
    masked, even = Categorical(logits=logits.trace()), Categorical(logits=st.zeros(3))
    assert (masked.entropy() + kl_divergence(masked, even)).item() == pytest.approx(math.log(3))
    assert masked.entropy().backward()[logits].isfinite().all()
    assert kl_divergence(even, Categorical(logits=logits)).item() == math.inf
    certain = Bernoulli(st.tensor([0.0, 1.0]))
    assert certain.log_prob(st.tensor([False, False])).tolist() == [0, -math.inf]
    assert certain.entropy().tolist() == kl_divergence(certain, certain).tolist() == [0, 0]
    for distribution in (Uniform(0.0, 1.0), Gamma(1.0, 1.0), Beta(1.0, 1.0)):
        assert distribution.log_prob(st.tensor([-1.0, 0.0])).tolist() == [-math.inf, 0]


def test_tapes():
    rng, loc, scale = np.random.default_rng(0), nn.Parameter(st.zeros(2)), nn.Parameter(st.ones(2))
    posterior, x = Normal(loc, scale.abs()), st.ones(2).trace()
    loss = x @ posterior.rsample(rng) + kl_divergence(posterior, Normal(0.0, 1.0)).sum()
    assert loss.backward()[loc].tolist() == [1, 1]
    assert posterior.log_prob(st.ones(2).trace()).sum().backward()[scale].tolist() == [0, 0]
    assert isinstance(Normal(st.ones(2).trace(), 1.0).sample(rng).tape, st.NoneTape)
    data = st.ones(2)
    assert Normal(data, st.ones(2).trace()).entropy().sum().backward().get(data) is None


def test_a_kept_distribution_follows_its_parameter_or_says_that_it_is_stale():
    loc = nn.Parameter(st.zeros(2))
    live, stale = Normal(loc, 1.0), Normal(2 * loc, 1.0)
    loc.fill_(1)
    assert live.log_prob(st.zeros(2).trace()).sum().backward()[loc].tolist() == [-1, -1]
    with pytest.raises(st.TapeError, match="has changed since"):
        stale.log_prob(st.zeros(2).trace())


def test_named_axes_and_leaving_a_compiled_function():
    class Batch(st.Dim): ...

    rng, logits = np.random.default_rng(0), st.zeros(Batch(2), 3)
    for distribution in (
        st.compile(lambda x: Categorical(logits=x))(logits),
        st.vmap(lambda x: Dirichlet(x + 1))(logits),
        MultivariateNormal(logits, st.eye(3)),
    ):
        drawn = distribution.sample(rng, (4,))
        assert type(drawn.shape[1]) is type(distribution.log_prob(drawn).shape[1]) is Batch
        assert type(kl_divergence(distribution, distribution).shape[0]) is Batch


ONE = st.ones(2)


@pytest.mark.parametrize("run", [lambda f: f, st.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: Normal(x, x - 1), ValueError, "Normal: the scale must be positive"),
        (lambda x: Uniform(x, 1.0), ValueError, "low must be below high"),
        (lambda x: Bernoulli(x).log_prob(2 * x), ValueError, r"a value must be in \[0, 1\]"),
        (lambda x: Categorical(-x), ValueError, "not negative"),
        (lambda x: Categorical(logits=x / 0), ValueError, "must be finite"),
        (lambda x: Categorical(x).log_prob(-x.to("int64")), IndexError, "index -1 is out of range"),
        (lambda x: Categorical(x).rsample(RNG), TypeError, "has no derivative"),
        (lambda x: Categorical(x, x), TypeError, "exactly one of probs, logits"),
        (lambda x: Gamma(0.0, x), ValueError, "must be positive"),
        (lambda x: Dirichlet(x).log_prob(x), ValueError, "add up to 1"),
        (lambda x: MultivariateNormal(x, st.outer(x, x)).entropy(), ValueError, "not positive definite"),
        (lambda x: MultivariateNormal(x, scale_tril=st.outer(x, x)), ValueError, "lower triangle"),
        (lambda x: MultivariateNormal(x, st.eye(2)).log_prob(x[:1]), st.ShapeError, r"\(2 vs 1\)"),
        (lambda x: Normal(x, 1.0).log_prob(x[:, None]), st.ShapeError, "larger than each operand"),
        (lambda x: Normal(x, 1.0).sample((3,)), TypeError, "first argument is a generator"),
        (lambda x: kl_divergence(Normal(x, 1.0), Gamma(x, x)), TypeError, "two of one family"),
    ],
)
def test_bad_arguments(run, call, error, words):
    with pytest.raises(error, match=words):
        run(call)(ONE)


def test_checks_can_be_turned_off():
    assert Normal(ONE, -ONE, validate_args=False).entropy().isnan().all()
