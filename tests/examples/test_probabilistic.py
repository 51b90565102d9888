"""The Gaussian process, the variational autoencoder and soft actor-critic learn, and stay compiled."""

import re

import pytest

from examples import gaussian_process, soft_actor_critic, vae

# A step that ran eagerly, or was captured again and again, would warn.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def figures(monkeypatch, capsys):
    def run(example, *arguments):
        monkeypatch.setattr("sys.argv", ["example.py", *arguments])
        example.main()
        return list(map(float, re.findall(r"-?\d[\d.]*", capsys.readouterr().out)))

    return run


def test_the_gaussian_process_finds_the_noise_and_knows_its_error(figures):
    noise, true_noise, error, expected_error = figures(gaussian_process)
    assert noise == pytest.approx(true_noise, rel=0.2) and error < 2 * expected_error < true_noise


def test_the_autoencoder_compresses_held_out_digits(figures):
    first, last = figures(vae, "--epochs", "15")
    assert first > 44 and last < 24


def test_the_agent_learns_to_swing_up(figures):
    first, last = figures(soft_actor_critic, "--episodes", "20")
    assert first < -1000 and last > -600
