"""Symbolic sizes agree with the integers that they stand for."""

import itertools
import operator
import random

import pytest

from shapetape._shapes import rules
from shapetape._shapes.algebra import UNKNOWN, Symbol, from_atom, substitute
from shapetape._shapes.binding import DeclaredShape, check, solve
from shapetape._shapes.errors import ShapeError, Undecided
from shapetape._shapes.sampling import restores
from shapetape._shapes.sizes import divides, equal, less
from shapetape._shapes.stars import ANY_AXES, folded, spread_out, try_ranks
from shapetape._shapes.wording import format_shape

SYMBOLS = [Symbol(name, name) for name in "ABC"]
A, B, C = map(from_atom, SYMBOLS)


def expression(rng, depth):
    """A function of three sizes, which takes integers and symbols alike."""
    if depth == 0:
        position, constant = rng.randrange(4), rng.randint(1, 6)
        return lambda sizes: (*sizes, constant)[position]
    combine = rng.choice((operator.add, operator.sub, operator.mul, operator.floordiv))
    left = expression(rng, rng.randrange(depth))
    right = expression(rng, 0 if combine is operator.floordiv else rng.randrange(depth))
    return lambda sizes: combine(left(sizes), right(sizes))


@pytest.mark.parametrize("seed", range(5))
def test_simplifying_keeps_the_value_and_every_definite_answer_holds(seed):
    rng = random.Random(seed)
    for _ in range(200):
        f, g = expression(rng, 4), expression(rng, 2)
        x, y = f((A, B, C)), g((A, B, C))
        is_less, is_equal, is_multiple = less(x, y), equal(x, y), divides(y, x)
        for _ in range(4):
            values = [rng.randint(1, 40) for _ in SYMBOLS]
            assert substitute(x, dict(zip(SYMBOLS, values))) == f(values)
            assert is_less in (None, f(values) < g(values))
            assert is_equal is not True or f(values) == g(values)
            assert is_multiple is None or not g(values) or is_multiple == (f(values) % g(values) == 0)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((A + B) * (A - B), A * A - B * B),
        (4 * A * B // (2 * B), 2 * A),
        ((2 * A + 1) // 2, A),
        (A // 2 // 2, A // 4),
        ((A - 1) // 2 + 1, (A + 1) // 2),
    ],
)
def test_equal_sizes_are_spelled_alike(left, right):
    assert left == right


def test_answers_are_yes_no_or_unknown():
    assert (equal(A + B, B + A), equal(A, B), equal(A, 3), equal(A, UNKNOWN)) == (True, False, False, None)
    assert equal(B * (A // B), A) is None
    assert (divides(2, 4 * A), divides(2, 2 * A + 1), divides(2, A)) == (True, False, None)
    with pytest.raises(Undecided):
        bool(A)


def test_only_dividing_and_multiplying_back_restores_a_size():
    assert restores(B * (A // B), SYMBOLS[0]) and restores(4 * (A // 4), SYMBOLS[0])
    assert not restores(2 * (A // 4), SYMBOLS[0]) and not restores(2 * (A // 2) + 1, SYMBOLS[0])


def test_sizes_print_as_they_are_written():
    assert [str(size) for size in (4 * A - 1, A * (B // 2), (A + 1) // 2)] == [
        "4 * A - 1",
        "A * (B // 2)",
        "(A + 1) // 2",
    ]


def test_a_signature_is_solved_through_linear_arithmetic():
    demands = [
        DeclaredShape("x", (A * B + 2, C // 2), (14, 5)),
        DeclaredShape("heads", (A,), (3,), is_size=True),
    ]
    a, b, c = map(solve(SYMBOLS, demands).get, SYMBOLS)
    assert (a, b) == (3, 4) and c is UNKNOWN


@pytest.mark.parametrize(
    ("demands", "message"),
    [
        ([DeclaredShape("x", (A, A), (3, 4))], "f: x must be (A, A), not (3, 4): axis 1 differs, with A = 3"),
        ([DeclaredShape("x", (2 * A,), (7,))], "f: x must be (2 * A,), not (7,): axis 0 differs, with A = 3"),
        ([DeclaredShape("x", (A + 5,), (2,))], "f: x must be (A + 5,), not (2,): axis 0 differs, with A = 0"),
        ([DeclaredShape("x", (A,), (2, 3))], "f: x must be (A,), not (2, 3)"),
    ],
)
def test_arguments_that_fit_no_sizes_are_refused(demands, message):
    with pytest.raises(ShapeError) as caught:
        check("f", demands[0], solve(SYMBOLS, demands))
    assert str(caught.value) == message


W, V = (from_atom(Symbol(name, name, loose=True)) for name in "wv")


@pytest.mark.parametrize("seed", range(3))
def test_plain_ints_are_said_to_differ_only_if_no_values_make_them_equal(seed):
    rng, refuted = random.Random(seed), 0
    for _ in range(300):
        f, g = expression(rng, 3), expression(rng, 3)
        if equal(f((W, V, W)), g((W, V, W))) is False:
            refuted += 1
            for w, v in itertools.product(range(1, 25), repeat=2):
                assert f((w, v, w)) != g((w, v, w)) or f((w, v, w)) <= 0, (f((W, V, W)), g((W, V, W)), w, v)
    assert refuted > 30


def test_a_rule_on_a_star_gives_what_all_ranks_have_in_common():
    lead = from_atom(Symbol("*Lead", "*Lead", starred=True))

    def result(rule, shape):
        return format_shape(folded(try_ranks([shape], lambda axes: rule(spread_out(shape, axes)))))

    assert result(lambda x: rules.linear(x, (6, 4)), (lead, 4)) == "(*Lead, 6)"
    assert result(lambda x: rules.reduce("sum", x, 0), (lead, A, 4)) == "(..., 4)"
    assert (
        result(lambda x: rules.broadcast("add", x, (5, 6, 7, 4)), (from_atom(ANY_AXES), 4))
        == "(..., 5, 6, 7, 4)"
    )
    with pytest.raises(ShapeError, match=r"input \(\*Lead, 5\)"):
        result(lambda x: rules.linear(x, (6, 4)), (lead, 5))
